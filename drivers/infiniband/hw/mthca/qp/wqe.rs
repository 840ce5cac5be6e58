// SPDX-License-Identifier: GPL-2.0

//! The WQEs of a work queue. Each starts with a link, the next segment, which describes the WQE
//! behind it.

#![allow(unsafe_code)]

use ib_mellanox::{
    cells,
    qp::wqe::DataSeg,
    ring::{view, Be32, QueueMemory, Ring, Shape},
};
use kernel::{prelude::*, sync::Arc};

/// Beside a size: the card must not start that request before a doorbell has announced it.
pub(crate) const NEEDS_DOORBELL: u32 = 1 << 7;

/// Beside the address in a receive's link.
pub(crate) const RECV_LINK_TAG: u32 = 1;
/// The bits of a size, and those beside an address.
pub(super) const LOW_BITS: u32 = 0x3f;

cells! {
    pub(crate) struct NextSeg[16] {
        /// The next WQE's address, and its opcode.
        next: Be32,
        /// The next WQE's size in units, or 0 if there is none yet.
        size: Be32,
        /// The options of this WQE.
        flags: Be32,
        imm: Be32,
    }
}

/// Where a link leads.
pub(crate) struct Next {
    pub(crate) address: u32,
    pub(crate) needs_doorbell: bool,
}

impl NextSeg {
    pub(super) fn follow(&self) -> Option<Next> {
        let size = self.size.get();
        (size & LOW_BITS != 0).then(|| Next {
            address: self.next.get() & !LOW_BITS,
            needs_doorbell: size & NEEDS_DOORBELL != 0,
        })
    }
}

/// The WQEs of a queue, found by counters that wrap.
pub(crate) struct WqeRing {
    ring: Ring<DataSeg>,
    start: u32,
    log_stride: u32,
}

impl WqeRing {
    /// Room for WQEs of at most `len` bytes.
    pub(crate) fn new(memory: &Arc<QueueMemory>, shape: Shape, len: usize) -> Result<Self> {
        Ok(Self {
            ring: Ring::new(memory, shape, 0..len)?,
            start: shape.start.try_into()?,
            log_stride: shape.stride.trailing_zeros(),
        })
    }

    /// Links each WQE to the next, with `tag` beside the address.
    pub(crate) fn link_in_a_circle(&self, tag: u32, size: u32) {
        for index in 0..self.ring.entries() {
            self.link(index).next.set(self.address(index + 1) | tag);
            self.link(index).size.set(size);
        }
    }

    /// Where the card finds a WQE.
    #[inline]
    pub(crate) fn address(&self, counter: u32) -> u32 {
        let index = counter & (self.ring.entries() - 1);
        self.start + (index << self.log_stride)
    }

    #[inline]
    pub(crate) fn link(&self, counter: u32) -> &NextSeg {
        view(self.ring.first(counter))
    }

    /// A WQE's link, and the units behind it.
    #[inline]
    pub(crate) fn request(&self, counter: u32) -> (&NextSeg, &[DataSeg]) {
        (self.link(counter), self.ring.rest(counter))
    }
}
