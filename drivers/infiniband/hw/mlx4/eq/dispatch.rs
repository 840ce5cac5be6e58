// SPDX-License-Identifier: GPL-2.0

//! Every event but a completion.

use super::ring::Eqe;
use crate::{
    caps::{Caps, Feature},
    context::flag,
    port::Lanes,
};
use ib_core::device::{Event, EventSink, PortEvent};
use ib_mellanox::command::{Commands, Status};
use ib_wire::PortNum;
use kernel::{fmt::Arguments, prelude::*, sync::Arc};
use kernel_ext::print::may_log;

const CQ_ERROR: u8 = 0x04;
const QP_FATAL: u8 = 0x05;
const PORT_STATE: u8 = 0x09;
const COMMAND: u8 = 0x0a;
const QP_BAD_REQUEST: u8 = 0x10;
const QP_BAD_ACCESS: u8 = 0x11;
const WARNING: u8 = 0x1b;
const PORT_MANAGEMENT: u8 = 0x1d;

const PORT_DOWN: u8 = 1;
const TOO_HOT: u8 = 0;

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

/// Knows who wants to hear of what. It runs in hard interrupt context.
#[derive(Clone)]
pub(crate) struct Dispatcher {
    pub(crate) commands: Arc<Commands>,
    pub(crate) events: EventSink,
    pub(crate) lanes: Arc<Lanes>,
}

impl Dispatcher {
    /// A bit for each kind of event to ask the card for.
    pub(crate) fn kinds(caps: &Caps) -> u64 {
        let always = [
            CQ_ERROR,
            QP_FATAL,
            PORT_STATE,
            COMMAND,
            QP_BAD_REQUEST,
            QP_BAD_ACCESS,
            WARNING,
        ];
        let optional = flag(caps.has(Feature::ManagementEvents), 1 << PORT_MANAGEMENT);
        always.iter().fold(optional, |all, kind| all | (1 << kind))
    }

    #[cold]
    pub(super) fn dispatch(&self, eqe: &Eqe) {
        let data = eqe.data.each_ref().map(|word| word.get());
        let (kind, subtype, object) = (eqe.kind.get(), eqe.subtype.get(), eqe.object());
        match kind {
            COMMAND => {
                let (token, status) = (data[0] as u16, Status(data[2] as u8));
                self.commands
                    .on_event(token, status, join(data[3], data[4]));
            }
            PORT_STATE => {
                let event = match subtype {
                    PORT_DOWN => PortEvent::Down,
                    _ => PortEvent::Active,
                };
                if let Some(port) = PortNum::new((data[2] >> 28) as u8) {
                    self.events.report(Event::Port(port, event));
                }
            }
            PORT_MANAGEMENT => {
                if let Some(port) = PortNum::new(data[0] as u8) {
                    self.on_port_management(port, subtype, &data);
                }
            }
            CQ_ERROR => self.warn(fmt!(
                "CQ {object:#x} failed with syndrome {}",
                data[2] as u8
            )),
            QP_FATAL | QP_BAD_REQUEST | QP_BAD_ACCESS => {
                self.warn(fmt!("QP {object:#x} failed with event {kind:#04x}"));
            }
            WARNING if subtype == TOO_HOT => {
                self.warn(fmt!("the card is too hot: {} degrees", data[0] >> 16));
            }
            _ => self.warn(fmt!("unexpected event {kind:#04x}, subtype {subtype:#04x}")),
        }
    }

    fn on_port_management(&self, port: PortNum, attribute: u8, data: &[u32; 6]) {
        let report = |event| self.events.report(Event::Port(port, event));
        match attribute {
            GUID_TABLE => report(PortEvent::GidChange),
            PKEY_TABLE => report(PortEvent::PkeyChange),
            SL_TO_VL_TABLE => self.lanes.set(port, join(data[1], data[2])),
            PORT_INFO => {
                for (bit, event) in PORT_INFO_CHANGES.into_iter().enumerate() {
                    if data[2] & (1 << bit) != 0 {
                        report(event);
                    }
                }
            }
            _ => self.warn(fmt!("unexpected change of attribute {attribute:#04x}")),
        }
    }

    fn warn(&self, message: Arguments<'_>) {
        if may_log() {
            dev_warn!(self.commands.device(), "{message}\n");
        }
    }
}

fn join(high: u32, low: u32) -> u64 {
    (u64::from(high) << 32) | u64::from(low)
}
