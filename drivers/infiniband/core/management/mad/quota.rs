// SPDX-License-Identifier: GPL-2.0

//! How agents, their tenants and peers share a bounded store.

use super::Tenant;
use ib_wire::Lid;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
};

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
    /// Mostly one owner comes and goes with each MAD.
    spare: Option<RBTreeNodeReservation<QuotaOwner, usize>>,
}

impl Quota {
    /// An owner who is alone may have `share`, and all together twice that.
    pub(super) fn new(share: usize) -> Self {
        Self {
            free: 2 * share,
            held: RBTree::new(),
            spare: None,
        }
    }

    /// Fails with `ENOMEM` if `owner` would have more than its share.
    pub(super) fn charge(&mut self, owner: QuotaOwner, amount: usize) -> Result {
        let free = self.free.checked_sub(amount).ok_or(ENOMEM)?;
        match self.held.get_mut(&owner) {
            Some(held) if *held + amount <= free => *held += amount,
            None if amount == 0 => {}
            None if amount <= free => {
                let new = || RBTreeNodeReservation::new(GFP_KERNEL);
                let node = self.spare.take().map_or_else(new, Ok)?;
                self.held.insert(node.into_node(owner, amount));
            }
            _ => return Err(ENOMEM),
        }
        self.free = free;
        Ok(())
    }

    pub(super) fn uncharge(&mut self, owner: QuotaOwner, amount: usize) {
        let Some(held) = self.held.get_mut(&owner) else {
            return;
        };
        *held -= amount;
        self.free += amount;
        if *held == 0 {
            self.spare = self
                .held
                .remove_node(&owner)
                .map(|it| it.into_reservation());
        }
    }
}
