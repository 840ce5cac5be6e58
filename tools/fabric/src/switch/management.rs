// SPDX-License-Identifier: MIT OR Apache-2.0

//! The switch's port 0: directed routing, its agents, and the trap for link changes.

use std::time::{Duration, Instant};

use super::Switch;
use crate::{
    agent::{
        Mad, attribute, class,
        directed::{
            DIRECTION, DR_DLID, DR_SLID, HOP_COUNT, HOP_POINTER, INITIAL_PATH, MAX_HOPS,
            RETURN_PATH,
        },
        method,
    },
    fields::{Fields, bit},
    link::{Counter, Datagram, PERMISSIVE_LID, Packet},
};

const LINK_STATE_TRAP: u16 = 128;
const TRAP_INTERVAL: Duration = Duration::from_secs(1);
const TRAP_TRIES: u8 = 4;

/// The trap that tells the subnet manager to sweep. It repeats until it is repressed.
#[derive(Default)]
pub struct LinkTrap {
    transaction: u64,
    /// When to send it next, and how many tries are left.
    pending: Option<(Instant, u8)>,
}

impl LinkTrap {
    pub fn raise(&mut self, now: Instant) {
        self.transaction += 1;
        self.pending = Some((now, TRAP_TRIES));
    }

    pub fn due(&self) -> Option<Instant> {
        self.pending.map(|(due, _)| due)
    }
}

impl Switch {
    pub(super) fn send_due_trap(&mut self, now: Instant) -> bool {
        let Some((_, tries)) = self.trap.pending.take_if(|(due, _)| *due <= now) else {
            return false;
        };
        let port = &self.node.ports[0];
        let manager = port.info.sm_lid();
        if manager == 0 {
            return false;
        }
        let details = port.info.lid().to_be_bytes();
        let trap = Mad::trap(
            &self.node,
            port,
            self.trap.transaction,
            LINK_STATE_TRAP,
            &details,
        );
        self.send_by_lid(manager, &trap);
        self.trap.pending = (tries > 1).then(|| (now + TRAP_INTERVAL, tries - 1));
        true
    }

    /// Takes a packet that is addressed to the switch.
    pub(super) fn manage(&mut self, arrival: u8, packet: &Packet) {
        let Some((headers, payload)) = packet.datagram() else {
            return self.port(arrival).counters.count(Counter::ReceiveErrors);
        };
        let Some(mut mad) = Mad::from_payload(payload) else {
            return;
        };
        match (packet.is_management(), headers.destination_qp, mad.class()) {
            (true, 0, class::DIRECTED_ROUTE) if mad.0[HOP_COUNT] <= MAX_HOPS => {
                if bit(mad.0[DIRECTION], 7) {
                    self.route_back(mad)
                } else {
                    self.route_onward(arrival, mad)
                }
            }
            (true, 0, class::LID_ROUTED) => {
                if self.answer_smp(arrival, &mut mad) {
                    self.send_by_lid(headers.slid, &mad);
                }
            }
            (false, 1, class::PERFORMANCE) if mad.is_request() => {
                mad.respond(|request| self.node.performance_attribute(arrival, request));
                // Port 0 has a bounded buffer too, and nothing holds a requester back.
                let queue = &mut self.port(0).inbound;
                if queue.has_room() {
                    queue.push(headers.reversed().packet(&mad.0));
                }
            }
            _ => {}
        }
    }

    fn route_onward(&mut self, arrival: u8, mut smp: Mad) {
        let (pointer, count) = (smp.0[HOP_POINTER], smp.0[HOP_COUNT]);
        if pointer > count {
            return;
        }
        // The pointer is 0 if the route's first part was by LID, and its directed part starts here.
        if pointer > 0 {
            smp.0[RETURN_PATH + usize::from(pointer)] = arrival;
        }
        smp.0[HOP_POINTER] = pointer + 1;
        if pointer < count {
            self.send_directed(smp.0[INITIAL_PATH + usize::from(pointer) + 1], &smp);
        } else if smp.0.be16(DR_DLID) != PERMISSIVE_LID {
            self.send_by_lid(smp.0.be16(DR_DLID), &smp);
        } else if self.answer_smp(arrival, &mut smp) {
            smp.0[DIRECTION] |= 0x80;
            self.route_back(smp);
        }
    }

    fn route_back(&mut self, mut smp: Mad) {
        let pointer = smp.0[HOP_POINTER];
        if pointer == 0 || pointer > smp.0[HOP_COUNT] + 1 {
            return;
        }
        smp.0[HOP_POINTER] = pointer - 1;
        if pointer > 1 {
            self.send_directed(smp.0[RETURN_PATH + usize::from(pointer) - 1], &smp);
        } else {
            self.send_by_lid(smp.0.be16(DR_SLID), &smp);
        }
    }

    /// Turns a request into its response. Returns whether there is one to send.
    fn answer_smp(&mut self, arrival: u8, smp: &mut Mad) -> bool {
        if smp.method() == method::TRAP_REPRESS && smp.transaction() == self.trap.transaction {
            self.trap.pending = None;
        }
        if !smp.is_request() || !self.node.admits(arrival, smp) {
            return false;
        }
        smp.respond(|smp| match smp.attribute() {
            attribute::SWITCH_INFO => self.tables.switch_info(smp.new_value()),
            attribute::LINEAR_FORWARDING => {
                self.tables.linear_block(smp.modifier(), smp.new_value())
            }
            attribute::MULTICAST_FORWARDING => {
                self.tables.multicast_block(smp.modifier(), smp.new_value())
            }
            _ => self.node.subnet_attribute(arrival, smp),
        });
        self.node.changes.clear();
        true
    }

    fn send_directed(&mut self, exit: u8, smp: &Mad) {
        if let Some(port) = self.node.find_port(exit.into()).filter(|_| exit != 0) {
            port.transmit(Datagram::smp(PERMISSIVE_LID, PERMISSIVE_LID).packet(&smp.0));
        }
    }

    fn send_by_lid(&mut self, dlid: u16, smp: &Mad) {
        let port = self.port(0);
        port.inbound
            .push(Datagram::smp(port.info.lid(), dlid).packet(&smp.0));
    }
}
