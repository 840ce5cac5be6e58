// SPDX-License-Identifier: GPL-2.0

//! KUnit suites for the logic that needs neither a card nor a subnet.

use ib_wire::{Gid, Guid};

mod destinations;
mod eviction;
mod formats;
mod moderation;
mod settings;
mod state;

/// The GID of some port.
fn peer(number: u64) -> Gid {
    Gid::new(0xfe80 << 48, Guid(number))
}

/// A GID as people write it.
fn gid(groups: u128) -> Gid {
    Gid(groups.to_be_bytes())
}
