// SPDX-License-Identifier: MIT OR Apache-2.0

//! A virtual InfiniBand fabric: register-level cards, cabled to one switch.
//!
//! From the wire up: `link` has packets and ports, `agent` the management agents behind every
//! port, `switch` the switch, `engine` what all cards have in common, and `mlx4` and `mthca` the
//! registers and layouts of ConnectX and InfiniHost. `hosts` has peers that need no guest, and
//! `fabric` cables all of them together. None of these blocks or reads the time that it acts on;
//! `server` adds the sockets, the threads and the clock.

mod agent;
pub mod capture;
pub mod control;
mod engine;
mod fabric;
mod fields;
mod hosts;
mod kind;
mod link;
mod mlx4;
mod mthca;
mod rules;
mod server;
mod switch;
#[cfg(test)]
mod tests;

pub use hosts::MAX_HOSTS;
pub use kind::{CardKind, Chip, NodeSpec, ParseCardError, PortType};
pub use link::{Datagram, Packet};
pub use server::{Options, serve};
