// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where the driver put the context tables in ICM, as INIT_HCA says.

use std::ops::Range;

use super::profile::{EQ_UAR_PAGES, LOG_MAX_EQS, MTT_ENTRY, Profile, UAR_PAGES};
use crate::{
    engine::Host,
    fields::{Fields, bit},
    rules::{Checked, require},
};

/// Each of the four kinds of object has this many entries in the cMPT table.
const CMPTS_PER_KIND: u64 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Qp,
    Srq,
    Cq,
    Eq,
    Mpt,
}

#[derive(Clone, Copy)]
struct Table {
    name: &'static str,
    base: u64,
    entry_size: u64,
    entries: u64,
}

impl Table {
    fn span(&self, entries: Range<u64>) -> Range<u64> {
        self.base + entries.start * self.entry_size..self.base + entries.end * self.entry_size
    }

    fn whole(&self) -> Range<u64> {
        self.span(0..self.entries)
    }
}

/// The numbers of one kind of object, and the tables in which each has an entry.
struct Space {
    free: Range<u32>,
    tables: Vec<Table>,
}

pub struct Layout {
    /// As the driver passed them, for QUERY_HCA.
    pub parameters: [u8; 512],
    pub checksums: bool,
    pub cqe_size: u64,
    pub eqe_size: u64,
    pub group_entry_size: usize,
    pub group_buckets: u32,
    pub group_entries: u32,
    spaces: [Space; 5],
    groups: Table,
    mtt_base: u64,
    /// The MTT table's size is not given: it ends where the next table starts.
    free_mtts: Range<u64>,
    reserved_pds: u32,
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Layout {
    pub fn parse(parameters: [u8; 512], profile: &Profile, icm_size: u64) -> Checked<Self> {
        let flags = parameters.be32(0x14);
        let large = parameters.be32(0x58);
        require!(parameters[0] == 2, InitHca, "version {}", parameters[0]);
        require!(
            !bit(flags, 1),
            InitHca,
            "the big-endian flag is set on a little-endian host"
        );
        require!(!bit(flags, 6), InitHca, "flow steering was not offered");
        require!(
            profile.is_cx3() || (large >> 29) & 3 == 0,
            InitHca,
            "64-byte entries were not offered"
        );
        let (log_uars, log_uar_page) = (parameters[0x12a], parameters[0x12b]);
        let uars = EQ_UAR_PAGES.ilog2() + 1..=UAR_PAGES.ilog2();
        require!(
            uars.contains(&log_uars.into()) && log_uar_page == 0,
            InitHca,
            "2^{log_uars} UARs of 2^{log_uar_page} pages"
        );

        let count = |name: &str, offset: usize, most: u8| -> Checked<u64> {
            let log = parameters[offset] & 0x1f;
            require!(log <= most, InitHca, "2^{log} {name}");
            Ok(1 << log)
        };
        let (qps, srqs, cqs) = (
            count("QPs", 0x37, 24)?,
            count("SRQs", 0x4f, 23)?,
            count("CQs", 0x57, 24)?,
        );
        let (eqs, mpts) = (count("EQs", 0x87, LOG_MAX_EQS)?, count("MPTs", 0xfb, 24)?);
        let reads = count("RDMA reads per QP", 0x97, 7)?;
        let group_size = count("bytes per group", 0xd3, 12)?;
        let (buckets, group_entries) = (count("buckets", 0xd7, 16)?, count("groups", 0xdb, 16)?);
        require!(
            group_size >= 64 && buckets <= group_entries,
            InitHca,
            "{buckets} buckets in {group_entries} groups of {group_size} bytes"
        );

        // The low byte of a base holds the count.
        let table = |name, offset: usize, entry_size: u64, entries| Table {
            name,
            base: parameters.be64(offset) & !0xff,
            entry_size,
            entries,
        };
        let qpc = table("QPC", 0x30, profile.qps.entry_size.into(), qps);
        let srqc = table("SRQC", 0x48, profile.srqs.entry_size.into(), srqs);
        let cqc = table("CQC", 0x50, profile.cqs.entry_size.into(), cqs);
        let altc = table("ALTC", 0x60, profile.altc_size.into(), qps);
        let auxc = table("AUXC", 0x70, profile.auxc_size.into(), qps);
        let eqc = table("EQC", 0x80, profile.eqs.entry_size.into(), eqs);
        let rdmarc = table("RDMARC", 0x90, u64::from(profile.rdmarc_size) * reads, qps);
        let groups = table("MCG", 0xc0, group_size, group_entries);
        let dmpt = table("dMPT", 0xf0, profile.mpts.entry_size.into(), mpts);
        let mtt = table("MTT", 0x100, MTT_ENTRY, profile.reserved_mtts.into());
        let cmpt = table("cMPT", 0x108, profile.cmpt_size.into(), 4 * CMPTS_PER_KIND);
        let all = [
            qpc, srqc, cqc, altc, auxc, eqc, rdmarc, groups, dmpt, mtt, cmpt,
        ];
        check_placement(&all, icm_size)?;

        let cmpt_of = |kind: Kind| Table {
            base: cmpt.span(kind as u64 * CMPTS_PER_KIND..0).start,
            entries: CMPTS_PER_KIND,
            ..cmpt
        };
        let space = |first: u32, tables: Vec<Table>| Space {
            free: first..tables[0].entries as u32,
            tables,
        };
        let spaces = [
            space(
                profile.qps.reserved,
                vec![qpc, auxc, altc, rdmarc, cmpt_of(Kind::Qp)],
            ),
            space(profile.srqs.reserved, vec![srqc, cmpt_of(Kind::Srq)]),
            space(profile.cqs.reserved, vec![cqc, cmpt_of(Kind::Cq)]),
            space(profile.first_free_eq(), vec![eqc, cmpt_of(Kind::Eq)]),
            space(profile.mpts.reserved, vec![dmpt]),
        ];
        for space in &spaces {
            require!(
                !space.free.is_empty(),
                InitHca,
                "{} has no room beside the reserved entries",
                space.tables[0].name
            );
        }
        let mtt_end = all
            .iter()
            .map(|table| table.base)
            .filter(|&base| base > mtt.base)
            .min()
            .unwrap_or(icm_size);
        Ok(Self {
            parameters,
            checksums: bit(flags, 3),
            cqe_size: if bit(large, 30) { 64 } else { 32 },
            eqe_size: if bit(large, 29) { 64 } else { 32 },
            group_entry_size: group_size as usize,
            group_buckets: buckets as u32,
            group_entries: group_entries as u32,
            spaces,
            groups,
            mtt_base: mtt.base,
            free_mtts: mtt.whole().end..mtt_end,
            reserved_pds: profile.reserved_pds,
        })
    }

    /// The ICM that must be mapped for as long as the HCA is open.
    pub fn firmware_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let reserved = self.spaces.iter().flat_map(|space| {
            space
                .tables
                .iter()
                .map(|table| table.span(0..space.free.start.into()))
        });
        reserved.chain([self.groups.whole(), self.mtt_base..self.free_mtts.start])
    }

