// SPDX-License-Identifier: GPL-2.0

//! Tables that get memory only where they are used.

use super::{Extent, Map, Pieces, Unmap, CARD_PAGE, CHUNK};
use crate::command::{Commands, Undo};
use core::ops::Range;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// A table of which only the chunks in use have memory, and one more. Process context.
#[pin_data]
pub struct Table {
    commands: Arc<Commands>,
    extent: Extent,
    #[pin]
    chunks: Mutex<Chunks>,
}

struct Chunks {
    slots: KVVec<Option<KBox<Chunk>>>,
    /// The last to lose its users. It stays, or an object that comes and goes would have a chunk
    /// allocated, cleared, mapped and unmapped each time.
    spare: Option<usize>,
}

impl Chunks {
    fn release(&mut self, index: usize) {
        let Some(chunk) = &mut self.slots[index] else {
            return;
        };
        chunk.users -= 1;
        if chunk.users == 0 {
            if let Some(older) = self.spare.replace(index).filter(|&older| older != index) {
                self.slots[older].take_if(|chunk| chunk.users == 0);
            }
        }
    }
}

struct Chunk {
    _unmap: Undo<Unmap>,
    pieces: Pieces,
    users: usize,
}

impl Table {
    /// Creates a table without any memory.
    pub fn new(commands: &Arc<Commands>, extent: Extent) -> Result<Arc<Self>> {
        let count = usize::try_from(extent.bytes())?.div_ceil(CHUNK);
        let mut slots = KVVec::with_capacity(count, GFP_KERNEL)?;
        while slots.len() < count {
            slots.push(None, GFP_KERNEL)?;
        }
        let chunks = Chunks { slots, spare: None };
        let this = pin_init!(Self {
            commands: commands.clone(),
            extent,
            chunks <- new_mutex!(chunks, "ib_mellanox::icm_table"),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Where it lies.
    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// Gives `entries` memory, which they keep until the result is dropped.
    pub fn back(self: &Arc<Self>, entries: Range<u32>) -> Result<Backing> {
        if entries.end > self.extent.entries {
            return Err(EINVAL);
        }
        let first = self.extent.offset_of(entries.start) as usize / CHUNK;
        let end = (self.extent.offset_of(entries.end) as usize).div_ceil(CHUNK);
        let mut backing = Backing {
            table: self.clone(),
            chunks: first..first,
        };
        while backing.chunks.end < end {
            self.hold(backing.chunks.end)?;
            backing.chunks.end += 1;
        }
        Ok(backing)
    }

    /// Gives one entry memory.
    pub fn back_one(self: &Arc<Self>, entry: u32) -> Result<Backing> {
        self.back(entry..entry.checked_add(1).ok_or(EINVAL)?)
    }

    fn hold(&self, index: usize) -> Result {
        let mut chunks = self.chunks.lock();
        match chunks.slots.get_mut(index).ok_or(EINVAL)? {
            Some(chunk) => chunk.users += 1,
            vacant => *vacant = Some(self.map_chunk(index)?),
        }
        Ok(())
    }

    fn map_chunk(&self, index: usize) -> Result<KBox<Chunk>> {
        let offset = (index * CHUNK) as u64;
        let len = (self.extent.bytes() - offset).min(CHUNK as u64) as usize;
        let (address, pages) = (self.extent.base + offset, (len / CARD_PAGE) as u32);
        let pieces = Pieces::allocate(&self.commands, len)?;
        // A chunk fits in one command, so a failure leaves nothing mapped.
        pieces.map(&self.commands, Some(address), |mappings| Map { mappings })?;
        let chunk = Chunk {
            _unmap: Undo::new(&self.commands, Unmap { address, pages }),
            pieces,
            users: 1,
        };
        Ok(KBox::new(chunk, GFP_KERNEL)?)
    }

    /// Writes within one page of an entry that has memory, and that the card is not using.
    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result {
        let (mut chunks, offset) = (self.chunks.lock(), offset as usize);
        let chunk = (chunks.slots.get_mut(offset / CHUNK)).and_then(Option::as_mut);
        chunk.ok_or(EINVAL)?.pieces.write(offset % CHUNK, bytes)
    }
}

/// Keeps memory behind some entries of a [`Table`].
pub struct Backing {
    table: Arc<Table>,
    chunks: Range<usize>,
}

impl Drop for Backing {
    fn drop(&mut self) {
        let mut chunks = self.table.chunks.lock();
        self.chunks.clone().for_each(|index| chunks.release(index));
    }
}

/// The tables in each of which an object of one kind has an entry.
pub struct Tables {
    tables: KVec<Arc<Table>>,
    _reserved: Entries,
}

/// An object's entries in its [`Tables`].
#[derive(Default)]
pub struct Entries(KVec<Backing>);

impl Tables {
    /// Creates them, with memory for good behind the first `reserved` entries of each.
    pub fn new(commands: &Arc<Commands>, extents: &[Extent], reserved: u32) -> Result<Self> {
        let (mut tables, mut entries) = (KVec::new(), Entries::default());
        for &extent in extents {
            let table = Table::new(commands, extent)?;
            entries.0.push(table.back(0..reserved)?, GFP_KERNEL)?;
            tables.push(table, GFP_KERNEL)?;
        }
        Ok(Self {
            tables,
            _reserved: entries,
        })
    }

    /// Gives the entries of object `number` memory.
    pub fn back(&self, number: u32) -> Result<Entries> {
        let mut entries = Entries::default();
        for table in &self.tables {
            entries.0.push(table.back_one(number)?, GFP_KERNEL)?;
        }
        Ok(entries)
    }
}
