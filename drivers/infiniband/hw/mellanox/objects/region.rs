// SPDX-License-Identifier: GPL-2.0

//! What the entries of both families' memory protection tables (MPT) have in common.

use crate::flag;
use ib_core::driver::{MrMemory, MrSpec};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// A flag of an entry: the region's addresses are bus addresses.
const PHYSICAL: u32 = 1 << 9;
/// The card may read the region for this host.
pub const LOCAL_READ: u32 = 1 << 10;
/// The card may write to the region for this host.
pub const WRITABLE: u32 = 1 << 11;
/// The bits of an entry's state. All are set in one that becomes valid as the card gets it.
pub const STATE: u32 = 0xf << 28;
/// What each entry has: it is the driver's so far, for memory, a region, and readable.
pub const READABLE: u32 = STATE | (1 << 17) | (1 << 8) | LOCAL_READ;
const REMOTE_READ: u32 = 1 << 12;
const REMOTE_WRITE: u32 = 1 << 13;
const REMOTE_ATOMIC: u32 = 1 << 14;

/// The flags of a region. Fails with `EACCES` rather than let the card write to a program's pages
/// that the program cannot.
pub fn mpt_flags(spec: &MrSpec<'_>) -> Result<u32> {
    let access = spec.access;
    if access.needs_writable() && spec.memory.umem().is_some_and(|umem| !umem.is_writable()) {
        return Err(EACCES);
    }
    Ok(READABLE
        | flag(matches!(spec.memory, MrMemory::AllDma), PHYSICAL)
        | flag(access.local_write, WRITABLE)
        | flag(access.remote.read, REMOTE_READ)
        | flag(access.remote.write, REMOTE_WRITE)
        | flag(access.remote.atomic, REMOTE_ATOMIC))
}

/// Varies the keys of regions, so that a peer's old key does not fit an index's next region.
pub struct Generations(Atomic<u32>);

impl Default for Generations {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

impl Generations {
    /// Puts the next generation in the byte of `index` that no table uses.
    pub fn mark(&self, index: u32) -> u32 {
        (self.0.fetch_add(1u32, Relaxed) << 24) | index
    }
}
