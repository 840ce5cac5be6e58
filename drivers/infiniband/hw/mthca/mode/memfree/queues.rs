// SPDX-License-Identifier: GPL-2.0

//! The queues in mem-free mode, in which the card reads their counters from doorbell records.

use super::records::{DbRecord, CQ_ARM};
use crate::{
    cq::ring::{CqDoorbell, CqParts},
    eq::ring::EqDoorbell,
    qp::{
        send::{self, Chain, SendMode},
        wqe::{NextSeg, WqeRing, NEEDS_DOORBELL},
        QpParts,
    },
};
use ib_core::{
    driver::{QpRings, RecvRing},
    verbs::{Notify, UdDest},
};
use ib_mellanox::{
    cq,
    qp::{
        recv::RecvQueue,
        wqe::{DatagramSeg, INVALID_LKEY, UNIT},
    },
    ring::{Be32, Be64, Record, Ring},
};
use kernel::prelude::*;
use kernel_ext::{dma::write_barrier, pci::Mmio};

const COUNTER_MASK: u32 = 0xffff;

struct Eq {
    position: Mmio<4>,
    arm: Mmio<4>,
    bit: u32,
}

impl EqDoorbell for Eq {
    fn publish(&self, position: u32, _entries: u32, arms: bool) {
        self.position.write32::<0>(position);
        if arms {
            self.arm.write32::<0>(self.bit);
        }
    }
}

pub(super) fn eq_doorbell(
    position: Mmio<4>,
    arm: Mmio<4>,
    number: u32,
) -> Result<KBox<dyn EqDoorbell>> {
    let bit = 1u32.checked_shl(number).ok_or(EINVAL)?;
    Ok(KBox::new(Eq { position, arm, bit }, GFP_KERNEL)?)
}

struct Cq {
    arm: Record<Be64>,
    position: Record<Be32>,
}

impl CqDoorbell for Cq {
    const FAILS_WHOLE_CHAINS: bool = false;
    const COUNTS_WITHIN_RING: bool = false;

    #[inline]
    fn publish(&self, _cq: &CqParts, position: u32, _count: u32) {
        self.position.set(position);
    }

    #[inline]
    fn arm(&self, cq: &CqParts, position: u32, notify: Notify) {
        let arming = cq.events.arming(notify);
        let request = (cq.number << 8) | CQ_ARM | (arming.sequence << 3) | arming.command;
        self.arm
            .set((u64::from(position) << 32) | u64::from(request));
        cq.uar
            .write_pair::<{ cq::DOORBELL }>(arming.word() | cq.number, position);
    }
}

pub(crate) fn cq_doorbell(arm: &DbRecord, position: &DbRecord) -> Result<impl CqDoorbell> {
    Ok(Cq {
        arm: arm.cells()?,
        position: position.cells()?,
    })
}

struct Sends(Record<Be32>);

impl SendMode for Sends {
    const MAX_CHAIN: Option<u32> = Some(255);

    #[inline]
    fn write_av(seg: &DatagramSeg, dest: &UdDest<'_>, _lkey: u32) -> Option<()> {
        seg.copy_av(dest)
    }

    /// The card counts requests, so a stale link does no harm.
    #[inline]
    fn end_chain_at(_link: &NextSeg, _is_first: bool) -> u32 {
        NEEDS_DOORBELL
    }

    #[inline]
    fn announce(&self, chain: Chain) -> u32 {
        write_barrier();
        self.0
            .set(chain.first.wrapping_add(chain.len) & COUNTER_MASK);
        (chain.len << 24) | ((chain.first & COUNTER_MASK) << 8)
    }

    fn reset(&self) {
        self.0.set(0);
    }
}

/// Gives every WQE a fixed size and link, and ends its list wherever a request may end.
fn receive_ring(parts: &QpParts, record: &DbRecord) -> Result<RecvQueue> {
    let memory = &parts.memory;
    let shape = parts.layout.recv;
    let wqes = WqeRing::new(memory, shape, shape.stride)?;
    wqes.link_in_a_circle(0, (parts.layout.recv_len / UNIT) as u32);
    for slot in 0..shape.entries {
        wqes.request(slot)
            .1
            .iter()
            .for_each(|seg| seg.lkey.set(INVALID_LKEY));
    }
    let used = size_of::<NextSeg>()..size_of::<NextSeg>() + parts.layout.recv_list_len;
    let lists = Ring::new(memory, shape, used)?;
    Ok(RecvQueue::new(lists, record.cells()?))
}

pub(crate) fn qp_rings(parts: &QpParts, send: &DbRecord, recv: &DbRecord) -> Result<QpRings> {
    let mut rings = QpRings {
        send: send::ring(parts, Sends(send.cells()?))?,
        sq_wqe_cnt: parts.layout.send.entries,
        recv: None,
    };
    if parts.layout.recv.entries > 0 {
        rings.recv = Some(KBox::new(receive_ring(parts, recv)?, GFP_KERNEL)? as KBox<dyn RecvRing>);
    }
    Ok(rings)
}
