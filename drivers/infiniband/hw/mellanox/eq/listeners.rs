// SPDX-License-Identifier: GPL-2.0

//! The CQs of an EQ, and which of them are still to hear of an event.

use crate::cq::CqEvents;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::Arc,
};

/// How many events an interrupt passes on before those of programs have to wait.
const PROMPT_EVENTS: u32 = 16;
/// How many of those that wait are passed on at a time.
const BATCH: u32 = 64;

pub(super) type Node = RBTreeNode<u32, Arc<CqEvents>>;

/// CQs by number. Each is in one of the two trees, so that deferring its event allocates nothing.
pub(super) struct Listeners {
    idle: RBTree<u32, Arc<CqEvents>>,
    deferred: RBTree<u32, Arc<CqEvents>>,
    /// One of `idle`: that of the last event, which is likely to have the next too.
    recent: Option<(u32, Arc<CqEvents>)>,
    /// Where in `deferred` the next batch starts, so that busy CQs cannot keep others waiting.
    turn: u32,
    /// How many more CQs the EQ can take. Each has one event under way at most.
    room: u32,
}

impl Listeners {
    pub(super) fn new(room: u32) -> Self {
        Self {
            idle: RBTree::new(),
            deferred: RBTree::new(),
            recent: None,
            turn: 0,
            room,
        }
    }

    /// Gives `cq` back if there is no room for it.
    pub(super) fn add(&mut self, cq: Node) -> Result<(), Node> {
        let Some(room) = self.room.checked_sub(1) else {
            return Err(cq);
        };
        self.room = room;
        self.idle.insert(cq);
        Ok(())
    }

    pub(super) fn remove(&mut self, cq: u32) -> Option<Node> {
        self.room += 1;
        self.recent = None;
        self.idle
            .remove_node(&cq)
            .or_else(|| self.deferred.remove_node(&cq))
    }

    /// Takes an event of `cq`, which is the `nth` of its interrupt.
    #[inline]
    pub(super) fn on_event(&mut self, cq: u32, nth: u32) {
        if !matches!(self.recent, Some((last, _)) if last == cq) {
            self.recent = self.idle.get(&cq).map(|events| (cq, events.clone()));
        }
        match &self.recent {
            Some((_, events)) if nth > PROMPT_EVENTS && events.may_wait => self.defer(cq),
            Some((_, events)) => events.raise(),
            None => {}
        }
    }

    #[cold]
    fn defer(&mut self, cq: u32) {
        self.recent = None;
        if let Some(node) = self.idle.remove_node(&cq) {
            self.deferred.insert(node);
        }
    }

    #[inline]
    pub(super) fn are_behind(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// Passes on some of the events that were deferred.
    pub(super) fn catch_up(&mut self) {
        for _ in 0..BATCH {
            let next = self.deferred.cursor_lower_bound(&self.turn);
            let Some(next) = next.or_else(|| self.deferred.cursor_front()) else {
                return;
            };
            let (&cq, events) = next.current();
            events.raise();
            self.turn = cq + 1;
            if let Some(node) = self.deferred.remove_node(&cq) {
                self.idle.insert(node);
            }
        }
    }
}
