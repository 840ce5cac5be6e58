// SPDX-License-Identifier: GPL-2.0

//! How long each connection has been silent, at the cost of one store for each message.

use ib_wire::Qpn;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

const SLOTS: usize = 4096;

/// Counts sweeps. QPs that share a slot keep each other alive, so none is ever ended too soon.
pub(crate) struct IdleTracker {
    slots: [Atomic<u32>; SLOTS],
}

impl IdleTracker {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let slots = pin_init::init_array_from_fn(|_| Atomic::new(0));
        Arc::init(init!(Self { slots <- slots }), GFP_KERNEL)
    }

    #[inline]
    fn slot(&self, qpn: Qpn) -> &Atomic<u32> {
        &self.slots[qpn.get() as usize % SLOTS]
    }

    /// Notes that `qpn` has been heard from.
    #[inline]
    pub(crate) fn end(&self, qpn: Qpn) {
        self.slot(qpn).store(0, Relaxed);
    }

    /// Notes a sweep.
    pub(crate) fn age(&self) {
        self.slots.iter().for_each(|slot| slot.add(1, Relaxed));
    }

    /// How many sweeps ago `qpn` was last heard from.
    pub(crate) fn of(&self, qpn: Qpn) -> u32 {
        self.slot(qpn).load(Relaxed)
    }
}
