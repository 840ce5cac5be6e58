// SPDX-License-Identifier: GPL-2.0

//! Every event but a completion.

use super::Eqe;
use crate::command::{Commands, Status};
use ib_core::device::{Event, EventSink, PortEvent};
use ib_wire::PortNum;
use kernel::{fmt::Arguments, prelude::*, sync::Arc};
use kernel_ext::print::may_log;

const CQ_ERROR: u8 = 0x04;
const QP_FATAL: u8 = 0x05;
const PORT_STATE: u8 = 0x09;
const COMMAND: u8 = 0x0a;
const QP_BAD_REQUEST: u8 = 0x10;
const QP_BAD_ACCESS: u8 = 0x11;

const PORT_DOWN: u8 = 1;

/// The bit that asks a card for the events which end commands.
pub const COMMAND_EVENTS: u64 = 1 << COMMAND;

/// The bits for the other events that every [`Dispatcher`] knows.
pub const FAULT_AND_PORT_EVENTS: u64 = (1 << CQ_ERROR)
    | (1 << QP_FATAL)
    | (1 << PORT_STATE)
    | (1 << QP_BAD_REQUEST)
    | (1 << QP_BAD_ACCESS);

/// The events that only one family has.
pub trait OwnEvents: Send + Sync {
    /// Handles `eqe`, or returns false if it is none of them. Hard interrupt context.
    fn dispatch(&self, dispatcher: &Dispatcher, eqe: &Eqe) -> bool;
}

/// Knows who wants to hear of what. It runs in hard interrupt context.
#[derive(Clone)]
pub struct Dispatcher {
    /// The card.
    pub commands: Arc<Commands>,
    /// Where the core listens.
    pub events: EventSink,
    /// What takes the events that this does not know.
    pub own: Arc<dyn OwnEvents>,
}

impl Dispatcher {
    #[cold]
    pub(super) fn dispatch(&self, eqe: &Eqe) {
        let (kind, subtype, object) = (eqe.kind.get(), eqe.subtype.get(), eqe.object());
        let detail = eqe.data[2].get();
        match kind {
            COMMAND => (self.commands).on_event(object as u16, Status(detail as u8), eqe.long(3)),
            PORT_STATE => {
                let event = match subtype {
                    PORT_DOWN => PortEvent::Down,
                    _ => PortEvent::Active,
                };
                if let Some(port) = PortNum::new((detail >> 28) as u8 & 3) {
                    self.events.report(Event::Port(port, event));
                }
            }
            CQ_ERROR => self.warn(fmt!("CQ {object:#x} failed with syndrome {}", detail as u8)),
            QP_FATAL | QP_BAD_REQUEST | QP_BAD_ACCESS => {
                self.warn(fmt!("QP {object:#x} failed with event {kind:#04x}"));
            }
            _ if self.own.dispatch(self, eqe) => {}
            _ => self.warn(fmt!("unexpected event {kind:#04x}, subtype {subtype:#04x}")),
        }
    }

    /// Logs `message`, unless there have been too many.
    pub fn warn(&self, message: Arguments<'_>) {
        if may_log() {
            dev_warn!(self.commands.device(), "{message}\n");
        }
    }
}
