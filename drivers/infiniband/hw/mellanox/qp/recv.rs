// SPDX-License-Identifier: GPL-2.0

//! The WQEs of a receive queue. The card learns of them from a counter in memory.

#![allow(unsafe_code)]

use super::wqe::{write_scatter_list, DataSeg};
use crate::ring::{Be32, Record, Ring};
use ib_core::{driver::RecvRing, verbs::Sge};
use kernel_ext::dma::write_barrier;

/// A receive queue with a doorbell record.
pub struct RecvQueue {
    ring: Ring<DataSeg>,
    head: u32,
    record: Record<Be32>,
}

impl RecvQueue {
    /// A queue whose scatter lists go into the entries of `ring`.
    pub fn new(ring: Ring<DataSeg>, record: Record<Be32>) -> Self {
        Self {
            ring,
            head: 0,
            record,
        }
    }
}

impl RecvRing for RecvQueue {
    unsafe fn post_recv(&mut self, sg_list: &[Sge]) {
        write_scatter_list(self.ring.units(self.head), sg_list);
        self.head = self.head.wrapping_add(1);
    }

    fn ring_doorbell(&mut self) {
        write_barrier();
        self.record.set(self.head & 0xffff);
    }

    fn reset(&mut self) {
        self.head = 0;
        self.record.set(0);
    }
}
