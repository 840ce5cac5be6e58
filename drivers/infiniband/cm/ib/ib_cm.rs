// SPDX-License-Identifier: GPL-2.0

//! The InfiniBand communication manager (CM).
//!
//! A [`CmId`] is one end of a connection, or of a service ID resolution (SIDR). An active one sends
//! a request, and a passive one comes from a [`Listener`]. Neither calls its consumer: each
//! schedules a trigger, and is then polled. Every method sleeps briefly, and none waits for a peer.
//! The protocol itself is in [`ib_wire::cm`].
//!
//! Lock order: a consumer's locks or the MAD layer's mailbox, a device's table, the MAD layer's
//! exchange.

#![deny(unsafe_code)]

use ib_core::client;
use kernel::prelude::*;
use kernel_ext::module::Alias;

mod cm_id;
mod conn_attr;
mod device;
mod listener;
mod table;
#[cfg(ironband_kunit)]
mod tests;

pub use cm_id::{CmId, ReqParam};
pub use ib_wire::cm::{
    Ece, Event, PrivateData, QpParam, Rej, RejReason, Rep, Req, SidrRep, SidrReq, SidrStatus,
    State, TransportType,
};
pub use listener::{Incoming, Listener, Request};

module! {
    type: CmModule,
    name: "ib_cm_rs",
    authors: ["The Ironband authors"],
    description: "InfiniBand connection manager",
    license: "GPL",
}

/// Fields drop in order.
struct CmModule {
    _client: client::Registration,
    _devices: device::Installed,
    _alias: Alias,
}

impl kernel::Module for CmModule {
    fn init(module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _alias: Alias::new(module, c"ib_cm")?,
            _devices: device::Installed::new()?,
            _client: client::Registration::new(device::Client)?,
        })
    }
}
