// SPDX-License-Identifier: GPL-2.0

//! Posting chains of requests. C keeps its buffers, and the queues keep only a [`Work`] for each.

use super::{
    ah::Address,
    c,
    handle::{checked, input, Handle},
    qp::QueuePair,
};
use crate::verbs::{Offload, Posted, RecvChain, SendChain, UdSend};
use core::{mem::offset_of, slice};
use ib_wire::{Qkey, Qpn};
use kernel::{ffi::c_int, prelude::*};
use kernel_ext::dma::Segment;

/// The most scatter entries in a request, which are converted on the stack.
pub(super) const MAX_SEGMENTS: u32 = 32;

/// The longest scatter entry. Cards give the top bit of a length another meaning.
const MAX_SEGMENT_LEN: u32 = (1 << 31) - 1;

const SEND_FLAGS: u32 =
    c::IB_SEND_FENCE | c::IB_SEND_SIGNALED | c::IB_SEND_SOLICITED | c::IB_SEND_IP_CSUM;

static_assert!(offset_of!(c::ib_ud_wr, wr) == 0);

/// What a completion needs of its request.
pub(super) struct Work {
    pub(super) id: u64,
    pub(super) qp: *mut c::ib_qp,
    /// Whether success is reported.
    pub(super) signalled: bool,
}

// SAFETY: Rust never follows the pointer.
unsafe impl Send for Work {}

impl Posted for Work {
    /// C syncs its own buffers.
    fn on_receive(&mut self, _len: usize) {}
}

/// Converts the requests of one chain.
struct Poster<'a> {
    qp: *mut c::ib_qp,
    pair: &'a QueuePair,
    segments: [Segment; MAX_SEGMENTS as usize],
}

impl Poster<'_> {
    /// # Safety
    ///
    /// As for [`Handle::get`].
    unsafe fn new(qp: *mut c::ib_qp) -> Result<Self> {
        Ok(Self {
            qp,
            // SAFETY: Our caller answers for the handle.
            pair: unsafe { Handle::get(qp) }?,
            segments: Default::default(),
        })
    }

    fn work(&self, id: u64, signalled: bool) -> Work {
        let qp = self.qp;
        Work { id, qp, signalled }
    }

    /// Checks a scatter list of at most `max` entries, and leaves out the empty ones.
    ///
    /// # Safety
    ///
    /// A `list` that passes [`checked`] must have `len` entries.
    unsafe fn gather(&mut self, list: *mut c::ib_sge, len: c_int, max: u32) -> Result<&[Segment]> {
        let list = match u32::try_from(len)? {
            0 => &[],
            len if len > max => return Err(EINVAL),
            // SAFETY: Our caller answers for a list that has passed.
            len => unsafe { slice::from_raw_parts(checked(list)?.as_ptr(), len as usize) },
        };
        let entries = list.iter().filter(|entry| entry.length > 0);
        let mut count = 0;
        for (segment, entry) in self.segments.iter_mut().zip(entries) {
            if entry.lkey != self.pair.local_key || entry.length > MAX_SEGMENT_LEN {
                return Err(EINVAL);
            }
            (segment.address, segment.len) = (entry.addr, entry.length);
            count += 1;
        }
        Ok(&self.segments[..count])
    }

    /// Posts one send, and returns the next.
    ///
    /// # Safety
    ///
    /// `wr` must be a request as `ib_post_send` documents it.
    unsafe fn send(
        &mut self,
        chain: &mut SendChain<'_, Work, Work>,
        wr: *const c::ib_send_wr,
    ) -> Result<*const c::ib_send_wr> {
        // SAFETY: Our caller answers for the request.
        let head = unsafe { input(wr) }?;
        let immediate = match head.opcode {
            c::IB_WR_SEND => None,
            // SAFETY: With this opcode, the union holds immediate data.
            c::IB_WR_SEND_WITH_IMM => Some(unsafe { head.ex.imm_data }.to_ne_bytes()),
            _ => return Err(EINVAL),
        };
        let flags = u32::try_from(head.send_flags)?;
        if flags & !SEND_FLAGS != 0 {
            return Err(EINVAL);
        }
        // SAFETY: A send on a datagram QP stands first in a `struct ib_ud_wr`.
        let datagram = unsafe { &*wr.cast::<c::ib_ud_wr>() };
        // SAFETY: Our caller answers for the request's handle.
        let ah = unsafe { Handle::<Address>::get(datagram.ah) }?.ah.lock();
        let send = UdSend {
            ah: &ah,
            remote_qpn: Qpn::new(datagram.remote_qpn).ok_or(EINVAL)?,
            qkey: Qkey(datagram.remote_qkey),
            pkey_index: 0,
            signalled: self.pair.signals_all || flags & c::IB_SEND_SIGNALED != 0,
            solicited: flags & c::IB_SEND_SOLICITED != 0,
            fenced: flags & c::IB_SEND_FENCE != 0,
            immediate,
            offload: match flags & c::IB_SEND_IP_CSUM {
                0 => Offload::None,
                _ => Offload::Checksum,
            },
        };
        let (work, max) = (
            self.work(head.wr_id, send.signalled),
            self.pair.cap.max_send_sge,
        );
        // SAFETY: Our caller answers for the list, and lends its buffers until the completion.
        unsafe { chain.post(&send, self.gather(head.sg_list, head.num_sge, max)?, work) }?;
        Ok(head.next)
    }

    /// Posts one receive, and returns the next.
    ///
    /// # Safety
    ///
    /// `wr` must be a request as `ib_post_recv` documents it.
    unsafe fn recv(
        &mut self,
        chain: &mut RecvChain<'_, Work>,
        wr: *const c::ib_recv_wr,
    ) -> Result<*const c::ib_recv_wr> {
        // SAFETY: Our caller answers for the request.
        let wr = unsafe { input(wr) }?;
        let (work, max) = (self.work(wr.wr_id, true), self.pair.cap.max_recv_sge);
        // SAFETY: Our caller answers for the list, and lends its buffers until the completion.
        unsafe { chain.post(self.gather(wr.sg_list, wr.num_sge, max)?, work) }?;
        Ok(wr.next)
    }
}

