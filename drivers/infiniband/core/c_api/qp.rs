// SPDX-License-Identifier: GPL-2.0

//! Creating, modifying and destroying queue pairs.

use super::{
    c,
    cq::{Completions, User},
    device,
    handle::{input, to_pointer, to_status, Handle, Object},
    pd::Domain,
    post::{Work, MAX_SEGMENTS},
};
use crate::verbs::{Qp, QpChange, QpConfig, QpKind, QpOptions, QpState, QueueSize, Receives};
use ib_wire::{Psn, Qkey};
use kernel::{ffi::c_int, prelude::*};

/// A QP of C's. Fields drop in order, so its CQs are in use until it has gone.
pub(super) struct QueuePair {
    pub(super) qp: Qp<Work, Work>,
    pub(super) cap: c::ib_qp_cap,
    pub(super) local_key: u32,
    pub(super) signals_all: bool,
    _cqs: [User; 2],
}

impl Object for QueuePair {
    type Public = c::ib_qp;
}

impl QueuePair {
    fn new(domain: &Domain, attr: &c::ib_qp_init_attr, cqs: [&Completions; 2]) -> Result<Self> {
        if attr.qp_type != c::IB_QPT_UD || attr.create_flags != 0 {
            return Err(EOPNOTSUPP);
        }
        let signals_all = match attr.sq_sig_type {
            c::IB_SIGNAL_ALL_WR => true,
            c::IB_SIGNAL_REQ_WR => false,
            _ => return Err(EINVAL),
        };
        let asked = &attr.cap;
        if asked.max_send_sge.max(asked.max_recv_sge) > MAX_SEGMENTS || asked.max_inline_data != 0 {
            return Err(EINVAL);
        }
        // A QP that works one way alone asks for nothing of the other queue.
        let size = |depth: u32, segments: u32| QueueSize {
            depth: depth.max(1),
            segments: segments.max(1),
        };
        let send = size(asked.max_send_wr, asked.max_send_sge);
        let recv = size(asked.max_recv_wr, asked.max_recv_sge);
        Ok(Self {
            qp: Qp::new(QpConfig {
                kind: QpKind::Datagram,
                mr: &domain.mr,
                send_cq: &cqs[0].cq,
                recv_cq: &cqs[1].cq,
                send,
                recv: Receives::Own(recv),
                options: QpOptions::default(),
            })?,
            cap: c::ib_qp_cap {
                max_send_wr: send.depth,
                max_recv_wr: recv.depth,
                max_send_sge: send.segments,
                max_recv_sge: recv.segments,
                max_inline_data: 0,
            },
            local_key: domain.mr.local_key(),
            signals_all,
            _cqs: cqs.map(Completions::add_user),
        })
    }

    fn modify(&self, attr: &c::ib_qp_attr, mask: u32) -> Result {
        const KNOWN: u32 =
            c::IB_QP_STATE | c::IB_QP_PKEY_INDEX | c::IB_QP_PORT | c::IB_QP_QKEY | c::IB_QP_SQ_PSN;
        if mask & !KNOWN != 0 {
            return Err(EINVAL);
        }
        let has = |bit: u32| mask & bit != 0;
        let state = match attr.qp_state {
            _ if !has(c::IB_QP_STATE) => self.qp.state(),
            c::IB_QPS_RESET => QpState::Reset,
            c::IB_QPS_INIT => QpState::Init,
            c::IB_QPS_RTR => QpState::ReadyToReceive,
            c::IB_QPS_RTS => QpState::ReadyToSend,
            c::IB_QPS_SQD => return Err(EOPNOTSUPP),
            c::IB_QPS_SQE => QpState::SendQueueError,
            c::IB_QPS_ERR => QpState::Error,
            _ => return Err(EINVAL),
        };
        let port = has(c::IB_QP_PORT).then_some(attr.port_num);
        self.qp.modify(&QpChange {
            port: port.map(device::port_number).transpose()?,
            pkey_index: has(c::IB_QP_PKEY_INDEX).then_some(attr.pkey_index),
            qkey: has(c::IB_QP_QKEY).then_some(Qkey(attr.qkey)),
            send_psn: has(c::IB_QP_SQ_PSN).then_some(Psn::from_low_bits(attr.sq_psn)),
            ..QpChange::to(state)
        })
    }

    /// Where Rust would leak the buffers of a card that does not stop, C must be told to.
    fn stop(&self) -> Result {
        match self.qp.reset(drop, drop) {
            Err(error) if error != ENODEV => Err(error),
            _ => Ok(()),
        }
    }
}

c_functions! {
    fn ironband_create_qp(pd: *mut c::ib_pd, init_attr: *mut c::ib_qp_init_attr) -> *mut c::ib_qp {
        to_pointer(|| {
            // SAFETY: By the contract.
            let (domain, attr) = unsafe { (Handle::<Domain>::get(pd)?, *input(init_attr)?) };
            // SAFETY: By the contract.
            let cqs = unsafe { [Handle::get(attr.send_cq)?, Handle::get(attr.recv_cq)?] };
            let pair = QueuePair::new(domain, &attr, cqs)?;
            let cap = pair.cap;
            let public = c::ib_qp {
                device: device::to_c(pair.qp.device()),
                pd,
                send_cq: attr.send_cq,
                recv_cq: attr.recv_cq,
                qp_context: attr.qp_context,
                qp_num: pair.qp.number().get(),
                qp_type: attr.qp_type,
            };
            let qp = Handle::create(public, GFP_KERNEL, |_| Ok(pair))?;
            // SAFETY: By the contract the attributes, which have passed `input`, may be written.
            unsafe { (*init_attr).cap = cap };
            Ok(qp)
        })
    }

    fn ironband_modify_qp(qp: *mut c::ib_qp, attr: *const c::ib_qp_attr, mask: c_int) -> c_int {
        to_status(|| {
            // SAFETY: By the contract.
            let (pair, attr) = unsafe { (Handle::<QueuePair>::get(qp)?, input(attr)?) };
            pair.modify(attr, mask.try_into()?)
        })
    }

    fn ironband_destroy_qp(qp: *mut c::ib_qp) -> c_int {
        // SAFETY: By the contract.
        to_status(|| unsafe { Handle::destroy(qp, QueuePair::stop) })
    }
}
