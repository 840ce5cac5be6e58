// SPDX-License-Identifier: GPL-2.0

//! How a kernel QP's two queues and its doorbell record lie in its memory.

use super::send::inline_units;
use crate::caps::Caps;
use ib_core::{driver::QpSpec, verbs::QpInitAttr};
use ib_mellanox::{
    flag,
    qp::wqe::{transport_units, INLINE_HEADER, MAX_WQE_LEN, UNIT},
    ring::Shape,
};
use ib_wire::packet::MAX_HEADERS_LEN;
use kernel::prelude::*;
use kernel_ext::dma::CACHE_LINE;

/// The card reads ahead in a send queue in pieces of this size, which is the least stride too.
pub(crate) const PREFETCH_CHUNK: usize = 64;

/// How far it reads ahead.
const PREFETCH_DISTANCE: usize = 2048;

/// The room for an LSO's header. A longer one fits if there are fewer SGEs.
const LSO_HEADER_ROOM: usize = 128;

/// How many WQEs of a send queue must stay unused. A stride is a power of two.
#[doc(alias = "sq_spare_wqes")]
pub(super) const fn headroom(stride: usize) -> u32 {
    (PREFETCH_DISTANCE >> stride.trailing_zeros()) as u32 + 1
}

/// The most requests that a queue can be made for.
pub(crate) fn max_qp_wr(caps: &Caps) -> u32 {
    caps.max_wqes().saturating_sub(headroom(PREFETCH_CHUNK))
}

/// The most SGEs that a request can be made for.
pub(crate) fn max_sge(caps: &Caps) -> u32 {
    caps.max_sq_sg.min(caps.max_rq_sg).into()
}

/// The most inline data on any transport. A datagram's starts latest, with its WQE's second chunk.
pub(crate) fn max_inline_data(caps: &Caps) -> u32 {
    let room = max_send_len(caps).saturating_sub(PREFETCH_CHUNK) / UNIT * UNIT;
    (room - room.div_ceil(PREFETCH_CHUNK) * INLINE_HEADER) as u32
}

fn max_send_len(caps: &Caps) -> usize {
    MAX_WQE_LEN.min(caps.max_sq_desc_size.into())
}

/// The size of a QP's largest send WQE.
fn send_wqe_len(init: &QpInitAttr) -> usize {
    let QpInitAttr { qp_type, cap, .. } = *init;
    let header_and_icrc = flag(
        qp_type.special_port().is_some(),
        inline_units(1, MAX_HEADERS_LEN) + 1,
    );
    let gathering = 1
        + transport_units(qp_type, false)
        + flag(init.ipoib_ud_lso, LSO_HEADER_ROOM / UNIT)
        + header_and_icrc
        + cap.max_send_sge as usize;
    let start = 1 + transport_units(qp_type, true);
    let inline = start + inline_units(start, cap.max_inline_data as usize);
    gathering.max(inline) * UNIT
}

pub(crate) struct QpLayout {
    pub(crate) send: Shape,
    /// How much of its stride a send may take.
    pub(crate) send_len: usize,
    /// It has no entries if the QP has no receive queue.
    pub(crate) recv: Shape,
    pub(crate) record: usize,
}

impl QpLayout {
    /// Fails with `EINVAL` if the WQEs would be larger than the card's.
    pub(crate) fn new(caps: &Caps, spec: &QpSpec) -> Result<Self> {
        let cap = spec.init.cap;
        let send_len = send_wqe_len(&spec.init);
        let recv_len = cap.max_recv_sge as usize * UNIT;
        // The headers and the ICRC of QP0 and QP1 count as SGEs.
        let own_sges = flag(spec.init.qp_type.special_port().is_some(), 2);
        if send_len > max_send_len(caps)
            || recv_len > caps.max_rq_desc_size.into()
            || cap.max_send_sge + own_sges > caps.max_sq_sg.into()
        {
            return Err(EINVAL);
        }

        let stride = send_len.next_power_of_two().max(PREFETCH_CHUNK);
        let mut send = Shape::new(cap.max_send_wr + headroom(stride), stride);
        let mut recv = Shape::new(cap.max_recv_wr, recv_len.next_power_of_two().max(UNIT));
        recv.entries = flag(cap.max_recv_wr > 0, recv.entries);
        // The card expects the queue with the larger stride first.
        if recv.stride > send.stride {
            send.start = recv.end();
        } else {
            recv.start = send.end();
        }
        Ok(Self {
            send,
            send_len: stride.min(max_send_len(caps)),
            recv,
            record: send.end().max(recv.end()).next_multiple_of(CACHE_LINE),
        })
    }

    pub(crate) fn memory_len(&self) -> usize {
        self.record + size_of::<u32>()
    }
}
