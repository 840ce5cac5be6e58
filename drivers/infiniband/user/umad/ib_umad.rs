// SPDX-License-Identifier: GPL-2.0

//! Management datagrams for programs: `/dev/infiniband/umadN` and `issmN`, a pair for each port.
//!
//! Lock order: the table of ports, a port's state, a file's agents, the MAD layer's locks, a file's
//! receive queue. None is held while a program's memory is touched, since a page fault can take for
//! ever, and removing a device takes them all.

#![deny(unsafe_code)]

use ib_core::client;
use kernel::prelude::*;
use kernel_ext::module::Alias;

mod address;
mod agents;
mod file;
mod issm;
mod nodes;
mod port;
mod recv_queue;
mod reg_req;
#[cfg(ironband_kunit)]
mod tests;

module! {
    type: UmadModule,
    name: "ib_umad_rs",
    authors: ["The Ironband authors"],
    description: "InfiniBand management datagrams for user space",
    license: "GPL",
    alias: ["rdma-client-umad", "rdma-client-issm"],
}

/// Fields drop in order.
struct UmadModule {
    _client: client::Registration,
    _nodes: nodes::Installed,
    _alias: Alias,
}

impl kernel::Module for UmadModule {
    fn init(module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _alias: Alias::new(module, c"ib_umad")?,
            _nodes: nodes::Installed::new()?,
            _client: client::Registration::new(nodes::Client)?,
        })
    }
}
