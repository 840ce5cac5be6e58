// SPDX-License-Identifier: MIT OR Apache-2.0

//! Host memory that the driver lends to the card: the firmware's own areas, and the context
//! memory (ICM), which has an address space of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::{Host, hcr::Command, memory::Memory};
use crate::{
    fields::Fields,
    rules::{Checked, fault, require},
};

pub const PAGE: u64 = 4096;
const MAX_CHUNKS: u32 = 256;
/// No driver has reason to lend more in one command, and the model's bookkeeping stays bounded.
const MAX_PAGES_PER_COMMAND: u64 = 1 << 18;

/// A page that a mapping command lends.
pub struct Loan {
    pub icm_address: u64,
    pub bus_address: u64,
}

/// Reads the mailbox of MAP_FA, MAP_ICM_AUX or MAP_ICM.
pub fn read_loans(host: &Host, command: &Command) -> Checked<Vec<Loan>> {
    let count = command.modifier;
    require!(
        (1..=MAX_CHUNKS).contains(&count),
        IcmChunk,
        "{count} chunks in one command"
    );
    let mailbox: [u8; 4096] = command.read_mailbox(host)?;
    let mut loans = Vec::new();
    for chunk in mailbox.chunks(16).take(count as usize) {
        let (icm_address, bus_address) = (chunk.be64(0), chunk.be64(8) & !(PAGE - 1));
        let pages = 1u64 << (chunk[15] & 0x3f);
        require!(
            loans.len() as u64 + pages <= MAX_PAGES_PER_COMMAND,
            IcmChunk,
            "a chunk of {pages} pages"
        );
        require!(
            bus_address % (pages * PAGE) == 0,
            IcmChunk,
            "{pages} pages at {bus_address:#x} are not aligned to their size"
        );
        for offset in (0..pages).map(|page| page * PAGE) {
            host.memory.acquire(bus_address + offset)?;
            loans.push(Loan {
                icm_address: icm_address.wrapping_add(offset),
                bus_address: bus_address + offset,
            });
        }
    }
    Ok(loans)
}

/// The model keeps its contexts to itself, so a page that it was lent would not show being freed
/// early. It writes these marks where a real card writes its state.
fn canaries(page: u64) -> impl Iterator<Item = (u64, u32)> {
    [0, PAGE / 2, PAGE - 4]
        .into_iter()
        .map(move |offset| (page + offset, 0x1cb0_0001 ^ (page >> 8) as u32))
}

fn plant(memory: &Memory, page: u64) -> Checked {
    canaries(page).try_for_each(|(address, value)| memory.release(address, value))
}

fn inspect(memory: &Memory, page: u64) -> Checked {
    for (address, value) in canaries(page) {
        require!(
            memory.acquire(address)? == value,
            IcmCanary,
            "the page at {page:#x} was overwritten while the card had it"
        );
    }
    Ok(())
}

/// The firmware area or the auxiliary area: pages that only the card uses.
#[derive(Default)]
pub struct PrivateArea(Vec<u64>);

impl PrivateArea {
    pub fn pages(&self) -> u64 {
        self.0.len() as u64
    }

    /// Takes the pages of a mapping command, up to `wanted` in all.
    pub fn map(&mut self, host: &Host, command: &Command, wanted: u64) -> Checked {
        let loans = read_loans(host, command)?;
        require!(
            self.pages() < wanted,
            FirmwarePages,
            "more pages after all {wanted} were mapped"
        );
        for loan in loans {
            plant(&host.memory, loan.bus_address)?;
            self.0.push(loan.bus_address);
        }
        Ok(())
    }

    pub fn unmap(&mut self, host: &Host) -> Checked {
        std::mem::take(&mut self.0)
            .into_iter()
            .try_for_each(|page| inspect(&host.memory, page))
    }
}

struct Page {
    bus_address: u64,
    guarded: bool,
    /// The first ICM address of the command that mapped it.
    mapping: u64,
}

#[derive(Default)]
pub struct Icm {
    /// By ICM address.
    pages: BTreeMap<u64, Page>,
    /// The mappings that went with an earlier one, and that the driver has yet to unmap itself.
    swept: BTreeSet<u64>,
}

impl Icm {
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    pub fn map(&mut self, loans: &[Loan]) -> Checked {
        for &Loan { icm_address, .. } in loans {
            require!(
                icm_address % PAGE == 0,
                IcmChunk,
                "ICM address {icm_address:#x} is not aligned"
            );
            require!(
                !self.pages.contains_key(&icm_address),
                IcmChunk,
                "ICM address {icm_address:#x} is mapped already"
            );
        }
        let page = |loan: &Loan| {
            (
                loan.icm_address,
                Page {
                    bus_address: loan.bus_address,
                    guarded: false,
                    mapping: loans[0].icm_address,
                },
            )
        };
        self.pages.extend(loans.iter().map(page));
        Ok(())
    }

    /// Puts canaries in the mapped pages that a table fills, which the driver must not write.
    pub fn guard(&mut self, memory: &Memory, table: Range<u64>) -> Checked {
        for (_, page) in self
            .pages
            .range_mut(table.clone())
            .filter(|(address, page)| !page.guarded && table.end - **address >= PAGE)
        {
            plant(memory, page.bus_address)?;
            page.guarded = true;
        }
        Ok(())
    }

    /// The range may run past what is mapped: drivers unmap whole chunks of a shorter table,
    /// and so those that follow it before their turn.
    pub fn unmap(&mut self, memory: &Memory, range: Range<u64>) -> Checked {
        let start = range.start;
        require!(
            self.swept.remove(&start) || self.pages.contains_key(&start),
            IcmUnmapped,
            "ICM address {:#x} is not mapped",
            range.start
        );
        let addresses: Vec<u64> = self
            .pages
            .range(range)
            .map(|(&address, _)| address)
            .collect();
        let pages: Vec<Page> = addresses
            .iter()
            .filter_map(|address| self.pages.remove(address))
            .collect();
        let mappings = pages.iter().map(|page| page.mapping);
        self.swept
            .extend(mappings.filter(|&mapping| mapping > start));
        pages
            .iter()
            .filter(|page| page.guarded)
            .try_for_each(|page| inspect(memory, page.bus_address))
    }

    pub fn translate(&self, address: u64) -> Checked<u64> {
        let page = self.pages.get(&(address & !(PAGE - 1)));
        let page =
            page.ok_or_else(|| fault!(IcmUnmapped, "ICM address {address:#x} is not mapped"))?;
        Ok(page.bus_address + address % PAGE)
    }

    pub fn check_mapped(&self, range: Range<u64>) -> Checked {
        (range.start & !(PAGE - 1)..range.end)
            .step_by(PAGE as usize)
            .try_for_each(|page| self.translate(page).map(drop))
    }
}
