// SPDX-License-Identifier: GPL-2.0

//! How many objects of each kind a card is set up for, and where their tables lie in ICM.

use crate::{caps::Caps, params};
use ib_mellanox::icm::{pack, Extent};
use kernel::prelude::*;

pub(crate) const QPS: u32 = 1 << 18;
pub(crate) const CQS: u32 = 1 << 16;
pub(crate) const MPTS: u32 = 1 << 19;
pub(crate) const PDS: u32 = 1 << 15;
pub(crate) const SRQS: u32 = 1 << 16;
const GROUPS: u32 = 1 << 13;
const MIN_MTTS: usize = 1 << 20;
const MAX_MTTS: usize = 1 << 31;

/// How many RDMA reads a QP answers at a time, as a power of two.
pub(crate) const LOG_RDMA_PER_QP: u32 = 4;

/// A context names an XRC domain with 16 bits.
pub(crate) const XRC_DOMAINS: u32 = 1 << 16;

/// The card keeps a control MPT (cMPT) for each queue, in one section of this size for each kind.
const CMPT_SECTION: u32 = 1 << 24;

/// The sections of the control MPT table.
#[derive(Clone, Copy)]
pub(crate) enum Queue {
    Qp = 0,
    Srq = 1,
    Cq = 2,
    Eq = 3,
}

pub(crate) struct Profile {
    pub(crate) cmpt: Extent,
    pub(crate) qp: Extent,
    /// The RDMA reads and atomic operations that each QP is answering.
    pub(crate) rdmarc: Extent,
    /// Each QP's alternate path.
    pub(crate) altc: Extent,
    /// Each QP's auxiliary context.
    pub(crate) auxc: Extent,
    pub(crate) srq: Extent,
    pub(crate) cq: Extent,
    pub(crate) eq: Extent,
    pub(crate) mpt: Extent,
    pub(crate) mtt: Extent,
    pub(crate) multicast: Extent,
    /// The size of them all.
    pub(crate) bytes: u64,
}

impl Profile {
    /// Fails with `EINVAL` for an impossible entry size, and with `ENOMEM` if the card lacks room.
    pub(crate) fn new(caps: &Caps, memory_pages: usize) -> Result<Self> {
        // Enough to register all of the machine's memory twice.
        let mtts = (2 * memory_pages)
            .clamp(MIN_MTTS << params::log_mtts_per_seg.value(), MAX_MTTS)
            .next_power_of_two();
        let table = |entry_size: u16, entries| Extent::new(entry_size, entries);
        let mut this = Self {
            cmpt: table(caps.own.cmpt_entry_size, 4 * CMPT_SECTION),
            qp: table(caps.qp_entry_size, QPS),
            rdmarc: table(caps.own.rdmarc_entry_size, QPS),
            altc: table(caps.own.altc_entry_size, QPS),
            auxc: table(caps.own.auxc_entry_size, QPS),
            srq: table(caps.srq_entry_size, SRQS),
            cq: table(caps.cq_entry_size, CQS),
            eq: table(caps.eq_entry_size, caps.physical_eqs().next_power_of_two()),
            mpt: table(caps.mpt_entry_size, MPTS),
            mtt: table(caps.own.mtt_entry_size, mtts as u32),
            multicast: table(1 << params::log_group_size(), GROUPS),
            bytes: 0,
        };
        this.rdmarc.entry_size <<= LOG_RDMA_PER_QP;

        let mut tables = [
            &mut this.cmpt,
            &mut this.qp,
            &mut this.rdmarc,
            &mut this.altc,
            &mut this.auxc,
            &mut this.srq,
            &mut this.cq,
            &mut this.eq,
            &mut this.mpt,
            &mut this.mtt,
            &mut this.multicast,
        ];
        this.bytes = pack(&mut tables, 0, caps.icm_size)?;
        Ok(this)
    }

    /// The control MPTs of one kind of queue.
    pub(crate) fn cmpt_of(&self, kind: Queue) -> Extent {
        let contexts = match kind {
            Queue::Qp => self.qp,
            Queue::Srq => self.srq,
            Queue::Cq => self.cq,
            Queue::Eq => self.eq,
        };
        Extent {
            base: self.cmpt.base + self.cmpt.offset_of(kind as u32 * CMPT_SECTION),
            entry_size: self.cmpt.entry_size,
            entries: contexts.entries,
        }
    }
}
