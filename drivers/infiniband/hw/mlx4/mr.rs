// SPDX-License-Identifier: GPL-2.0

//! Regions and windows, each of which is an entry of the memory protection table (MPT).

#![allow(unsafe_code)]

use crate::{hca::Hca, profile};
use ib_core::{
    device::FastRegAttr,
    driver::{MrMemory, MrOps, MrSpec},
    verbs::MwType,
};
use ib_mellanox::{
    flag,
    icm::{Entries, CARD_PAGE},
    ids::Id,
    layout,
    layout::Layout,
    mtt::{self, pages, Translation},
    objects::{
        region::{mpt_flags, LOCAL_READ, STATE},
        LiveRegion,
    },
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use kernel_ext::mm::PinnedMapping;

/// No capability tells the longest page list, which is the same on every ConnectX.
pub(crate) const FAST_REG: FastRegAttr = FastRegAttr {
    max_pages: 511,
    page_flags: mtt::PRESENT,
};

/// A window costs its program no locked memory, so windows must leave some entries to others.
const KEPT_FOR_REGIONS: usize = profile::MPTS as usize / 16;

/// The state of an entry that waits for a work request to make it valid.
const FREE: u32 = 3 << 28;
const MAY_BIND_WINDOWS: u32 = 1 << 15;

/// Beside a QP's number: the window is for the QP that binds it.
const BOUND_TO_QP: u32 = 1 << 7;

const MAY_BE_INVALIDATED: u32 = 3 << 24;
const MAY_BE_REGISTERED: u32 = 1 << 27;
/// A fast registration may grant rights to peers.
const MAY_BE_OPENED: u32 = 1 << 28;

layout! {
    struct MptEntry[0x40] {
        0x00 => flags: u32,
        0x04 => qp_flags: u32,
        0x08 => index: u32,
        0x0c => flags_and_pd: u32,
        0x10 => start: u64,
        0x18 => len: u64,
        0x2c => pages: u64,
        0x34 => max_pages: u32,
        0x38 => log_page_size: u32,
    }
}

/// A region or a window. Fields drop in order.
pub(crate) struct Mpt {
    /// It has been released if a re-registration has failed.
    live: Option<LiveRegion>,
    mtt: Option<Translation>,
    _entries: Entries,
    id: Id,
    /// The index with its generation.
    index: u32,
    hca: Arc<Hca>,
}

impl Mpt {
    fn new(hca: &Arc<Hca>, id: Id) -> Result<Self> {
        Ok(Self {
            live: None,
            mtt: None,
            _entries: hca.context.icm.mpts.back(id.get())?,
            index: hca.key_generations.mark(id.get()),
            id,
            hca: hca.clone(),
        })
    }

    pub(crate) fn region(hca: &Arc<Hca>, spec: &MrSpec<'_>) -> Result<Self> {
        let mut this = Self::new(hca, hca.mpt_numbers.take()?)?;
        this.rereg(spec).map(|()| this)
    }

    #[doc(alias = "mlx4_ib_alloc_mw")]
    pub(crate) fn window(hca: &Arc<Hca>, pd: u32, mw_type: MwType) -> Result<Self> {
        if !hca.caps.has_windows(mw_type) {
            return Err(EOPNOTSUPP);
        }
        let is_type_2 = mw_type == MwType::Type2;
        let mut this = Self::new(hca, hca.mpt_numbers.take_leaving(KEPT_FOR_REGIONS)?)?;
        this.hand_over(&MptEntry {
            flags: flag(is_type_2, FREE),
            qp_flags: flag(is_type_2, BOUND_TO_QP),
            index: this.index,
            flags_and_pd: flag(is_type_2, MAY_BE_INVALIDATED) | pd,
            ..MptEntry::ZERO
        })?;
        Ok(this)
    }

    fn hand_over(&mut self, entry: &MptEntry) -> Result {
        self.live = Some(LiveRegion::new(&self.hca.commands, self.id.get(), entry)?);
        Ok(())
    }

    /// Writes the region's MTT entries, if it needs any. Also returns the log of its pages' size.
    fn translate(&self, spec: &MrSpec<'_>) -> Result<(Option<Translation>, u32)> {
        let mtt = &self.hca.context.icm.mtt;
        Ok(match spec.memory {
            MrMemory::AllDma => (None, CARD_PAGE.ilog2()),
            MrMemory::Contiguous(segment) => {
                (Some(mtt.translate_segment(segment)?), PAGE_SIZE.ilog2())
            }
            MrMemory::User(umem) => {
                let mapping = PinnedMapping::new(self.hca.commands.function(), umem)?;
                let choose = |spans: &[_]| pages::largest(spans, spec.iova);
                let (translation, log_page_size) = mtt.translate_pinned(mapping, choose)?;
                (Some(translation), log_page_size)
            }
            MrMemory::Free { max_pages } => (Some(mtt.reserve_for_card(max_pages)?), 0),
        })
    }
}

// SAFETY: Once a `LiveRegion` has been released or dropped, the card has either let go of it or
// been cut off from memory.
unsafe impl MrOps for Mpt {
    fn number(&self) -> u32 {
        self.id.get()
    }

    fn lkey(&self) -> u32 {
        self.index.rotate_left(8)
    }

    fn rereg(&mut self, spec: &MrSpec<'_>) -> Result {
        let (mtt, log_page_size) = self.translate(spec)?;
        // A peer could otherwise take a kernel domain's own key away, and with that all its QPs.
        let is_kernels = matches!(spec.memory, MrMemory::AllDma | MrMemory::Contiguous(_));
        let mut entry = MptEntry {
            flags: mpt_flags(spec)? | flag(spec.access.mw_bind, MAY_BIND_WINDOWS),
            index: self.index,
            flags_and_pd: flag(!is_kernels, MAY_BE_INVALIDATED) | spec.pd,
            start: spec.iova,
            len: spec.memory.size(),
            pages: mtt.as_ref().map_or(0, Translation::offset),
            log_page_size,
            ..MptEntry::ZERO
        };
        if let MrMemory::Free { max_pages } = spec.memory {
            entry.flags = (entry.flags & !(STATE | LOCAL_READ)) | FREE;
            entry.flags_and_pd |= MAY_BE_REGISTERED | MAY_BE_OPENED;
            entry.max_pages = max_pages.next_power_of_two();
        }
        // The card takes an entry only while it has none of that index.
        self.release()?;
        self.mtt = mtt;
        self.hand_over(&entry)
    }

    fn release(&mut self) -> Result {
        self.live.as_mut().map_or(Ok(()), LiveRegion::release)
    }
}
