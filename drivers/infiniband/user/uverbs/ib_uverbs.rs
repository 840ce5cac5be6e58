// SPDX-License-Identifier: GPL-2.0

//! The verbs for programs: `/dev/infiniband/uverbsN`, as libibverbs uses it.
//!
//! Lock order: the table of nodes or a file's objects, the core's locks, a node's members, the
//! openers of an XRC target, an event queue. None is held while a program's memory is touched or
//! pinned, since a page fault can take for ever, and removing a device must not wait for that.

#![deny(unsafe_code)]

use ib_core::client;
use kernel::prelude::*;
use kernel_ext::module::Alias;

mod call;
mod commands;
mod events;
mod file;
mod ioctl;
mod node;
mod nodes;
mod objects;
mod ops;
mod session;
#[cfg(ironband_kunit)]
mod tests;
mod write;

module! {
    type: UverbsModule,
    name: "ib_uverbs_rs",
    authors: ["The Ironband authors"],
    description: "InfiniBand verbs for user space",
    license: "GPL",
    alias: ["rdma-client-uverbs"],
}

/// Fields drop in order.
struct UverbsModule {
    _client: client::Registration,
    _nodes: nodes::Installed,
    _alias: Alias,
}

impl kernel::Module for UverbsModule {
    fn init(module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _alias: Alias::new(module, c"ib_uverbs")?,
            _nodes: nodes::Installed::new()?,
            _client: client::Registration::new(nodes::Client)?,
        })
    }
}
