// SPDX-License-Identifier: GPL-2.0

//! How the provider lays out its queues. All that the card may reach must have been pinned.

use crate::{
    caps::{Caps, Feature},
    eq::ring::EntrySize,
    qp::geometry::PREFETCH_CHUNK,
    srq::MIN_STRIDE,
};
use ib_core::{
    driver::{
        user::{Needs, Private, Wish},
        QpSpec,
    },
    verbs::QueueSize,
};
use ib_mellanox::{cq::entries_for, flag, qp::work::Unit, ring::Shape, srq};
use kernel::{page::PAGE_SIZE, prelude::*};
use kernel_ext::mm::UserRange;
use rdma_uapi::mlx4 as abi;

const UNIT: usize = size_of::<Unit>();

/// The sizes of doorbell records, to which they are aligned too.
const CQ_RECORD_LEN: u64 = 8;
const RECV_RECORD_LEN: u64 = 4;

/// The largest stride that a context can name.
const MAX_STRIDE: usize = UNIT << 7;

pub(crate) fn cq(caps: &Caps, capacity: u32) -> Shape {
    EntrySize::of(caps.has(Feature::Cqe64)).shape(entries_for(capacity))
}

pub(crate) fn srq(size: QueueSize) -> Result<Shape> {
    srq::shape(size, MIN_STRIDE)
}

/// The send queue and the receive queue, which lie side by side.
pub(crate) fn qp(caps: &Caps, spec: &QpSpec, request: &abi::CreateQp) -> Result<[Shape; 2]> {
    let entries = 1u32
        .checked_shl(request.log_sq_bb_count.into())
        .ok_or(EINVAL)?;
    let stride = 1usize
        .checked_shl(request.log_sq_stride.into())
        .ok_or(EINVAL)?;
    let max_stride = usize::from(caps.max_sq_desc_size)
        .next_power_of_two()
        .min(MAX_STRIDE);
    let receives = spec.srq.is_none() && !spec.kind.is_xrc();
    let mut recv = Shape::new(
        spec.recv.depth,
        flag(receives, spec.recv.segments as usize).next_power_of_two() * UNIT,
    );
    recv.entries = flag(receives, recv.entries);
    if entries > caps.max_wqes()
        || !(PREFETCH_CHUNK..=max_stride).contains(&stride)
        || receives != (spec.recv.depth > 0)
        || (receives && spec.recv.segments == 0)
        || recv.stride > MAX_STRIDE
        || request.inl_recv_sz != 0
    {
        return Err(EINVAL);
    }
    Ok([Shape::new(entries, stride), recv])
}

/// What a receive queue holds.
pub(crate) fn recv_size(recv: Shape) -> QueueSize {
    QueueSize {
        depth: recv.entries,
        segments: flag(recv.entries > 0, (recv.stride / UNIT) as u32),
    }
}

pub(crate) fn needs(caps: &Caps, wish: Wish<'_>, request: &Private) -> Result<Needs> {
    let (place, len, record_len): (abi::CreateQueue, _, _) = match wish {
        Wish::Cq(capacity) => (request.read()?, cq(caps, capacity).end(), CQ_RECORD_LEN),
        Wish::Resize(capacity) => {
            let abi::ResizeCq { buf_addr } = request.read()?;
            (
                abi::CreateQueue {
                    buf_addr,
                    db_addr: 0,
                },
                cq(caps, capacity).end(),
                0,
            )
        }
        Wish::Srq(spec) => (request.read()?, srq(spec.size)?.end(), RECV_RECORD_LEN),
        Wish::Qp(spec) => {
            let request = request.read()?;
            let [send, recv] = qp(caps, &spec.common, &request)?;
            (
                request.queue,
                send.end() + recv.end(),
                flag(recv.entries > 0, RECV_RECORD_LEN),
            )
        }
    };
    let record = (record_len > 0).then_some(place.db_addr);
    if place.buf_addr % PAGE_SIZE as u64 != 0 || record.is_some_and(|at| at & (record_len - 1) != 0)
    {
        return Err(EINVAL);
    }
    Ok(Needs {
        queue: Some(UserRange::new(place.buf_addr, len as u64)?),
        records: [record, None],
    })
}
