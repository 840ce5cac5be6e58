// SPDX-License-Identifier: GPL-2.0

//! How a QP's two queues and its doorbell record lie in its memory.

use super::{datagram, special};
use crate::caps::Caps;
use ib_core::{driver::QpSpec, verbs::QpKind};
use ib_mellanox::{
    flag,
    qp::work::{transfer_overhead, Unit, MAX_REQUEST_LEN},
    ring::Shape,
};
use kernel::prelude::*;
use kernel_ext::dma::CACHE_LINE;

/// The card reads ahead in a send queue in pieces of this size, which is the least stride too.
pub(crate) const PREFETCH_CHUNK: usize = 64;

/// How far it reads ahead.
const PREFETCH_DISTANCE: usize = 2048;

const UNIT: usize = size_of::<Unit>();

/// How many slots of a send queue must stay unused. A stride is a power of two.
pub(super) const fn headroom(stride: usize) -> u32 {
    (PREFETCH_DISTANCE >> stride.trailing_zeros()) as u32 + 1
}

/// The most requests that a queue can be made for.
pub(crate) fn max_depth(caps: &Caps) -> u32 {
    caps.max_wqes().saturating_sub(headroom(PREFETCH_CHUNK))
}

/// The most segments that a request can be made for.
pub(crate) fn max_segments(caps: &Caps) -> u32 {
    caps.max_sq_sg.min(caps.max_rq_sg).into()
}

pub(crate) struct Geometry {
    pub(crate) send: Shape,
    /// How much of its stride a send may take.
    pub(crate) send_len: usize,
    /// It has no entries if the QP has no receive queue.
    pub(crate) recv: Shape,
    pub(crate) record: usize,
}

impl Geometry {
    /// Fails with `EINVAL` if the requests would be larger than the card's.
    pub(crate) fn new(caps: &Caps, spec: &QpSpec) -> Result<Self> {
        let (overhead, extra_segments) = match spec.kind {
            QpKind::Datagram => (datagram::overhead(spec.options.segmentation_offload), 0),
            kind if kind.is_connected() => (UNIT + transfer_overhead(kind), 0),
            _ => (special::OVERHEAD, 2),
        };
        let send_len = (overhead + spec.send.segments as usize * UNIT)
            .max(datagram::inline_request_len(spec.options.inline_len));
        let recv_len = spec.recv.segments as usize * UNIT;
        let max_send_len = MAX_REQUEST_LEN.min(caps.max_sq_desc_size.into());
        if send_len > max_send_len
            || recv_len > caps.max_rq_desc_size.into()
            || spec.send.segments + extra_segments > caps.max_sq_sg.into()
        {
            return Err(EINVAL);
        }

        let stride = send_len.next_power_of_two().max(PREFETCH_CHUNK);
        let mut send = Shape::new(spec.send.depth + headroom(stride), stride);
        let mut recv = Shape::new(spec.recv.depth, recv_len.next_power_of_two().max(UNIT));
        recv.entries = flag(spec.recv.depth > 0, recv.entries);
        // The card expects the queue with the larger stride first.
        if recv.stride > send.stride {
            send.start = recv.end();
        } else {
            recv.start = send.end();
        }
        Ok(Self {
            send,
            send_len: stride.min(max_send_len),
            recv,
            record: send.end().max(recv.end()).next_multiple_of(CACHE_LINE),
        })
    }

    pub(crate) fn memory_len(&self) -> usize {
        self.record + size_of::<u32>()
    }
}
