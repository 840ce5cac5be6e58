// SPDX-License-Identifier: GPL-2.0

//! Datagrams that wait for room in a send queue, or for the port's own agents.

use super::{Destination, Interface, SendId};
use ib_wire::{
    mad::{Class, Header, Mad},
    smp::{NextHop, Smp},
};
use kernel::{prelude::*, rbtree::RBTree};

/// The most datagrams that wait for one exit.
const MAX_WAITING: usize = 65_536;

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

#[derive(Default)]
struct Queue {
    packets: RBTree<u64, (Mad, Label)>,
    len: usize,
}

#[derive(Default)]
pub(super) struct Outbox {
    subnet: Queue,
    general: Queue,
    local: Queue,
    pushed: u64,
}

impl Outbox {
    fn queue(&mut self, exit: Exit) -> &mut Queue {
        match exit {
            Exit::Wire(Interface::Subnet) => &mut self.subnet,
            Exit::Wire(Interface::General) => &mut self.general,
            Exit::Local => &mut self.local,
        }
    }

    /// Queues a datagram. Fails with `EINVAL` for a bad directed route, and `ENOMEM` when full.
    pub(super) fn push(
        &mut self,
        interface: Interface,
        mut mad: Mad,
        to: &Destination,
        owner: Option<SendId>,
    ) -> Result {
        let exit = Exit::route(&mut mad, interface, to)?;
        if self.queue(exit).len >= MAX_WAITING {
            return Err(ENOMEM);
        }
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
        let queue = self.queue(exit);
        queue
            .packets
            .try_create_and_insert(label.serial, (mad, label), GFP_KERNEL)?;
        queue.len += 1;
        Ok(())
    }

    pub(super) fn pop(&mut self, exit: Exit) -> Option<(Mad, Label)> {
        let queue = self.queue(exit);
        let (_, oldest) = queue.packets.cursor_front_mut()?.remove_current();
        queue.len -= 1;
        Some(oldest.to_key_value().1)
    }

    pub(super) fn is_empty(&mut self, exit: Exit) -> bool {
        self.queue(exit).len == 0
    }
}
