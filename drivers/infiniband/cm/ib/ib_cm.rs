// SPDX-License-Identifier: GPL-2.0

//! The InfiniBand connection manager.
//!
//! An [`Endpoint`] is one end of a connection, or of a look-up of a datagram service. It asks, or
//! comes from a [`Listener`]. Neither calls its user: each schedules a trigger, and is then looked
//! at. Every method sleeps briefly, and none waits for a peer.
//!
//! Lock order: a user's locks or the MAD layer's mailbox, a device's table, the MAD layer's
//! exchange.

#![deny(unsafe_code)]

use ib_core::client;
use kernel::prelude::*;
use kernel_ext::module::Alias;

mod endpoint;
mod listener;
mod manager;
mod table;
mod terms;
#[cfg(ironband_kunit)]
mod tests;

pub use endpoint::{Endpoint, Proposal};
pub use ib_wire::cm::{
    Answer, Denial, Ece, Event, Lookup, Offer, Private, Reason, Rejection, Reply, Request, State,
    Transport,
};
pub use listener::{Incoming, Listener, Wish};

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
    _managers: manager::Installed,
    _alias: Alias,
}

impl kernel::Module for CmModule {
    fn init(module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _alias: Alias::new(module, c"ib_cm")?,
            _managers: manager::Installed::new()?,
            _client: client::Registration::new(manager::Client)?,
        })
    }
}
