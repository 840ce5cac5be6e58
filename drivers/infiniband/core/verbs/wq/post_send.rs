// SPDX-License-Identifier: GPL-2.0

//! Posting on a send queue, whatever the transport and the operation.
//!
//! A caller's request is mostly constant, so all of this is inlined into it, where most checks fold
//! away. That saves about a hundred instructions for each send.

#![allow(unsafe_code)]

use super::{send::SendWqe, SendQueue, SqMark, WorkQueues, WqState};
use crate::verbs::{require, Pd, QpType, SendDest, SendFlag, SendWr, WrOpcode, ATOMIC_LEN};
use kernel::{prelude::*, sync::SpinLockIrqGuard};

/// When the card is told of a chain of sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doorbell {
    /// At the end of the chain, with all that was posted before it.
    Now,
    /// With a later chain, by [`Qp::ring_doorbell`](crate::verbs::Qp::ring_doorbell), or when the
    /// queue is full or refuses a request.
    Later,
}

/// A locked send queue, on which requests are posted one behind the other. Interrupts are off
/// until it is dropped, which rings the doorbell.
pub struct SendChain<'a> {
    sq: SpinLockIrqGuard<'a, SendQueue>,
    qp: &'a WorkQueues,
    pd: &'a Pd,
    doorbell: Doorbell,
}

impl<'a> SendChain<'a> {
    #[inline]
    pub(super) fn new(qp: &'a WorkQueues, pd: &'a Pd, doorbell: Doorbell) -> Self {
        Self {
            sq: qp.sq.lock(),
            qp,
            pd,
            doorbell,
        }
    }

    /// How many more requests the queue takes.
    #[inline]
    pub fn room(&self) -> u32 {
        self.sq.wqes.room()
    }

    /// Marks the request that was posted last.
    pub(in crate::verbs) fn mark(&self) -> SqMark {
        self.sq.mark()
    }

    /// Writes `wr` into the next WQE. The queue holds its address handle for as long as needed.
    ///
    /// Fails with `ENOMEM` for a full queue, with `ENODEV` for a device that is gone, and else
    /// mostly with `EINVAL`. The earlier requests go ahead.
    ///
    /// # Safety
    ///
    /// Each SGE must have from 1 to 2^31 - 1 bytes, which the card may read, and for an operation
    /// that fetches also write, until this or a later request of the queue has been polled or
    /// [`Qp::reset`](crate::verbs::Qp::reset) has succeeded. If the CQ is an
    /// [`OwnedCq`](crate::verbs::OwnedCq), the `wr_id` must be what that expects.
    ///
    /// A [`FastReg`](crate::verbs::FastReg) must be that of a region which lives, and is not mapped
    /// again, for as long. Its pages must be the card's to use as it says, until the region has
    /// been invalidated or dropped.
    #[doc(alias = "ib_post_send")]
    #[inline(always)]
    pub unsafe fn post_send(&mut self, wr: &SendWr<'_>) -> Result {
        let SendWr {
            wr_id,
            opcode,
            flags,
            dest,
            ..
        } = *wr;
        let outcome = self.check(wr).and_then(|()| {
            // SAFETY: The request suits the queue, which has room. Our caller answers for the SGEs,
            // and the address handle is held below, before a poll can take the queue's lock.
            unsafe { self.sq.ring.as_mut().ok_or(ENODEV)?.post_send(wr) }
        });
        if outcome.is_err() {
            self.doorbell = Doorbell::Now;
            return outcome;
        }

        let sq = &mut *self.sq;
        if let SendDest::Ud(dest) = dest {
            sq.ahs.hold(dest.ah, &sq.wqes);
        }
        sq.wqes.push(SendWqe {
            wr_id,
            opcode: opcode.into(),
        });
        if flags.contains(SendFlag::Signaled) {
            sq.signaled_end = sq.wqes.head;
        }
        sq.owes_doorbell = true;
        Ok(())
    }

