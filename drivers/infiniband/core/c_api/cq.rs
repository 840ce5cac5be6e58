// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{
    c, device,
    handle::{checked, input, to_pointer, to_status, Handle, Object},
    post::Work,
};
use crate::{
    device::CqModeration,
    verbs::{
        Collector, Completion, CompletionHandler, Cq, Notify, Status, WorkCompletion, WorkQueue,
    },
};
use core::{mem::MaybeUninit, slice};
use kernel::{
    error::from_result,
    ffi::{c_int, c_void},
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        Arc,
    },
};

/// A CQ of C's.
pub(super) struct Completions {
    pub(super) cq: Cq<Work>,
    /// How many queues of QPs name it.
    users: Arc<Atomic<usize>>,
}

impl Object for Completions {
    type Public = c::ib_cq;
}

/// Keeps a CQ from being destroyed. Nothing else changes the count of its users.
pub(super) struct User(Arc<Atomic<usize>>);

impl Drop for User {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Release);
    }
}

impl Completions {
    pub(super) fn add_user(&self) -> User {
        self.users.add(1, Relaxed);
        User(self.users.clone())
    }

    /// Ends the handler's calls while the handle that they use is whole.
    fn retire(&self) -> Result {
        if self.users.load(Acquire) != 0 {
            return Err(EBUSY);
        }
        self.cq.revoke();
        Ok(())
    }
}

/// Calls C's handler.
///
/// # Invariants
///
/// `cq` is a whole handle from before the CQ is first armed until it has been revoked.
struct Handler {
    function: c::ib_comp_handler,
    cq: *mut c::ib_cq,
}

// SAFETY: The header lets the handler run on any CPU, and a handle be used from any.
unsafe impl Send for Handler {}
// SAFETY: As above.
unsafe impl Sync for Handler {}

impl CompletionHandler for Handler {
    fn on_completion(&self) {
        if let Some(function) = self.function {
            // SAFETY: We are called only for a CQ that has been armed and not revoked. So the
            // handle is whole, and its owner has not let go of the function.
            unsafe { function(self.cq, (*self.cq).cq_context) };
        }
    }
}

/// The array that a poll fills.
struct Entries<'a> {
    array: &'a mut [MaybeUninit<c::ib_wc>],
    filled: usize,
}

impl Collector<Work> for Entries<'_> {
    fn room(&self) -> usize {
        self.array.len() - self.filled
    }

    fn take(&mut self, payload: Work, &work: &WorkCompletion) {
        if !payload.signalled && work.status == Status::Success {
            return;
        }
        if let Some(entry) = self.array.get_mut(self.filled) {
            entry.write(Completion { payload, work }.into());
            self.filled += 1;
        }
    }
}

impl From<Completion<Work>> for c::ib_wc {
    fn from(Completion { payload, work }: Completion<Work>) -> Self {
        let flags = (u32::from(work.has_grh) * c::IB_WC_GRH)
            | (u32::from(work.immediate.is_some()) * c::IB_WC_WITH_IMM)
            | (u32::from(work.checksum_ok) * c::IB_WC_IP_CSUM_OK);
        let mut wc = Self {
            wr_id: payload.id,
            qp: payload.qp,
            status: match work.status {
                Status::Success => c::IB_WC_SUCCESS,
                Status::LocalLength => c::IB_WC_LOC_LEN_ERR,
                Status::LocalQpOperation => c::IB_WC_LOC_QP_OP_ERR,
                Status::LocalProtection => c::IB_WC_LOC_PROT_ERR,
                Status::Flushed => c::IB_WC_WR_FLUSH_ERR,
                // Only a connected QP has the others.
                _ => c::IB_WC_GENERAL_ERR,
            },
            opcode: match work.queue {
                WorkQueue::Recv | WorkQueue::Xrc { .. } => c::IB_WC_RECV,
                WorkQueue::Send { .. } => c::IB_WC_SEND,
            },
            vendor_err: work.vendor_error.into(),
            byte_len: work.len,
            ex: Default::default(),
            src_qp: work.source_qpn.get(),
            slid: work.source_lid.0.into(),
            wc_flags: flags as c_int,
            sl: work.sl.get(),
            dlid_path_bits: work.dlid_path_bits.get(),
        };
        wc.ex.imm_data = work.immediate.map_or(0, u32::from_ne_bytes);
        wc
    }
}

