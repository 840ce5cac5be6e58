// SPDX-License-Identifier: GPL-2.0

//! The InfiniBand core.
//!
//! A driver implements the traits of [`driver`] and holds a [`device::Registration`]. A
//! [`client::Client`] is told of each [`device::Device`], and uses it through [`verbs`].

#![deny(unsafe_code)]

use kernel::prelude::*;

mod c_api;
#[cfg(MODULE)]
mod c_stack;
pub mod client;
pub mod device;
pub mod driver;
pub mod mad;
mod netlink;
mod registry;
pub mod sa;
mod services;
mod sysfs;
#[cfg(ironband_kunit)]
pub mod testing;
pub mod verbs;

module! {
    type: CoreModule,
    name: "ib_core_rs",
    authors: ["The Ironband authors"],
    description: "InfiniBand core",
    license: "GPL",
    alias: ["net-pf-16-proto-20"],
}

/// Fields drop in order: devices and clients need the services' shared parts.
struct CoreModule {
    _netlink: kernel_ext::netlink::Registration<netlink::Rdma>,
    _registry: registry::Installed,
    _sysfs: sysfs::Installed,
    #[cfg(MODULE)]
    _c_stack: c_stack::KeptOut,
}

impl kernel::Module for CoreModule {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            #[cfg(MODULE)]
            _c_stack: c_stack::KeptOut::new()?,
            _sysfs: sysfs::Installed::new()?,
            _registry: registry::Installed::new()?,
            _netlink: kernel_ext::netlink::Registration::new()?,
        })
    }
}