/// Moves `next` along a chain with `post`, so that it is left at the request that fails.
fn follow<R>(next: &mut *const R, mut post: impl FnMut(*const R) -> Result<*const R>) -> Result {
    while !next.is_null() {
        *next = post(*next)?;
    }
    Ok(())
}

/// Tells C how a chain went.
///
/// # Safety
///
/// A `bad_wr` that passes [`checked`] must be valid for a write.
unsafe fn report<R>(outcome: Result, unposted: *const R, bad_wr: *mut *const R) -> c_int {
    let Err(error) = outcome else {
        return 0;
    };
    if let Ok(bad_wr) = checked(bad_wr) {
        // SAFETY: Our caller answers for a pointer that has passed.
        unsafe { bad_wr.write(unposted) };
    }
    error.to_errno()
}

c_functions! {
    fn ironband_post_send(
        qp: *mut c::ib_qp,
        wr: *const c::ib_send_wr,
        bad_wr: *mut *const c::ib_send_wr,
    ) -> c_int {
        let mut next = wr;
        // SAFETY: By the contract.
        let outcome = unsafe { Poster::new(qp) }.and_then(|mut poster| {
            poster.pair.qp.chain_sends(|chain| {
                // SAFETY: By the contract, for each request of the chain.
                follow(&mut next, |wr| unsafe { poster.send(chain, wr) })
            })
        });
        // SAFETY: By the contract.
        unsafe { report(outcome, next, bad_wr) }
    }

    fn ironband_post_recv(
        qp: *mut c::ib_qp,
        wr: *const c::ib_recv_wr,
        bad_wr: *mut *const c::ib_recv_wr,
    ) -> c_int {
        let mut next = wr;
        // SAFETY: By the contract.
        let outcome = unsafe { Poster::new(qp) }.and_then(|mut poster| {
            poster.pair.qp.chain_recvs(|chain| {
                // SAFETY: By the contract, for each request of the chain.
                follow(&mut next, |wr| unsafe { poster.recv(chain, wr) })
            })
        });
        // SAFETY: By the contract.
        unsafe { report(outcome, next, bad_wr) }
    }
}
