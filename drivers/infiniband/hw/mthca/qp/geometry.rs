// SPDX-License-Identifier: GPL-2.0

//! How a QP's queues lie in its memory: the receives, the sends, and the headers of QP0 or QP1.

use super::link::Link;
use ib_core::{driver::QpSpec, verbs::QpKind};
use ib_mellanox::{
    flag,
    limits::Limits,
    qp::work::{transfer_overhead, Destination, Unit, MAX_REQUEST_LEN},
    ring::Shape,
};
use ib_wire::packet::MAX_HEADERS_LEN;
use kernel::prelude::*;

const UNIT: usize = size_of::<Unit>();

/// The low bits of a link's address hold its opcode.
pub(crate) const MIN_STRIDE: usize = 64;
/// A request must not be its own predecessor.
const MIN_ENTRIES: u32 = 2;

/// A request of QP0 or QP1 has its headers before its segments, and its CRC behind them.
const SPECIAL_SEGMENTS: u32 = 2;

pub(crate) fn max_request_len(limits: &Limits) -> usize {
    MAX_REQUEST_LEN.min(limits.max_sq_desc_size.min(limits.max_rq_desc_size).into())
}

/// The most segments that a request can be made for.
pub(crate) fn max_segments(limits: &Limits) -> u32 {
    let room = max_request_len(limits).saturating_sub(size_of::<Link>() + size_of::<Destination>());
    u32::from(limits.max_sq_sg.min(limits.max_rq_sg)).min((room / UNIT) as u32)
}

pub(crate) struct Geometry {
    /// It has no entries if the QP has an SRQ.
    pub(crate) recv: Shape,
    /// The size of the segments of the longest receive.
    pub(crate) recv_list_len: usize,
    /// How much of its stride the card may read for a receive.
    pub(crate) recv_len: usize,
    pub(crate) send: Shape,
    /// The size of the longest send.
    pub(crate) send_len: usize,
    /// For each send. It has no entries unless the QP is special.
    pub(crate) headers: Shape,
}

impl Geometry {
    /// Fails with `EINVAL` if the requests would be larger than the card's.
    pub(crate) fn new(limits: &Limits, spec: &QpSpec) -> Result<Self> {
        let (is_special, max_segments) = (spec.kind.special_port().is_some(), max_segments(limits));
        let send_segments = spec.send.segments + flag(is_special, SPECIAL_SEGMENTS);
        if send_segments.max(spec.recv.segments) > max_segments {
            return Err(EINVAL);
        }
        let len = |segments: u32| size_of::<Link>() + segments as usize * UNIT;
        let send_len = len(send_segments)
            + match spec.kind {
                QpKind::Datagram => size_of::<Destination>(),
                kind => flag(kind.is_connected(), transfer_overhead(kind)),
            };

        let behind = |end: usize, entries: u32, len: usize| {
            let stride = len.next_power_of_two().max(MIN_STRIDE);
            Shape {
                start: end.next_multiple_of(stride),
                ..Shape::new(entries.max(MIN_ENTRIES), stride)
            }
        };
        let mut recv = behind(0, spec.recv.depth, len(spec.recv.segments));
        recv.entries = flag(spec.recv.depth > 0, recv.entries);
        let send = behind(recv.end(), spec.send.depth, send_len);
        let mut headers = behind(send.end(), send.entries, MAX_HEADERS_LEN);
        headers.entries = flag(is_special, headers.entries);
        Ok(Self {
            recv,
            recv_list_len: spec.recv.segments as usize * UNIT,
            recv_len: recv.stride.min(len(max_segments)),
            send,
            send_len,
            headers,
        })
    }

    pub(crate) fn memory_len(&self) -> usize {
        self.headers.end()
    }
}
