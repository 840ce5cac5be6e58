// SPDX-License-Identifier: GPL-2.0

//! How the provider lays out its queues, and what they hold then.

use crate::qp::{
    layout::{max_sge, max_wqe_len, MIN_STRIDE},
    wqe::NextSeg,
};
use ib_core::verbs::{QpCap, QpInitAttr, QpType, SrqAttr};
use ib_mellanox::{
    limits::Limits,
    qp::wqe::{DatagramSeg, INLINE_HEADER, UNIT},
    ring::Shape,
};
use kernel::prelude::*;

const NEXT_SEG: usize = size_of::<NextSeg>();

fn stride_for(len: usize) -> usize {
    len.next_power_of_two().max(MIN_STRIDE)
}

/// In Tavor mode the card reads the whole of an SRQ's WQE, which must fit in a descriptor.
pub(crate) fn max_tavor_srq_sge(limits: &Limits) -> u32 {
    let stride = 1usize << max_wqe_len(limits).max(NEXT_SEG).ilog2();
    max_sge(limits).min(((stride - NEXT_SEG) / UNIT) as u32)
}

/// `round` gives the number of entries for a number of requests.
pub(crate) fn srq(attr: SrqAttr, round: impl Fn(u32) -> u32) -> Shape {
    Shape {
        start: 0,
        entries: round(attr.max_wr + 1),
        stride: stride_for(NEXT_SEG + attr.max_sge as usize * UNIT),
    }
}

/// The send queue and the receive queue, which lies before it even if the QP has an SRQ.
pub(crate) fn qp(
    limits: &Limits,
    init: &QpInitAttr,
    round: impl Fn(u32) -> u32,
) -> Result<([Shape; 2], QpCap)> {
    let cap = init.cap;
    let max_len = max_wqe_len(limits);
    // What stands before the payload, and the least room that the provider leaves for that.
    let (head, min_payload) = match init.qp_type {
        QpType::Ud => (NEXT_SEG + size_of::<DatagramSeg>(), 0),
        QpType::Rc => (NEXT_SEG + UNIT, 2 * UNIT),
        _ => (NEXT_SEG + UNIT, UNIT),
    };
    let inline = (cap.max_inline_data as usize + INLINE_HEADER).next_multiple_of(UNIT);
    let send_len = head
        + inline
            .max(cap.max_send_sge as usize * UNIT)
            .max(min_payload);
    if head + inline > max_len {
        return Err(EINVAL);
    }
    let recv = Shape {
        start: 0,
        entries: round(cap.max_recv_wr),
        stride: stride_for(NEXT_SEG + cap.max_recv_sge as usize * UNIT),
    };
    let stride = stride_for(send_len);
    let send = Shape {
        start: (recv.end() + stride - 1) & !(stride - 1),
        entries: round(cap.max_send_wr),
        stride,
    };
    let room = |shape: Shape, head| shape.stride.min(max_len) - head;
    let sges = |shape, head| max_sge(limits).min((room(shape, head) / UNIT) as u32);
    let cap = QpCap {
        max_send_wr: send.entries,
        max_recv_wr: recv.entries,
        max_send_sge: sges(send, head),
        max_recv_sge: sges(recv, NEXT_SEG),
        max_inline_data: (room(send, head) - INLINE_HEADER) as u32,
    };
    Ok(([send, recv], cap))
}
