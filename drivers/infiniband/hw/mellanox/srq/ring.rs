// SPDX-License-Identifier: GPL-2.0

//! The slots of an SRQ. Each starts with a link to the next, and the card follows those.
//!
//! Requests are posted at the head of the list of free slots, and a slot whose request has
//! completed goes to its tail. One slot always stays free, so that each posted one has a link.

#![allow(unsafe_code)]

use crate::{
    ids::Id,
    qp::work::{write_list, Unit, END_OF_LIST},
    ring::{Be32, QueueMemory, Record, Ring, Shape},
};
use ib_core::{driver::SrqRing, verbs::QueueSize};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::{write_barrier, Segment};

/// The most bytes of a slot.
const MAX_STRIDE: usize = 512;

/// The slots for an SRQ of `size`. Fails with `EINVAL` if they would be larger than a card's.
pub fn shape(size: QueueSize, min_stride: usize) -> Result<Shape> {
    let len = (1 + size.segments as usize) * size_of::<Unit>();
    if len > MAX_STRIDE {
        return Err(EINVAL);
    }
    Ok(Shape::new(
        size.depth + 1,
        len.next_power_of_two().max(min_stride),
    ))
}

/// What links and completions call a slot.
#[derive(Clone, Copy)]
pub struct Naming {
    /// Its index is shifted by so many bits.
    pub shift: u32,
    /// What a link has in the bits below.
    pub tag: u32,
}

impl Naming {
    /// The index alone.
    pub const INDEX: Self = Self { shift: 0, tag: 0 };

    fn link_to(self, slot: u32) -> u32 {
        (slot << self.shift) | self.tag
    }
}

/// How a card is told of new requests.
pub trait Announcer: Send + 'static {
    /// Takes note that `slot` of `ring` has been written.
    fn add(&mut self, ring: &Ring<Unit>, slot: u32);

    /// Announces those that it has not yet.
    fn ring_doorbell(&mut self);
}

/// Announces requests by their count in a doorbell record.
pub struct Counter {
    record: Record<Be32>,
    posted: u16,
}

impl Counter {
    /// `record` is zero.
    pub fn new(record: Record<Be32>) -> Self {
        Self { record, posted: 0 }
    }
}

impl Announcer for Counter {
    fn add(&mut self, _ring: &Ring<Unit>, _slot: u32) {
        self.posted = self.posted.wrapping_add(1);
    }

    fn ring_doorbell(&mut self) {
        write_barrier();
        self.record.set(self.posted.into());
    }
}

/// The slots of an SRQ.
pub struct SharedRing<A> {
    ring: Ring<Unit>,
    /// The links once more, where the card cannot change them.
    next: KVVec<u32>,
    head: u32,
    tail: u32,
    naming: Naming,
    key: u32,
    announcer: A,
    _number: Id,
}

impl<A: Announcer> SharedRing<A> {
    /// Links the slots in order. It holds the SRQ's `number`, and posts segments with `key`.
    pub fn new(
        memory: &Arc<QueueMemory>,
        shape: Shape,
        naming: Naming,
        key: u32,
        announcer: A,
        number: Id,
    ) -> Result<Self> {
        let ring = Ring::<Unit>::new(memory, shape, 0..shape.stride)?;
        let mut next = KVVec::with_capacity(shape.entries as usize, GFP_KERNEL)?;
        for slot in 0..shape.entries {
            let successor = (slot + 1) % shape.entries;
            next.push(successor, GFP_KERNEL)?;
            ring.first(slot).len.set(naming.link_to(successor));
            // The card reads a slot to its end, and scatters through any entry that has a key.
            (ring.units(slot).iter().skip(1)).for_each(|unit| unit.key.set(END_OF_LIST));
        }
        Ok(Self {
            ring,
            next,
            head: 0,
            tail: shape.entries - 1,
            naming,
            key,
            announcer,
            _number: number,
        })
    }
}

// SAFETY: A completion names a slot as the links do, and `slot_of` undoes that.
unsafe impl<A: Announcer> SrqRing for SharedRing<A> {
    unsafe fn post(&mut self, segments: &[Segment]) -> u32 {
        let slot = self.head;
        self.head = self.next[slot as usize];
        write_list(self.ring.rest(slot), self.key, segments);
        self.announcer.add(&self.ring, slot);
        slot
    }

    fn ring_doorbell(&mut self) {
        self.announcer.ring_doorbell();
    }

    fn slot_of(&self, receive: u32) -> u32 {
        receive >> self.naming.shift
    }

    fn release(&mut self, slot: u32) {
        let slot = slot & (self.ring.entries() - 1);
        let tail = core::mem::replace(&mut self.tail, slot);
        self.next[tail as usize] = slot;
        self.ring.first(tail).len.set(self.naming.link_to(slot));
    }
}
