// SPDX-License-Identifier: GPL-2.0

//! Protection domains, and regions, each of which is an entry of the memory protection table (MPT).

use crate::{context::Entries, hca::Hca};
use ib_core::driver::{MrOps, PdOps};
use ib_mellanox::{
    command::{Request, Undo},
    commands,
    icm::CARD_PAGE,
    ids::Id,
    layout,
};
use kernel::prelude::*;

const REGION: u32 = 1 << 8;
const UNTRANSLATED: u32 = 1 << 9;
const LOCAL_READ: u32 = 1 << 10;
const LOCAL_WRITE: u32 = 1 << 11;
const MEMORY_IO: u32 = 1 << 17;
const OWNED_BY_SOFTWARE: u32 = 0xf << 28;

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

commands! {
    struct Create { entry: MptEntry } = (0x00d, "SW2HW_MPT") -> (),
        |this| Request::mailbox(&this.entry).on(this.entry.index);
    struct Destroy { index: u32 } = (0x00f, "HW2SW_MPT") -> (),
        |this| Request::NONE.on(this.index).variant(1);
}

/// A protection domain, which is only a number.
pub(crate) struct Pd(Id);

impl Pd {
    pub(crate) fn new(hca: &Hca) -> Result<Self> {
        hca.pd_numbers.take().map(Self)
    }
}

impl PdOps for Pd {
    fn number(&self) -> u32 {
        self.0.get()
    }
}

pub(crate) struct Mr {
    _destroy: Undo<Destroy>,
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
            flags: OWNED_BY_SOFTWARE | MEMORY_IO | LOCAL_WRITE | LOCAL_READ | UNTRANSLATED | REGION,
            index,
            flags_and_pd: MAY_BE_INVALIDATED | pd,
            len: u64::MAX,
            log_page_size: CARD_PAGE.ilog2(),
        };
        Ok(Self {
            _destroy: Undo::after(&hca.commands, &Create { entry }, Destroy { index })?,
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
