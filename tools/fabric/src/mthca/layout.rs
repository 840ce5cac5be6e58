// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where the driver put the context tables, in DDR or in ICM, as INIT_HCA says.

use std::ops::Range;

use super::{
    cq,
    profile::{Profile, RESERVED_UARS, UAR_PAGES},
    records::RecordArea,
};
use crate::{
    Chip,
    engine::{
        Host,
        cq::Cqs,
        device::UAR_PAGE,
        hca::{Hca, Offloads},
        multicast::{Groups, Members},
        regions::Regions,
        tables::{self, MTT_ENTRY, Space, Table, Tables, check_placement, next_base},
    },
    fields::{Fields, bit},
    rules::{Checked, require},
};

const RDB_ENTRY: u64 = 32;

pub struct Layout {
    /// `None` in Tavor mode.
    pub records: Option<RecordArea>,
    /// Whether keys repeat bit 3 of their index in bit 23, which Sinai can use.
    pub spread_keys: bool,
    /// What a region's first MTT entry is aligned to.
    pub mtt_segment: u64,
    pub rdb_base: u64,
    pub ports: u8,
    pub static_rates: u16,
}

impl Layout {
    /// `room` is where the tables may be.
    pub fn parse(
        host: &mut Host,
        parameters: [u8; 512],
        profile: &Profile,
        room: Range<u64>,
    ) -> Checked<(Self, Hca)> {
        let mem_free = profile.is_mem_free();
        let (spread_keys, flags) = (bit(parameters.be32(0x0c), 0), parameters.be32(0x14));
        let checksums = (flags >> 3) & 7;
        require!(
            !bit(flags, 1),
            InitHca,
            "the big-endian flag is set on a little-endian host"
        );
        require!(
            checksums == 0 || checksums == 7 && profile.has_checksums(),
            InitHca,
            "checksum flags {checksums:#b}"
        );
        require!(
            !spread_keys || profile.spec.kind.chip() == Chip::Sinai,
            InitHca,
            "the key layout is Sinai's alone"
        );
        require!(
            parameters[0x12b] == 0,
            InitHca,
            "UARs of 2^{} pages",
            parameters[0x12b]
        );

        let count = |name, offset: usize, most| tables::count(name, parameters[offset], most);
        // The low bits of some bases hold the count.
        let table = |name, offset: usize, entry_size: u64, entries| Table {
            name,
            base: parameters.be64(offset) & !0x1f,
            entry_size,
            entries,
        };
        let (uars, mtt_unit) = if mem_free {
            (count("UARs", 0x12a, UAR_PAGES.ilog2() as u8)?, MTT_ENTRY)
        } else {
            (UAR_PAGES.into(), 64 << (parameters[0xf9] & 7))
        };
        let qps = count("QPs", 0x37, 24)?;
        let qpc = table("QPC", 0x30, profile.qps.entry_size.into(), qps);
        let eqpc = table("EQPC", 0x60, profile.eqpc_size.into(), qps);
        let srqc = table(
            "SRQC",
            0x48,
            profile.srqs.entry_size.into(),
            count("SRQs", 0x4f, profile.log_max_srqs())?,
        );
        let cqc = table(
            "CQC",
            0x50,
            profile.cqs.entry_size.into(),
            count("CQs", 0x57, 24)?,
        );
        // iPXE makes room for twice as many EQs as there are.
        let eqc = table(
            "EQC",
            0x80,
            profile.eqs.entry_size.into(),
            count("EQs", 0x87, 7)?,
        );
        let groups = table(
            "MCG",
            0xc0,
            count("bytes per group", 0xd3, 12)?,
            count("groups", 0xdb, 16)?,
        );
        let mpt = table(
            "MPT",
            0xf0,
            profile.mpts.entry_size.into(),
            count("MPTs", 0xfb, 24)?,
        );
        let mtt = table("MTT", 0x100, mtt_unit, profile.reserved_mtts.into());
        let scratch = table("UAR scratch", 0x130, profile.scratch_size.into(), uars);
        // Its size is not given, and a driver that answers no RDMA reads may leave it out.
        let rdb = table("RDB", 0x90, RDB_ENTRY, 1);
        let mut all = vec![qpc, eqpc, srqc, cqc, eqc, groups, mpt, mtt, scratch];
        all.extend(Some(rdb).filter(|rdb| rdb.base != 0));
        check_placement(&all, room.clone())?;

        let mut records = None;
        if mem_free {
            // The driver supplies these pages itself, so they need not count towards the ICM size.
            let area = table(
                "UAR context",
                0x138,
                UAR_PAGE * count("pages of records", 0x129, 12)?,
                uars,
            );
            all.push(area);
            check_placement(&all, 0..profile.spec.max_icm)?;
            records = Some(RecordArea(area));
        }
        let tables = Tables {
            spaces: [
                Space::new(profile.qps.reserved, vec![qpc, eqpc]),
                Space::new(profile.srqs.reserved, vec![srqc]),
                Space::new(profile.cqs.reserved, vec![cqc]),
                Space::new(profile.eqs.reserved, vec![eqc]),
                Space::new(profile.mpts.reserved, vec![mpt]),
            ],
            groups,
            mtt,
            mtt_end: next_base(&all, mtt, room.end),
            reserved_pds: profile.reserved_pds,
            doorbell_pages: RESERVED_UARS..uars as u32,
            min_page_shift: 12,
            in_icm: mem_free,
        };
        let layout = Self {
            records,
            spread_keys,
            mtt_segment: mtt_unit,
            rdb_base: rdb.base,
            ports: profile.spec.kind.ports(),
            static_rates: profile.static_rates(),
        };
        let offloads = Offloads {
            checksums: checksums != 0,
            segmentation: false,
        };
        let regions = Regions::new(&tables, if mem_free { 8 } else { 0 }, None);
        let buckets = parameters.be32(0xd4) & 0x1_ffff;
        let groups = Groups::new(host, Members::Flagged, groups, buckets.into())?;
        Ok((
            layout,
            Hca::new(tables, offloads, regions, Cqs::new(cq::encode), groups),
        ))
    }
}
