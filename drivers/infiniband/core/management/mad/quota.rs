// SPDX-License-Identifier: GPL-2.0

//! How agents, their tenants and peers share a bounded store.

use super::{spare_node::SpareNode, Tenant};
use ib_wire::Lid;
use kernel::{prelude::*, rbtree::RBTree};

/// Who is charged for something.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum QuotaOwner {
    Agent(u32),
    Peer(Lid),
    Tenant(Tenant),
}

/// Each owner may have half of what the others leave, so there is always room for one more.
pub(super) struct Quota {
    free: usize,
    held: RBTree<QuotaOwner, usize>,
    spare: SpareNode<QuotaOwner, usize>,
}

impl Quota {
    /// An owner who is alone may have `share`, and all together twice that.
    pub(super) fn new(share: usize) -> Self {
        Self {
            free: 2 * share,
            held: RBTree::new(),
            spare: SpareNode::NONE,
        }
    }

    /// Fails with `ENOMEM` if `owner` would have more than its share.
    pub(super) fn charge(&mut self, owner: QuotaOwner, amount: usize) -> Result {
        let free = self.free.checked_sub(amount).ok_or(ENOMEM)?;
        match self.held.get_mut(&owner) {
            Some(held) if *held + amount <= free => *held += amount,
            None if amount == 0 => {}
            None if amount <= free => {
                self.held
                    .insert(self.spare.take()?.into_node(owner, amount));
            }
            _ => return Err(ENOMEM),
        }
        self.free = free;
        Ok(())
    }

    pub(super) fn uncharge(&mut self, owner: QuotaOwner, amount: usize) {
        let Some(mut held) = self.held.find_mut(&owner) else {
            return;
        };
        *held.get_mut() -= amount;
        self.free += amount;
        if *held.get() == 0 {
            self.spare.keep(Some(held.remove_node()));
        }
    }
}
