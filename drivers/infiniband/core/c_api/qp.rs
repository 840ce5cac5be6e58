// SPDX-License-Identifier: GPL-2.0

//! Creating, modifying and destroying queue pairs.

use super::{
    c, device,
    handle::{input, to_pointer, to_status, Handle, Object},
    post::MAX_SGE,
};
use crate::verbs::{Pd, Qp, QpAttr, QpCap, QpInitAttr, QpState, QpType};
use ib_wire::{Psn, Qkey};
use kernel::{ffi::c_int, prelude::*};

impl Object for Qp {
    type Public = c::ib_qp;
}

fn init_attr_of(attr: &c::ib_qp_init_attr) -> Result<QpInitAttr> {
    if attr.qp_type != c::IB_QPT_UD || attr.create_flags != 0 {
        return Err(EOPNOTSUPP);
    }
    let sq_sig_all = match attr.sq_sig_type {
        c::IB_SIGNAL_ALL_WR => true,
        c::IB_SIGNAL_REQ_WR => false,
        _ => return Err(EINVAL),
    };
    let asked = &attr.cap;
    if asked.max_send_sge.max(asked.max_recv_sge) > MAX_SGE || asked.max_inline_data != 0 {
        return Err(EINVAL);
    }
    // A QP that works one way alone asks for nothing of the other queue.
    let cap = QpCap {
        max_send_wr: asked.max_send_wr.max(1),
        max_recv_wr: asked.max_recv_wr.max(1),
        max_send_sge: asked.max_send_sge.max(1),
        max_recv_sge: asked.max_recv_sge.max(1),
        max_inline_data: 0,
    };
    Ok(QpInitAttr {
        sq_sig_all,
        ..QpInitAttr::new(QpType::Ud, cap)
    })
}

impl From<QpCap> for c::ib_qp_cap {
    fn from(cap: QpCap) -> Self {
        Self {
            max_send_wr: cap.max_send_wr,
            max_recv_wr: cap.max_recv_wr,
            max_send_sge: cap.max_send_sge,
            max_recv_sge: cap.max_recv_sge,
            max_inline_data: cap.max_inline_data,
        }
    }
}

fn modify(qp: &Qp, attr: &c::ib_qp_attr, mask: u32) -> Result {
    const KNOWN: u32 =
        c::IB_QP_STATE | c::IB_QP_PKEY_INDEX | c::IB_QP_PORT | c::IB_QP_QKEY | c::IB_QP_SQ_PSN;
    if mask & !KNOWN != 0 {
        return Err(EINVAL);
    }
    let has = |bit: u32| mask & bit != 0;
    let state = match attr.qp_state {
        _ if !has(c::IB_QP_STATE) => qp.state(),
        c::IB_QPS_RESET => QpState::Reset,
        c::IB_QPS_INIT => QpState::Init,
        c::IB_QPS_RTR => QpState::Rtr,
        c::IB_QPS_RTS => QpState::Rts,
        c::IB_QPS_SQD => return Err(EOPNOTSUPP),
        c::IB_QPS_SQE => QpState::Sqe,
        c::IB_QPS_ERR => QpState::Error,
        _ => return Err(EINVAL),
    };
    let port = has(c::IB_QP_PORT).then_some(attr.port_num);
    qp.modify(&QpAttr {
        port: port.map(device::port_number).transpose()?,
        pkey_index: has(c::IB_QP_PKEY_INDEX).then_some(attr.pkey_index),
        qkey: has(c::IB_QP_QKEY).then_some(Qkey(attr.qkey)),
        sq_psn: has(c::IB_QP_SQ_PSN).then_some(Psn::from_low_bits(attr.sq_psn)),
        ..QpAttr::to(state)
    })
}

/// Where Rust would leak the buffers of a card that does not stop, C must be told to.
fn stop(qp: &Qp) -> Result {
    match qp.reset(drop, drop) {
        Err(error) if error != ENODEV => Err(error),
        _ => Ok(()),
    }
}

c_functions! {
    fn ironband_create_qp(pd: *mut c::ib_pd, init_attr: *mut c::ib_qp_init_attr) -> *mut c::ib_qp {
        to_pointer(|| {
            // SAFETY: By the contract.
            let (domain, attr) = unsafe { (Handle::<Pd>::get(pd)?, *input(init_attr)?) };
            // SAFETY: By the contract.
            let cqs = unsafe { [Handle::get(attr.send_cq)?, Handle::get(attr.recv_cq)?] };
            let mut init = init_attr_of(&attr)?;
            let public = c::ib_qp {
                device: device::to_c(domain.device()),
                pd,
                send_cq: attr.send_cq,
                recv_cq: attr.recv_cq,
                qp_context: attr.qp_context,
                qp_num: 0,
                qp_type: attr.qp_type,
            };
            let qp = Handle::<Qp>::create(public, GFP_KERNEL, |handle| {
                init.qp_context = handle.expose_provenance();
                Qp::new(domain, cqs[0], cqs[1], None, &init, None)
            })?;
            // SAFETY: The handle has just been made, and nobody else has it yet.
            unsafe { (*qp).qp_num = Handle::<Qp>::get(qp)?.number().get() };
            // SAFETY: By the contract the attributes, which have passed `input`, may be written.
            unsafe { (*init_attr).cap = init.cap.into() };
            Ok(qp)
        })
    }

    fn ironband_modify_qp(qp: *mut c::ib_qp, attr: *const c::ib_qp_attr, mask: c_int) -> c_int {
        to_status(|| {
            // SAFETY: By the contract.
            let (qp, attr) = unsafe { (Handle::get(qp)?, input(attr)?) };
            modify(qp, attr, mask.try_into()?)
        })
    }

    fn ironband_destroy_qp(qp: *mut c::ib_qp) -> c_int {
        // SAFETY: By the contract.
        to_status(|| unsafe { Handle::destroy(qp, stop) })
    }
}
