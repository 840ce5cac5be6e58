// SPDX-License-Identifier: GPL-2.0

//! Posting chains of requests, whose buffers C keeps.

use super::{
    ah::Address,
    c,
    handle::{checked, input, Handle},
};
use crate::verbs::{
    Doorbell, Qp, RecvChain, RecvWr, SendChain, SendFlag, SendFlags, SendWr, Sge, WrOpcode,
};
use core::{mem::offset_of, slice};
use ib_wire::{Qkey, Qpn};
use kernel::{ffi::c_int, prelude::*};

/// The most SGEs in a request, which are converted on the stack.
pub(super) const MAX_SGE: u32 = 32;

/// The longest SGE. Cards give the top bit of a length another meaning.
const MAX_SGE_LEN: u32 = (1 << 31) - 1;

const SEND_FLAGS: [(u32, SendFlag); 4] = [
    (c::IB_SEND_FENCE, SendFlag::Fence),
    (c::IB_SEND_SIGNALED, SendFlag::Signaled),
    (c::IB_SEND_SOLICITED, SendFlag::Solicited),
    (c::IB_SEND_IP_CSUM, SendFlag::IpCsum),
];

static_assert!(offset_of!(c::ib_ud_wr, wr) == 0);

fn send_flags_of(mut bits: u32) -> Result<SendFlags> {
    let mut flags = SendFlags::empty();
    for (bit, flag) in SEND_FLAGS {
        if bits & bit != 0 {
            flags |= flag;
            bits &= !bit;
        }
    }
    (bits == 0).then_some(flags).ok_or(EINVAL)
}

/// Converts the requests of one chain.
struct Poster<'a> {
    qp: &'a Qp,
    sges: [Sge; MAX_SGE as usize],
}

impl Poster<'_> {
    /// # Safety
    ///
    /// As for [`Handle::get`].
    unsafe fn new(qp: *mut c::ib_qp) -> Result<Self> {
        Ok(Self {
            // SAFETY: Our caller answers for the handle.
            qp: unsafe { Handle::get(qp) }?,
            sges: Default::default(),
        })
    }

    /// Checks a list of at most `max` SGEs, and leaves out the empty ones.
    ///
    /// # Safety
    ///
    /// A `list` that passes [`checked`] must have `len` entries.
    unsafe fn sg_list(&mut self, list: *mut c::ib_sge, len: c_int, max: u32) -> Result<&[Sge]> {
        let list = match u32::try_from(len)? {
            0 => &[],
            len if len > max => return Err(EINVAL),
            // SAFETY: Our caller answers for a list that has passed.
            len => unsafe { slice::from_raw_parts(checked(list)?.as_ptr(), len as usize) },
        };
        let entries = list.iter().filter(|entry| entry.length > 0);
        let mut count = 0;
        for (sge, &c::ib_sge { addr, length, lkey }) in self.sges.iter_mut().zip(entries) {
            if Some(lkey) != self.qp.pd().local_dma_lkey() || length > MAX_SGE_LEN {
                return Err(EINVAL);
            }
            *sge = Sge { addr, length, lkey };
            count += 1;
        }
        Ok(&self.sges[..count])
    }

    /// Posts one send, and returns the next.
    ///
    /// # Safety
    ///
    /// `wr` must be a request as `ib_post_send` documents it.
    unsafe fn send(
        &mut self,
        chain: &mut SendChain<'_>,
        wr: *const c::ib_send_wr,
    ) -> Result<*const c::ib_send_wr> {
        // SAFETY: Our caller answers for the request.
        let head = unsafe { input(wr) }?;
        let imm_data = match head.opcode {
            c::IB_WR_SEND => None,
            // SAFETY: With this opcode, the union holds immediate data.
            c::IB_WR_SEND_WITH_IMM => Some(unsafe { head.ex.imm_data }.to_ne_bytes()),
            _ => return Err(EINVAL),
        };
        let flags = send_flags_of(head.send_flags.try_into()?)?;
        // SAFETY: A send on a datagram QP stands first in a `struct ib_ud_wr`.
        let ud = unsafe { &*wr.cast::<c::ib_ud_wr>() };
        // SAFETY: Our caller answers for the request's handle.
        let ah = unsafe { Handle::<Address>::get(ud.ah) }?.ah.lock();
        let max_sge = self.qp.init_attr().cap.max_send_sge;
        let wr = SendWr {
            wr_id: head.wr_id,
            opcode: WrOpcode::Send { imm_data },
            flags,
            // SAFETY: Our caller answers for the list.
            sg_list: unsafe { self.sg_list(head.sg_list, head.num_sge, max_sge) }?,
            ..SendWr::ud(
                &ah,
                Qpn::new(ud.remote_qpn).ok_or(EINVAL)?,
                Qkey(ud.remote_qkey),
            )
        };
        // SAFETY: The SGEs' lengths are in range, C lends their buffers until the completion, and
        // its CQs are raw ones.
        unsafe { chain.post_send(&wr) }?;
        Ok(head.next)
    }

    /// Posts one receive, and returns the next.
    ///
    /// # Safety
    ///
    /// `wr` must be a request as `ib_post_recv` documents it.
    unsafe fn recv(
        &mut self,
        chain: &mut RecvChain<'_>,
        wr: *const c::ib_recv_wr,
    ) -> Result<*const c::ib_recv_wr> {
        // SAFETY: Our caller answers for the request.
        let head = unsafe { input(wr) }?;
        let max_sge = self.qp.init_attr().cap.max_recv_sge;
        let wr = RecvWr {
            wr_id: head.wr_id,
            // SAFETY: Our caller answers for the list.
            sg_list: unsafe { self.sg_list(head.sg_list, head.num_sge, max_sge) }?,
        };
        // SAFETY: As for a send.
        unsafe { chain.post_recv(&wr) }?;
        Ok(head.next)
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
            let mut chain = poster.qp.send_chain(Doorbell::Now)?;
            // SAFETY: By the contract, for each request of the chain.
            follow(&mut next, |wr| unsafe { poster.send(&mut chain, wr) })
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
            let mut chain = poster.qp.recv_chain()?;
            // SAFETY: By the contract, for each request of the chain.
            follow(&mut next, |wr| unsafe { poster.recv(&mut chain, wr) })
        });
        // SAFETY: By the contract.
        unsafe { report(outcome, next, bad_wr) }
    }
}
