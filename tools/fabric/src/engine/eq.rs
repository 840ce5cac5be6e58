// SPDX-License-Identifier: MIT OR Apache-2.0

//! Event queues, and the interrupts that they raise.

use std::collections::BTreeMap;

use super::{
    Host,
    buffer::Footprint,
    event::{COMMAND_EVENT, Event},
    hcr::Command,
    ring::EntryRing,
};
use crate::{
    fields::{MASK_24, bit, distance24},
    rules::{Checked, Fault, fault, require},
};

#[derive(PartialEq, Eq)]
pub enum Arming {
    Armed,
    Fired,
    Always,
}

impl Arming {
    /// From the state in a context, in which a card counts on from `before_first`.
    pub fn parse(state: u8, before_first: u8) -> Checked<Self> {
        match state.wrapping_sub(before_first) {
            1 => Ok(Self::Armed),
            2 => Ok(Self::Fired),
            3 => Ok(Self::Always),
            _ => Err(fault!(CommandParameter, "EQ state {state}")),
        }
    }
}

/// How a queue interrupts.
#[derive(Clone, Copy)]
pub enum Line {
    /// With this vector if MSI-X is on, and with the pin if not.
    Either(usize),
    Message(usize),
    /// A driver that only polls need not name the right pin.
    Pin {
        named: u8,
        actual: u8,
    },
}

pub struct Eq {
    pub ring: EntryRing,
    pub footprint: Footprint,
    pub line: Line,
    pub arming: Arming,
    /// On a card whose EQs are rung through a UAR of the driver's choice.
    pub doorbell_page: Option<u32>,
    pub consumer: u32,
}

impl Eq {
    /// Returns whether it asserted the pin.
    fn interrupt_if_armed(&mut self, host: &mut Host) -> bool {
        match self.arming {
            Arming::Fired => return false,
            Arming::Armed => self.arming = Arming::Fired,
            Arming::Always => {}
        }
        match (self.line, host.config.msix_enabled()) {
            (Line::Either(_) | Line::Message(_), true) if host.ailments.mutes_msix => {}
            (Line::Either(vector) | Line::Message(vector), true) => {
                host.interrupts.send_message(vector)
            }
            (Line::Message(_), false) => {}
            (Line::Pin { named, actual }, msix) if msix || named != actual => {
                host.ledger.report(fault!(
                    InterruptVector,
                    "an EQ names pin {named}; the card's is {actual}, and MSI-X is {}",
                    if msix { "on" } else { "off" }
                ))
            }
            _ => {
                host.interrupts.set_pin(true);
                return true;
            }
        }
        false
    }
}

#[derive(Default)]
pub struct Eqs {
    pub queues: BTreeMap<u32, Eq>,
    /// The queue for each kind of event that MAP_EQ has named.
    routes: BTreeMap<u8, u32>,
    /// A bit for each of the first 64 queues that has asserted the pin.
    pub causes: u64,
}

fn missing(eqn: u32) -> Fault {
    fault!(ObjectState, "EQ {eqn:#x} does not exist")
}

fn cause(eqn: u32, asserted: bool) -> u64 {
    u64::from(asserted).checked_shl(eqn).unwrap_or(0)
}

impl Eqs {
    pub fn destroy(&mut self, eqn: u32) -> Checked {
        require!(
            self.routes.values().all(|&used| used != eqn),
            ObjectInUse,
            "events are still mapped to EQ {eqn:#x}"
        );
        self.queues
            .remove(&eqn)
            .map(drop)
            .ok_or_else(|| missing(eqn))
    }

    pub fn check_exists(&self, eqn: u32) -> Checked<u32> {
        self.queues
            .get(&eqn)
            .map(|_| eqn)
            .ok_or_else(|| missing(eqn))
    }

    pub fn map(&mut self, command: &Command) -> Checked {
        let eqn = self.check_exists(command.modifier & 0x3ff)?;
        for kind in (0..64).filter(|&kind| bit(command.input, kind.into())) {
            if bit(command.modifier, 31) {
                self.routes.remove(&kind);
            } else {
                self.routes.insert(kind, eqn);
            }
        }
        Ok(())
    }

    pub fn takes_commands(&self) -> bool {
        self.routes.contains_key(&COMMAND_EVENT)
    }

    /// The queue that a doorbell names.
    pub fn rung(&mut self, eqn: u32) -> Checked<&mut Eq> {
        self.queues
            .get_mut(&eqn)
            .ok_or_else(|| fault!(DoorbellTarget, "EQ {eqn:#x} does not exist"))
    }

    pub fn publish(&mut self, host: &Host, eqn: u32, consumer: u32) -> Checked {
        let eq = self.rung(eqn)?;
        eq.ring.unconsumed(consumer & MASK_24)?;
        let first = std::mem::replace(&mut eq.consumer, consumer & MASK_24);
        let passed = distance24(consumer, first).min(eq.ring.size);
        eq.ring
            .check_handed_back(host, first, passed)
            .map_err(|fault| fault.during(format_args!("EQ {eqn:#x}")))
    }

    /// A queue with unconsumed entries fires again at once.
    pub fn arm(&mut self, host: &mut Host, eqn: u32) -> Checked {
        let eq = self.rung(eqn)?;
        if eq.arming == Arming::Fired {
            eq.arming = Arming::Armed;
            let asserted = eq.ring.unconsumed(eq.consumer)? > 0 && eq.interrupt_if_armed(host);
            self.causes |= cause(eqn, asserted);
        }
        Ok(())
    }

    /// Posts an event to the queue that its kind is mapped to, if there is one.
    pub fn raise(&mut self, host: &mut Host, event: Event) {
        if let Some(&eqn) = self.routes.get(&event.kind()) {
            self.post(host, eqn, event);
        }
    }

    pub fn post(&mut self, host: &mut Host, eqn: u32, event: Event) {
        let Some(eq) = self.queues.get_mut(&eqn) else {
            return;
        };
        if eq
            .ring
            .unconsumed(eq.consumer)
            .is_ok_and(|waiting| waiting < eq.ring.capacity)
        {
            let entry = event.encode(host.junk());
            let outcome = eq.ring.push(host, entry);
            if host.ledger.check(outcome).is_some() {
                self.causes |= cause(eqn, eq.interrupt_if_armed(host));
            }
        } else if !matches!(event, Event::EqOverflow { .. }) {
            host.ledger
                .report(fault!(EqOverflow, "EQ {eqn:#x} is full"));
            self.raise(host, Event::EqOverflow { eqn });
        }
    }
}
