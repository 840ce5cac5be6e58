// SPDX-License-Identifier: GPL-2.0

//! The entries of an EQ, and what they have in common with those of a CQ.

use ib_mellanox::{
    eq::{self, Eqe, SPARE_ENTRIES},
    mtt::Translation,
    ring::{Cells, QueueMemory, Ring, Shape},
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{dma::read_barrier, pci::Mmio};

/// The card flips this bit of an entry's last byte on each pass, starting with it clear.
pub(crate) const OWNER: u8 = 0x80;

/// The card knows a consumer's position only modulo this, plus one.
pub(crate) const CONS_INDEX_MASK: u32 = 0xff_ffff;

const ENTRY_LEN: usize = 32;
const ARM: u32 = 1 << 31;

/// The distance between entries. One of 64 bytes has its contents in the second half.
#[derive(Clone, Copy)]
pub(crate) enum EntrySize {
    Bytes32 = 32,
    Bytes64 = 64,
}

impl EntrySize {
    pub(crate) fn of(has_64_bytes: bool) -> Self {
        if has_64_bytes {
            Self::Bytes64
        } else {
            Self::Bytes32
        }
    }

    pub(crate) fn shape(self, entries: u32) -> Shape {
        Shape::new(entries, self as usize)
    }

    pub(crate) fn ring<T: Cells>(self, memory: &Arc<QueueMemory>, entries: u32) -> Result<Ring<T>> {
        let stride = self as usize;
        Ring::new(memory, self.shape(entries), stride - ENTRY_LEN..stride)
    }
}

pub(crate) struct EventRing {
    ring: Ring<Eqe>,
    consumed: u32,
    doorbell: Mmio<4>,
}

impl EventRing {
    pub(crate) fn new(
        memory: &Arc<QueueMemory>,
        entries: u32,
        width: EntrySize,
        doorbell: Mmio<4>,
    ) -> Result<Self> {
        let ring: Ring<Eqe> = width.ring(memory, entries)?;
        (0..entries).for_each(|index| ring.first(index).owner.set(OWNER));
        Ok(Self {
            ring,
            consumed: 0,
            doorbell,
        })
    }

    #[inline]
    fn publish(&self, arm: u32) {
        read_barrier();
        self.doorbell
            .write32::<0>(arm | (self.consumed & CONS_INDEX_MASK));
    }

    #[cfg(ironband_kunit)]
    pub(crate) fn last_doorbell(&self) -> u32 {
        self.doorbell.read32::<0>()
    }
}

impl eq::EventRing for EventRing {
    type Mapping = Translation;

    fn entries(&self) -> u32 {
        self.ring.entries()
    }

    #[inline]
    fn drain(&mut self, mut handle: impl FnMut(&Eqe)) -> bool {
        let start = self.consumed;
        // A card that never stops must not keep the CPU. Arming brings it back for the rest.
        for _ in 0..self.ring.entries() {
            let eqe = self.ring.first(self.consumed);
            if (eqe.owner.get() & OWNER != 0) != self.ring.owner_bit(self.consumed) {
                break;
            }
            read_barrier();
            handle(eqe);
            self.consumed = self.consumed.wrapping_add(1);
            if self.consumed.wrapping_sub(start) % SPARE_ENTRIES == 0 {
                self.publish(0);
            }
        }
        self.publish(ARM);
        self.consumed != start
    }
}
