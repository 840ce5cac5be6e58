// SPDX-License-Identifier: MIT OR Apache-2.0

//! Event queues, and the interrupts that they raise.

use std::collections::BTreeMap;

use super::{
    layout::{Kind, Layout},
    profile::VECTORS,
    ring::EntryRing,
};
use crate::{
    engine::{Host, hcr::Command},
    fields::{Fields, MASK_24, bit},
    rules::{Checked, Fault, fault, require},
};

pub enum Event {
    Completion {
        cqn: u32,
    },
    SendQueueDrained {
        qpn: u32,
    },
    CqOverflow {
        cqn: u32,
    },
    QpFatal {
        qpn: u32,
    },
    Port {
        port: u8,
        active: bool,
    },
    Command {
        token: u16,
        status: u8,
        output: u64,
    },
    EqOverflow {
        eqn: u32,
    },
    SrqFatal {
        srqn: u32,
    },
    LastWqe {
        qpn: u32,
    },
    SrqLimit {
        srqn: u32,
    },
    /// The subtype is the SMP attribute that changed.
    Management {
        port: u8,
        attribute: u16,
        details: [u8; 20],
    },
}

const COMMAND_EVENT: u8 = 0x0a;

impl Event {
    fn kind(&self) -> u8 {
        match self {
            Self::Completion { .. } => 0x00,
            Self::SendQueueDrained { .. } => 0x03,
            Self::CqOverflow { .. } => 0x04,
            Self::QpFatal { .. } => 0x05,
            Self::Port { .. } => 0x09,
            Self::Command { .. } => COMMAND_EVENT,
            Self::EqOverflow { .. } => 0x0f,
            Self::SrqFatal { .. } => 0x12,
            Self::LastWqe { .. } => 0x13,
            Self::SrqLimit { .. } => 0x14,
            Self::Management { .. } => 0x1d,
        }
    }

    /// Writes the event's fields over `entry`, which holds junk.
    fn encode(&self, mut entry: [u8; 32]) -> [u8; 32] {
        entry[1] = self.kind();
        entry[3] = 0;
        entry[28] = 0; // the function that it is for
        match *self {
            Self::Completion { cqn: number }
            | Self::SendQueueDrained { qpn: number }
            | Self::QpFatal { qpn: number }
            | Self::LastWqe { qpn: number }
            | Self::EqOverflow { eqn: number }
            | Self::SrqFatal { srqn: number }
            | Self::SrqLimit { srqn: number } => entry.put32(4, number),
            Self::CqOverflow { cqn } => {
                entry.put32(4, cqn);
                entry[15] = 1;
            }
            Self::Port { port, active } => {
                entry[3] = if active { 4 } else { 1 };
                entry.put32(12, u32::from(port) << 28);
            }
            Self::Command {
                token,
                status,
                output,
            } => {
                entry.put16(6, token);
                entry[15] = status;
                entry.put64(16, output);
            }
            Self::Management {
                port,
                attribute,
                details,
            } => {
                entry[3] = attribute as u8;
                entry[7] = port;
                entry.put(8, &details);
            }
        }
        entry
    }
}

#[derive(PartialEq, Eq)]
enum Arming {
    Armed,
    Fired,
    Always,
}

pub struct Eq {
    pub ring: EntryRing,
    vector: usize,
    consumer: u32,
    arming: Arming,
}

impl Eq {
    fn interrupt_if_armed(&mut self, host: &mut Host) {
        if self.arming != Arming::Fired {
            host.interrupt(self.vector);
        }
        if self.arming == Arming::Armed {
            self.arming = Arming::Fired;
        }
    }
}

#[derive(Default)]
pub struct Eqs {
    pub queues: BTreeMap<u32, Eq>,
    /// The queue for each kind of event that MAP_EQ has named.
    routes: BTreeMap<u8, u32>,
}

fn missing(eqn: u32) -> Fault {
    fault!(ObjectState, "EQ {eqn:#x} does not exist")
}

impl Eqs {
    pub fn create(&mut self, host: &Host, layout: &Layout, command: &Command) -> Checked {
        let eqn = command.modifier;
        layout.check_new(host, Kind::Eq, eqn, self.queues.contains_key(&eqn))?;
        let context: [u8; 64] = command.read_mailbox(host)?;
        let arming = match context[2] & 0xf {
            9 => Arming::Armed,
            10 => Arming::Fired,
            11 => Arming::Always,
            state => return Err(fault!(CommandParameter, "EQ state {state}")),
        };
        let vector = context.be16(22) & 0x3ff;
        require!(
            vector < VECTORS,
            InterruptVector,
            "the card has no vector {vector}"
        );
        let ring = EntryRing::new(host, layout, &context, layout.eqe_size, 0)?;
        self.queues.insert(
            eqn,
            Eq {
                ring,
                vector: vector.into(),
                consumer: 0,
                arming,
            },
        );
        Ok(())
    }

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

    /// The doorbell, which publishes the consumer index and may arm the queue.
    pub fn ring(&mut self, host: &mut Host, eqn: u32, value: u32) -> Checked {
        let eq = self
            .queues
            .get_mut(&eqn)
            .ok_or_else(|| fault!(DoorbellTarget, "EQ {eqn:#x} does not exist"))?;
        let waiting = eq.ring.unconsumed(value & MASK_24)?;
        eq.consumer = value & MASK_24;
        if bit(value, 31) && eq.arming == Arming::Fired {
            eq.arming = Arming::Armed;
            if waiting > 0 {
                eq.interrupt_if_armed(host);
            }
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
            .is_ok_and(|waiting| waiting < eq.ring.size)
        {
            let entry = event.encode(host.junk());
            let outcome = eq.ring.push(host, entry);
            if host.ledger.check(outcome).is_some() {
                eq.interrupt_if_armed(host);
            }
        } else if !matches!(event, Event::EqOverflow { .. }) {
            host.ledger
                .report(fault!(EqOverflow, "EQ {eqn:#x} is full"));
            self.raise(host, Event::EqOverflow { eqn });
        }
    }
}
