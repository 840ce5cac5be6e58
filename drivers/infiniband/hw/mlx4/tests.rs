// SPDX-License-Identifier: GPL-2.0

//! KUnit suites that play the card: they read and write its memory as plain big-endian words.

use crate::hca::Uar;
use ib_mellanox::ring::{Be32, QueueMemory, Ring, Shape};
use kernel::{prelude::*, sync::Arc};

mod completions;
mod requests;
mod sizes;

/// Slots as the card sees them.
struct Slots(Ring<Be32>);

impl Slots {
    fn new(memory: &Arc<QueueMemory>, shape: Shape) -> Result<Self> {
        Ring::new(memory, shape, 0..shape.stride).map(Self)
    }

    fn word(&self, slot: u32, index: usize) -> u32 {
        self.0.units(slot)[index].get()
    }

    /// Whether a slot has `words` from word `start`.
    fn has(&self, slot: u32, start: usize, words: &[u32]) -> bool {
        let found = self.0.units(slot)[start..].iter().map(Be32::get);
        found.take(words.len()).eq(words.iter().copied())
    }
}

fn uar() -> Result<Arc<Uar>> {
    Ok(Arc::new(Uar::without_device()?, GFP_KERNEL)?)
}
