// SPDX-License-Identifier: GPL-2.0

//! What the drivers of Mellanox's InfiniBand cards share.
//!
//! Whatever is handed to a card is owned by a value that takes it back when dropped. If the card
//! does not give it back, [`command::Commands`] stops the card, so the memory can be freed either
//! way.
//!
//! Lock order: the multicast table, an allocator or an ICM table, the command register, the
//! awaited command.

#![deny(unsafe_code)]

use kernel::prelude::*;

pub mod adapter;
mod buddy;
pub mod command;
pub mod icm;
pub mod ids;
pub mod layout;
pub mod management;
pub mod mtt;
pub mod multicast;
mod reset;
pub mod ring;
#[cfg(ironband_kunit)]
mod tests;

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

/// Where the families of cards differ in what this crate does for them.
#[derive(Clone, Copy)]
pub struct Family {
    /// Whether each command flips a bit that the card echoes.
    pub toggles_commands: bool,
    /// Whether a reset must wait for a semaphore that flash tools hold.
    pub locks_reset: bool,
}

/// Lets a step of a probe say that it was the one that failed.
pub trait Step {
    /// Logs a failure as "cannot `what`".
    fn step(self, device: &kernel::device::Device, what: &str) -> Self;
}

impl<T> Step for Result<T> {
    fn step(self, device: &kernel::device::Device, what: &str) -> Self {
        self.inspect_err(|error| dev_err!(device, "cannot {what}: {error:?}\n"))
    }
}
