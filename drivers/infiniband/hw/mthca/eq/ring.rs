// SPDX-License-Identifier: GPL-2.0

//! The entries of an EQ.

use crate::mr::Region;
use ib_mellanox::{
    eq::{self, Eqe, SPARE_ENTRIES},
    ring::{QueueMemory, Ring, Shape},
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::read_barrier;

/// In the last byte of an EQ's or a CQ's entry. The card clears it, and the driver sets it again.
pub(crate) const OWNED_BY_CARD: u8 = 0x80;

/// How a mode tells the card of an EQ. Each write follows earlier ones to memory.
pub(crate) trait EqDoorbell: Send {
    /// Takes the event of a CQ, before its handler may arm it again.
    fn on_cq_event(&self, _cq: u32) {}

    /// Says where the consumer is in a ring of `entries`, and perhaps asks for an interrupt.
    fn publish(&self, position: u32, entries: u32, arms: bool);
}

pub(crate) struct EventRing {
    ring: Ring<Eqe>,
    consumed: u32,
    doorbell: KBox<dyn EqDoorbell>,
}

impl EventRing {
    pub(crate) fn new(
        memory: &Arc<QueueMemory>,
        shape: Shape,
        doorbell: KBox<dyn EqDoorbell>,
    ) -> Result<Self> {
        let ring = Ring::<Eqe>::new(memory, shape, 0..shape.stride)?;
        (0..shape.entries).for_each(|index| ring.first(index).owner.set(OWNED_BY_CARD));
        Ok(Self {
            ring,
            consumed: 0,
            doorbell,
        })
    }
}

impl eq::EventRing for EventRing {
    type Mapping = Region;

    fn entries(&self) -> u32 {
        self.ring.entries()
    }

    #[inline]
    fn drain(&mut self, mut handle: impl FnMut(&Eqe)) -> bool {
        let start = self.consumed;
        let entries = self.ring.entries();
        // A card that never stops must not keep the CPU. Arming brings it back for the rest.
        for _ in 0..entries {
            let eqe = self.ring.first(self.consumed);
            if eqe.owner.get() & OWNED_BY_CARD != 0 {
                break;
            }
            read_barrier();
            if eqe.is_completion() {
                self.doorbell.on_cq_event(eqe.object());
            }
            handle(eqe);
            read_barrier();
            eqe.owner.set(OWNED_BY_CARD);
            self.consumed = self.consumed.wrapping_add(1);
            if self.consumed.wrapping_sub(start) % SPARE_ENTRIES == 0 {
                self.doorbell.publish(self.consumed, entries, false);
            }
        }
        self.doorbell.publish(self.consumed, entries, true);
        self.consumed != start
    }
}
