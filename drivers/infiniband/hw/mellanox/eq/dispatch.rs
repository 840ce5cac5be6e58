// SPDX-License-Identifier: GPL-2.0

//! Every event but a completion.

use super::Eqe;
use crate::command::{Commands, Status};
use ib_core::device::{Event, EventSink, ObjectEvent, PortEvent, Subject};
use ib_wire::{PortNum, Qpn};
use kernel::{fmt::Arguments, prelude::*, sync::Arc};
use kernel_ext::print::may_log;

const CQ_ERROR: u8 = 0x04;
const PORT_CHANGE: u8 = 0x09;
const COMMAND: u8 = 0x0a;
const SRQ_CATAS_ERROR: u8 = 0x12;
const LAST_WQE_REACHED: u8 = 0x13;
const SRQ_LIMIT: u8 = 0x14;

const PORT_DOWN: u8 = 1;

/// The bit that asks a card for the events which end commands.
pub const COMMAND_EVENTS: u64 = 1 << COMMAND;

/// The bits for the other events that every card has: of QPs, CQs and ports.
pub const ASYNC_EVENTS: u64 = {
    let mut bits = (1 << CQ_ERROR) | (1 << PORT_CHANGE);
    let mut kind = 0;
    while kind < LAST_WQE_REACHED {
        bits |= (qp_event(kind).is_some() as u64) << kind;
        kind += 1;
    }
    bits
};

/// The bits for those of a card that has SRQs.
pub const SRQ_EVENTS: u64 = (1 << SRQ_CATAS_ERROR) | (1 << LAST_WQE_REACHED) | (1 << SRQ_LIMIT);

const fn qp_event(kind: u8) -> Option<ObjectEvent> {
    Some(match kind {
        0x01 => ObjectEvent::PathMigrated,
        0x02 => ObjectEvent::CommEstablished,
        0x03 => ObjectEvent::SqDrained,
        0x05 => ObjectEvent::Fatal,
        0x07 => ObjectEvent::PathMigrationFailed,
        0x10 => ObjectEvent::InvalidRequest,
        0x11 => ObjectEvent::AccessViolation,
        LAST_WQE_REACHED => ObjectEvent::LastWqeReached,
        _ => return None,
    })
}

/// The events that only one family has.
pub trait FamilyEvents: Send + Sync {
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
    pub family_events: Arc<dyn FamilyEvents>,
}

impl Dispatcher {
    #[cold]
    pub(super) fn dispatch(&self, eqe: &Eqe) {
        let kind = eqe.kind.get();
        let subtype = eqe.subtype.get();
        let object = eqe.object();
        let detail = eqe.data[2].get();
        if let Some(event) = qp_event(kind) {
            return self.report(Subject::Qp(Qpn::from_low_bits(object)), event);
        }
        match kind {
            COMMAND => self
                .commands
                .on_event(object as u16, Status(detail as u8), eqe.long(3)),
            PORT_CHANGE => {
                let event = match subtype {
                    PORT_DOWN => PortEvent::Down,
                    _ => PortEvent::Active,
                };
                if let Some(port) = PortNum::new((detail >> 28) as u8 & 3) {
                    self.events.report(Event::Port(port, event));
                }
            }
            CQ_ERROR => self.report(Subject::Cq(object), ObjectEvent::Fatal),
            SRQ_CATAS_ERROR => self.report(Subject::Srq(object), ObjectEvent::Fatal),
            SRQ_LIMIT => self.report(Subject::Srq(object), ObjectEvent::SrqLimitReached),
            _ if self.family_events.dispatch(self, eqe) => {}
            _ => self.warn(fmt!("unexpected event {kind:#04x}, subtype {subtype:#04x}")),
        }
    }

    fn report(&self, subject: Subject, event: ObjectEvent) {
        if event == ObjectEvent::Fatal {
            self.warn(fmt!("the card has given up on {subject:x?}"));
        }
        self.events.report_object(subject, event);
    }

    /// Logs `message`, unless there have been too many.
    pub fn warn(&self, message: Arguments<'_>) {
        if may_log() {
            dev_warn!(self.commands.device(), "{message}\n");
        }
    }
}