    #[inline(always)]
    fn check(&self, wr: &SendWr<'_>) -> Result {
        let device = self.pd.device();
        if self.sq.state != WqState::Open {
            self.sq.ring.as_ref().ok_or(ENODEV)?;
            return require(device, false, EINVAL, "the QP's state allows no sends");
        }
        require(
            device,
            self.has_operation(wr),
            EINVAL,
            "the send does not suit the QP",
        )?;
        require(
            device,
            self.fits(wr),
            EINVAL,
            "the send's data does not fit",
        )?;
        let is_supported = match wr.opcode {
            WrOpcode::CompareAndSwap { .. } | WrOpcode::FetchAndAdd { .. } => {
                device.attr().features.atomics
            }
            WrOpcode::SendWithInv { .. } | WrOpcode::RegMr(_) | WrOpcode::LocalInv { .. } => {
                device.attr().fast_reg.is_some()
            }
            _ => true,
        };
        require(
            device,
            is_supported,
            EOPNOTSUPP,
            "the device has no such operation",
        )?;
        (!self.sq.wqes.is_full()).then_some(()).ok_or(ENOMEM)
    }

    /// Whether the QP's transport has the request's destination, opcode and flags.
    #[inline(always)]
    fn has_operation(&self, wr: &SendWr<'_>) -> bool {
        let wants_csum = wr.flags.contains(SendFlag::IpCsum);
        match (&wr.dest, self.qp.qp_type, wr.opcode) {
            (SendDest::Ud(dest), _, _) if dest.ah.pd() != Some(self.pd) => false,
            (SendDest::Ud(_), QpType::Ud, WrOpcode::Send { .. }) => match wr.inline_data {
                [] => !wants_csum || self.qp.has_csum,
                _ => !wants_csum || self.qp.has_inline_csum,
            },
            (SendDest::Ud(_), QpType::Ud, WrOpcode::Lso { mss }) => self.qp.has_lso && mss > 0,
            (_, _, WrOpcode::Lso { .. }) => false,
            _ if wants_csum => false,
            (SendDest::Ud(dest), QpType::Smi(port) | QpType::Gsi(port), WrOpcode::Send { .. }) => {
                dest.ah.attr().port == port
            }
            (SendDest::Peer, QpType::Rc, _) => true,
            (
                _,
                _,
                WrOpcode::SendWithInv { .. } | WrOpcode::RegMr(_) | WrOpcode::LocalInv { .. },
            ) => false,
            (SendDest::Peer, QpType::Uc, WrOpcode::Send { .. } | WrOpcode::RdmaWrite { .. })
            | (SendDest::XrcSrq(..0x100_0000), QpType::XrcIni, _) => true,
            _ => false,
        }
    }

    /// Whether the request's SGEs and inline data suit its opcode, and the size of a WQE.
    #[inline(always)]
    fn fits(&self, wr: &SendWr<'_>) -> bool {
        let cap = &self.qp.cap;
        let suits_opcode = match (wr.opcode, wr.inline_data.len()) {
            (WrOpcode::Lso { .. }, headers) => headers > 0,
            (WrOpcode::CompareAndSwap { .. } | WrOpcode::FetchAndAdd { .. }, 0) => {
                matches!(wr.sg_list, [only] if only.length as usize == ATOMIC_LEN)
            }
            (WrOpcode::RdmaRead { .. }, 0) => {
                wr.sg_list.len() <= self.pd.device().attr().max_sge_rd as usize
            }
            (WrOpcode::RegMr(_) | WrOpcode::LocalInv { .. }, 0) => wr.sg_list.is_empty(),
            (_, 0) => true,
            (
                WrOpcode::Send { .. } | WrOpcode::SendWithInv { .. } | WrOpcode::RdmaWrite { .. },
                len,
            ) => wr.sg_list.is_empty() && len <= cap.max_inline_data as usize,
            _ => false,
        };
        suits_opcode && wr.sg_list.len() <= cap.max_send_sge as usize
    }
}

impl Drop for SendChain<'_> {
    #[inline]
    fn drop(&mut self) {
        // A full queue could never empty without the doorbell.
        if self.doorbell == Doorbell::Now || self.sq.wqes.is_full() {
            self.sq.ring_doorbell();
        }
    }
}
