// SPDX-License-Identifier: GPL-2.0

//! Regions, each of which is an entry of the memory protection table (MPT).

use crate::hca::Hca;
use ib_core::driver::MrOps;
use ib_mellanox::{
    icm::{Entries, CARD_PAGE},
    ids::Id,
    layout,
    objects::{
        region::{READABLE, UNTRANSLATED, WRITABLE},
        LiveRegion,
    },
};
use kernel::prelude::*;

const MAY_BE_INVALIDATED: u32 = 3 << 24;

layout! {
    struct MptEntry[0x40] {
        0x00 => flags: u32,
        0x08 => index: u32,
        0x0c => flags_and_pd: u32,
        0x18 => len: u64,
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
        self.index.get().rotate_left(8)
    }
}
