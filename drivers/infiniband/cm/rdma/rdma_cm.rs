// SPDX-License-Identifier: GPL-2.0

//! The RDMA CM: connections and multicast by IP address, over IPoIB's interfaces.
//!
//! An [`Id`] is like a socket. It calls nobody and waits for nothing: it schedules a trigger, and
//! its owner then takes its events. Every method may sleep.
//!
//! This crate knows IPoIB only by its hardware addresses, which hold a port's GID and a partition.
//!
//! Lock order: whatever guards an ID, the table of ports or that of interfaces, then the registry
//! in [`Cma`] or the locks of the IB CM and of the core.

#![deny(unsafe_code)]

mod address;
mod cma;
mod dev_addr;
mod dispatch;
mod id;
mod ports;
#[cfg(ironband_kunit)]
mod tests;

pub use address::{Address, IbAddress, PortSpace};
pub use cma::{Cma, CmaDevice, Running};
pub use dev_addr::DevAddr;
pub use dispatch::ConnectRequest;
pub use id::{ConnParam, Event, Id, IdOption, UdParam};

#[cfg(ironband_kunit)]
const __LOG_PREFIX: &[u8] = b"rdma_cm_rs\0";
