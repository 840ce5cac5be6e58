// SPDX-License-Identifier: GPL-2.0

//! How a kernel QP's queues lie in its memory: the receives, the sends, and the headers of QP0 or
//! QP1.

use super::wqe::NextSeg;
use ib_core::{driver::QpSpec, verbs::QpInitAttr};
use ib_mellanox::{
    flag,
    limits::Limits,
    qp::wqe::{inline_units, transport_units, DatagramSeg, INLINE_HEADER, MAX_WQE_LEN, UNIT},
    ring::Shape,
};
use ib_wire::packet::MAX_HEADERS_LEN;
use kernel::prelude::*;

/// The low bits of a link's address hold its opcode.
pub(crate) const MIN_STRIDE: usize = 64;
/// A WQE must not be its own predecessor.
const MIN_ENTRIES: u32 = 2;

/// A WQE of QP0 or QP1 has its headers before its SGEs, and its ICRC behind them.
const SPECIAL_SGES: u32 = 2;

pub(crate) fn max_wqe_len(limits: &Limits) -> usize {
    MAX_WQE_LEN.min(limits.max_sq_desc_size.min(limits.max_rq_desc_size).into())
}

/// The room for data in a WQE of any transport. A datagram's has the least.
fn max_data_len(limits: &Limits) -> usize {
    max_wqe_len(limits).saturating_sub(size_of::<NextSeg>() + size_of::<DatagramSeg>()) / UNIT
        * UNIT
}

/// The most SGEs that a request can be made for.
pub(crate) fn max_sge(limits: &Limits) -> u32 {
    u32::from(limits.max_sq_sg.min(limits.max_rq_sg)).min((max_data_len(limits) / UNIT) as u32)
}

/// The most inline data on any transport.
pub(crate) fn max_inline_data(limits: &Limits) -> u32 {
    max_data_len(limits).saturating_sub(INLINE_HEADER) as u32
}

pub(crate) struct QpLayout {
    /// It has no entries if the QP has an SRQ.
    pub(crate) recv: Shape,
    /// The size of the scatter list of the longest receive.
    pub(crate) recv_list_len: usize,
    /// How much of its stride the card may read for a receive.
    pub(crate) recv_len: usize,
    pub(crate) send: Shape,
    /// The size of the longest send.
    pub(crate) send_len: usize,
    /// For each send. It has no entries unless the QP is special.
    pub(crate) headers: Shape,
}

impl QpLayout {
    /// Fails with `EINVAL` if the WQEs would be larger than the card's.
    pub(crate) fn new(limits: &Limits, spec: &QpSpec) -> Result<Self> {
        let QpInitAttr { qp_type, cap, .. } = spec.init;
        let is_special = qp_type.special_port().is_some();
        let send_sge = cap.max_send_sge + flag(is_special, SPECIAL_SGES);
        if send_sge.max(cap.max_recv_sge) > max_sge(limits) {
            return Err(EINVAL);
        }
        let len = |units: usize| size_of::<NextSeg>() + units * UNIT;
        let gathering = transport_units(qp_type, false) + send_sge as usize;
        let inline = transport_units(qp_type, true) + inline_units(cap.max_inline_data as usize);
        let send_len = len(gathering.max(inline));

        let behind = |end: usize, entries: u32, len: usize| {
            let stride = len.next_power_of_two().max(MIN_STRIDE);
            Shape {
                start: end.next_multiple_of(stride),
                ..Shape::new(entries.max(MIN_ENTRIES), stride)
            }
        };
        let mut recv = behind(0, cap.max_recv_wr, len(cap.max_recv_sge as usize));
        recv.entries = flag(cap.max_recv_wr > 0, recv.entries);
        let send = behind(recv.end(), cap.max_send_wr, send_len);
        let mut headers = behind(send.end(), send.entries, MAX_HEADERS_LEN);
        headers.entries = flag(is_special, headers.entries);
        Ok(Self {
            recv,
            recv_list_len: cap.max_recv_sge as usize * UNIT,
            recv_len: recv.stride.min(len(max_sge(limits) as usize)),
            send,
            send_len,
            headers,
        })
    }

    pub(crate) fn memory_len(&self) -> usize {
        self.headers.end()
    }
}
