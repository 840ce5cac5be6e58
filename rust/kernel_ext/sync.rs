// SPDX-License-Identifier: GPL-2.0

//! Synchronisation primitives.

mod class;
mod completion;
mod global;
mod revocable;
mod shared_map;

pub use completion::Completion;
pub use global::{Global, Published};
pub use revocable::{SrcuGuard, SrcuRevocable};
pub use shared_map::{Share, SharedMap};
