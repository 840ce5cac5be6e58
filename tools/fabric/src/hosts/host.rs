// SPDX-License-Identifier: MIT OR Apache-2.0

//! One light host: a port, and what answers behind it.

use std::time::Instant;

use super::{
    host_address,
    ipoib::{self, Interface},
    membership::Membership,
};
use crate::{
    agent::{Change, Identity, Mad, Node, NodeType, class, directed},
    control::PortState,
    link::{Datagram, MULTICAST_QPN, PERMISSIVE_LID, Packet, Port, capability},
};

/// Locally administered, as the switches' are. A host's number is in the third and second byte.
const GUIDS: u64 = 0x0200_1b00_0100_0000;
const PORT: u8 = 1;

pub struct Host {
    number: u16,
    node: Node,
    membership: Membership,
}

impl Host {
    pub fn new(number: u16) -> Self {
        let identity = Identity {
            node_type: NodeType::Adapter,
            guid: GUIDS | (u64::from(number) << 8),
            vendor: 0x02_001b,
            device: 2,
            revision: 1,
        };
        let capabilities = capability::SYSTEM_IMAGE_GUID | capability::CLIENT_REREGISTER;
        let mut port = Port::new(identity.guid + u64::from(PORT), capabilities);
        port.open = true;
        Self {
            number,
            node: Node::new(identity, &format!("Ironband host {number}"), vec![port]),
            membership: Membership::default(),
        }
    }

    pub fn port(&mut self) -> &mut Port {
        self.node.port(PORT)
    }

    pub fn has_joined(&self) -> bool {
        self.membership.qkey().is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.membership.deadline()
    }

    /// Answers what has come, as far as there is room. Returns whether it did anything.
    pub fn run(&mut self, now: Instant) -> bool {
        let mut has_worked = false;
        while let Some(packet) = self.next_packet() {
            has_worked = true;
            let answer = packet
                .datagram()
                .and_then(|(headers, payload)| self.answer(headers, payload));
            answer
                .into_iter()
                .for_each(|answer| self.port().transmit(answer));
        }
        let port = self.node.port(PORT);
        if port.state() != PortState::Active {
            self.membership.forget();
        } else if let Some(join) = self.membership.ask_if_due(port, now) {
            port.transmit(join);
            has_worked = true;
        }
        has_worked
    }

    fn next_packet(&mut self) -> Option<Packet> {
        let Port {
            inbound, outbound, ..
        } = self.port();
        let data = || outbound.has_room().then(|| inbound.data.pop_front())?;
        inbound.management.pop_front().or_else(data)
    }

    fn answer(&mut self, headers: Datagram, payload: &[u8]) -> Option<Packet> {
        match headers.destination_qp {
            0 => self.answer_smp(headers, Mad::from_payload(payload)?),
            1 => self.answer_mad(headers, Mad::from_payload(payload)?),
            ipoib::QPN | MULTICAST_QPN => self.answer_ipoib(headers, payload),
            _ => None,
        }
    }

    fn answer_smp(&mut self, headers: Datagram, mut smp: Mad) -> Option<Packet> {
        let is_directed = smp.class() == class::DIRECTED_ROUTE;
        if !smp.is_smp() || !smp.is_request() || !self.node.admits(PORT, &smp) {
            return None;
        }
        if is_directed {
            let hops = smp.0[directed::HOP_COUNT];
            if hops != smp.0[directed::HOP_POINTER] || hops > directed::MAX_HOPS {
                return None;
            }
            smp.0[directed::RETURN_PATH + usize::from(hops)] = PORT;
        }
        smp.respond(|smp| self.node.subnet_attribute(PORT, smp));
        for (_, change) in self.node.changes.drain(..) {
            if matches!(
                change,
                Change::Info {
                    reregister: true,
                    ..
                }
            ) {
                self.membership.forget();
            }
        }
        let route = if is_directed {
            smp.0[directed::DIRECTION] |= 0x80;
            Datagram::smp(PERMISSIVE_LID, PERMISSIVE_LID)
        } else {
            Datagram::smp(self.port().info.lid(), headers.slid)
        };
        Some(route.packet(&smp.0))
    }

    fn answer_mad(&mut self, headers: Datagram, mut mad: Mad) -> Option<Packet> {
        if mad.class() != class::PERFORMANCE || !mad.is_request() {
            self.membership.take_answer(&mad);
            return None;
        }
        mad.respond(|request| self.node.performance_attribute(PORT, request));
        Some(headers.reversed().packet(&mad.0))
    }

    fn answer_ipoib(&mut self, headers: Datagram, frame: &[u8]) -> Option<Packet> {
        if self.membership.qkey() != Some(headers.qkey) {
            return None;
        }
        let interface = Interface {
            address: host_address(self.number),
            gid: self.port().gid(0)?,
        };
        let answer = interface.answer(frame)?;
        let route = Datagram {
            slid: self.port().info.lid(),
            source_qp: ipoib::QPN,
            grh: None,
            ..headers.reversed()
        };
        Some(route.packet(&answer))
    }
}
