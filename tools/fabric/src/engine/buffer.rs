// SPDX-License-Identifier: MIT OR Apache-2.0

//! Host memory as the card reaches it: through the MTT table, or by bus address.

use std::ops::Range;

use super::{
    Host,
    tables::{MTT_ENTRY, Tables},
};
use crate::rules::{Checked, require};

/// What an object depends on, beside its own entries in the tables.
#[derive(Clone, Default)]
pub struct Footprint {
    /// Its MTT entries or doorbell records.
    pub icm: Vec<Range<u64>>,
    /// The index of the region through which its memory is reached.
    pub region: Option<u32>,
    pub tags: Vec<Tag>,
}

/// The word that says whose a doorbell record is, on a card that has such words.
#[derive(Clone, Copy)]
pub struct Tag {
    /// Where the record is in ICM.
    pub place: u64,
    /// The queue's number, above three bits for the record's purpose.
    pub value: u32,
}

impl Tag {
    pub fn read(self, host: &Host) -> Checked<u32> {
        Ok(host.memory.acquire(host.icm.translate(self.place)? + 4)? >> 5)
    }

    pub fn check(self, host: &Host) -> Checked {
        let found = self.read(host)?;
        require!(
            found == self.value,
            DoorbellRecord,
            "the record at {:#x} is tagged {found:#x}, not {:#x}",
            self.place,
            self.value
        );
        Ok(())
    }
}

impl Footprint {
    pub fn check_tags(&self, host: &Host) -> Checked {
        self.tags.iter().try_for_each(|tag| tag.check(host))
    }
}

/// Every access reads the MTT entry anew, so that one that is freed early is noticed.
#[derive(Clone)]
struct Pages {
    mtts: Range<u64>,
    in_icm: bool,
    shift: u32,
}

impl Pages {
    fn address(&self, host: &Host, page: u64) -> Checked<u64> {
        let entry = host.locate(self.mtts.start + page * MTT_ENTRY, self.in_icm)?;
        let entry = u64::from_be_bytes(host.memory.array(entry)?);
        require!(
            entry & 1 != 0,
            MttPresent,
            "page {page} of a buffer is not present"
        );
        Ok(entry & !7)
    }
}

#[derive(Clone)]
pub struct Buffer {
    /// `None` if `first_byte` is a bus address.
    pages: Option<Pages>,
    first_byte: u64,
}

impl Buffer {
    pub const fn physical(address: u64) -> Self {
        Self {
            pages: None,
            first_byte: address,
        }
    }

    pub fn paged(
        host: &Host,
        tables: &Tables,
        first_mtt: u64,
        page_shift: u32,
        first_byte: u64,
        length: u64,
    ) -> Checked<Self> {
        let count = first_byte.saturating_add(length).div_ceil(1 << page_shift);
        let pages = Pages {
            mtts: tables.mtts(first_mtt, count)?,
            in_icm: tables.in_icm,
            shift: page_shift,
        };
        (0..count).try_for_each(|page| pages.address(host, page).map(drop))?;
        Ok(Self {
            pages: Some(pages),
            first_byte,
        })
    }

    /// The part of it that starts at `offset`.
    pub fn tail(&self, offset: u64) -> Self {
        Self {
            pages: self.pages.clone(),
            first_byte: self.first_byte.wrapping_add(offset),
        }
    }

    pub fn footprint(&self) -> Footprint {
        Footprint {
            icm: self.pages.iter().map(|pages| pages.mtts.clone()).collect(),
            ..Footprint::default()
        }
    }

    /// The bus address of a byte, and how many more follow it in its page.
    pub fn locate(&self, host: &Host, offset: u64) -> Checked<(u64, u64)> {
        let offset = self.first_byte.wrapping_add(offset);
        let Some(pages) = &self.pages else {
            return Ok((offset, u32::MAX.into()));
        };
        let within = offset & ((1 << pages.shift) - 1);
        Ok((
            pages
                .address(host, offset >> pages.shift)?
                .wrapping_add(within),
            (1 << pages.shift) - within,
        ))
    }

    /// Calls `access` with the bus address of each contiguous part of a span, and its place in it.
    fn for_each_part(
        &self,
        host: &Host,
        offset: u64,
        length: usize,
        mut access: impl FnMut(u64, Range<usize>) -> Checked,
    ) -> Checked {
        let mut done = 0;
        while done < length {
            let (address, room) = self.locate(host, offset.wrapping_add(done as u64))?;
            let end = length.min(done + room as usize);
            access(address, done..end)?;
            done = end;
        }
        Ok(())
    }

    pub fn read(&self, host: &Host, offset: u64, data: &mut [u8]) -> Checked {
        self.for_each_part(host, offset, data.len(), |address, part| {
            host.memory.read(address, &mut data[part])
        })
    }

    pub fn write(&self, host: &Host, offset: u64, data: &[u8]) -> Checked {
        self.for_each_part(host, offset, data.len(), |address, part| {
            host.memory.write(address, &data[part])
        })
    }

    pub fn acquire(&self, host: &Host, offset: u64) -> Checked<u32> {
        host.memory.acquire(self.locate(host, offset)?.0)
    }
}
