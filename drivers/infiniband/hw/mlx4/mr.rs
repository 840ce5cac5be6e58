// SPDX-License-Identifier: GPL-2.0

//! Regions, each of which is an entry of the memory protection table (MPT).

use crate::hca::Hca;
use ib_core::{
    driver::{
        user::{MrSpec, UserMrOps},
        MrOps, RemoteMrOps,
    },
    verbs::{RemoteAccess, RemoteAddress},
};
use ib_mellanox::{
    icm::{Entries, CARD_PAGE},
    ids::Id,
    layout,
    layout::Layout,
    mtt::{pages, Translation},
    objects::{
        region::{self, READABLE, UNTRANSLATED, WRITABLE},
        LiveRegion,
    },
    user::region_flags,
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use kernel_ext::{
    dma::Segment,
    mm::{Pinned, PinnedMapping},
};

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
    _live: LiveRegion,
    _entries: Entries,
    index: Id,
}

impl Mr {
    /// Creates a region of all DMA addresses, which no peer can reach.
    pub(crate) fn local(hca: &Hca, pd: u32) -> Result<Self> {
        let id = hca.mpt_numbers.take()?;
        let index = id.get();
        let entries = hca.context.icm.mpts.back(index)?;
        let entry = MptEntry {
            flags: READABLE | WRITABLE | UNTRANSLATED,
            index,
            flags_and_pd: MAY_BE_INVALIDATED | pd,
            len: u64::MAX,
            log_page_size: CARD_PAGE.ilog2(),
            ..MptEntry::ZERO
        };
        Ok(Self {
            _live: LiveRegion::new(&hca.commands, index, &entry)?,
            _entries: entries,
            index: id,
        })
    }
}

impl MrOps for Mr {
    fn local_key(&self) -> u32 {
        key_of(self.index.get())
    }
}

fn key_of(index: u32) -> u32 {
    index.rotate_left(8)
}

/// Creates a region of `memory`, whose addresses tell a peer no more than its place in a page.
pub(crate) fn remote(
    hca: &Hca,
    pd: u32,
    memory: Segment,
    access: RemoteAccess,
) -> Result<KBox<dyn RemoteMrOps>> {
    let id = hca.mpt_numbers.take()?;
    let entries = hca.context.icm.mpts.back(id.get())?;
    let (translation, address) = hca.context.icm.mtt.translate_segment(memory)?;
    let entry = MptEntry {
        flags: region::remote_flags(access),
        index: hca.key_generations.mark(id.get()),
        flags_and_pd: MAY_BE_INVALIDATED | pd,
        start: address,
        len: memory.len.into(),
        pages: translation.offset(),
        log_page_size: PAGE_SIZE.ilog2(),
    };
    let (live, key) = (
        LiveRegion::new(&hca.commands, id.get(), &entry)?,
        key_of(entry.index),
    );
    region::remote(
        live,
        RemoteAddress { address, key },
        (translation, entries, id),
    )
}

/// A region of a program's memory.
pub(crate) struct UserMr {
    /// `None` after a failed change.
    live: Option<(LiveRegion, Translation)>,
    _entries: Entries,
    id: Id,
    index: u32,
    hca: Arc<Hca>,
}

impl UserMr {
    pub(crate) fn new(hca: &Arc<Hca>, spec: &MrSpec, memory: &Arc<Pinned>) -> Result<Self> {
        let id = hca.mpt_numbers.take()?;
        let mut this = Self {
            live: None,
            _entries: hca.context.icm.mpts.back(id.get())?,
            index: hca.key_generations.mark(id.get()),
            id,
            hca: hca.clone(),
        };
        this.replace(spec, memory).map(|()| this)
    }
}

impl UserMrOps for UserMr {
    fn number(&self) -> u32 {
        self.id.get()
    }

    fn key(&self) -> u32 {
        key_of(self.index)
    }

    fn replace(&mut self, spec: &MrSpec, memory: &Arc<Pinned>) -> Result {
        let commands = &self.hca.commands;
        let mapping = PinnedMapping::new(commands.function(), memory)?;
        let log_page_size = pages::largest(mapping.spans(), spec.address);
        let translation = self
            .hca
            .context
            .icm
            .mtt
            .translate_pinned(mapping, log_page_size)?;
        let entry = MptEntry {
            flags: region_flags(spec.access, memory)?,
            index: self.index,
            flags_and_pd: MAY_BE_INVALIDATED | spec.pd,
            start: spec.address,
            len: memory.range().size(),
            pages: translation.offset(),
            log_page_size,
        };
        self.live = None;
        self.live = Some((
            LiveRegion::new(commands, self.id.get(), &entry)?,
            translation,
        ));
        Ok(())
    }
}
