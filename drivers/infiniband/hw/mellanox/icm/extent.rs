// SPDX-License-Identifier: GPL-2.0

//! Where a card's tables lie, be that in ICM or in memory of its own.

use core::cmp::Reverse;
use kernel::{page::PAGE_SIZE, prelude::*};

/// Where a table lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// The table's address.
    pub base: u64,
    /// The size of an entry in bytes.
    pub entry_size: u32,
    /// The number of entries.
    pub entries: u32,
}

impl Extent {
    /// A table that has no place yet.
    pub fn new(entry_size: impl Into<u32>, entries: u32) -> Self {
        Self {
            base: 0,
            entry_size: entry_size.into(),
            entries,
        }
    }

    /// The number of entries as a power of two, or 0 if there are none.
    pub fn log_entries(&self) -> u8 {
        self.entries.checked_ilog2().unwrap_or(0) as u8
    }

    /// The table's address, with [`Self::log_entries`] in the low bits.
    pub fn base_and_size(&self) -> u64 {
        self.base | u64::from(self.log_entries())
    }

    /// The table's size in bytes, in whole pages.
    pub fn bytes(&self) -> u64 {
        self.offset_of(self.entries)
            .next_multiple_of(PAGE_SIZE as u64)
    }

    /// Where an entry starts within the table.
    pub fn offset_of(&self, entry: u32) -> u64 {
        u64::from(entry) * u64::from(self.entry_size)
    }
}

/// Places those of `tables` that have entries from `start`, and returns the size of them all.
///
/// Fails with `EINVAL` for an impossible entry size, and with `ENOMEM` if they pass `end`.
pub fn pack(tables: &mut [&mut Extent], start: u64, end: u64) -> Result<u64> {
    // Each must be aligned to its size, which powers of two are if the largest come first.
    // The library's sort can panic in a way that objtool does not know.
    for sorted in 0..tables.len() {
        let largest = (sorted..tables.len()).min_by_key(|&at| Reverse(tables[at].bytes()));
        tables.swap(sorted, largest.unwrap_or(sorted));
    }
    let mut next = start;
    for table in tables.iter_mut().filter(|table| table.entries > 0) {
        if !table.entry_size.is_power_of_two() {
            return Err(EINVAL);
        }
        table.base = next;
        next = next.checked_add(table.bytes()).ok_or(ENOMEM)?;
    }
    if next > end {
        return Err(ENOMEM);
    }
    Ok(next - start)
}
