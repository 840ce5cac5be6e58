// SPDX-License-Identifier: GPL-2.0

//! The card's context tables, and the command that puts it to work on them.

use crate::{
    caps::{Caps, Feature},
    params,
    profile::{Profile, Queue, LOG_RDMA_PER_QP},
};
use ib_mellanox::{
    command::Commands,
    flag,
    icm::{AuxiliaryArea, Extent, Table, Tables},
    layout,
    mtt::{Location, Mtt, Translation},
    objects::Initialised,
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{
    dma::CACHE_LINE,
    mm,
    pci::{ProbeError, Step},
};

const CHECK_ADDRESS_PORT: u32 = 1 << 0;
const BIG_ENDIAN_HOST: u32 = 1 << 1;
const ENHANCED_QOS: u32 = 1 << 2;
const IPOIB_CHECKSUM: u32 = 1 << 3;
const FLOW_COUNTERS: u32 = 1 << 4;

const RECOVERABLE_ERRORS: u32 = 1 << 31;

const EQE_64B: u32 = 1 << 29;
const CQE_64B: u32 = 1 << 30;

const CACHE_LINE_IS_GIVEN: u8 = 1 << 4;
const UNICAST_STEERING: u8 = 1 << 3;
const MEMORY_WINDOWS: u8 = 1 << 7;

/// In place of a number of EQs: the card shares them out itself.
const SYSTEM_EQS: u32 = 0x1f;

layout! {
    /// Where a name ends in `_table`, the low bits of the address hold a power of two of entries.
    pub(crate) struct Setup[0x200] {
        0x000 => version: u8,
        0x00e => cache_line: u8,
        0x014 => flags: u32,
        0x018 => events: u32,
        0x030 => qp_table: u64,
        0x048 => srq_table: u64,
        0x050 => cq_table: u64,
        0x058 => entry_sizes: u32,
        0x060 => altc_base: u64,
        0x070 => auxc_base: u64,
        0x080 => eq_table: u64,
        0x08a => system_eqs: u16,
        0x090 => rdmarc_table: u64,
        0x0c0 => multicast_base: u64,
        0x0d3 => log_multicast_entry_size: u8,
        0x0d7 => log_multicast_heads: u8,
        0x0d8 => steering: u8,
        0x0db => log_multicast_entries: u8,
        0x0f0 => mpt_base: u64,
        0x0f8 => windows: u8,
        0x0fb => log_mpts: u8,
        0x100 => mtt_base: u64,
        0x108 => cmpt_base: u64,
        0x12a => log_uar_pages: u8,
    }
}

impl Setup {
    pub(crate) fn new(caps: &Caps, profile: &Profile) -> Self {
        let log = |count: u32| count.trailing_zeros() as u8;
        let log_eqs = caps
            .system_eqs()
            .map_or(caps.eqs().trailing_zeros(), |_| SYSTEM_EQS);
        let can_steer = caps.has(Feature::UnicastSteering) && caps.has(Feature::MulticastSteering);
        Self {
            version: 2,
            cache_line: (log(CACHE_LINE as u32 / 16) << 5) | CACHE_LINE_IS_GIVEN,
            flags: CHECK_ADDRESS_PORT
                | flag(cfg!(target_endian = "big"), BIG_ENDIAN_HOST)
                | flag(
                    caps.has_enhanced_qos() && params::enable_qos.value(),
                    ENHANCED_QOS,
                )
                | flag(caps.has_checksums(), IPOIB_CHECKSUM)
                | flag(caps.has(Feature::FlowCounters), FLOW_COUNTERS),
            events: flag(caps.reports_cables(), RECOVERABLE_ERRORS),
            qp_table: profile.qp.base_and_size(),
            srq_table: profile.srq.base_and_size(),
            cq_table: profile.cq.base_and_size(),
            entry_sizes: flag(caps.has(Feature::Eqe64), EQE_64B)
                | flag(caps.has(Feature::Cqe64), CQE_64B),
            altc_base: profile.altc.base,
            auxc_base: profile.auxc.base,
            eq_table: profile.eq.base | u64::from(log_eqs),
            system_eqs: caps.system_eqs().unwrap_or(0),
            rdmarc_table: profile.rdmarc.base | u64::from(LOG_RDMA_PER_QP),
            multicast_base: profile.multicast.base,
            log_multicast_entry_size: log(profile.multicast.entry_size),
            log_multicast_heads: log(profile.multicast.entries / 2),
            steering: flag(can_steer, UNICAST_STEERING),
            log_multicast_entries: log(profile.multicast.entries),
            mpt_base: profile.mpt.base,
            windows: flag(caps.has_any_windows(), MEMORY_WINDOWS),
            log_mpts: log(profile.mpt.entries),
            mtt_base: profile.mtt.base,
            cmpt_base: profile.cmpt.base,
            log_uar_pages: log(caps.uar_pages()),
        }
    }
}

/// The memory behind the tables.
pub(crate) struct Icm {
    pub(crate) qps: Tables,
    pub(crate) cqs: Tables,
    pub(crate) srqs: Tables,
    pub(crate) mpts: Tables,
    pub(crate) mtt: Mtt,
    _firmware_mtts: Translation,
    _permanent: [Tables; 2],
    _auxiliary: AuxiliaryArea,
}

impl Icm {
    fn map(commands: &Arc<Commands>, caps: &Caps, profile: &Profile) -> Result<Self> {
        let auxiliary = AuxiliaryArea::new(commands, profile.bytes)?;
        let tables = |extents: &[_], reserved| Tables::new(commands, extents, reserved);

        let cmpt = |kind| profile.cmpt_of(kind);
        let qps = [
            cmpt(Queue::Qp),
            profile.qp,
            profile.auxc,
            profile.altc,
            profile.rdmarc,
        ];
        let qps = tables(&qps, caps.reserved_qps())?;
        let cqs = tables(&[cmpt(Queue::Cq), profile.cq], caps.reserved_cqs())?;
        let mpts = tables(&[profile.mpt], caps.reserved_mpts())?;
        let srqs = tables(&[cmpt(Queue::Srq), profile.srq], caps.reserved_srqs())?;
        let permanent = [
            tables(&[cmpt(Queue::Eq), profile.eq], caps.physical_eqs())?,
            tables(&[profile.multicast], profile.multicast.entries)?,
        ];
        let mtt = Location::Host(Table::new(commands, profile.mtt)?);
        let (mtt, firmware_mtts) = Mtt::new(mtt, caps.reserved_mtts())?;
        Ok(Self {
            qps,
            cqs,
            srqs,
            mpts,
            mtt,
            _firmware_mtts: firmware_mtts,
            _permanent: permanent,
            _auxiliary: auxiliary,
        })
    }
}

/// A card that is ready for objects.
pub(crate) struct Context {
    _initialised: Initialised,
    pub(crate) icm: Icm,
    pub(crate) multicast: Extent,
}

impl Context {
    pub(crate) fn open(commands: &Arc<Commands>, caps: &Caps) -> Result<Self, ProbeError> {
        let profile = Profile::new(caps, mm::total_pages()).step("lay out the context tables")?;
        let icm = Icm::map(commands, caps, &profile).step("map the context tables")?;
        let setup = Setup::new(caps, &profile);
        Ok(Self {
            _initialised: Initialised::new(commands, &setup).step("initialise the card")?,
            icm,
            multicast: profile.multicast,
        })
    }
}

/// The word by which the context of a queue names its pages.
pub(crate) fn pages_word(translation: &Translation) -> u64 {
    (u64::from(Translation::LOG_PAGE_SIZE) << 56) | translation.offset()
}
