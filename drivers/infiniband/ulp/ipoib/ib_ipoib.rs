// SPDX-License-Identifier: GPL-2.0

//! IP over InfiniBand, in datagram mode (RFC 4391) and connected mode (RFC 4755).
//!
//! Each port has an [`interface`], which heads a [`family`] of more. Packets pass through
//! [`transmit`] and [`receive`], which never wait. Whatever must is left to the interface's
//! [`control`] worker, and whatever needs RTNL to [`publish`]. The administrator comes in through
//! [`admin`].
//!
//! Lock order: RTNL, a family, waiting for the control worker, the mutexes of [`shared::Shared`] or
//! the verbs', the transmit queue, a CQ.

#![deny(unsafe_code)]

use admin::Admin;
use family::Head;
use ib_core::{client, device::Device};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::net::link;

mod address;
mod admin;
mod control;
mod family;
mod header;
mod interface;
mod mtu;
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
    params: {
        send_queue_size: u32 {
            default: 128,
            description: "Sends that an interface can have under way (128 to 8192)",
        },
        recv_queue_size: u32 {
            default: 256,
            description: "Receive buffers of an interface (2 to 8192)",
        },
    },
}

struct IpoibModule {
    _client: client::Registration,
}

impl kernel::Module for IpoibModule {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let kind = link::Kind::register()?;
        Ok(Self {
            _client: client::Registration::new(Ipoib { kind })?,
        })
    }
}

struct Ipoib {
    kind: Arc<link::Kind<Admin>>,
}

impl client::Client for Ipoib {
    const NAME: &'static CStr = c"ipoib";

    type Data = KVec<Head>;

    /// A port that fails costs only itself its interface.
    fn add(&self, device: &Arc<Device>) -> Result<Self::Data> {
        // Built in, IPoIB is there before the core's suites, which count their device's objects.
        #[cfg(ironband_kunit)]
        if ib_core::testing::is_test_device(device) {
            return Err(EOPNOTSUPP);
        }

        let mut interfaces = KVec::new();
        for port in device.ports() {
            match Head::new(&self.kind, device, port) {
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
