// SPDX-License-Identifier: MIT OR Apache-2.0

//! The context tables, which INIT_HCA places in ICM or in the card's own memory.

use std::ops::Range;

use super::{Host, hcr::Command};
use crate::{
    fields::Fields,
    rules::{Checked, require},
};

pub const MTT_ENTRY: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Qp,
    Srq,
    Cq,
    Eq,
    Mpt,
}

/// A context table: the size of its entries, and how many of the first are the firmware's.
#[derive(Clone, Copy)]
pub struct TableFormat {
    pub entry_size: u16,
    pub reserved: u32,
}

impl TableFormat {
    pub fn log_reserved(self) -> u8 {
        self.reserved.ilog2() as u8
    }
}

#[derive(Clone, Copy)]
pub struct Table {
    pub name: &'static str,
    pub base: u64,
    pub entry_size: u64,
    pub entries: u64,
}

impl Table {
    pub fn span(&self, entries: Range<u64>) -> Range<u64> {
        self.base + entries.start * self.entry_size..self.base + entries.end * self.entry_size
    }

    pub fn whole(&self) -> Range<u64> {
        self.span(0..self.entries)
    }
}

/// The numbers of one kind of object, and the tables in which each has an entry.
pub struct Space {
    free: Range<u32>,
    tables: Vec<Table>,
}

impl Space {
    /// The first table is that of the object's own context.
    pub fn new(reserved: u32, tables: Vec<Table>) -> Self {
        Self {
            free: reserved..tables[0].entries as u32,
            tables,
        }
    }
}

pub struct Tables {
    /// In the order of [`Kind`].
    pub spaces: [Space; 5],
    pub groups: Table,
    /// The firmware's part of the MTT table.
    pub mtt: Table,
    /// The MTT table's size is not given: it ends where the next table starts.
    pub mtt_end: u64,
    pub reserved_pds: u32,
    /// The UARs through which QPs and CQs may be rung.
    pub doorbell_pages: Range<u32>,
    /// That of the smallest page of a region.
    pub min_page_shift: u32,
    /// If not, their addresses are bus addresses.
    pub in_icm: bool,
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Tables {
    /// Checks that the firmware's entries fit. A driver that has no use for SRQs need add none.
    pub fn check_room(&self) -> Checked {
        for (kind, Space { free, tables }) in self.spaces.iter().enumerate() {
            require!(
                free.start + u32::from(kind != Kind::Srq as usize) <= free.end,
                InitHca,
                "{} has no room beside the reserved entries",
                tables[0].name
            );
        }
        Ok(())
    }

    /// All that the driver must not write itself.
    pub fn private_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let contexts = self.spaces.iter().flat_map(|space| &space.tables);
        contexts.chain([&self.groups, &self.mtt]).map(Table::whole)
    }

