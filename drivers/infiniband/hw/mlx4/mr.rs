// SPDX-License-Identifier: GPL-2.0

//! Regions, each of which is an entry of the memory protection table (MPT).

#![allow(unsafe_code)]

use crate::hca::Hca;
use ib_core::driver::{MrMemory, MrOps, MrSpec};
use ib_mellanox::{
    icm::{Entries, CARD_PAGE},
    ids::Id,
    layout,
    mtt::{pages, Translation},
    objects::{region::mpt_flags, LiveRegion},
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use kernel_ext::mm::PinnedMapping;

const MAY_BE_INVALIDATED: u32 = 3 << 24;

layout! {
    struct MptEntry[0x40] {
        0x00 => flags: u32,
        0x08 => index: u32,
        0x0c => flags_and_pd: u32,
        0x10 => start: u64,
        0x18 => len: u64,
        0x2c => pages: u64,
        0x38 => log_page_size: u32,
    }
}

pub(crate) struct Mr {
    /// `None` after a failed re-registration.
    live: Option<(LiveRegion, Option<Translation>)>,
    _entries: Entries,
    id: Id,
    /// The index with its generation.
    index: u32,
    hca: Arc<Hca>,
}

impl Mr {
    pub(crate) fn new(hca: &Arc<Hca>, spec: &MrSpec<'_>) -> Result<Self> {
        let id = hca.mpt_numbers.take()?;
        let mut this = Self {
            live: None,
            _entries: hca.context.icm.mpts.back(id.get())?,
            index: hca.key_generations.mark(id.get()),
            id,
            hca: hca.clone(),
        };
        this.rereg(spec).map(|()| this)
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
        })
    }
}

// SAFETY: A `LiveRegion` is taken back through `Commands::revoke`, after which the card has either
// let go of it or been cut off from memory.
unsafe impl MrOps for Mr {
    fn number(&self) -> u32 {
        self.id.get()
    }

    fn lkey(&self) -> u32 {
        self.index.rotate_left(8)
    }

    fn rereg(&mut self, spec: &MrSpec<'_>) -> Result {
        let (mtt, log_page_size) = self.translate(spec)?;
        let entry = MptEntry {
            flags: mpt_flags(spec)?,
            index: self.index,
            flags_and_pd: MAY_BE_INVALIDATED | spec.pd,
            start: spec.iova,
            len: spec.memory.size(),
            pages: mtt.as_ref().map_or(0, Translation::offset),
            log_page_size,
        };
        // The card takes an entry only while it has none of that index.
        self.live = None;
        self.live = Some((
            LiveRegion::new(&self.hca.commands, self.id.get(), &entry)?,
            mtt,
        ));
        Ok(())
    }
}
