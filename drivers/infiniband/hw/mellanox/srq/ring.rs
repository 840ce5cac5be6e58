// SPDX-License-Identifier: GPL-2.0

//! The WQEs of an SRQ. Each starts with a link to the next, and the card follows those.
//!
//! Requests are posted at the head of the list of free WQEs, and a WQE whose request has completed
//! goes to its tail. One WQE always stays free, so that each posted one has a link.

#![allow(unsafe_code)]

use crate::{
    ids::Id,
    qp::wqe::{write_scatter_list, DataSeg, INVALID_LKEY, UNIT},
    ring::{Be32, QueueMemory, Record, Ring, Shape},
};
use ib_core::{
    driver::SrqRing,
    verbs::{Sge, SrqAttr},
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::write_barrier;

/// The most bytes of a WQE.
const MAX_STRIDE: usize = 512;

/// The WQEs for an SRQ of `attr`. Fails with `EINVAL` if they would be larger than a card's.
pub fn shape(attr: SrqAttr, min_stride: usize) -> Result<Shape> {
    let len = (1 + attr.max_sge as usize) * UNIT;
    if len > MAX_STRIDE {
        return Err(EINVAL);
    }
    Ok(Shape::new(
        attr.max_wr + 1,
        len.next_power_of_two().max(min_stride),
    ))
}

/// What links and CQEs call a WQE.
#[derive(Clone, Copy)]
pub struct WqeNaming {
    /// Its index is shifted by so many bits.
    pub shift: u32,
    /// What a link has in the bits below.
    pub tag: u32,
}

impl WqeNaming {
    /// The index alone.
    pub const INDEX: Self = Self { shift: 0, tag: 0 };

    fn link_to(self, index: u32) -> u32 {
        (index << self.shift) | self.tag
    }
}

/// How a card is told of new requests.
pub trait SrqDoorbell: Send + 'static {
    /// Takes note that WQE `index` of `ring` has been written.
    fn add(&mut self, ring: &Ring<DataSeg>, index: u32);

    /// Announces the WQEs that it has not yet.
    fn ring_doorbell(&mut self);
}

/// Announces requests by their count in a doorbell record.
pub struct WqeCounter {
    record: Record<Be32>,
    count: u16,
}

impl WqeCounter {
    /// `record` is zero.
    pub fn new(record: Record<Be32>) -> Self {
        Self { record, count: 0 }
    }
}

impl SrqDoorbell for WqeCounter {
    fn add(&mut self, _ring: &Ring<DataSeg>, _index: u32) {
        self.count = self.count.wrapping_add(1);
    }

    fn ring_doorbell(&mut self) {
        write_barrier();
        self.record.set(self.count.into());
    }
}

/// The WQEs of an SRQ.
pub struct SharedRing<D> {
    ring: Ring<DataSeg>,
    /// The links once more, where the card cannot change them.
    next: KVVec<u32>,
    head: u32,
    tail: u32,
    naming: WqeNaming,
    doorbell: D,
    _number: Arc<Id>,
}

impl<D: SrqDoorbell> SharedRing<D> {
    /// Links the WQEs in order. The ring keeps the SRQ's `number` from being used again.
    pub fn new(
        memory: &Arc<QueueMemory>,
        shape: Shape,
        naming: WqeNaming,
        doorbell: D,
        number: &Arc<Id>,
    ) -> Result<Self> {
        let ring = Ring::<DataSeg>::new(memory, shape, 0..shape.stride)?;
        let mut next = KVVec::with_capacity(shape.entries as usize, GFP_KERNEL)?;
        for index in 0..shape.entries {
            let successor = (index + 1) % shape.entries;
            next.push(successor, GFP_KERNEL)?;
            ring.first(index).byte_count.set(naming.link_to(successor));
            // The card reads a WQE to its end, and scatters through any segment that has a key.
            ring.rest(index)
                .iter()
                .for_each(|seg| seg.lkey.set(INVALID_LKEY));
        }
        Ok(Self {
            ring,
            next,
            head: 0,
            tail: shape.entries - 1,
            naming,
            doorbell,
            _number: number.clone(),
        })
    }
}

// SAFETY: The list of free WQEs holds only indices of the ring that are not in use. A CQE names a
// WQE as the links do, and `wqe_index` undoes that.
unsafe impl<D: SrqDoorbell> SrqRing for SharedRing<D> {
    fn wqe_cnt(&self) -> u32 {
        self.ring.entries()
    }

    unsafe fn post_recv(&mut self, sg_list: &[Sge]) -> u32 {
        let index = self.head;
        self.head = self.next[index as usize];
        write_scatter_list(self.ring.rest(index), sg_list);
        self.doorbell.add(&self.ring, index);
        index
    }

    fn ring_doorbell(&mut self) {
        self.doorbell.ring_doorbell();
    }

    fn wqe_index(&self, name: u32) -> u32 {
        name >> self.naming.shift
    }

    fn free_wqe(&mut self, index: u32) {
        let index = index & (self.ring.entries() - 1);
        let tail = core::mem::replace(&mut self.tail, index);
        self.next[tail as usize] = index;
        self.ring
            .first(tail)
            .byte_count
            .set(self.naming.link_to(index));
    }
}
