// SPDX-License-Identifier: GPL-2.0

//! A program's regions, by key.
//!
//! The program says by a key and a domain where a queue lies, and the card would take another's
//! just as well. So a queue is made only in a region that is found here, and keeps that alive.

use crate::{cq, hca::Hca, mr::Region};
use ib_core::{
    driver::user::{MrSpec, UserMrOps},
    verbs::RemoteAccess,
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{
    mm::Pinned,
    sync::{Share, SharedMap},
};

struct Entry {
    region: Region,
    spec: MrSpec,
    len: u64,
}

/// Keeps a region in the card's hands.
pub(super) struct Held(Share<u32, Entry>);

impl UserMrOps for Held {
    fn number(&self) -> u32 {
        self.0.region.index()
    }

    fn key(&self) -> u32 {
        self.0.region.key
    }
}

/// Clones name the same ones.
#[derive(Clone)]
pub(super) struct Regions(SharedMap<u32, Entry>);

impl Regions {
    pub(super) fn new() -> Result<Self> {
        SharedMap::new().map(Self)
    }

    pub(super) fn create(&self, hca: &Hca, spec: &MrSpec, memory: &Arc<Pinned>) -> Result<Held> {
        let region = hca.regions.user(spec, memory)?;
        let (key, spec, len) = (region.key, *spec, memory.range().size());
        Ok(Held(self.0.insert(key, Entry { region, spec, len })?.0))
    }

    /// The region of `key`, or `EINVAL` unless it is of `pd` and has addresses 0 to `len`.
    ///
    /// It must not be open to peers, since it may now outlive its deregistration.
    pub(super) fn of_queue(&self, key: u32, pd: u32, len: usize) -> Result<Held> {
        let fits = |entry: &Share<u32, Entry>| {
            let spec = &entry.spec;
            spec.pd == pd
                && spec.address == 0
                && entry.len >= len as u64
                && spec.access.remote == RemoteAccess::default()
        };
        self.0.get(key).filter(fits).map(Held).ok_or(EINVAL)
    }

    /// The same for a ring of `entries`, which the card must be able to write.
    pub(super) fn of_cq(&self, key: u32, pd: u32, entries: u32) -> Result<Held> {
        let held = self.of_queue(key, pd, entries as usize * cq::ENTRY_LEN)?;
        held.0.spec.access.local_write.then_some(held).ok_or(EINVAL)
    }
}
