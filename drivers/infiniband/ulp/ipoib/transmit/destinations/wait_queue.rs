// SPDX-License-Identifier: GPL-2.0

//! The destinations that wait for a route, in the order in which packets last came for them.
//!
//! The newest is served first and the oldest gives way first, so what is left of a burst holds up
//! nobody who comes after it.

use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
};

/// A place in the [`WaitQueue`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ticket(u64);

/// Each ticket is in one of the trees.
pub(super) struct WaitQueue<K> {
    queued: RBTree<u64, K>,
    /// Those whose routes have been asked for.
    asked: RBTree<u64, K>,
    issued: u64,
}

impl<K> Default for WaitQueue<K> {
    fn default() -> Self {
        Self {
            queued: RBTree::new(),
            asked: RBTree::new(),
            issued: 0,
        }
    }
}

impl<K: Copy + PartialEq> WaitQueue<K> {
    pub(super) fn enter(&mut self, key: K) -> Result<Ticket> {
        self.issued += 1;
        let node = RBTreeNode::new(self.issued, key, GFP_ATOMIC | __GFP_NOWARN)?;
        self.queued.insert(node);
        Ok(Ticket(self.issued))
    }

    /// Makes `key` the newest, unless it has been asked for.
    pub(super) fn renew(&mut self, ticket: Ticket, key: K) -> Ticket {
        let Some(node) = self.queued.remove_node(&ticket.0) else {
            return ticket;
        };
        self.issued += 1;
        let node = node.into_reservation().into_node(self.issued, key);
        self.queued.insert(node);
        Ticket(self.issued)
    }

    /// Notes that a route is being asked for. Returns `false` if it was already.
    pub(super) fn ask(&mut self, ticket: Ticket) -> bool {
        let node = self.queued.remove_node(&ticket.0);
        node.map(|node| self.asked.insert(node)).is_some()
    }

    pub(super) fn ask_for_newest(&mut self) -> Option<K> {
        let newest = self.queued.cursor_back()?;
        let (&number, &key) = newest.current();
        self.ask(Ticket(number)).then_some(key)
    }

    pub(super) fn leave(&mut self, ticket: Ticket) {
        self.queued.remove(&ticket.0);
        self.asked.remove(&ticket.0);
    }

    pub(super) fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    /// The destination that is to give way to `except`. One whose answer is on its way is the last
    /// to.
    pub(super) fn oldest_but(&self, except: K) -> Option<K> {
        let all = Iterator::chain(self.queued.values(), self.asked.values());
        all.copied().find(|&key| key != except)
    }
}
