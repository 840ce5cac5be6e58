// SPDX-License-Identifier: GPL-2.0

//! What the drivers of Mellanox's InfiniBand cards share.
//!
//! Whatever is handed to a card is owned by a value that takes it back when dropped. If the card
//! does not give it back, [`command::Commands`] stops the card, so the memory can be freed either
//! way. So it does when the [`watchdog`] finds the card dead. A stopped card is probed anew.
//!
//! Lock order: the multicast table, then either an allocator or an ICM table, or the locks of
//! [`command::Commands`]. No command runs under an allocator's or an ICM table's lock.

#![deny(unsafe_code)]

use kernel::prelude::*;

pub mod adapter;
pub mod ah;
mod buddy;
pub mod command;
pub mod cq;
pub mod eq;
mod family;
pub mod firmware;
pub mod icm;
pub mod ids;
pub mod interrupts;
pub mod layout;
pub mod limits;
pub mod management;
pub mod mtt;
pub mod multicast;
pub mod objects;
pub mod qp;
mod reset;
pub mod ring;
pub mod srq;
#[cfg(ironband_kunit)]
pub mod testing;
#[cfg(ironband_kunit)]
mod tests;
pub mod user;
pub mod watchdog;

pub use family::Family;

module! {
    type: MellanoxModule,
    name: "ib_mellanox_rs",
    authors: ["The Ironband authors"],
    description: "Shared code of the Mellanox InfiniBand drivers",
    license: "GPL",
}

struct MellanoxModule;

impl kernel::Module for MellanoxModule {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}

/// The BAR of the user access region (UAR).
pub const UAR_BAR: u8 = 2;

/// A page of that region, which holds doorbells.
pub type Uar = kernel_ext::pci::Mmio<{ icm::CARD_PAGE }>;

/// Returns `bits` if `condition` holds, and zero otherwise.
#[inline]
pub fn flag<T: Default>(condition: bool, bits: T) -> T {
    if condition {
        bits
    } else {
        T::default()
    }
}
