// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{
    c, device,
    handle::{checked, input, to_pointer, to_status, Handle, Object},
};
use crate::{
    device::CqModeration,
    verbs::{CompletionHandler, Cq, Notify, WcStatus, WorkCompletion},
};
use core::{mem::MaybeUninit, ptr, slice};
use kernel::{
    error::from_result,
    ffi::{c_int, c_void},
    prelude::*,
    sync::Arc,
};

impl Object for Cq {
    type Public = c::ib_cq;
}

/// Ends the handler's calls while the handle that they use is whole.
fn retire(cq: &Cq) -> Result {
    (!cq.is_in_use()).then(|| cq.destroy()).ok_or(EBUSY)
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

impl From<&WorkCompletion> for c::ib_wc {
    fn from(wc: &WorkCompletion) -> Self {
        let flags = (u32::from(wc.has_grh) * c::IB_WC_GRH)
            | (u32::from(wc.imm_data.is_some()) * c::IB_WC_WITH_IMM)
            | (u32::from(wc.checksum_ok) * c::IB_WC_IP_CSUM_OK);
        let mut entry = Self {
            wr_id: wc.wr_id,
            qp: ptr::with_exposed_provenance_mut(wc.qp_context),
            status: match wc.status {
                WcStatus::Success => c::IB_WC_SUCCESS,
                WcStatus::LocalLength => c::IB_WC_LOC_LEN_ERR,
                WcStatus::LocalQpOperation => c::IB_WC_LOC_QP_OP_ERR,
                WcStatus::LocalProtection => c::IB_WC_LOC_PROT_ERR,
                WcStatus::Flushed => c::IB_WC_WR_FLUSH_ERR,
                // Only a connected QP has the others.
                _ => c::IB_WC_GENERAL_ERR,
            },
            opcode: if wc.opcode.is_recv() {
                c::IB_WC_RECV
            } else {
                c::IB_WC_SEND
            },
            vendor_err: wc.vendor_err.into(),
            byte_len: wc.byte_len,
            ex: Default::default(),
            src_qp: wc.src_qp.get(),
            slid: wc.slid.0.into(),
            wc_flags: flags as c_int,
            sl: wc.sl.get(),
            dlid_path_bits: wc.dlid_path_bits.get(),
        };
        entry.ex.imm_data = wc.imm_data.map_or(0, u32::from_ne_bytes);
        entry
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
                Cq::new(&parent.into(), attr.cqe, attr.comp_vector, handler)
            })
        })
    }

    fn ironband_destroy_cq(cq: *mut c::ib_cq) -> c_int {
        // SAFETY: By the contract, and `retire` waits for the handler.
        to_status(|| unsafe { Handle::destroy(cq, retire) })
    }

    fn ironband_poll_cq(cq: *mut c::ib_cq, num_entries: c_int, wc: *mut c::ib_wc) -> c_int {
        from_result(|| {
            // SAFETY: By the contract.
            let cq = unsafe { Handle::<Cq>::get(cq) }?;
            let start = checked(wc)?.as_ptr().cast::<MaybeUninit<c::ib_wc>>();
            let len = num_entries.try_into()?;
            // SAFETY: By the contract, that many entries are ours to write.
            let mut entries = unsafe { slice::from_raw_parts_mut(start, len) }.iter_mut();
            let count = cq.poll_with(len, false, |wc| {
                entries.next().map(|entry| entry.write(wc.into()));
            })?;
            Ok(count.try_into()?)
        })
    }

    fn ironband_req_notify_cq(cq: *mut c::ib_cq, flags: c::ib_cq_notify_flags) -> c_int {
        let arm = || {
            // SAFETY: By the contract.
            let cq = unsafe { Handle::<Cq>::get(cq) }?;
            let notify = match flags & !c::IB_CQ_REPORT_MISSED_EVENTS {
                c::IB_CQ_NEXT_COMP => Notify::Next,
                c::IB_CQ_SOLICITED => Notify::Solicited,
                _ => return Err(EINVAL),
            };
            cq.check_present()?;
            // Each CQE fills at most one of C's, so a poll leaves none half done.
            cq.arm(notify).then_some(()).ok_or(EIO)?;
            Ok(flags & c::IB_CQ_REPORT_MISSED_EVENTS != 0 && !cq.is_empty()?)
        };
        arm().map_or_else(Error::to_errno, c_int::from)
    }

    fn ironband_set_cq_moderation(cq: *mut c::ib_cq, count: u16, period_us: u16) -> c_int {
        to_status(|| {
            // SAFETY: By the contract.
            let cq = unsafe { Handle::<Cq>::get(cq) }?;
            cq.check_present()?;
            cq.moderate(CqModeration {
                count: count.into(),
                period_us: period_us.into(),
            })
        })
    }
}
