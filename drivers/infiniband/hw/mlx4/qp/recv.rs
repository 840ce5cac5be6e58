// SPDX-License-Identifier: GPL-2.0

//! The slots of a receive queue. The card learns of them from a counter in memory.

#![allow(unsafe_code)]

use super::{geometry::Geometry, send::Unit};
use ib_core::driver::RecvRing;
use ib_mellanox::ring::{Be32, QueueMemory, Record, Ring};
use kernel::{dma::DmaAddress, prelude::*, sync::Arc};
use kernel_ext::dma::{write_barrier, Segment};

/// The key of the empty segment that ends a list which is shorter than its slot.
const END_OF_LIST: u32 = 0x100;

pub(crate) struct ReceiveRing {
    ring: Ring<Unit>,
    posted: u32,
    key: u32,
    record: Record<Be32>,
}

impl ReceiveRing {
    pub(crate) fn new(memory: &Arc<QueueMemory>, geometry: &Geometry, key: u32) -> Result<Self> {
        Ok(Self {
            ring: Ring::new(memory, geometry.recv, 0..geometry.recv.stride)?,
            posted: 0,
            key,
            record: Record::new(memory, geometry.record)?,
        })
    }

    pub(crate) fn record_address(&self) -> DmaAddress {
        self.record.address()
    }
}

#[inline]
fn write(unit: &Unit, key: u32, segment: Segment) {
    unit.len.set(segment.len);
    unit.key.set(key);
    unit.address.set(segment.address);
}

impl RecvRing for ReceiveRing {
    unsafe fn post(&mut self, requests: &[&[Segment]]) {
        for &segments in requests {
            let units = self.ring.units(self.posted);
            for (unit, &segment) in units.iter().zip(segments) {
                write(unit, self.key, segment);
            }
            if let Some(unit) = units.get(segments.len()) {
                write(unit, END_OF_LIST, Segment::default());
            }
            self.posted = self.posted.wrapping_add(1);
        }
        write_barrier();
        self.record.set(self.posted & 0xffff);
    }

    fn reset(&mut self) {
        self.posted = 0;
        self.record.set(0);
    }
}
