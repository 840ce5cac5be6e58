// SPDX-License-Identifier: MIT OR Apache-2.0

//! The management agents that cards and switches have in common.

mod mad;
mod pma;
mod sma;

pub use mad::{Mad, Status, attribute, class, directed, method};
pub use sma::Change;

use crate::link::Port;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeType {
    Adapter = 1,
    Switch = 2,
}

/// What NodeInfo says of a node.
#[derive(Clone, Copy)]
pub struct Identity {
    pub node_type: NodeType,
    pub guid: u64,
    pub vendor: u32,
    pub device: u16,
    pub revision: u8,
}

/// A card or switch as the subnet manager sees it.
pub struct Node {
    pub identity: Identity,
    pub description: [u8; 64],
    /// A switch's start with port 0, a card's with port 1.
    pub ports: Vec<Port>,
    /// What Sets have changed, by port number, until the owner takes it.
    pub changes: Vec<(u8, Change)>,
}

impl Node {
    pub fn new(identity: Identity, description: &str, ports: Vec<Port>) -> Self {
        let mut text = description.bytes();
        let description = std::array::from_fn(|_| text.next().unwrap_or(0));
        Self {
            identity,
            description,
            ports,
            changes: Vec::new(),
        }
    }

    fn is_switch(&self) -> bool {
        self.identity.node_type == NodeType::Switch
    }

    /// The number of ports that take a cable.
    pub fn port_count(&self) -> u8 {
        self.ports.len() as u8 - u8::from(self.is_switch())
    }

    /// Looks up a port whose number comes from outside.
    pub fn find_port(&mut self, number: u32) -> Option<&mut Port> {
        let index = number.checked_sub((!self.is_switch()).into())?;
        self.ports.get_mut(index as usize)
    }

    /// A port whose number has been checked.
    pub fn port(&mut self, number: u8) -> &mut Port {
        let index = number - u8::from(!self.is_switch());
        &mut self.ports[usize::from(index)]
    }

    /// The port that holds the LID, GUID and keys for what arrives on `arrival`.
    fn end_port(&self, arrival: u8) -> u8 {
        if self.is_switch() { 0 } else { arrival }
    }
}
