// SPDX-License-Identifier: MIT OR Apache-2.0

//! A virtual InfiniBand fabric: register-level cards, cabled to one switch.

pub mod control;
mod kind;

pub use kind::{CardKind, Chip, ParseCardError};
