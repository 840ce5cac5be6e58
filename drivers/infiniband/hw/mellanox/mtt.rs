// SPDX-License-Identifier: GPL-2.0

//! The memory translation table, through which a card finds the pages of a buffer.

use crate::{
    buddy::Buddy,
    icm::{Backing, Table, CARD_PAGE},
    ring::QueueMemory,
};
use kernel::{
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex},
};
use kernel_ext::dma::CACHE_LINE;

const ADDRESS_LEN: u32 = 8;
const PRESENT: u64 = 1;

/// A translation table that the driver writes in place. Process context.
pub struct Mtt {
    table: Arc<Table>,
    free: Arc<Mutex<Buddy>>,
}

/// Entries of an [`Mtt`], which are freed when this is dropped.
pub struct Translation {
    _backing: Backing,
    _block: Block,
    /// The pages that the entries list, which must outlive them.
    memory: Option<Arc<QueueMemory>>,
    offset: u64,
}

struct Block {
    free: Arc<Mutex<Buddy>>,
    start: u32,
    order: u32,
}

impl Drop for Block {
    fn drop(&mut self) {
        self.free.lock().release(self.start, self.order);
    }
}

impl Mtt {
    /// Also returns the first `reserved` entries, which are the firmware's for as long as it runs.
    pub fn new(table: Arc<Table>, reserved: u32) -> Result<(Self, Translation)> {
        let extent = table.extent();
        if extent.entry_size < ADDRESS_LEN {
            return Err(EINVAL);
        }
        let free = Buddy::new(extent.entries.checked_ilog2().ok_or(EINVAL)?)?;
        let free = Arc::pin_init(new_mutex!(free, "ib_mellanox::mtt"), GFP_KERNEL)?;
        let this = Self { table, free };
        // The card writes these and the CPU the others, so they must not share a cache line.
        let firmware = this.allocate(reserved.max(CACHE_LINE as u32 / extent.entry_size))?;
        Ok((this, firmware))
    }

    fn allocate(&self, entries: u32) -> Result<Translation> {
        let order = entries
            .checked_next_power_of_two()
            .ok_or(ENOMEM)?
            .trailing_zeros();
        let start = self.free.lock().allocate(order).ok_or(ENOMEM)?;
        let block = Block {
            free: self.free.clone(),
            start,
            order,
        };
        Ok(Translation {
            _backing: self.table.back(start..start + (1 << order))?,
            _block: block,
            memory: None,
            offset: self.table.extent().offset_of(start),
        })
    }

    /// Lists the pages of `memory`.
    pub fn translate(&self, memory: &Arc<QueueMemory>) -> Result<Translation> {
        let mut translation = self.allocate(memory.page_addresses().len().try_into()?)?;
        translation.memory = Some(memory.clone());
        let offsets = (translation.offset..).step_by(ADDRESS_LEN as usize);
        for (page, offset) in memory.page_addresses().zip(offsets) {
            self.table.write(offset, &(page | PRESENT).to_be_bytes())?;
        }
        Ok(translation)
    }
}

impl Translation {
    /// The size of the pages, as a power of two of card pages.
    pub const LOG_PAGE_SIZE: u8 = (PAGE_SIZE / CARD_PAGE).ilog2() as u8;

    /// Where the entries start, in bytes from the start of the table.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}
