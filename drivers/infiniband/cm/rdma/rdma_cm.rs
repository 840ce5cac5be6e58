// SPDX-License-Identifier: GPL-2.0

//! Connections and multicast by IP address, over IPoIB's interfaces.
//!
//! An [`Id`] is like a socket. It calls nobody and waits for nothing: it schedules a trigger, and
//! its owner then takes its events. Every method may sleep.
//!
//! It knows IPoIB only by its hardware addresses, which hold a port's GID and a partition.
//!
//! Lock order: whatever guards an identifier, the table of ports or that of interfaces, then the
//! hub's members or the locks of the connection manager and of the core.

#![deny(unsafe_code)]

mod address;
mod dispatch;
mod hub;
mod id;
mod place;
mod ports;
#[cfg(ironband_kunit)]
mod tests;

pub use address::{Address, IbAddress, Space};
pub use dispatch::Arrival;
pub use hub::{Adapter, Hub, Running};
pub use id::{Datagrams, Event, Id, Params, Setting};
pub use place::Place;

#[cfg(ironband_kunit)]
const __LOG_PREFIX: &[u8] = b"rdma_cm_rs\0";
