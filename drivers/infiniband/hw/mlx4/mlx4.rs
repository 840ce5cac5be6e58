// SPDX-License-Identifier: GPL-2.0

//! The driver for the InfiniBand ports of ConnectX, ConnectX-2 and ConnectX-3.
//!
//! [`hca`] brings a card up in steps, each a value that undoes itself when dropped, and [`device`]
//! offers it to the core. In a struct, fields stand in the order in which they are undone.

#![deny(unsafe_code)]

use ib_core::device::{self as ib_device, EventSink};
use kernel::{
    pci::{DeviceId, IdTable, Vendor},
    prelude::*,
    sync::Arc,
};
use kernel_ext::pci::{self, Function, Setback, Step};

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
mod port;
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
    params: {
        internal_err_reset: i32 {
            default: 1,
            description: "0: leave a card down that has failed, otherwise: restart it",
        },
        msi_x: u32 {
            default: 1,
            description: "0: use INTx, 1: use MSI-X, more: use at most so many MSI-X vectors",
        },
    },
}

struct Mlx4Module {
    _driver: pci::Registration<Card>,
}

impl kernel::Module for Mlx4Module {
    fn init(module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _driver: pci::Registration::new(module)?,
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

/// A card that is bound. The core drops every object before it lets go, so `_hca` is the last
/// reference, and the card is down when this has been dropped.
struct Card {
    _registration: ib_device::Registration,
    _hca: Arc<hca::Hca>,
}

impl pci::Driver for Card {
    const NAME: &'static CStr = c"mlx4_core";
    const ID_TABLE: IdTable<()> = &PCI_IDS;

    fn probe(function: Arc<Function>) -> Result<Self, Setback> {
        let events = EventSink::new().step("set up events")?;
        let hca = hca::Hca::start(&function, &events)?;
        let registration = device::register(&hca, events);
        Ok(Self {
            _registration: registration.step("register the device")?,
            _hca: hca,
        })
    }

    fn restarts() -> bool {
        module_parameters::internal_err_reset.value() != 0
    }
}
