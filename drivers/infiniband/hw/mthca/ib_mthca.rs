// SPDX-License-Identifier: GPL-2.0

//! The driver for Mellanox's InfiniHost cards: Tavor, Arbel and Sinai.
//!
//! [`hca`] brings a card up in steps, each a value that undoes itself when dropped, and [`device`]
//! offers it to the core. In a struct, fields stand in the order in which they are undone. All
//! that differs between Tavor mode and mem-free mode is behind [`mode::Mode`].

#![deny(unsafe_code)]

use ib_core::device::{self as ib_device, EventSink};
use kernel::{pci::IdTable, prelude::*, sync::Arc};
use kernel_ext::pci::{self, Function, Setback, Step};

mod ah;
mod chip;
mod cq;
mod device;
mod eq;
mod hca;
mod mode;
mod mr;
mod port;
mod profile;
mod qp;
mod srq;
#[cfg(ironband_kunit)]
mod tests;
mod user;

module! {
    type: MthcaModule,
    name: "ib_mthca_rs",
    authors: ["The Ironband authors"],
    description: "Mellanox InfiniHost InfiniBand driver",
    license: "GPL",
    params: {
        catas_reset_disable: i32 {
            default: 0,
            description: "0: restart a card that has failed, otherwise: leave it down",
        },
        msi_x: i32 {
            default: 1,
            description: "0: use INTx, otherwise: use MSI-X if it works",
        },
    },
}

struct MthcaModule {
    _driver: pci::Registration<Card>,
}

impl kernel::Module for MthcaModule {
    fn init(module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _driver: pci::Registration::new(module)?,
        })
    }
}

/// A card that is bound. The core drops every object before it lets go, so `_hca` is the last
/// reference, and the card is down when this has been dropped.
struct Card {
    _registration: ib_device::Registration,
    _hca: Arc<hca::Hca>,
}

impl pci::Driver for Card {
    const NAME: &'static CStr = c"ib_mthca";
    const ID_TABLE: IdTable<()> = chip::ID_TABLE;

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
        module_parameters::catas_reset_disable.value() == 0
    }
}
