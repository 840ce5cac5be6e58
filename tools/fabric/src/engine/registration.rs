// SPDX-License-Identifier: MIT OR Apache-2.0

//! Fast registration: a send request gives a free region its pages, its rights and a new key.

use std::ops::Range;

use super::{
    Host,
    buffer::Buffer,
    icm::PAGE,
    regions::{Domain, LOCAL_READ, LOCAL_WRITE, Regions, RemoteAccess},
    tables::{MTT_ENTRY, Tables},
};
use crate::{
    fields::{Fields, bit},
    rules::{Checked, fault, require},
};

const MAX_PAGES: u64 = 511;
const LIST_ALIGNMENT: u64 = 64;

/// What a region was given for its fast registrations.
#[derive(Clone)]
pub struct Reservation {
    pub mtts: Range<u64>,
    pub allows_remote_access: bool,
}

/// What a fast registration asks for.
#[derive(Clone, Copy)]
pub struct Registration {
    pub key: u32,
    /// As in an MPT entry.
    pub rights: u32,
    /// The bus address of the MTT entries to be.
    pub page_list: u64,
    pub page_shift: u32,
    pub start: u64,
    pub length: u64,
}

impl Registration {
    fn check_rights(&self, reservation: &Reservation) -> Checked {
        let rights = self.rights;
        require!(
            bit(rights, LOCAL_READ)
                && (bit(rights, LOCAL_WRITE) || !RemoteAccess::any_writes(rights)),
            FastRegister,
            "rights {rights:#x} lack a local one"
        );
        require!(
            reservation.allows_remote_access || !RemoteAccess::any(rights),
            FastRegister,
            "the region was not made for remote access"
        );
        Ok(())
    }

    fn first_byte(&self) -> u64 {
        self.start % (1 << self.page_shift)
    }

    fn read_pages(&self, host: &Host, tables: &Tables) -> Checked<Vec<u8>> {
        let (list, shift) = (self.page_list, self.page_shift);
        require!(
            (tables.min_page_shift..32).contains(&shift),
            PageList,
            "pages of 2^{shift} bytes"
        );
        let end = self.first_byte().saturating_add(self.length);
        let count = end.div_ceil(1 << shift);
        require!(count <= MAX_PAGES, PageList, "{count} pages");
        require!(
            list % LIST_ALIGNMENT == 0 && list % PAGE + count * MTT_ENTRY <= PAGE,
            PageList,
            "{count} entries at {list:#x} are not aligned, or not in one page"
        );
        let mut entries = vec![0; (count * MTT_ENTRY) as usize];
        host.memory.read(list, &mut entries)?;
        for (page, entry) in entries.chunks(MTT_ENTRY as usize).enumerate() {
            let entry = entry.be64(0);
            require!(
                entry % (1 << shift) == 1,
                PageList,
                "page {page}, {entry:#x}, is not present or not aligned"
            );
        }
        Ok(entries)
    }
}

impl Regions {
    /// Reads the page list now, and never again.
    pub fn register(
        &mut self,
        host: &Host,
        tables: &Tables,
        domain: Domain,
        request: Registration,
    ) -> Checked {
        require!(
            domain.may_register,
            FastRegister,
            "the QP's context does not allow it"
        );
        let (key, rotated_key) = (request.key, self.rotate(request.key));
        // Only the low byte of a key is its owner's to choose.
        let fixed_bits = self.rotate(!0xff);
        let region = self.cache.get_mut(&self.index_of(key)).filter(|region| {
            (region.rotated_key ^ rotated_key) & fixed_bits == 0 && region.pd == domain.pd
        });
        let region = region
            .ok_or_else(|| fault!(FastRegister, "no region of the PD can have key {key:#x}"))?;
        let reservation = region.reservation.as_ref().filter(|_| region.is_free);
        let reservation = reservation
            .ok_or_else(|| fault!(FastRegister, "key {key:#x} is not of a free fast region"))?;
        request.check_rights(reservation)?;

        let (entries, mtts) = (request.read_pages(host, tables)?, &reservation.mtts);
        require!(
            entries.len() as u64 <= mtts.end - mtts.start,
            FastRegister,
            "region {:#x} has too few MTT entries for {} bytes",
            region.index,
            request.length
        );
        tables.store_mtts(host, mtts.clone(), &entries)?;
        region.buffer = Buffer::paged(
            host,
            tables,
            mtts.start,
            request.page_shift,
            request.first_byte(),
            request.length,
        )?;
        (region.start, region.length) = (request.start, request.length);
        (region.rotated_key, region.rights) = (rotated_key, request.rights);
        region.is_free = false;
        Ok(())
    }
}
