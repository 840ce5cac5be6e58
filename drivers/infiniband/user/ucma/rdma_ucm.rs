// SPDX-License-Identifier: GPL-2.0

//! `/dev/infiniband/rdma_cm`, as librdmacm uses it.
//!
//! An open file is a [`channel`] of events, which holds identifiers, each in a [`context`].
//!
//! Lock order: a context, then its identifier's locks or one channel. None is held while a
//! program's memory is touched, or while a context is destroyed.

#![deny(unsafe_code)]

use kernel::prelude::*;
use kernel_ext::{
    chrdev::Misc,
    new_directory,
    sync::{Global, Published},
};
use rdma_cm::{Hub, Running};
use rdma_uapi::user_cm::ABI_VERSION;

mod channel;
mod commands;
mod context;
mod file;
mod report;

module! {
    type: RdmaCmModule,
    name: "rdma_cm_rs",
    authors: ["The Ironband authors"],
    description: "RDMA connections by IP address, for user space",
    license: "GPL",
    alias: ["rdma-client-rdma_cm"],
}

static HUB: Global<Hub> = Global::empty();

/// Fields drop in order.
struct RdmaCmModule {
    _node: Misc,
    _published: Published<Hub>,
    _running: Running,
}

impl kernel::Module for RdmaCmModule {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let (running, mut attributes) = (Running::new()?, new_directory!());
        attributes.constant(fmt!("abi_version"), fmt!("{ABI_VERSION}"))?;
        Ok(Self {
            _published: HUB.publish(running.hub().clone())?,
            _node: Misc::new(&file::FILES, c"infiniband/rdma_cm", attributes)?,
            _running: running,
        })
    }
}
