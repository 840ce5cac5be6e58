// SPDX-License-Identifier: GPL-2.0

//! The queues in Tavor mode, in which every change is announced by a doorbell.

#![allow(unsafe_code)]

use crate::{
    cq::ring::{CqDoorbell, CqParts},
    eq::ring::EqDoorbell,
    qp::{
        send::{self, Chain, SendMode},
        wqe::{NextSeg, WqeRing, NEEDS_DOORBELL, RECV_LINK_TAG},
        QpParts,
    },
};
use ib_core::{
    driver::{QpRings, RecvRing},
    verbs::{Notify, Sge, UdDest},
};
use ib_mellanox::{
    cq, flag,
    qp::wqe::{DataSeg, DatagramSeg},
    ring::{view, Ring, Shape},
    srq::SrqDoorbell,
    Uar,
};
use kernel::{prelude::*, sync::Arc};

const RECV_DOORBELL: usize = 0x18;
const EQ_DOORBELL: usize = 0x28;

const CQ_ADVANCE: u32 = 1 << 24;
const CQ_ARM_NEXT: u32 = 2 << 24;
const CQ_ARM_SOLICITED: u32 = 3 << 24;
/// In place of a position: the card compares with the one that it was last told.
const CURRENT_POSITION: u32 = u32::MAX;

const EQ_ARM: u32 = 2 << 24;
const EQ_DISARM_CQ: u32 = 3 << 24;
const EQ_SET_POSITION: u32 = 4 << 24;

/// A doorbell counts receives in one byte, in which this is 0.
const MAX_RECV_CHAIN: u32 = 256;

struct Eq {
    uar: Arc<Uar>,
    number: u32,
}

impl Eq {
    fn ring(&self, command: u32, operand: u32) {
        self.uar
            .write_pair::<EQ_DOORBELL>(command | self.number, operand);
    }
}

impl EqDoorbell for Eq {
    fn on_cq_event(&self, cq: u32) {
        self.ring(EQ_DISARM_CQ, cq);
    }

    fn publish(&self, position: u32, entries: u32, arms: bool) {
        self.ring(EQ_SET_POSITION, position & (entries - 1));
        if arms {
            self.ring(EQ_ARM, 0);
        }
    }
}

pub(crate) fn eq_doorbell(uar: &Arc<Uar>, number: u32) -> Result<KBox<dyn EqDoorbell>> {
    let uar = uar.clone();
    Ok(KBox::new(Eq { uar, number }, GFP_KERNEL)?)
}

pub(crate) struct Cq;

impl CqDoorbell for Cq {
    const FAILS_WHOLE_CHAINS: bool = true;
    const COUNTS_WITHIN_RING: bool = true;

    #[inline]
    fn publish(&self, cq: &CqParts, _position: u32, count: u32) {
        cq.uar
            .write_pair::<{ cq::DOORBELL }>(CQ_ADVANCE | cq.number, count - 1);
    }

    #[inline]
    fn arm(&self, cq: &CqParts, _position: u32, notify: Notify) {
        let command = match notify {
            Notify::Next => CQ_ARM_NEXT,
            Notify::Solicited => CQ_ARM_SOLICITED,
        };
        cq.uar
            .write_pair::<{ cq::DOORBELL }>(command | cq.number, CURRENT_POSITION);
    }
}

struct Sends;

impl SendMode for Sends {
    const MAX_CHAIN: Option<u32> = None;

    /// The QP's DMA key is of the handle's domain, and covers the card's memory too.
    #[inline]
    fn write_av(seg: &DatagramSeg, dest: &UdDest<'_>, lkey: u32) -> Option<()> {
        seg.av[0].set(lkey.into());
        seg.av[1].set(u64::from_ne_bytes(*dest.ah.av().first_chunk()?));
        Some(())
    }

    /// The card follows links until one is empty, and stops before a request that it is owed a
    /// doorbell for.
    #[inline]
    fn end_chain_at(link: &NextSeg, is_first: bool) -> u32 {
        link.next.set(0);
        link.size.set(0);
        flag(is_first, NEEDS_DOORBELL)
    }

