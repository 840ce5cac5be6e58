// SPDX-License-Identifier: GPL-2.0

//! Regions, each of which is an entry of the memory protection table (MPT).
//!
//! The card reaches even its own queues through one.

use crate::mode::{Mode, Object};
use ib_core::{
    driver::{user::MrSpec, MrOps, RemoteMrOps},
    verbs::{RemoteAccess, RemoteAddress},
};
use ib_mellanox::{
    command::Commands,
    icm::Entries,
    ids::{Id, Ids},
    layout,
    layout::Layout,
    mtt::Translation,
    objects::{
        region::{self, Generations, READABLE, UNTRANSLATED, WRITABLE},
        LiveRegion,
    },
    ring::QueueMemory,
    user::region_flags,
};
use kernel::{page::PAGE_SHIFT, prelude::*, sync::Arc};
use kernel_ext::{
    dma::Segment,
    mm::{Pinned, PinnedMapping},
};

/// A bit above the index of any of `regions`, so that no key is the one that ends a list of
/// segments. Bit 23 will not do, since Sinai has a use for it.
fn key_tag(regions: u32) -> u32 {
    match regions {
        0..=0x100 => 0x200,
        0x80_0000 => 0x100_0000,
        _ => regions,
    }
}

layout! {
    struct MptEntry[0x40] {
        0x00 => flags: u32,
        0x04 => log_page_size: u32,
        0x08 => key: u32,
        0x0c => pd: u32,
        0x10 => start: u64,
        0x18 => len: u64,
        0x2c => pages: u64,
    }
}

pub(crate) struct Region {
    live: LiveRegion,
    held: (Option<Translation>, Entries, Id),
    pub(crate) key: u32,
}

impl Region {
    pub(crate) fn index(&self) -> u32 {
        self.held.2.get()
    }
}

impl MrOps for Region {
    fn local_key(&self) -> u32 {
        self.key
    }
}

/// Makes regions. Process context.
pub(crate) struct Regions {
    indices: Ids,
    key_tag: u32,
    generations: Generations,
    mode: Arc<dyn Mode>,
    commands: Arc<Commands>,
}

impl Regions {
    pub(crate) fn new(commands: &Arc<Commands>, mode: &Arc<dyn Mode>) -> Result<Self> {
        let count = mode.basics().profile.mpt.entries;
        Ok(Self {
            indices: Ids::new(mode.basics().limits.reserved_mpts()..count)?,
            key_tag: key_tag(count),
            generations: Generations::default(),
            mode: mode.clone(),
            commands: commands.clone(),
        })
    }

    /// A region of all DMA addresses.
    pub(crate) fn local(&self, pd: u32) -> Result<Region> {
        let entry = MptEntry {
            flags: READABLE | WRITABLE | UNTRANSLATED,
            pd,
            len: u64::MAX,
            ..MptEntry::ZERO
        };
        self.create(entry, None)
    }

    /// A region in which `memory` starts at address 0, with the rights of `flags`.
    pub(crate) fn of_queue(
        &self,
        pd: u32,
        memory: &Arc<QueueMemory>,
        flags: u32,
    ) -> Result<Region> {
        let translation = self.mode.mtt().translate(memory)?;
        let entry = MptEntry {
            flags,
            pd,
            len: memory.size() as u64,
            ..self.translated(&translation)
        };
        self.create(entry, Some(translation))
    }

    /// A region of `memory`, whose addresses tell a peer no more than its place in a page.
    pub(crate) fn remote(
        &self,
        pd: u32,
        memory: Segment,
        access: RemoteAccess,
    ) -> Result<KBox<dyn RemoteMrOps>> {
        let (translation, address) = self.mode.mtt().translate_segment(memory)?;
        let entry = MptEntry {
            flags: region::remote_flags(access),
            key: self.generations.mark(0),
            pd,
            start: address,
            len: memory.len.into(),
            ..self.translated(&translation)
        };
        let Region { live, held, key } = self.create(entry, Some(translation))?;
        region::remote(live, RemoteAddress { address, key }, held)
    }

    /// A region of a program's `memory`.
    pub(crate) fn user(&self, spec: &MrSpec, memory: &Arc<Pinned>) -> Result<Region> {
        let mapping = PinnedMapping::new(self.commands.function(), memory)?;
        let translation = self
            .mode
            .mtt()
            .translate_pinned(mapping, PAGE_SHIFT as u32)?;
        let entry = MptEntry {
            flags: region_flags(spec.access, memory)?,
            key: self.generations.mark(0),
            pd: spec.pd,
            start: spec.address,
            len: memory.range().size(),
            ..self.translated(&translation)
        };
        self.create(entry, Some(translation))
    }

    fn translated(&self, translation: &Translation) -> MptEntry {
        MptEntry {
            log_page_size: Translation::LOG_PAGE_SIZE.into(),
            pages: self.mode.basics().profile.mtt.base + translation.offset(),
            ..MptEntry::ZERO
        }
    }

    /// The key of `entry` has the bits that are to go above the index.
    fn create(&self, mut entry: MptEntry, translation: Option<Translation>) -> Result<Region> {
        let index = self.indices.take()?;
        let entries = self.mode.back(Object::Region, index.get())?;
        let key = self.mode.key(entry.key | self.key_tag | index.get());
        entry.key = key.stored;
        Ok(Region {
            live: LiveRegion::new(&self.commands, index.get(), &entry)?,
            held: (translation, entries, index),
            key: key.local,
        })
    }
}
