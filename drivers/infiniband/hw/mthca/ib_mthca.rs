// SPDX-License-Identifier: GPL-2.0

//! The driver for Mellanox's InfiniHost cards: Tavor, Arbel and Sinai.
//!
//! [`hca`] brings a card up in steps, each a value that undoes itself when dropped, and [`device`]
//! offers it to the core. In a struct, fields stand in the order in which they are undone. All
//! that differs between Tavor mode and mem-free mode is behind [`mode::Mode`].

#![deny(unsafe_code)]

use ib_core::device::{self as ib_device, EventSink};
use kernel::{pci::IdTable, prelude::*, sync::Arc};
use kernel_ext::{
    module::Alias,
    pci::{self, Function, ProbeError, Step},
};

mod ah;
mod chip;
mod cq;
mod device;
mod eq;
mod hca;
mod mode;
mod mr;
mod params;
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
}

struct MthcaModule {
    _driver: pci::Registration<Card>,
    _alias: Alias,
}

impl kernel::Module for MthcaModule {
    fn init(module: &'static ThisModule) -> Result<Self> {
        params::correct();
        Ok(Self {
            _alias: Alias::new(module, c"ib_mthca")?,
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
    type Settings = ();

    fn probe(function: Arc<Function>, (): ()) -> Result<Self, ProbeError> {
        let events = EventSink::new().step("set up events")?;
        let hca = hca::Hca::start(&function, &events)?;
        let registration = device::register(&hca, events);
        Ok(Self {
            _registration: registration.step("register the device")?,
            _hca: hca,
        })
    }

    fn settings(&self) {}

    fn restarts() -> bool {
        params::catas_reset_disable.value() == 0
    }
}
