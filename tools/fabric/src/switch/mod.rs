// SPDX-License-Identifier: MIT OR Apache-2.0

//! The switch: forwarding by LID, with back-pressure.

mod management;
mod tables;

use std::time::Instant;

use self::{management::LinkTrap, tables::Tables};
use crate::{
    agent::{Identity, Node, NodeType},
    link::{Counter, PERMISSIVE_LID, Packet, Port, SDR_TO_FDR, capability, is_multicast},
};

/// The most ports that take a cable.
pub const MAX_PORTS: u8 = 126;

/// A locally administered identity, so that no tool takes it for a switch with vendor extensions.
const IDENTITY: Identity = Identity {
    node_type: NodeType::Switch,
    guid: 0x0200_1b00_0000_0001,
    vendor: 0x02_001b,
    device: 1,
    revision: 1,
};

/// A bit for each port.
type PortSet = u128;

pub struct Switch {
    node: Node,
    tables: Tables,
    trap: LinkTrap,
}

impl Switch {
    /// The main switch.
    pub fn new(ports: u8) -> Self {
        Self::with_identity(IDENTITY, "Ironband switch", ports)
    }

    /// One of those below it, counted from 1.
    pub fn leaf(number: u8, ports: u8) -> Self {
        let identity = Identity {
            guid: IDENTITY.guid + u64::from(number),
            ..IDENTITY
        };
        Self::with_identity(identity, &format!("Ironband leaf {number}"), ports)
    }

    fn with_identity(identity: Identity, description: &str, ports: u8) -> Self {
        let capabilities =
            capability::TRAPS | capability::SL_MAPPING | capability::SYSTEM_IMAGE_GUID;
        let mut all = vec![Port::internal(identity.guid, capabilities)];
        all.extend((0..ports).map(|_| {
            let mut port = Port::new(identity.guid, 0);
            port.open = true;
            port.info.set_speeds(SDR_TO_FDR);
            // Only port 0 has capabilities.
            port.info.set_capabilities(0);
            port
        }));
        Self {
            node: Node::new(identity, description, all),
            tables: Tables::new(),
            trap: LinkTrap::default(),
        }
    }

    pub fn port(&mut self, number: u8) -> &mut Port {
        self.node.port(number)
    }

    /// Whether a subnet manager has found the switch.
    pub fn is_managed(&self) -> bool {
        self.node.ports[0].info.sm_lid() != 0
    }

    /// Forwards all that can move. Returns whether anything did.
    pub fn run(&mut self, now: Instant) -> bool {
        for number in 1..=self.node.port_count() {
            if self.port(number).take_link_change() {
                self.tables.port_state_changed = true;
                self.trap.raise(now);
            }
        }
        let mut moved = self.send_due_trap(now);
        // A packet from each port in turn, so that no sender starves another.
        while (0..=self.node.port_count()).fold(false, |any, number| self.forward_one(number) | any)
        {
            moved = true;
        }
        moved
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.trap.due()
    }

    /// What the switch itself sends enters through port 0.
    fn forward_one(&mut self, arrival: u8) -> bool {
        let inbound = &mut self.port(arrival).inbound;
        let Some(packet) = inbound
            .management
            .pop_front()
            .or_else(|| inbound.data.pop_front())
        else {
            return false;
        };
        let exits = self.route(arrival, &packet);
        if !packet.is_management()
            && members(exits).any(|exit| !self.port(exit).outbound.has_room())
        {
            self.port(arrival).inbound.data.push_front(packet);
            return false;
        }
        if exits == 0 && !is_multicast(packet.dlid()) {
            self.port(arrival).counters.count(Counter::RelayErrors);
        }
        let mut exits = members(exits);
        if let Some(first) = exits.next() {
            for exit in exits {
                self.deliver(arrival, exit, packet.clone());
            }
            self.deliver(arrival, first, packet);
        }
        true
    }

    fn deliver(&mut self, arrival: u8, exit: u8, packet: Packet) {
        match exit {
            0 => self.manage(arrival, &packet),
            _ => self.port(exit).transmit(packet),
        }
    }

    fn route(&mut self, arrival: u8, packet: &Packet) -> PortSet {
        let dlid = packet.dlid();
        let exits = if dlid == PERMISSIVE_LID {
            packet.is_management().into()
        } else if self.port(0).has_lid(dlid) {
            1
        } else if is_multicast(dlid) {
            self.tables.multicast(dlid)
        } else {
            self.tables.unicast(dlid)
        };
        let existing = PortSet::MAX >> (127 - self.node.port_count());
        exits & existing & !(1 << arrival)
    }
}

fn members(mut set: PortSet) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as u8)?;
        set &= set - 1;
        Some(lowest)
    })
}
