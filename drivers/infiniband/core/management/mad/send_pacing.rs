// SPDX-License-Identifier: GPL-2.0

//! The order in which an agent's held requests go out: round robin among their tenants.

use kernel::{prelude::*, rbtree::RBTree};

/// On whose behalf an agent asks, such as a user or a peer. The agent chooses the numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tenant(pub u64);

/// A tenant's held requests.
struct TenantQueue {
    len: usize,
    last_round: u64,
}

#[derive(Default)]
pub(super) struct RoundRobin {
    /// The round of the request that went out last.
    round: u64,
    queues: RBTree<Tenant, TenantQueue>,
}

impl RoundRobin {
    /// Returns the round of one more request of `tenant`.
    pub(super) fn join(&mut self, tenant: Tenant) -> Result<u64> {
        if let Some(queue) = self.queues.get_mut(&tenant) {
            queue.len += 1;
            queue.last_round += 1;
            return Ok(queue.last_round);
        }
        let last_round = self.round + 1;
        self.queues.try_create_and_insert(
            tenant,
            TenantQueue { len: 1, last_round },
            GFP_KERNEL,
        )?;
        Ok(last_round)
    }

    /// A request of `tenant` is no longer held.
    pub(super) fn leave(&mut self, tenant: Tenant) {
        match self.queues.get_mut(&tenant) {
            Some(queue) if queue.len > 1 => queue.len -= 1,
            _ => drop(self.queues.remove(&tenant)),
        }
    }

    /// A request of `tenant` goes out, because its `round` has come.
    pub(super) fn serve(&mut self, tenant: Tenant, round: u64) {
        self.round = round;
        self.leave(tenant);
    }
}
