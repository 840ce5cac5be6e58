// SPDX-License-Identifier: MIT OR Apache-2.0

//! The commands of `scripts/lab`.

mod down;
mod exec;
mod inspect;
mod up;

pub use down::down;
pub use exec::{exec, shell};
pub use inspect::{fault, inject, link, log, profile, stats, status};
pub use up::{needs, up};
