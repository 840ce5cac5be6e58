// SPDX-License-Identifier: GPL-2.0

//! `/dev/infiniband/rdma_cm`, as librdmacm uses it.
//!
//! An open file is a [`channel`] of events, which holds IDs, each in a [`context`].
//!
//! Lock order: a context, then its ID's locks or one channel. None is held while a program's memory
//! is touched, or while a context is destroyed.

#![deny(unsafe_code)]

use ib_core::{
    client::{self, CharDevice},
    device::Device,
};
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};
use kernel_ext::{
    chrdev::{Misc, Number},
    module::Alias,
    new_directory,
    sync::{Global, Published},
};
use rdma_cm::{Cma, Running};
use rdma_uapi::user_cm::ABI_VERSION;

mod channel;
mod commands;
#[cfg(CONFIG_CONFIGFS_FS)]
mod configfs;
mod context;
mod file;
mod marshal;

module! {
    type: RdmaCmModule,
    name: "rdma_cm_rs",
    authors: ["The Ironband authors"],
    description: "RDMA connections by IP address, for user space",
    license: "GPL",
    alias: ["rdma-client-rdma_cm"],
}

static CMA: Global<Cma> = Global::empty();

/// The most unread requests that a program can ask a new listener to hold.
static MAX_BACKLOG: Atomic<i32> = Atomic::new(1024);

/// Fields drop in order.
struct RdmaCmModule {
    _client: client::Registration,
    _node: Misc,
    #[cfg(CONFIG_SYSCTL)]
    _max_backlog: kernel_ext::sysctl::NetCount,
    #[cfg(CONFIG_CONFIGFS_FS)]
    _configfs: configfs::Registration,
    _published: Published<Cma>,
    _running: Running,
    _aliases: [Alias; 2],
}

impl kernel::Module for RdmaCmModule {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let aliases = [
            Alias::new(module, c"rdma_cm")?,
            Alias::new(module, c"rdma_ucm")?,
        ];
        let running = Running::new()?;
        let mut attributes = new_directory!();
        attributes.constant(fmt!("abi_version"), fmt!("{ABI_VERSION}"))?;
        let published = CMA.publish(running.cma().clone())?;
        let node = Misc::new(&file::FILES, c"infiniband/rdma_cm", attributes)?;
        Ok(Self {
            _client: client::Registration::new(Client(node.number()))?,
            _node: node,
            #[cfg(CONFIG_CONFIGFS_FS)]
            _configfs: configfs::register(running.cma())?,
            #[cfg(CONFIG_SYSCTL)]
            _max_backlog: kernel_ext::sysctl::NetCount::new(
                c"net/rdma_ucm",
                c"max_backlog",
                &MAX_BACKLOG,
            )?,
            _published: published,
            _running: running,
            _aliases: aliases,
        })
    }
}

/// Tells netlink the node's number. It is the RDMA CM that uses the devices.
struct Client(Number);

impl client::Client for Client {
    const NAME: &'static CStr = c"rdma_ucm";
    const NODES: &'static [&'static str] = &["rdma_cm"];
    type Data = ();

    fn add(&self, _device: &Arc<Device>) -> Result {
        Err(EOPNOTSUPP)
    }

    fn global_char_device(&self, kind: &[u8]) -> Result<CharDevice> {
        if kind != b"rdma_cm" {
            return Err(EOPNOTSUPP);
        }
        Ok(CharDevice {
            name: c"rdma_cm".try_into()?,
            number: self.0,
            abi_version: ABI_VERSION,
            driver_id: None,
        })
    }
}
