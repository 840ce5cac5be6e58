// SPDX-License-Identifier: GPL-2.0

//! Which of an agent's paced requests are out, and the order in which the held ones follow.
//!
//! Only a window of requests is out. Room in it goes to one request of each tenant in each round.
//! A tenant that has none out needs no room, so nobody waits for answers to others' requests.

use super::{spare_node::SpareNode, SendId};
use kernel::{prelude::*, rbtree::RBTree};

/// On whose behalf an agent asks, such as a user or a peer. The agent chooses the numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tenant(pub u64);

/// A tenant that has requests.
struct TenantQueue {
    outstanding: usize,
    last_round: u64,
}

pub(super) struct RoundRobin {
    window: usize,
    /// How many requests are out.
    outstanding: usize,
    /// That of the request that entered the window last.
    round: u64,
    queues: RBTree<Tenant, TenantQueue>,
    spare: SpareNode<Tenant, TenantQueue>,
    /// By tenant and round.
    held: RBTree<(Tenant, u64), SendId>,
}

impl RoundRobin {
    pub(super) fn new(window: usize) -> Self {
        Self {
            window,
            outstanding: 0,
            round: 0,
            queues: RBTree::new(),
            spare: SpareNode::NONE,
            held: RBTree::new(),
        }
    }

    fn is_window_open(&self) -> bool {
        self.outstanding < self.window
    }

    /// Whether a request is held, and there is room for it.
    pub(super) fn may_release(&self) -> bool {
        self.is_window_open() && !self.held.is_empty()
    }

    fn first_held(&self, tenant: Tenant) -> Option<SendId> {
        let cursor = self.held.cursor_lower_bound(&(tenant, 0))?;
        let (&(owner, _), &id) = cursor.current();
        (owner == tenant).then_some(id)
    }

    /// Returns the round that a new request is held for, or counts it as out.
    pub(super) fn join(&mut self, tenant: Tenant, id: SendId) -> Result<Option<u64>> {
        let (is_window_open, is_first) = (self.is_window_open(), self.first_held(tenant).is_none());
        match self.queues.get_mut(&tenant) {
            Some(queue) if is_window_open => queue.outstanding += 1,
            Some(queue) => {
                let round = 1 + if is_first {
                    self.round
                } else {
                    queue.last_round
                };
                self.held
                    .try_create_and_insert((tenant, round), id, GFP_KERNEL)?;
                queue.last_round = round;
                return Ok(Some(round));
            }
            None => {
                let queue = TenantQueue {
                    outstanding: 1,
                    last_round: 0,
                };
                self.queues
                    .insert(self.spare.take()?.into_node(tenant, queue));
            }
        }
        self.outstanding += 1;
        Ok(None)
    }

    /// A held request has been withdrawn.
    pub(super) fn leave(&mut self, tenant: Tenant, round: u64) {
        self.held.remove(&(tenant, round));
    }

    /// A held request goes out.
    pub(super) fn serve(&mut self, tenant: Tenant, round: u64) {
        self.leave(tenant, round);
        if let Some(queue) = self.queues.get_mut(&tenant) {
            // A tenant's only request goes out of turn.
            if queue.outstanding > 0 {
                self.round = round;
            }
            queue.outstanding += 1;
            self.outstanding += 1;
        }
    }

    /// A request is no longer out. If it was its tenant's last, returns the one that must follow.
    pub(super) fn finish(&mut self, tenant: Tenant) -> Option<SendId> {
        let queue = self.queues.get_mut(&tenant)?;
        queue.outstanding -= 1;
        self.outstanding -= 1;
        if queue.outstanding > 0 {
            return None;
        }
        let next = self.first_held(tenant);
        if next.is_none() {
            self.spare.keep(self.queues.remove_node(&tenant));
        }
        next
    }
}