    #[inline]
    fn announce(&self, chain: Chain) -> u32 {
        chain.address
    }
}

/// Each receive needs a doorbell, but one doorbell may count for many.
struct RecvDoorbell {
    /// How many the card has not been told of, and the address and size of the first.
    waiting: u32,
    first: u32,
    /// The queue's number, above a byte for the count.
    queue_word: u32,
    uar: Arc<Uar>,
}

impl RecvDoorbell {
    fn new(queue_word: u32, uar: &Arc<Uar>) -> Self {
        Self {
            waiting: 0,
            first: 0,
            queue_word,
            uar: uar.clone(),
        }
    }

    #[inline]
    fn add(&mut self, request: u32) {
        if self.waiting == 0 {
            self.first = request;
        }
        self.waiting += 1;
        if self.waiting == MAX_RECV_CHAIN {
            self.ring();
        }
    }

    #[inline]
    fn ring(&mut self) {
        let count = core::mem::take(&mut self.waiting);
        if count > 0 {
            let low = self.queue_word | (count % MAX_RECV_CHAIN);
            self.uar.write_pair::<RECV_DOORBELL>(self.first, low);
        }
    }
}

/// Announces the requests of an SRQ, whose links and doorbells give no size.
pub(crate) struct SharedReceives {
    previous: u32,
    log_stride: u32,
    doorbell: RecvDoorbell,
}

impl SharedReceives {
    pub(crate) fn new(number: u32, shape: Shape, uar: &Arc<Uar>) -> Self {
        Self {
            previous: shape.entries - 1,
            log_stride: shape.stride.trailing_zeros(),
            doorbell: RecvDoorbell::new(number << 8, uar),
        }
    }
}

impl SrqDoorbell for SharedReceives {
    fn add(&mut self, ring: &Ring<DataSeg>, index: u32) {
        let previous = core::mem::replace(&mut self.previous, index);
        view::<NextSeg, _>(ring.first(index)).size.set(0);
        view::<NextSeg, _>(ring.first(previous))
            .size
            .set(NEEDS_DOORBELL);
        self.doorbell.add(index << self.log_stride);
    }

    fn ring_doorbell(&mut self) {
        self.doorbell.ring();
    }
}

struct Receives {
    wqes: WqeRing,
    head: u32,
    doorbell: RecvDoorbell,
}

impl RecvRing for Receives {
    unsafe fn post_recv(&mut self, sg_list: &[Sge]) {
        let (link, segs) = self.wqes.request(self.head);
        link.size.set(NEEDS_DOORBELL);
        segs.iter()
            .zip(sg_list)
            .for_each(|(seg, sge)| seg.write(sge));
        let size = (1 + sg_list.len()) as u32;
        let previous = self.wqes.link(self.head.wrapping_sub(1));
        previous.size.set(NEEDS_DOORBELL | size);

        self.doorbell.add(self.wqes.address(self.head) | size);
        self.head = self.head.wrapping_add(1);
    }

    fn ring_doorbell(&mut self) {
        self.doorbell.ring();
    }

    fn reset(&mut self) {
        self.head = 0;
        self.doorbell.waiting = 0;
    }
}

fn receive_ring(parts: &QpParts) -> Result<KBox<dyn RecvRing>> {
    let layout = &parts.layout;
    let wqes = WqeRing::new(&parts.memory, layout.recv, layout.recv_len)?;
    wqes.link_in_a_circle(RECV_LINK_TAG, 0);
    let receives = Receives {
        wqes,
        head: 0,
        doorbell: RecvDoorbell::new(parts.qp_word(), &parts.uar),
    };
    Ok(KBox::new(receives, GFP_KERNEL)?)
}

pub(crate) fn qp_rings(parts: &QpParts) -> Result<QpRings> {
    let receives = parts.layout.recv.entries > 0;
    Ok(QpRings {
        send: send::ring(parts, Sends)?,
        sq_wqe_cnt: parts.layout.send.entries,
        recv: receives.then(|| receive_ring(parts)).transpose()?,
    })
}