    /// The ICM that must be mapped for as long as the HCA is open.
    pub fn firmware_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let reserved = self.spaces.iter().flat_map(|space| {
            space
                .tables
                .iter()
                .map(|table| table.span(0..space.free.start.into()))
        });
        reserved.chain([self.groups.whole(), self.mtt.whole()])
    }

    /// Guards every table but the two that a driver may write itself, MPT and MTT.
    pub fn guard(&self, host: &mut Host) -> Checked {
        let mut tables = self.spaces[..Kind::Mpt as usize]
            .iter()
            .flat_map(|space| &space.tables)
            .chain([&self.groups]);
        tables.try_for_each(|table| host.icm.guard(&host.memory, table.whole()))
    }

    /// The table index of a QPN or key, whose high bits are the driver's to vary.
    pub fn index(&self, kind: Kind, number: u32) -> u32 {
        number & (self.spaces[kind as usize].free.end - 1)
    }

    /// The ICM behind an object, its own context first.
    pub fn backing(&self, kind: Kind, index: u32) -> impl Iterator<Item = Range<u64>> {
        let index = u64::from(index);
        self.spaces[kind as usize]
            .tables
            .iter()
            .map(move |table| table.span(index..index + 1))
    }

    pub fn check_index(&self, kind: Kind, index: u32) -> Checked {
        let free = &self.spaces[kind as usize].free;
        require!(
            free.contains(&index),
            ReservedIndex,
            "{kind:?} {index:#x} is not from {:#x} up to {:#x}",
            free.start,
            free.end
        );
        Ok(())
    }

    /// Checks that an object may be created at `index`.
    pub fn check_new(&self, host: &Host, kind: Kind, index: u32, exists: bool) -> Checked {
        self.check_index(kind, index)?;
        require!(!exists, ObjectState, "{kind:?} {index:#x} exists already");
        if !self.in_icm {
            return Ok(());
        }
        for (table, range) in self.spaces[kind as usize]
            .tables
            .iter()
            .zip(self.backing(kind, index))
        {
            host.icm
                .check_mapped(range)
                .map_err(|fault| fault.during(table.name))?;
        }
        Ok(())
    }

    pub fn check_pd(&self, pd: u32) -> Checked<u32> {
        require!(
            pd >= self.reserved_pds,
            ReservedIndex,
            "PD {pd} is the firmware's"
        );
        Ok(pd)
    }

    pub fn check_doorbell_page(&self, page: u32) -> Checked<u32> {
        require!(
            self.doorbell_pages.contains(&page),
            DoorbellPage,
            "UAR {page} is reserved or does not exist"
        );
        Ok(page)
    }

    /// Where `count` MTT entries are, given the address of the first.
    pub fn mtts(&self, start: u64, count: u64) -> Checked<Range<u64>> {
        let end = start.saturating_add(count.saturating_mul(MTT_ENTRY));
        require!(
            start % MTT_ENTRY == 0 && self.mtt.whole().end <= start && end <= self.mtt_end,
            MttRange,
            "{count} MTT entries at {start:#x} are reserved or outside the table at {:#x}",
            self.mtt.base
        );
        Ok(start..end)
    }

    /// WRITE_MTT, whose mailbox gives the place of its entries counting from `origin`.
    pub fn write_mtts(&self, host: &Host, command: &Command, origin: u64) -> Checked {
        let mailbox: [u8; 4096] = command.read_mailbox(host)?;
        let (entries, count) = (&mailbox[16..], command.modifier);
        require!(
            (1..=entries.len() / MTT_ENTRY as usize).contains(&(count as usize)),
            CommandParameter,
            "{count} MTT entries in one command"
        );
        let places = self.mtts(origin.saturating_add(mailbox.be64(0)), count.into())?;
        self.store_mtts(host, places, entries)
    }

    /// Copies `entries` to the MTT table, as many as there are `places` for.
    pub fn store_mtts(&self, host: &Host, places: Range<u64>, entries: &[u8]) -> Checked {
        let entries = entries.chunks(MTT_ENTRY as usize);
        for (place, entry) in places.step_by(MTT_ENTRY as usize).zip(entries) {
            host.memory.write(host.locate(place, self.in_icm)?, entry)?;
        }
        Ok(())
    }
}

/// A count that INIT_HCA gives as its logarithm.
pub fn count(name: &str, field: u8, log_most: u8) -> Checked<u64> {
    let log = field & 0x1f;
    require!(log <= log_most, InitHca, "2^{log} {name}");
    Ok(1 << log)
}

/// Checks that the tables lie in `room`, aligned and apart.
pub fn check_placement(tables: &[Table], room: Range<u64>) -> Checked {
    for (index, table) in tables.iter().enumerate() {
        let Table { name, base, .. } = *table;
        let size = table.entries * table.entry_size;
        require!(
            room.start <= base && base.checked_add(size).is_some_and(|end| end <= room.end),
            InitHca,
            "{name} at {base:#x} is not between {:#x} and {:#x}",
            room.start,
            room.end
        );
        require!(
            base % size == 0,
            InitHca,
            "{name} at {base:#x} is not aligned to its size, {size:#x}"
        );
        for other in &tables[..index] {
            require!(
                !overlap(&table.whole(), &other.whole()),
                InitHca,
                "{name} overlaps {}",
                other.name
            );
        }
    }
    Ok(())
}

/// Where the table that follows `table` starts, or `end` if it is the last.
pub fn next_base(tables: &[Table], table: Table, end: u64) -> u64 {
    let bases = tables.iter().map(|other| other.base);
    bases.filter(|&base| base > table.base).fold(end, u64::min)
}
