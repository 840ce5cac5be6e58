// SPDX-License-Identifier: GPL-2.0

//! Tables that get memory only where they are used.

use super::{Extent, MapIcm, Pieces, UnmapIcm, CARD_PAGE, CHUNK};
use crate::command::{Commands, Undo};
use core::{mem, ops::Range};
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, Mutex},
};
use kernel_ext::sync::{Share, SharedMap};

/// A table of which only the chunks in use have memory, and one more. Process context.
///
/// Its lock is dropped while a chunk is mapped or unmapped, so only that chunk's users wait.
#[doc(alias("mlx4_icm_table", "mthca_icm_table"))]
#[pin_data]
pub struct Table {
    commands: Arc<Commands>,
    extent: Extent,
    #[pin]
    chunks: Mutex<Chunks>,
    /// Tells that a chunk is no longer [`State::Busy`].
    #[pin]
    settled: CondVar,
}

struct Chunks {
    states: KVVec<State>,
    /// The last to lose its users. It stays, or an object that comes and goes would have a chunk
    /// allocated, cleared, mapped and unmapped each time.
    spare: Option<usize>,
}

enum State {
    Unmapped,
    /// The thread that has set this is mapping or unmapping the chunk, and then sets another.
    Busy,
    Mapped(KBox<Chunk>),
}

impl Chunks {
    /// Takes a user from chunk `index`, and returns the index of one that is no longer wanted.
    fn put(&mut self, index: usize) -> Option<usize> {
        let State::Mapped(chunk) = &mut self.states[index] else {
            return None;
        };
        chunk.users -= 1;
        if chunk.users > 0 {
            return None;
        }
        let older = self.spare.replace(index).filter(|&older| older != index)?;
        matches!(&self.states[older], State::Mapped(chunk) if chunk.users == 0).then_some(older)
    }
}

struct Chunk {
    _unmap: Undo<UnmapIcm>,
    pieces: Pieces,
    users: usize,
}

