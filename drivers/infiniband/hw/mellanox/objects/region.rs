// SPDX-License-Identifier: GPL-2.0

//! What the regions of both families have in common.

#![allow(unsafe_code)]

use super::LiveRegion;
use crate::flag;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use ib_core::{
    driver::RemoteMrOps,
    verbs::{RemoteAccess, RemoteAddress},
};
use kernel::prelude::*;

/// A flag of a region's entry in the memory protection table: its addresses are bus addresses.
pub const UNTRANSLATED: u32 = 1 << 9;
/// The card may write to it for this host.
pub const WRITABLE: u32 = 1 << 11;
/// What each has: it is the driver's so far, for memory, a region, and readable.
pub const READABLE: u32 = (0xf << 28) | (1 << 17) | (1 << 8) | (1 << 10);

/// The flags of a region that peers reach.
pub fn remote_flags(access: RemoteAccess) -> u32 {
    READABLE
        | flag(access.write || access.atomic, WRITABLE)
        | flag(access.read, 1 << 12)
        | flag(access.write, 1 << 13)
        | flag(access.atomic, 1 << 14)
}

/// Varies the keys of remote regions, so that a peer's old key does not fit an index's next region.
#[derive(Default)]
pub struct Generations(AtomicU8);

impl Generations {
    /// Puts the next one in the byte of `index` that no table uses.
    pub fn mark(&self, index: u32) -> u32 {
        (u32::from(self.0.fetch_add(1, Relaxed)) << 24) | index
    }
}

struct Remote<T> {
    _live: LiveRegion,
    _held: T,
    start: RemoteAddress,
}

// SAFETY: A `LiveRegion` is taken back through `Commands::revoke`, after which the card has either
// let go of it or been cut off from memory.
unsafe impl<T: Send> RemoteMrOps for Remote<T> {
    fn start(&self) -> RemoteAddress {
        self.start
    }
}

/// Makes the op table of a region that peers reach at `start`, and keeps `held` until its end.
pub fn remote<T: Send + 'static>(
    live: LiveRegion,
    start: RemoteAddress,
    held: T,
) -> Result<KBox<dyn RemoteMrOps>> {
    let region = Remote {
        _live: live,
        _held: held,
        start,
    };
    Ok(KBox::new(region, GFP_KERNEL)?)
}
