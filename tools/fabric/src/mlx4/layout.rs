// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where the driver put the context tables in ICM, as INIT_HCA says.

use std::ops::Range;

use super::{
    cq,
    profile::{
        EQ_UAR_PAGES, FLOW_COUNTERS, FUNCTION_EQS, LOG_MAX_EQS, Profile, SYSTEM_EQS, UAR_PAGES,
    },
    regions::{KEY_ROTATION, Mpts},
};
use crate::{
    engine::{
        Host,
        cq::Cqs,
        hca::{Hca, Offloads},
        multicast::{Groups, Members},
        regions::Regions,
        tables::{self, Kind, MTT_ENTRY, Space, Table, Tables, check_placement, next_base},
    },
    fields::{Fields, bit},
    rules::{Checked, require},
};

/// Each of the four kinds of object has this many entries in the cMPT table.
const CMPTS_PER_KIND: u64 = 1 << 24;

/// In place of the count of EQs: the driver has mapped those of the whole card, and will ask which
/// are its own.
const USES_SYSTEM_EQS: u8 = 0x1f;

pub struct Layout {
    /// As the driver passed them, for QUERY_HCA.
    pub parameters: [u8; 512],
    pub cqe_size: u64,
    pub eqe_size: u64,
    pub mpts: Mpts,
    /// The EQs that the driver may use.
    pub eqs: Range<u32>,
}

impl Layout {
    pub fn parse(
        host: &mut Host,
        parameters: [u8; 512],
        profile: &Profile,
        icm_size: u64,
    ) -> Checked<(Self, Hca)> {
        let flags = parameters.be32(0x14);
        let large = parameters.be32(0x58);
        require!(parameters[0] == 2, InitHca, "version {}", parameters[0]);
        require!(
            !bit(flags, 1),
            InitHca,
            "the big-endian flag is set on a little-endian host"
        );
        require!(!bit(flags, 6), InitHca, "flow steering was not offered");
        let (has_counters, has_system_eqs) =
            (bit(flags, 4), parameters[0x87] & 0x1f == USES_SYSTEM_EQS);
        let has_windows = bit(parameters[0xf8], 7);
        for (option, is_on) in [
            ("memory windows", has_windows),
            ("64-byte entries", (large >> 29) & 3 != 0),
            ("flow counters", has_counters),
            ("system EQs", has_system_eqs),
            ("B0 steering", bit(parameters[0xd8], 3)),
        ] {
            require!(
                profile.is_cx3() || !is_on,
                InitHca,
                "only ConnectX-3 offers {option}"
            );
        }
        let (log_uars, log_uar_page) = (parameters[0x12a], parameters[0x12b]);
        let uars = EQ_UAR_PAGES.ilog2() + 1..=UAR_PAGES.ilog2();
        require!(
            uars.contains(&log_uars.into()) && log_uar_page == 0,
            InitHca,
            "2^{log_uars} UARs of 2^{log_uar_page} pages"
        );

        let count = |name, offset: usize, most| tables::count(name, parameters[offset], most);
        let (qps, srqs, cqs) = (
            count("QPs", 0x37, 24)?,
            count("SRQs", 0x4f, 23)?,
            count("CQs", 0x57, 24)?,
        );
        let mpts = count("MPTs", 0xfb, 24)?;
        let (eqs, first_uar) = if has_system_eqs {
            let declared = parameters.be16(0x8a);
            require!(declared == SYSTEM_EQS, InitHca, "{declared} system EQs");
            // Linux then rings its queues through the pages of the EQs as well.
            (
                profile.first_function_eq.into()..FUNCTION_EQS.into(),
                profile.reserved_uars.into(),
            )
        } else {
            (
                profile.first_free_eq()..count("EQs", 0x87, LOG_MAX_EQS)? as u32,
                EQ_UAR_PAGES,
            )
        };
        let reads = count("RDMA reads per QP", 0x97, 7)?;
        let group_size = count("bytes per group", 0xd3, 12)?;
        let (buckets, group_entries) = (count("buckets", 0xd7, 16)?, count("groups", 0xdb, 16)?);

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
        let eqc = table("EQC", 0x80, profile.eqs.entry_size.into(), eqs.end.into());
        let rdmarc = table("RDMARC", 0x90, u64::from(profile.rdmarc_size) * reads, qps);
        let groups = table("MCG", 0xc0, group_size, group_entries);
        let dmpt = table("dMPT", 0xf0, profile.mpts.entry_size.into(), mpts);
        let mtt = table("MTT", 0x100, MTT_ENTRY, profile.reserved_mtts.into());
        let cmpt = table("cMPT", 0x108, profile.cmpt_size.into(), 4 * CMPTS_PER_KIND);
        // A driver that answers no RDMA reads may leave their table out.
        let rdmarc = Some(rdmarc).filter(|_| parameters.be64(0x90) != 0);
        let mut all = vec![qpc, srqc, cqc, altc, auxc, eqc, groups, dmpt, mtt, cmpt];
        all.extend(rdmarc);
        check_placement(&all, 0..icm_size)?;

        let cmpt_of = |kind: Kind| Table {
            base: cmpt.span(kind as u64 * CMPTS_PER_KIND..0).start,
            entries: CMPTS_PER_KIND,
            ..cmpt
        };
        if has_system_eqs {
            for table in [eqc, cmpt_of(Kind::Eq)] {
                host.icm.check_mapped(table.span(0..SYSTEM_EQS.into()))?;
            }
        }
        let of_qps = [qpc, auxc, altc, cmpt_of(Kind::Qp)]
            .into_iter()
            .chain(rdmarc);
        let tables = Tables {
            spaces: [
                Space::new(profile.qps.reserved, of_qps.collect()),
                Space::new(profile.srqs.reserved, vec![srqc, cmpt_of(Kind::Srq)]),
                Space::new(profile.cqs.reserved, vec![cqc, cmpt_of(Kind::Cq)]),
                Space::new(eqs.start, vec![eqc, cmpt_of(Kind::Eq)]),
                Space::new(profile.mpts.reserved, vec![dmpt]),
            ],
            groups,
            mtt,
            mtt_end: next_base(&all, mtt, icm_size),
            reserved_pds: profile.reserved_pds,
            doorbell_pages: first_uar..UAR_PAGES,
            min_page_shift: profile.min_page_shift(),
            in_icm: true,
        };
        let layout = Self {
            parameters,
            cqe_size: if bit(large, 30) { 64 } else { 32 },
            eqe_size: if bit(large, 29) { 64 } else { 32 },
            mpts: Mpts::new(has_windows),
            eqs,
        };
        let offloads = Offloads {
            checksums: bit(flags, 3),
            segmentation: true,
        };
        let regions = Regions::new(&tables, KEY_ROTATION, profile.reserved_lkey);
        let groups = Groups::new(host, Members::Counted, groups, buckets)?;
        let mut hca = Hca::new(tables, offloads, regions, Cqs::new(cq::encode), groups);
        hca.takes_invalidations = true;
        if has_counters {
            hca.flow_counters.resize(FLOW_COUNTERS, Default::default());
        }
        Ok((layout, hca))
    }
}
