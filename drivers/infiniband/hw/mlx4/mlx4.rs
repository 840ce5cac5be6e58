// SPDX-License-Identifier: GPL-2.0

//! The driver for the InfiniBand ports of ConnectX, ConnectX-2 and ConnectX-3.
//!
//! [`hca`] brings a card up in steps, each a value that undoes itself when dropped, and [`device`]
//! shows it to the core, with the ports that [`port_config`] picks. In a struct, fields stand in
//! the order in which they are undone.

#![deny(unsafe_code)]

use ib_core::device::EventSink;
use kernel::{
    pci::{DeviceId, IdTable, Vendor},
    prelude::*,
    sync::Arc,
};
use kernel_ext::{
    module::Alias,
    pci::{self, Files, Function, ProbeError, Step},
};

mod ah;
mod caps;
mod context;
mod counters;
mod cq;
mod device;
mod eq;
mod firmware;
mod hca;
mod mr;
mod params;
mod port;
mod port_config;
mod profile;
mod qp;
mod srq;
#[cfg(ironband_kunit)]
mod tests;
mod user;

module! {
    type: Mlx4Module,
    name: "mlx4_rs",
    authors: ["The Ironband authors"],
    description: "Mellanox ConnectX InfiniBand driver",
    license: "GPL",
}

struct Mlx4Module {
    _driver: pci::Registration<Card>,
    _aliases: [Alias; 2],
}

impl kernel::Module for Mlx4Module {
    fn init(module: &'static ThisModule) -> Result<Self> {
        params::check()?;
        Ok(Self {
            _aliases: [
                Alias::new(module, c"mlx4_core")?,
                Alias::new(module, c"mlx4_ib")?,
            ],
            _driver: pci::Registration::recovering(module)?,
        })
    }
}

macro_rules! mellanox_ids {
    ($($id:literal),* $(,)?) => {
        kernel::pci_device_table!(
            PCI_IDS,
            (),
            [$((DeviceId::from_id(Vendor::MELLANOX, $id), ())),*]
        );
    };
}

// ConnectX and ConnectX-2, then ConnectX-3. Virtual functions are left out.
mellanox_ids![
    0x6340, 0x634a, 0x6354, 0x6368, 0x6372, 0x6732, 0x673c, 0x6746, 0x6750, 0x675a, 0x6764, 0x676e,
    0x1003, 0x1005, 0x1006, 0x1007, 0x1008, 0x1009, 0x100a, 0x100b, 0x100c, 0x100d, 0x100e, 0x100f,
    0x1010,
];

/// Whether a PCI device id is one of ConnectX or ConnectX-2.
fn is_before_connectx3(device_id: u16) -> bool {
    device_id >= 0x6340
}

/// A card that is bound. Once its files are gone `port_config` is the last reference, and the core
/// drops every object before it lets go, so the card is down when this has been dropped.
struct Card {
    _files: Files,
    port_config: Arc<port_config::PortConfig>,
}

impl pci::Driver for Card {
    const NAME: &'static CStr = c"mlx4_core";
    const ID_TABLE: IdTable<()> = &PCI_IDS;
    type Settings = port_config::PortSettings;

    fn probe(function: Arc<Function>, settings: Self::Settings) -> Result<Self, ProbeError> {
        let events = EventSink::new().step("set up events")?;
        let hca = hca::Hca::start(&function, &events)?;
        let port_config = port_config::PortConfig::new(hca, events, settings)?;
        let files = port_config.files().and_then(|files| function.show(files));
        Ok(Self {
            _files: files.step("add the ports' files")?,
            port_config,
        })
    }

    fn settings(&self) -> Self::Settings {
        self.port_config.settings()
    }

    fn restarts() -> bool {
        params::internal_err_reset.value() != 0
    }
}

impl pci::Recover for Card {
    fn on_pci_error(&self) {
        self.port_config
            .hca
            .commands
            .abandon(fmt!("there has been a PCI error"));
    }
}
