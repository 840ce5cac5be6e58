// SPDX-License-Identifier: GPL-2.0

//! Synchronisation primitives.

mod global;
mod revocable;

pub use global::{Global, Published};
pub use revocable::{SrcuGuard, SrcuRevocable};