c_functions! {
    fn ironband_create_cq(
        device: *mut c::ib_device,
        function: c::ib_comp_handler,
        _event_handler: Option<unsafe extern "C" fn(*mut c::ib_event, *mut c_void)>,
        cq_context: *mut c_void,
        attr: *const c::ib_cq_init_attr,
    ) -> *mut c::ib_cq {
        to_pointer(|| {
            // SAFETY: By the contract.
            let (parent, attr) = unsafe { (device::from_c(device)?, input(attr)?) };
            if attr.flags != 0 {
                return Err(EOPNOTSUPP);
            }
            let public = c::ib_cq {
                device,
                cq_context,
                cqe: attr.cqe.try_into()?,
            };
            Handle::create(public, GFP_KERNEL, |cq| {
                // INVARIANT: Only the handle's owner arms the CQ, and `retire` revokes it.
                let handler = Arc::new(Handler { function, cq }, GFP_KERNEL)?;
                Ok(Completions {
                    users: Arc::new(Atomic::new(0), GFP_KERNEL)?,
                    cq: Cq::new(&parent.into(), attr.cqe, attr.comp_vector, handler)?,
                })
            })
        })
    }

    fn ironband_destroy_cq(cq: *mut c::ib_cq) -> c_int {
        // SAFETY: By the contract, and `retire` waits for the handler.
        to_status(|| unsafe { Handle::destroy(cq, Completions::retire) })
    }

    fn ironband_poll_cq(cq: *mut c::ib_cq, num_entries: c_int, wc: *mut c::ib_wc) -> c_int {
        from_result(|| {
            // SAFETY: By the contract.
            let completions = unsafe { Handle::<Completions>::get(cq) }?;
            let (start, len) = (checked(wc)?.as_ptr().cast(), num_entries.try_into()?);
            // SAFETY: By the contract, that many entries are ours to write.
            let array = unsafe { slice::from_raw_parts_mut(start, len) };
            let mut entries = Entries { array, filled: 0 };
            completions.cq.poll_into(&mut entries)?;
            Ok(entries.filled.try_into()?)
        })
    }

    fn ironband_req_notify_cq(cq: *mut c::ib_cq, flags: c::ib_cq_notify_flags) -> c_int {
        let arm = || {
            // SAFETY: By the contract.
            let cq = &unsafe { Handle::<Completions>::get(cq) }?.cq;
            let notify = match flags & !c::IB_CQ_REPORT_MISSED_EVENTS {
                c::IB_CQ_NEXT_COMP => Notify::Next,
                c::IB_CQ_SOLICITED => Notify::Solicited,
                _ => return Err(EINVAL),
            };
            cq.check_present()?;
            // Each of the card's entries fills at most one of C's, so a poll leaves none half done.
            cq.arm(notify).then_some(()).ok_or(EIO)?;
            Ok(flags & c::IB_CQ_REPORT_MISSED_EVENTS != 0 && !cq.is_empty())
        };
        arm().map_or_else(Error::to_errno, c_int::from)
    }

    fn ironband_set_cq_moderation(cq: *mut c::ib_cq, count: u16, period_us: u16) -> c_int {
        to_status(|| {
            // SAFETY: By the contract.
            let cq = &unsafe { Handle::<Completions>::get(cq) }?.cq;
            cq.check_present()?;
            cq.moderate(CqModeration {
                count: count.into(),
                period_us: period_us.into(),
            })
        })
    }
}
