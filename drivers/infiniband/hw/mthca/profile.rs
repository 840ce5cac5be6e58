// SPDX-License-Identifier: GPL-2.0

//! How many objects of each kind a card is set up for, and where their tables lie.

use crate::params;
use core::ops::Range;
use ib_mellanox::{
    flag,
    icm::{pack, Extent, CARD_PAGE},
    layout,
    limits::Limits,
};
use kernel::{page::PAGE_SIZE, prelude::*};
use kernel_ext::module::param::Int;

pub(crate) const PDS: u32 = 1 << 15;
pub(crate) const EQS: u32 = 32;

pub(crate) const VECTOR_SIZE: usize = 32;
/// Eight addresses: the smallest segment of the MTT that a card in Tavor mode can be told of.
const MIN_TAVOR_SEGMENT_SIZE: u32 = 64;
/// What the card keeps of an RDMA read that it is answering.
const RDB_ENTRY_SIZE: u32 = 32;
const MGM_ENTRY_SIZE: u32 = 0x100;
/// The doorbell records that go with one page of doorbells.
const UARC_SIZE: u32 = 1 << 18;

const CHECK_ADDRESS_PORT: u32 = 1 << 0;
const BIG_ENDIAN_HOST: u32 = 1 << 1;
const IPOIB_CHECKSUM: u32 = 7 << 3;

layout! {
    /// The limits that ConnectX does not have.
    pub(crate) struct OwnLimits[0x100] {
        0x15 => log_srqs: u8,
        0x86 => qp_extension_size: u16,
        0x8e => scratch_size: u16,
    }

    /// Where a name ends in `_table`, the low bits of the address hold a power of two of entries.
    pub(crate) struct Setup[0x200] {
        0x00c => options: u32,
        0x014 => flags: u32,
        0x030 => qp_table: u64,
        0x040 => ee_table: u64,
        0x048 => srq_table: u64,
        0x050 => cq_table: u64,
        0x060 => eqpc_base: u64,
        0x070 => eeec_base: u64,
        0x080 => eq_table: u64,
        0x090 => rdma_base: u64,
        0x0c0 => multicast_base: u64,
        0x0d2 => log_multicast_entry_size: u16,
        0x0d6 => multicast_heads: u16,
        0x0db => log_multicast_entries: u8,
        0x0f0 => mpt_base: u64,
        0x0f9 => log_segment_units: u8,
        0x0fb => log_mpts: u8,
        0x100 => mtt_base: u64,
        0x129 => log_record_pages: u8,
        0x12a => log_uars: u8,
        0x12b => log_uar_pages: u8,
        0x130 => scratch_base: u64,
        0x138 => records_base: u64,
    }
}

/// A table without entries has no place.
#[derive(Default)]
pub(crate) struct Profile {
    pub(crate) qp: Extent,
    /// Each QP's extended context.
    pub(crate) eqpc: Extent,
    /// The RDMA reads that each QP is answering.
    #[doc(alias = "rdb")]
    pub(crate) rdma: Extent,
    /// For reliable datagrams, which nothing uses.
    ee: Extent,
    eeec: Extent,
    pub(crate) srq: Extent,
    pub(crate) cq: Extent,
    pub(crate) eq: Extent,
    pub(crate) mpt: Extent,
    pub(crate) mtt: Extent,
    pub(crate) multicast: Extent,
    /// The firmware's own notes on each page of doorbells.
    scratch: Extent,
    /// Address vectors, in Tavor mode.
    #[doc(alias = "udav")]
    pub(crate) vectors: Extent,
    /// Doorbell records, in mem-free mode.
    #[doc(alias = "uarc")]
    pub(crate) records: Extent,
    /// The size of them all.
    pub(crate) bytes: u64,
}

/// A table that has as many entries as a parameter says.
fn table(entry_size: impl Into<u32>, count: &Int) -> Extent {
    Extent::new(entry_size, count.value().unsigned_abs())
}

impl Profile {
    /// For Tavor mode, within `memory`. It fails as [`pack`] does.
    pub(crate) fn in_card(limits: &Limits, own: &OwnLimits, memory: Range<u64>) -> Result<Self> {
        let mut this = Self::common(limits, own);
        this.vectors = table(VECTOR_SIZE as u32, &params::num_udav);
        this.mtt.entry_size = this.mtt.entry_size.max(MIN_TAVOR_SEGMENT_SIZE);
        this.place(memory)
    }

