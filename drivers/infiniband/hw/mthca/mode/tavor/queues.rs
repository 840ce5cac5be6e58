// SPDX-License-Identifier: GPL-2.0

//! The queues in Tavor mode, in which every change is announced by a doorbell.

#![allow(unsafe_code)]

use super::vectors::address_in;
use crate::{
    cq::ring::{CqDoorbell, CqParts},
    eq::ring::EqDoorbell,
    qp::{
        link::{Link, Slots, NEEDS_DOORBELL, RECV_LINK_TAG},
        send::{self, Chain, SendMode},
        QpParts, Rings,
    },
};
use ib_core::{
    driver::{AddressVector, RecvRing},
    verbs::Notify,
};
use ib_mellanox::{
    cq, flag,
    qp::work::{Destination, Unit},
    ring::{view, Ring, Shape},
    srq::Announcer,
    Uar,
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::Segment;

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
        (self.uar).write_pair::<EQ_DOORBELL>(command | self.number, operand);
    }
}

impl EqDoorbell for Eq {
    fn on_cq_event(&self, cq: u32) {
        self.ring(EQ_DISARM_CQ, cq);
    }

    fn publish(&self, position: u32, entries: u32, arms: bool) {
        self.ring(EQ_SET_POSITION, position & entries.wrapping_sub(1));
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
        (cq.uar).write_pair::<{ cq::DOORBELL }>(CQ_ADVANCE | cq.number, count.wrapping_sub(1));
    }

    #[inline]
    fn arm(&self, cq: &CqParts, _position: u32, notify: Notify) {
        let command = match notify {
            Notify::Next => CQ_ARM_NEXT,
            Notify::Solicited => CQ_ARM_SOLICITED,
        };
        (cq.uar).write_pair::<{ cq::DOORBELL }>(command | cq.number, CURRENT_POSITION);
    }
}

struct Sends;

impl SendMode for Sends {
    const MAX_CHAIN: Option<u32> = None;

    /// The QP's region is of the handle's domain, and covers the card's memory too.
    #[inline]
    fn write_vector(destination: &Destination, vector: &AddressVector, key: u32) {
        destination.vector[0].set(key.into());
        destination.vector[1].set(address_in(vector));
    }

    /// The card follows links until one is empty, and stops before a request that it is owed a
    /// doorbell for.
    #[inline]
    fn end_chain_at(link: &Link, is_first: bool) -> u32 {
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
        self.waiting = self.waiting.wrapping_add(1);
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

impl Announcer for SharedReceives {
    fn add(&mut self, ring: &Ring<Unit>, slot: u32) {
        let previous = core::mem::replace(&mut self.previous, slot);
        view::<Link, _>(ring.first(slot)).size.set(0);
        view::<Link, _>(ring.first(previous))
            .size
            .set(NEEDS_DOORBELL);
        self.doorbell.add(slot << self.log_stride);
    }

    fn ring_doorbell(&mut self) {
        self.doorbell.ring();
    }
}

struct Receives {
    slots: Slots,
    posted: u32,
    key: u32,
    doorbell: RecvDoorbell,
}

impl RecvRing for Receives {
    unsafe fn post(&mut self, requests: &[&[Segment]]) {
        for &segments in requests {
            let (link, units) = self.slots.request(self.posted);
            link.size.set(NEEDS_DOORBELL);
            for (unit, &segment) in units.iter().zip(segments) {
                unit.write(self.key, segment);
            }
            let size = (segments.len() as u32).wrapping_add(1);
            let previous = self.slots.link(self.posted.wrapping_sub(1));
            previous.size.set(NEEDS_DOORBELL | size);

            self.doorbell.add(self.slots.address(self.posted) | size);
            self.posted = self.posted.wrapping_add(1);
        }
    }

    fn ring_doorbell(&mut self) {
        self.doorbell.ring();
    }

    fn reset(&mut self) {
        (self.posted, self.doorbell.waiting) = (0, 0);
    }
}

fn receive_ring(parts: &QpParts) -> Result<KBox<dyn RecvRing>> {
    let geometry = &parts.geometry;
    let slots = Slots::new(&parts.memory, geometry.recv, geometry.recv_len)?;
    slots.link_in_a_circle(RECV_LINK_TAG, 0);
    let receives = Receives {
        slots,
        posted: 0,
        key: parts.key,
        doorbell: RecvDoorbell::new(parts.qp_word(), &parts.uar),
    };
    Ok(KBox::new(receives, GFP_KERNEL)?)
}

pub(crate) fn qp_rings(parts: &QpParts) -> Result<Rings> {
    let receives = parts.geometry.recv.entries > 0;
    Ok(Rings {
        send: send::ring(parts, Sends)?,
        recv: receives.then(|| receive_ring(parts)).transpose()?,
    })
}
