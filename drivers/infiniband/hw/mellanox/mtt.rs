// SPDX-License-Identifier: GPL-2.0

//! The memory translation table, through which a card finds the pages of a buffer.

use crate::{
    buddy::Buddy,
    command::{Commands, Request, MAILBOX_LEN},
    commands,
    icm::{Backing, Extent, Table, CARD_PAGE},
    ring::QueueMemory,
};
use core::ops::Range;
use kernel::{
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex},
};
use kernel_ext::{
    dma::{Segment, CACHE_LINE},
    mm::PinnedMapping,
    pci::Window,
};

pub mod pages;

const ADDRESS_LEN: u32 = 8;
/// Beside the address of a page.
pub const PRESENT: u64 = 1;

/// How many addresses the driver writes at a time. They never cross a page of the table.
const BATCH: usize = 32;

/// The words of a mailbox before the addresses: where these go, and a reserved one.
const PREAMBLE: usize = 2;

commands! {
    struct WriteMtt { words: KVec<u64> } = (0x011, "WRITE_MTT") -> (),
        |this| Request::mailbox(&this.words).in_modifier((this.words.len() - PREAMBLE) as u32);
}

/// A translation table, of which each entry holds one or more addresses. Process context.
pub struct Mtt {
    location: Location,
    extent: Extent,
    free: Arc<Mutex<Buddy>>,
}

/// Where an [`Mtt`] lies.
pub enum Location {
    /// In ICM, where the driver writes it.
    Host(Arc<Table>),
    /// In the card's memory, where the driver writes it through the window. A card that hides its
    /// memory has none, and its firmware does the writing.
    Card(Arc<Commands>, Extent, Option<Window>),
}

/// Entries of an [`Mtt`], which are freed when this is dropped.
#[doc(alias("mlx4_mtt", "mthca_mtt"))]
pub struct Translation {
    _backing: Option<Backing>,
    _block: Block,
    /// The pages that the entries list, which must outlive them.
    _pages: Pages,
    offset: u64,
}

#[expect(dead_code, reason = "they are only kept")]
enum Pages {
    /// Somebody else keeps them.
    Lent,
    Queue(Arc<QueueMemory>),
    Pinned(PinnedMapping),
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
    pub fn new(location: Location, reserved: u32) -> Result<(Self, Translation)> {
        let extent = match &location {
            Location::Host(table) => table.extent(),
            Location::Card(_, extent, _) => *extent,
        };
        if extent.entry_size < ADDRESS_LEN {
            return Err(EINVAL);
        }
        let free = Buddy::new(extent.entries.checked_ilog2().ok_or(EINVAL)?)?;
        let free = Arc::pin_init(new_mutex!(free, "ib_mellanox::mtt"), GFP_KERNEL)?;
        let this = Self {
            location,
            extent,
            free,
        };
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
            _backing: match &self.location {
                Location::Host(table) => Some(table.back(start..start + (1 << order))?),
                Location::Card(..) => None,
            },
            _block: block,
            _pages: Pages::Lent,
            offset: self.extent.offset_of(start),
        })
    }

    fn allocate_for(&self, pages: usize) -> Result<Translation> {
        let per_entry = (self.extent.entry_size / ADDRESS_LEN).trailing_zeros();
        let entries = (pages + (1 << per_entry) - 1) >> per_entry;
        self.allocate(entries.try_into().map_err(|_| ENOMEM)?)
    }

    /// Makes room for `pages` addresses, which the card writes itself.
    pub fn reserve_for_card(&self, pages: u32) -> Result<Translation> {
        // The CPU writes other entries, so these must not share a cache line with any.
        self.allocate_for((pages as usize).max(CACHE_LINE / ADDRESS_LEN as usize))
    }

    /// Lists the pages of `memory`.
    pub fn translate(&self, memory: &Arc<QueueMemory>) -> Result<Translation> {
        let pages = memory.page_addresses();
        let mut translation = self.list(pages.len(), pages)?;
        translation._pages = Pages::Queue(memory.clone());
        Ok(translation)
    }

    /// Lists a program's memory in pages of the size that `choose` gives for its spans, as a power
    /// of two that they [fit](pages::largest). Also returns that.
    pub fn translate_pinned(
        &self,
        mapping: PinnedMapping,
        choose: impl FnOnce(&[Range<u64>]) -> u32,
    ) -> Result<(Translation, u32)> {
        let spans = mapping.spans()?;
        let log_size = choose(&spans);
        let mut translation =
            self.list(pages::count(&spans, log_size), pages::of(&spans, log_size))?;
        translation._pages = Pages::Pinned(mapping);
        Ok((translation, log_size))
    }

    /// Lists the pages that `memory` lies in, and returns where in the first it starts.
    pub fn translate_segment(&self, memory: Segment) -> Result<Translation> {
        let start = memory.address % PAGE_SIZE as u64;
        let pages = (start as usize + memory.len as usize).div_ceil(PAGE_SIZE);
        let address = |page| memory.address - start + (page * PAGE_SIZE) as u64;
        self.list(pages, (0..pages).map(address))
    }

    fn list(&self, count: usize, pages: impl Iterator<Item = u64>) -> Result<Translation> {
        let mut addresses = pages.map(|page| page | PRESENT);
        let translation = self.allocate_for(count)?;
        let mut done = 0;
        while done < count {
            let offset = translation.offset + done as u64 * u64::from(ADDRESS_LEN);
            done += match &self.location {
                Location::Host(table) => {
                    let mut batch = [0u64; BATCH];
                    let batch = &mut batch[..BATCH.min(count - done)];
                    batch.fill_with(|| addresses.next().unwrap_or(0).to_be());
                    table.write(offset, batch.as_bytes())?;
                    batch.len()
                }
                Location::Card(.., Some(window)) => {
                    let first = offset as usize / ADDRESS_LEN as usize;
                    for (index, address) in (first..first + count - done).zip(&mut addresses) {
                        window.write(index, address)?;
                    }
                    count - done
                }
                Location::Card(commands, extent, _) => {
                    write_batch(commands, extent.base + offset, count - done, &mut addresses)?
                }
            };
        }
        Ok(translation)
    }
}

/// Has the firmware write as many of `left` addresses as a mailbox holds, and returns how many.
fn write_batch(
    commands: &Commands,
    to: u64,
    left: usize,
    addresses: impl Iterator<Item = u64>,
) -> Result<usize> {
    let count = left.min(MAILBOX_LEN / ADDRESS_LEN as usize - PREAMBLE);
    // The firmware writes them in pairs.
    let mut words = KVec::from_elem(0, PREAMBLE + count.next_multiple_of(2), GFP_KERNEL)?;
    words[0] = to;
    for (word, address) in words[PREAMBLE..][..count].iter_mut().zip(addresses) {
        *word = address;
    }
    commands.execute(&WriteMtt { words })?;
    Ok(count)
}

impl Translation {
    /// The size of the pages, as a power of two of card pages.
    pub const LOG_PAGE_SIZE: u8 = (PAGE_SIZE / CARD_PAGE).ilog2() as u8;

    /// Where the entries start, in bytes from the start of the table.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}
