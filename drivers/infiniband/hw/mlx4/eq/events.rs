// SPDX-License-Identifier: GPL-2.0

//! The events that only ConnectX has.

use crate::{
    caps::{Caps, Feature},
    port::Sl2Vl,
};
use ib_core::device::{Event, PortEvent};
use ib_mellanox::{
    eq::{Dispatcher, Eqe, FamilyEvents},
    flag,
};
use ib_wire::PortNum;
use kernel::{prelude::*, sync::Arc};

const WARNING: u8 = 0x1b;
const PORT_MANAGEMENT: u8 = 0x1d;
const RECOVERABLE_ERROR: u8 = 0x3e;

const TOO_HOT: u8 = 0;

const BAD_CABLE: u8 = 1;
const UNSUPPORTED_CABLE: u8 = 2;

const GUID_TABLE: u8 = 0x14;
const PORT_INFO: u8 = 0x15;
const PKEY_TABLE: u8 = 0x16;
const SL_TO_VL_TABLE: u8 = 0x17;

/// What the bits of a PortInfo event mean, from the lowest.
const PORT_INFO_CHANGES: [PortEvent; 5] = [
    PortEvent::SmChange,
    PortEvent::GidChange,
    PortEvent::LidChange,
    PortEvent::ClientReregister,
    PortEvent::SmChange,
];

pub(crate) struct ConnectXEvents(pub(crate) Arc<Sl2Vl>);

impl ConnectXEvents {
    /// A bit for each kind of them to ask the card for.
    pub(super) fn event_mask(caps: &Caps) -> u64 {
        (1 << WARNING)
            | flag(caps.has(Feature::ManagementEvents), 1 << PORT_MANAGEMENT)
            | flag(caps.reports_cables(), 1 << RECOVERABLE_ERROR)
    }
}

impl FamilyEvents for ConnectXEvents {
    fn dispatch(&self, dispatcher: &Dispatcher, eqe: &Eqe) -> bool {
        let kind = eqe.kind.get();
        let subtype = eqe.subtype.get();
        let first = eqe.data[0].get();
        match (kind, subtype) {
            (WARNING, TOO_HOT) => {
                dispatcher.warn(fmt!("the card is too hot: {} degrees", first >> 16));
            }
            (RECOVERABLE_ERROR, BAD_CABLE) => {
                dispatcher.warn(fmt!("port {} has a bad cable", first as u8));
            }
            (RECOVERABLE_ERROR, UNSUPPORTED_CABLE) => {
                dispatcher.warn(fmt!("a cable is of a kind that the card does not support"));
            }
            (PORT_MANAGEMENT, _) => return self.on_port_change(dispatcher, eqe),
            _ => return false,
        }
        true
    }
}

impl ConnectXEvents {
    fn on_port_change(&self, dispatcher: &Dispatcher, eqe: &Eqe) -> bool {
        let Some(port) = PortNum::new(eqe.data[0].get() as u8) else {
            return false;
        };
        let report = |event| dispatcher.events.report(Event::Port(port, event));
        match eqe.subtype.get() {
            GUID_TABLE => report(PortEvent::GidChange),
            PKEY_TABLE => report(PortEvent::PkeyChange),
            SL_TO_VL_TABLE => self.0.set(port, eqe.long(1)),
            PORT_INFO => {
                for (bit, event) in PORT_INFO_CHANGES.into_iter().enumerate() {
                    if eqe.data[2].get() & (1 << bit) != 0 {
                        report(event);
                    }
                }
            }
            _ => return false,
        }
        true
    }
}
