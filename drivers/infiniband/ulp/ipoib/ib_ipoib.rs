// SPDX-License-Identifier: GPL-2.0

//! IP over InfiniBand, in datagram mode (RFC 4391) and connected mode (RFC 4755).
//!
//! Each port has a parent [`interface`], which may have [`children`]. Packets pass through
//! [`transmit`] and [`receive`], which never wait. Whatever must is left to the interface's
//! [`control`] worker, and whatever needs RTNL to [`publish`]. The administrator comes in through
//! [`admin`].
//!
//! Lock order: RTNL, a parent's list of children, waiting for the control worker, the mutexes of
//! [`shared::Shared`] or of a moderator, those of the verbs, the transmit queue, a CQ.

#![deny(unsafe_code)]

use admin::Admin;
use children::Parent;
use ib_core::{
    client,
    device::{Device, LinkLayer},
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{
    module::Alias,
    net::{debugfs::Directory, link},
};

mod address;
mod admin;
mod children;
mod control;
mod header;
mod interface;
mod listing;
mod mtu;
mod offload;
mod params;
mod publish;
mod receive;
mod shared;
#[cfg(ironband_kunit)]
mod tests;
mod transmit;
mod transport;

module! {
    type: IpoibModule,
    name: "ib_ipoib_rs",
    authors: ["The Ironband authors"],
    description: "IP over InfiniBand",
    license: "GPL",
    alias: ["rtnl-link-ipoib"],
}

/// The name under which tools know the driver.
const C_NAME: &CStr = c"ib_ipoib";

struct IpoibModule {
    _client: client::Registration,
    _alias: Alias,
}

impl kernel::Module for IpoibModule {
    fn init(module: &'static ThisModule) -> Result<Self> {
        params::normalise();
        let _alias = Alias::new(module, C_NAME)?;
        let driver = Driver {
            kind: link::Kind::register()?,
            debugfs: Directory::new(c"ipoib")?,
        };
        let _client = client::Registration::new(driver)?;
        Ok(Self { _client, _alias })
    }
}

/// What all interfaces share.
#[derive(Clone)]
struct Driver {
    kind: Arc<link::Kind<Admin>>,
    debugfs: Arc<Directory>,
}

impl client::Client for Driver {
    const NAME: &'static CStr = c"ipoib";

    type Data = KVec<Parent>;

    /// A port that fails costs only itself its interface.
    fn add(&self, device: &Arc<Device>) -> Result<Self::Data> {
        // Built in, IPoIB is there before the core's suites, which count their device's objects.
        #[cfg(ironband_kunit)]
        if ib_core::testing::is_test_device(device) {
            return Err(EOPNOTSUPP);
        }

        let mut interfaces = KVec::new();
        let ports = device.ports();
        for port in ports.filter(|port| port.link_layer() == LinkLayer::InfiniBand) {
            match Parent::new(self, device, port) {
                Ok(interface) => interfaces.push(interface, GFP_KERNEL)?,
                Err(error) => dev_warn!(
                    device.parent(),
                    "port {} gets no IPoIB interface: {error:?}\n",
                    port.number().get()
                ),
            }
        }
        Ok(interfaces)
    }
}