impl Table {
    /// Creates a table without any memory.
    pub fn new(commands: &Arc<Commands>, extent: Extent) -> Result<Arc<Self>> {
        let count = usize::try_from(extent.bytes())?.div_ceil(CHUNK);
        let mut states = KVVec::with_capacity(count, GFP_KERNEL)?;
        while states.len() < count {
            states.push(State::Unmapped, GFP_KERNEL)?;
        }
        let chunks = Chunks {
            states,
            spare: None,
        };
        let this = pin_init!(Self {
            commands: commands.clone(),
            extent,
            chunks <- new_mutex!(chunks, "ib_mellanox::icm_table"),
            settled <- new_condvar!("ib_mellanox::icm_settled"),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Where it lies.
    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// Gives `entries` memory, which they keep until the result is dropped.
    pub fn back(self: &Arc<Self>, entries: Range<u32>) -> Result<Backing> {
        let Range { start, end } = self.chunks_of(entries)?;
        self.get_all(start..end)?;
        Ok(Backing {
            table: self.clone(),
            chunks: start..end,
        })
    }

    fn chunks_of(&self, entries: Range<u32>) -> Result<Range<u32>> {
        if entries.end > self.extent.entries {
            return Err(EINVAL);
        }
        let first = self.extent.offset_of(entries.start) / CHUNK as u64;
        let end = self.extent.offset_of(entries.end).div_ceil(CHUNK as u64);
        Ok(first.try_into()?..end.try_into()?)
    }

    /// Adds a user to each of `chunks`, or to none.
    fn get_all(&self, chunks: Range<u32>) -> Result {
        chunks.clone().try_for_each(|index| {
            self.get(index as usize)
                .inspect_err(|_| self.put_all(chunks.start..index))
        })
    }

    fn put_all(&self, chunks: Range<u32>) {
        chunks.for_each(|index| self.put(index as usize));
    }

    /// Adds a user to chunk `index`, and maps it if need be.
    fn get(&self, index: usize) -> Result {
        let mut chunks = self.chunks.lock();
        loop {
            match chunks.states.get_mut(index).ok_or(EINVAL)? {
                State::Mapped(chunk) => {
                    chunk.users += 1;
                    return Ok(());
                }
                State::Busy => self.settled.wait(&mut chunks),
                State::Unmapped => break,
            }
        }
        chunks.states[index] = State::Busy;
        drop(chunks);

        self.map_chunk(index)
            .map(|chunk| self.settle(index, State::Mapped(chunk)))
            .inspect_err(|_| self.settle(index, State::Unmapped))
    }

    /// Undoes [`Self::get`].
    fn put(&self, index: usize) {
        let mut chunks = self.chunks.lock();
        let Some(unwanted) = chunks.put(index) else {
            return;
        };
        let mapped = mem::replace(&mut chunks.states[unwanted], State::Busy);
        drop(chunks);

        // This is what runs UNMAP_ICM, which must end before the address is mapped again.
        drop(mapped);
        self.settle(unwanted, State::Unmapped);
    }

    fn settle(&self, index: usize, state: State) {
        self.chunks.lock().states[index] = state;
        self.settled.notify_all();
    }

    fn map_chunk(&self, index: usize) -> Result<KBox<Chunk>> {
        let offset = (index * CHUNK) as u64;
        let len = (self.extent.bytes() - offset).min(CHUNK as u64) as usize;
        let (address, pages) = (self.extent.base + offset, (len / CARD_PAGE) as u32);
        let pieces = Pieces::allocate(&self.commands, len)?;
        // A chunk fits in one command, so a failure leaves nothing mapped.
        let command = |mappings| MapIcm { mappings };
        pieces.map(&self.commands, Some(address), command)?;
        let chunk = Chunk {
            _unmap: Undo::new(&self.commands, UnmapIcm { address, pages }),
            pieces,
            users: 1,
        };
        Ok(KBox::new(chunk, GFP_KERNEL)?)
    }

    /// Writes within one page of an entry that has memory, and that the card is not using.
    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result {
        let offset = usize::try_from(offset)?;
        match self.chunks.lock().states.get_mut(offset / CHUNK) {
            Some(State::Mapped(chunk)) => chunk.pieces.write(offset % CHUNK, bytes),
            _ => Err(EINVAL),
        }
    }
}

/// Keeps memory behind some entries of a [`Table`].
pub struct Backing {
    table: Arc<Table>,
    chunks: Range<u32>,
}

impl Drop for Backing {
    fn drop(&mut self) {
        self.table.put_all(self.chunks.clone());
    }
}

/// The tables in each of which an object of one kind has an entry.
pub struct Tables {
    tables: KVec<Arc<Table>>,
    /// So many objects in a row, as a power of two, lie in one chunk of each table.
    log_group: u32,
    /// The memory of each such group that has objects.
    groups: SharedMap<u32, KVec<Backing>>,
    _reserved: KVec<Backing>,
}

/// An object's entries in its [`Tables`].
#[derive(Default)]
pub struct Entries {
    _group: Option<Share<u32, KVec<Backing>>>,
}

fn back_in_each(tables: &[Arc<Table>], entries: Range<u32>) -> Result<KVec<Backing>> {
    let mut backings = KVec::with_capacity(tables.len(), GFP_KERNEL)?;
    for table in tables {
        backings.push(table.back(entries.clone())?, GFP_KERNEL)?;
    }
    Ok(backings)
}

impl Tables {
    /// Creates them, with memory for good behind the first `reserved` entries of each.
    pub fn new(commands: &Arc<Commands>, extents: &[Extent], reserved: u32) -> Result<Self> {
        let mut tables = KVec::new();
        for &extent in extents {
            tables.push(Table::new(commands, extent)?, GFP_KERNEL)?;
        }
        let log_per_chunk = |extent: &Extent| match extent.entry_size {
            size if size.is_power_of_two() => CHUNK.ilog2().saturating_sub(size.ilog2()),
            _ => 0,
        };
        Ok(Self {
            log_group: extents.iter().map(log_per_chunk).min().unwrap_or(0),
            groups: SharedMap::new()?,
            _reserved: back_in_each(&tables, 0..reserved)?,
            tables,
        })
    }

    /// Gives the entries of object `number` memory.
    pub fn back(&self, number: u32) -> Result<Entries> {
        let is_in_range = |table: &Arc<Table>| number < table.extent.entries;
        if !self.tables.iter().all(is_in_range) {
            return Err(EINVAL);
        }
        let back = || back_in_each(&self.tables, number..number + 1);
        let group = self
            .groups
            .get_or_insert_with(number >> self.log_group, back)?;
        Ok(Entries {
            _group: Some(group),
        })
    }
}
