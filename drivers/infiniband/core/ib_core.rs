// SPDX-License-Identifier: GPL-2.0

//! The InfiniBand core.
//!
//! A driver implements the traits of [`driver`] and holds a [`device::Registration`]. A
//! [`client::Client`] is told of each [`device::Device`], and uses it through [`verbs`].

#![deny(unsafe_code)]

use device::access::Namespaces;
use kernel::prelude::*;
use kernel_ext::{module::Alias, netns::Watch};

mod c_api;
#[cfg(MODULE)]
mod c_stack;
pub mod client;
pub mod device;
pub mod driver;
mod management;
mod netlink;
mod params;
mod registry;
mod services;
mod sysfs;
#[cfg(ironband_kunit)]
pub mod testing;
pub mod verbs;

pub use management::{cm_counters, mad, sa};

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
    _netlink: netlink::Installed,
    _namespaces: Watch<Namespaces>,
    _registry: registry::Installed,
    _alias: Alias,
    #[cfg(MODULE)]
    _c_stack: c_stack::Exclusion,
}

impl kernel::Module for CoreModule {
    fn init(module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            #[cfg(MODULE)]
            _c_stack: c_stack::Exclusion::new()?,
            _alias: Alias::new(module, c"ib_core")?,
            _registry: registry::Installed::new(services::CoreServices::new()?)?,
            _namespaces: Watch::new()?,
            _netlink: netlink::Installed::new()?,
        })
    }
}
