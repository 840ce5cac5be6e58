// SPDX-License-Identifier: GPL-2.0

//! How the provider lays out its queues. All that the card may reach must have been pinned.

use crate::{
    caps::{Caps, Feature},
    eq::ring::EntrySize,
    qp::layout::PREFETCH_CHUNK,
    srq::MIN_STRIDE,
};
use ib_core::{
    driver::{QpSpec, QueueSpec, UmemRanges},
    verbs::Udata,
};
use ib_mellanox::{cq::entries_for, flag, qp::wqe::UNIT, ring::Shape, srq};
use kernel::{page::PAGE_SIZE, prelude::*};
use kernel_ext::mm::UserRange;
use rdma_uapi::mlx4 as abi;

/// The sizes of doorbell records, to which they are aligned too.
const CQ_RECORD_LEN: u64 = 8;
const RECV_RECORD_LEN: u64 = 4;

/// The largest stride that a context can name.
const MAX_STRIDE: usize = UNIT << 7;

pub(crate) fn cq(caps: &Caps, capacity: u32) -> Shape {
    EntrySize::of(caps.has(Feature::Cqe64)).shape(entries_for(capacity))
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
    let receives = spec.srq.is_none() && !spec.init.qp_type.is_xrc();
    let mut recv = Shape::new(
        spec.init.cap.max_recv_wr,
        flag(receives, spec.init.cap.max_recv_sge as usize).next_power_of_two() * UNIT,
    );
    recv.entries = flag(receives, recv.entries);
    if entries > caps.max_wqes()
        || !(PREFETCH_CHUNK..=max_stride).contains(&stride)
        || receives != (spec.init.cap.max_recv_wr > 0)
        || (receives && spec.init.cap.max_recv_sge == 0)
        || recv.stride > MAX_STRIDE
        || request.inl_recv_sz != 0
    {
        return Err(EINVAL);
    }
    Ok([Shape::new(entries, stride), recv])
}

pub(super) fn umem_ranges(caps: &Caps, queue: QueueSpec<'_>, udata: &Udata) -> Result<UmemRanges> {
    let (place, len, record_len): (abi::CreateQueue, _, _) = match queue {
        QueueSpec::Cq(cqe) => (udata.read()?, cq(caps, cqe).end(), CQ_RECORD_LEN),
        QueueSpec::ResizedCq(cqe) => {
            let abi::ResizeCq { buf_addr } = udata.read()?;
            let place = abi::CreateQueue {
                buf_addr,
                db_addr: 0,
            };
            (place, cq(caps, cqe).end(), 0)
        }
        QueueSpec::Srq(spec) => {
            let len = srq::shape(spec.attr, MIN_STRIDE)?.end();
            (udata.read()?, len, RECV_RECORD_LEN)
        }
        QueueSpec::Qp(spec) => {
            let request = udata.read()?;
            let [send, recv] = qp(caps, spec, &request)?;
            let record_len = flag(recv.entries > 0, RECV_RECORD_LEN);
            (request.queue, send.end() + recv.end(), record_len)
        }
    };
    let record = (record_len > 0).then_some(place.db_addr);
    if place.buf_addr % PAGE_SIZE as u64 != 0 || record.is_some_and(|at| at & (record_len - 1) != 0)
    {
        return Err(EINVAL);
    }
    Ok(UmemRanges {
        buffer: Some(UserRange::new(place.buf_addr, len as u64)?),
        db_records: [record, None],
    })
}