    /// Guards every table but the two that the driver writes itself, dMPT and MTT.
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

    /// Where `count` MTT entries are in ICM, given their offset in the table.
    pub fn mtts(&self, offset: u64, count: u64) -> Checked<Range<u64>> {
        let start = self.mtt_base.saturating_add(offset);
        let end = start.saturating_add(count.saturating_mul(MTT_ENTRY));
        let inside =
            offset % MTT_ENTRY == 0 && self.free_mtts.start <= start && end <= self.free_mtts.end;
        require!(
            inside,
            MttRange,
            "{count} MTT entries at offset {offset:#x} are reserved or outside the table"
        );
        Ok(start..end)
    }
}

fn check_placement(tables: &[Table], icm_size: u64) -> Checked {
    for (index, table) in tables.iter().enumerate() {
        let Table { name, base, .. } = *table;
        let size = table.entries * table.entry_size;
        require!(
            base.saturating_add(size) <= icm_size,
            InitHca,
            "{name} at {base:#x} ends beyond the ICM size"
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

/// Checks the doorbell page that a context names.
pub fn check_doorbell_page(page: u32) -> Checked<u32> {
    require!(
        (EQ_UAR_PAGES..UAR_PAGES).contains(&page),
        DoorbellPage,
        "UAR {page} is reserved or does not exist"
    );
    Ok(page)
}
