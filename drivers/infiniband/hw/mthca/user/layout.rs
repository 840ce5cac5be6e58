// SPDX-License-Identifier: GPL-2.0

//! How the provider lays out its queues, and what they hold then.

use crate::qp::{
    geometry::{max_request_len, max_segments, MIN_STRIDE},
    link::Link,
};
use ib_core::{
    driver::user::{QpSizes, UserQpSpec},
    verbs::{QpKind, QueueSize},
};
use ib_mellanox::{
    limits::Limits,
    qp::work::{Destination, Unit},
    ring::Shape,
};
use kernel::prelude::*;

const UNIT: usize = size_of::<Unit>();
const LINK: usize = size_of::<Link>();

/// What goes before a payload that is within its request.
const INLINE_HEADER: usize = 4;

fn stride_for(len: usize) -> usize {
    len.next_power_of_two().max(MIN_STRIDE)
}

/// The card reads the whole of an SRQ's slot.
pub(crate) fn max_srq_segments(limits: &Limits) -> u32 {
    let stride = 1usize << max_request_len(limits).max(LINK).ilog2();
    max_segments(limits).min(((stride - LINK) / UNIT) as u32)
}

/// `round` gives the number of entries for a number of requests.
pub(crate) fn srq(size: QueueSize, round: impl Fn(u32) -> u32) -> Shape {
    Shape {
        start: 0,
        entries: round(size.depth + 1),
        stride: stride_for(LINK + size.segments as usize * UNIT),
    }
}

/// The send queue and the receive queue, which lies before it even if the QP has an SRQ.
pub(crate) fn qp(
    limits: &Limits,
    spec: &UserQpSpec,
    round: impl Fn(u32) -> u32,
) -> Result<([Shape; 2], QpSizes)> {
    let (common, max_len) = (&spec.common, max_request_len(limits));
    // What stands before the payload, and the least room that the provider leaves for that.
    let (head, min_payload) = match common.kind {
        QpKind::Datagram => (LINK + size_of::<Destination>(), 0),
        QpKind::Reliable => (LINK + UNIT, 2 * UNIT),
        _ => (LINK + UNIT, UNIT),
    };
    let inline = (spec.inline_len as usize + INLINE_HEADER).next_multiple_of(UNIT);
    let send_len = head
        + inline
            .max(common.send.segments as usize * UNIT)
            .max(min_payload);
    if head + inline > max_len {
        return Err(EINVAL);
    }
    let recv = Shape {
        start: 0,
        entries: round(common.recv.depth),
        stride: stride_for(LINK + common.recv.segments as usize * UNIT),
    };
    let stride = stride_for(send_len);
    let send = Shape {
        start: (recv.end() + stride - 1) & !(stride - 1),
        entries: round(common.send.depth),
        stride,
    };
    let room = |shape: Shape, head| shape.stride.min(max_len) - head;
    let size = |shape: Shape, head| QueueSize {
        depth: shape.entries,
        segments: max_segments(limits).min((room(shape, head) / UNIT) as u32),
    };
    let sizes = QpSizes {
        send: size(send, head),
        recv: size(recv, LINK),
        inline_len: (room(send, head) - INLINE_HEADER) as u32,
    };
    Ok(([send, recv], sizes))
}
