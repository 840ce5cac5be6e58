// SPDX-License-Identifier: GPL-2.0

//! Where address vectors lie in Tavor mode, in which the card fetches one as it sends.
//!
//! Its own memory is the nearer. They go to the host's if that is hidden or full.

use crate::profile::VECTOR_SIZE;
use ib_core::{driver::NewAh, verbs::AhAttr};
use ib_mellanox::{ah::handle, icm::Extent, layout::Layout};
use kernel::{
    alloc::Flags,
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq},
};
use kernel_ext::{
    dma::Pool,
    pci::{Function, Window},
};

const WORDS: usize = VECTOR_SIZE / size_of::<u64>();

/// The table in the card's memory. Any context; its lock comes last.
#[pin_data]
pub(crate) struct Table {
    window: Window,
    /// The card's address for it.
    base: u64,
    /// Has room for every entry.
    #[pin]
    free: SpinLockIrq<KVVec<u32>>,
}

/// An entry of the [`Table`], which is taken until this is dropped.
pub(crate) struct Slot {
    table: Arc<Table>,
    index: u32,
}

impl Table {
    pub(crate) fn new(window: Window, extent: Extent) -> Result<Arc<Self>> {
        let Extent { base, entries, .. } = extent;
        let mut free = KVVec::with_capacity(entries as usize, GFP_KERNEL)?;
        for index in (0..entries).rev() {
            free.push_within_capacity(index)?;
        }
        let free = new_spinlock_irq!(free, "ib_mthca::vectors");
        Arc::pin_init(pin_init!(Self { window, base, free <- free }), GFP_KERNEL)
    }

    /// `None` means that the table is full.
    pub(crate) fn store(self: &Arc<Self>, vector: &[u8; VECTOR_SIZE]) -> Option<Slot> {
        let index = self.free.lock().pop()?;
        let table = self.clone();
        let slot = Slot { table, index };
        for (at, word) in (index as usize * WORDS..).zip(<[u64; WORDS]>::decode(vector)) {
            self.window.write(at, word).ok()?;
        }
        Some(slot)
    }

    #[cfg(ironband_kunit)]
    pub(crate) fn window(&self) -> &Window {
        &self.window
    }
}

impl Slot {
    pub(crate) fn address(&self) -> u64 {
        self.table.base + u64::from(self.index) * VECTOR_SIZE as u64
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let _ = self.table.free.lock().push_within_capacity(self.index);
    }
}

pub(super) struct Vectors {
    card: Option<Arc<Table>>,
    host: Arc<Pool<VECTOR_SIZE>>,
}

impl Vectors {
    /// Uses the table that the card has at `extent`, if it shows that in a `window`.
    pub(super) fn new(
        function: &Arc<Function>,
        window: Option<Window>,
        extent: Extent,
    ) -> Result<Self> {
        let card = window
            .map(|window| Table::new(window, extent))
            .transpose()?;
        let host = Pool::new(function, c"mthca_av")?;
        Ok(Self { card, host })
    }

    /// A send is given only the address of the vector.
    pub(super) fn create_ah(
        &self,
        attr: AhAttr,
        vector: &[u8; VECTOR_SIZE],
        flags: Flags,
    ) -> Result<NewAh> {
        if let Some(slot) = self.card.as_ref().and_then(|table| table.store(vector)) {
            return handle(attr, &slot.address().to_ne_bytes(), slot, flags);
        }
        let block = self.host.store(vector, flags)?;
        handle(attr, &block.address().to_ne_bytes(), block, flags)
    }
}
