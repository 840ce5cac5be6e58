// SPDX-License-Identifier: GPL-2.0

//! The slots of a receive queue. The card learns of them from a counter in memory.

#![allow(unsafe_code)]

use super::work::{write_list, Unit};
use crate::ring::{Be32, Record, Ring};
use ib_core::driver::RecvRing;
use kernel_ext::dma::{write_barrier, Segment};

/// A receive queue with a doorbell record.
pub struct ReceiveRing {
    ring: Ring<Unit>,
    posted: u32,
    key: u32,
    record: Record<Be32>,
}

impl ReceiveRing {
    /// A queue whose segments go into the entries of `ring`, with `key`.
    pub fn new(ring: Ring<Unit>, record: Record<Be32>, key: u32) -> Self {
        Self {
            ring,
            posted: 0,
            key,
            record,
        }
    }
}

impl RecvRing for ReceiveRing {
    unsafe fn post(&mut self, requests: &[&[Segment]]) {
        for &segments in requests {
            write_list(self.ring.units(self.posted), self.key, segments);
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
