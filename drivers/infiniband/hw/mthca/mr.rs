// SPDX-License-Identifier: GPL-2.0

//! Regions, each of which is an entry of the memory protection table (MPT).
//!
//! The card reaches even its own queues through one.

#![allow(unsafe_code)]

use crate::mode::{Mode, Object};
use ib_core::driver::{MrMemory, MrOps, MrSpec};
use ib_mellanox::{
    command::Commands,
    icm::Entries,
    ids::{Id, Ids},
    layout,
    layout::Layout,
    mtt::Translation,
    objects::{
        region::{mpt_flags, Generations},
        LiveRegion,
    },
    ring::QueueMemory,
};
use kernel::{page::PAGE_SHIFT, prelude::*, sync::Arc};
use kernel_ext::mm::PinnedMapping;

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

/// Fields drop in order.
pub(crate) struct Region {
    _live: LiveRegion,
    _mtt: Option<Translation>,
    _icm: Entries,
    index: Id,
    pub(crate) key: u32,
}

// SAFETY: A `LiveRegion` is taken back through `Commands::revoke`, after which the card has either
// let go of it or been cut off from memory.
unsafe impl MrOps for Region {
    fn number(&self) -> u32 {
        self.index.get()
    }

    fn lkey(&self) -> u32 {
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

    /// A region for a user of the verbs.
    pub(crate) fn register(&self, spec: &MrSpec<'_>) -> Result<Region> {
        let entry = MptEntry {
            flags: mpt_flags(spec)?,
            key: self.generations.mark(0),
            pd: spec.pd,
            start: spec.iova,
            len: spec.memory.size(),
            ..MptEntry::ZERO
        };
        let mtt = match spec.memory {
            MrMemory::AllDma => None,
            MrMemory::Free { .. } => return Err(EOPNOTSUPP),
            MrMemory::Contiguous(segment) => Some(self.mode.mtt().translate_segment(segment)?),
            MrMemory::User(umem) => {
                let mapping = PinnedMapping::new(self.commands.function(), umem)?;
                Some(
                    self.mode
                        .mtt()
                        .translate_pinned(mapping, |_| PAGE_SHIFT as u32)?
                        .0,
                )
            }
        };
        self.create(entry, mtt)
    }

    /// A region in which `memory` starts at address 0, with the rights of `flags`.
    pub(crate) fn of_queue(
        &self,
        pd: u32,
        memory: &Arc<QueueMemory>,
        flags: u32,
    ) -> Result<Region> {
        let entry = MptEntry {
            flags,
            pd,
            len: memory.size() as u64,
            ..MptEntry::ZERO
        };
        self.create(entry, Some(self.mode.mtt().translate(memory)?))
    }

    /// The key of `entry` has the bits that are to go above the index.
    fn create(&self, mut entry: MptEntry, mtt: Option<Translation>) -> Result<Region> {
        if let Some(mtt) = &mtt {
            entry.log_page_size = Translation::LOG_PAGE_SIZE.into();
            entry.pages = self.mode.basics().profile.mtt.base + mtt.offset();
        }
        let index = self.indices.take()?;
        let icm = self.mode.back(Object::Region, index.get())?;
        let key = self.mode.key(entry.key | self.key_tag | index.get());
        entry.key = key.stored;
        Ok(Region {
            _live: LiveRegion::new(&self.commands, index.get(), &entry)?,
            _mtt: mtt,
            _icm: icm,
            index,
            key: key.local,
        })
    }
}