    /// For mem-free mode, in which even an unused table has a page. It fails as [`pack`] does.
    pub(crate) fn in_host(limits: &Limits, own: &OwnLimits) -> Result<Self> {
        let mut this = Self::common(limits, own);
        let unused = Extent::new(1u32, 1);
        this.records = Extent::new(UARC_SIZE, this.scratch.entries);
        (this.ee, this.eeec) = (unused, unused);
        if this.srq.entries == 0 {
            this.srq = unused;
        }
        this.place(0..limits.icm_size)
    }

    fn common(limits: &Limits, own: &OwnLimits) -> Self {
        let srqs = flag(limits.has_srqs(), 1 << (own.log_srqs & 0x1f));
        let uars = (limits.uar_bytes() / PAGE_SIZE as u64) as u32;
        let reads = params::rdb_per_qp.value().unsigned_abs();
        Self {
            qp: table(limits.qp_entry_size, &params::num_qp),
            eqpc: table(own.qp_extension_size, &params::num_qp),
            rdma: table(reads * RDB_ENTRY_SIZE, &params::num_qp),
            srq: Extent::new(limits.srq_entry_size, srqs),
            cq: table(limits.cq_entry_size, &params::num_cq),
            eq: Extent::new(limits.eq_entry_size, EQS),
            mpt: table(limits.mpt_entry_size, &params::num_mpt),
            mtt: table(8u32 << params::log_mtts_per_seg.value(), &params::num_mtt),
            multicast: table(MGM_ENTRY_SIZE, &params::num_mcg),
            scratch: Extent::new(own.scratch_size.max(1), uars),
            ..Self::default()
        }
    }

    /// How many RDMA reads a QP answers at a time.
    pub(crate) fn reads_per_qp(&self) -> u8 {
        (self.rdma.entry_size / RDB_ENTRY_SIZE) as u8
    }

    pub(crate) fn tables(&mut self) -> [&mut Extent; 14] {
        [
            &mut self.qp,
            &mut self.eqpc,
            &mut self.rdma,
            &mut self.ee,
            &mut self.eeec,
            &mut self.srq,
            &mut self.cq,
            &mut self.eq,
            &mut self.mpt,
            &mut self.mtt,
            &mut self.multicast,
            &mut self.scratch,
            &mut self.vectors,
            &mut self.records,
        ]
    }

    fn place(mut self, memory: Range<u64>) -> Result<Self> {
        self.bytes = pack(&mut self.tables(), memory.start, memory.end)?;
        Ok(self)
    }
}

impl Setup {
    pub(crate) fn new(limits: &Limits, profile: &Profile) -> Self {
        let log_pages = |bytes: usize| (bytes / CARD_PAGE).checked_ilog2().unwrap_or(0) as u8;
        // In mem-free mode, which has records, segments are the driver's own affair.
        let segment_units = flag(
            profile.records.entries == 0,
            profile.mtt.entry_size / MIN_TAVOR_SEGMENT_SIZE,
        );
        Self {
            options: 0,
            flags: CHECK_ADDRESS_PORT
                | flag(cfg!(target_endian = "big"), BIG_ENDIAN_HOST)
                | flag(limits.has_checksums(), IPOIB_CHECKSUM),
            qp_table: profile.qp.base_and_size(),
            ee_table: profile.ee.base_and_size(),
            srq_table: profile.srq.base_and_size(),
            cq_table: profile.cq.base_and_size(),
            eqpc_base: profile.eqpc.base,
            eeec_base: profile.eeec.base,
            eq_table: profile.eq.base_and_size(),
            rdma_base: profile.rdma.base,
            multicast_base: profile.multicast.base,
            log_multicast_entry_size: profile.multicast.entry_size.trailing_zeros() as u16,
            multicast_heads: (profile.multicast.entries / 2) as u16,
            log_multicast_entries: profile.multicast.log_entries(),
            mpt_base: profile.mpt.base,
            log_segment_units: segment_units.checked_ilog2().unwrap_or(0) as u8,
            log_mpts: profile.mpt.log_entries(),
            mtt_base: profile.mtt.base,
            log_record_pages: log_pages(profile.records.entry_size as usize),
            log_uars: profile.records.log_entries(),
            log_uar_pages: log_pages(PAGE_SIZE),
            scratch_base: profile.scratch.base,
            records_base: profile.records.base,
        }
    }
}
