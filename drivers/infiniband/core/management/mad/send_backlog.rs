// SPDX-License-Identifier: GPL-2.0

//! Datagrams that wait for room in a send queue, or for the port's own agents.

use super::{
    quota::{Holder, Shares},
    Destination, Interface, SendId,
};
use ib_wire::{
    mad::{Class, Header, Mad},
    smp::{NextHop, Smp},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
};

/// A way out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    Wire(Interface),
    /// For a directed route that ends where it starts.
    Local,
}

impl Exit {
    /// Chooses the exit for `mad`, and takes the first step of a directed route.
    pub(super) fn route(mad: &mut Mad, interface: Interface, to: &Destination) -> Result<Self> {
        if Header::of(mad).class != Class::SM_DIRECTED {
            return Ok(Self::Wire(interface));
        }
        match Smp::of_mut(mad).depart(to.address.port) {
            Ok(NextHop::Wire) => Ok(Self::Wire(interface)),
            Ok(NextHop::Local) => Ok(Self::Local),
            Err(_) => Err(EINVAL),
        }
    }
}

/// What travels with a datagram until it has left.
#[derive(Clone, Copy)]
pub(super) struct Label {
    pub(super) to: Destination,
    /// The send that waits for it to leave.
    pub(super) owner: Option<SendId>,
    /// Its place in the queue.
    serial: u64,
}

impl Label {
    /// What no send owns is an answer, which its peer has caused.
    fn holder(&self) -> Holder {
        self.owner
            .map_or(Holder::Peer(self.to.lid()), |id| Holder::Agent(id.agent))
    }
}

struct Queue {
    packets: RBTree<u64, (Mad, Label)>,
    places: Shares,
}

pub(super) struct Outbox {
    subnet: Queue,
    general: Queue,
    local: Queue,
    pushed: u64,
}

impl Outbox {
    /// At each exit, one agent or the answers to one peer may have `share` datagrams waiting.
    pub(super) fn new(share: usize) -> Self {
        let queue = || Queue {
            packets: RBTree::new(),
            places: Shares::new(share),
        };
        Self {
            subnet: queue(),
            general: queue(),
            local: queue(),
            pushed: 0,
        }
    }

    fn queue(&mut self, exit: Exit) -> &mut Queue {
        match exit {
            Exit::Wire(Interface::Subnet) => &mut self.subnet,
            Exit::Wire(Interface::General) => &mut self.general,
            Exit::Local => &mut self.local,
        }
    }

    /// Queues a datagram. Fails with `EINVAL` for a bad directed route, and `ENOMEM` past a share.
    pub(super) fn push(
        &mut self,
        interface: Interface,
        mut mad: Mad,
        to: &Destination,
        owner: Option<SendId>,
    ) -> Result {
        let exit = Exit::route(&mut mad, interface, to)?;
        self.pushed += 1;
        let (to, serial) = (*to, self.pushed);
        self.put_back(exit, mad, Label { to, owner, serial })
    }

    /// Queues a datagram of the core's own. If it cannot, that is a loss like one on the wire.
    pub(super) fn reply(&mut self, mad: Mad, to: &Destination) {
        let _ = self.push(Interface::of(Header::of(&mad).class), mad, to, None);
    }

    /// Returns a datagram that could not leave to the place that it had.
    pub(super) fn put_back(&mut self, exit: Exit, mad: Mad, label: Label) -> Result {
        let node = RBTreeNode::new(label.serial, (mad, label), GFP_KERNEL)?;
        let queue = self.queue(exit);
        queue.places.take(label.holder(), 1)?;
        queue.packets.insert(node);
        Ok(())
    }

    pub(super) fn pop(&mut self, exit: Exit) -> Option<(Mad, Label)> {
        let queue = self.queue(exit);
        let (_, oldest) = queue.packets.cursor_front_mut()?.remove_current();
        let (_, (mad, label)) = oldest.to_key_value();
        queue.places.give_back(label.holder(), 1);
        Some((mad, label))
    }

    pub(super) fn is_empty(&mut self, exit: Exit) -> bool {
        self.queue(exit).packets.is_empty()
    }
}
