// SPDX-License-Identifier: GPL-2.0

//! A module as administrators see it: its parameters, its other names, and its rivals.

mod alias;
#[cfg(all(MODULE, CONFIG_SYSFS))]
mod gate;
pub mod param;

pub use alias::Alias;
#[cfg(all(MODULE, CONFIG_SYSFS))]
pub use gate::{is_loaded, Gate, Policy};
