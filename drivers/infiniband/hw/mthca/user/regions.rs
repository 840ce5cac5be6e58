// SPDX-License-Identifier: GPL-2.0

//! A program's regions, by key.
//!
//! The program says by a key and a domain where a queue lies, and the card would take another's
//! just as well. So a queue is made only in a region that is found here, and keeps that alive.

#![allow(unsafe_code)]

use crate::{cq, mr::Region};
use ib_core::{
    driver::{MrOps, MrSpec},
    verbs::{Access, RemoteAccess},
};
use kernel::prelude::*;
use kernel_ext::sync::{Share, SharedMap};

struct Entry {
    region: Region,
    pd: u32,
    iova: u64,
    len: u64,
    access: Access,
}

/// Keeps a region in the card's hands.
pub(crate) struct Held(Share<u32, Entry>);

// SAFETY: Only a queue keeps a region beyond this, and then the region keeps the program's pages
// pinned and mapped by itself, and no peer can reach it.
unsafe impl MrOps for Held {
    fn number(&self) -> u32 {
        self.0.region.number()
    }

    fn lkey(&self) -> u32 {
        self.0.region.key
    }
}

pub(crate) struct Regions(SharedMap<u32, Entry>);

impl Regions {
    pub(super) fn new() -> Result<Self> {
        SharedMap::new().map(Self)
    }

    pub(crate) fn insert(&self, region: Region, spec: &MrSpec<'_>) -> Result<Held> {
        let entry = Entry {
            region,
            pd: spec.pd,
            iova: spec.iova,
            len: spec.memory.size(),
            access: spec.access,
        };
        Ok(Held(self.0.insert(entry.region.key, entry)?.0))
    }

    /// The region of `key`, or `EINVAL` unless it is of `pd` and has addresses 0 to `len`.
    ///
    /// It must not be open to peers, since it may now outlive its deregistration.
    pub(crate) fn of_queue(&self, key: u32, pd: u32, len: usize) -> Result<Held> {
        let fits = |entry: &Share<u32, Entry>| {
            entry.pd == pd
                && entry.iova == 0
                && entry.len >= len as u64
                && entry.access.remote == RemoteAccess::default()
        };
        self.0.get(key).filter(fits).map(Held).ok_or(EINVAL)
    }

    /// The same for a ring of `entries`, which the card must be able to write.
    pub(crate) fn of_cq(&self, key: u32, pd: u32, entries: u32) -> Result<Held> {
        let held = self.of_queue(key, pd, entries as usize * cq::CQE_LEN)?;
        held.0.access.local_write.then_some(held).ok_or(EINVAL)
    }
}
