// SPDX-License-Identifier: GPL-2.0

//! InfiniBand's formats and protocol state machines.
//!
//! Nothing here does I/O, reads a clock or names a kernel type, so it also builds on the host.

#![forbid(unsafe_code)]

mod address;
pub mod cm;
mod grh;
pub mod ip;
mod link;
pub mod mad;
pub mod packet;
pub mod pma;
pub mod rmpp;
pub mod sa;
pub mod smp;

pub use address::*;
pub use grh::Grh;
pub use link::*;
