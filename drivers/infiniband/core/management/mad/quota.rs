// SPDX-License-Identifier: GPL-2.0

//! How agents, their parties and peers share a bounded store.

use super::Party;
use ib_wire::Lid;
use kernel::{prelude::*, rbtree::RBTree};

/// Who is charged for something.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    Agent(u32),
    Peer(Lid),
    Party(Party),
}

/// Each holder may have half of what the others leave, so there is always room for one more.
pub(super) struct Shares {
    free: usize,
    held: RBTree<Holder, usize>,
}

impl Shares {
    /// A holder who is alone may have `share`, and all together twice that.
    pub(super) fn new(share: usize) -> Self {
        Self {
            free: 2 * share,
            held: RBTree::new(),
        }
    }

    /// Fails with `ENOMEM` if `holder` would have more than its share.
    pub(super) fn take(&mut self, holder: Holder, amount: usize) -> Result {
        let free = self.free.checked_sub(amount).ok_or(ENOMEM)?;
        match self.held.get_mut(&holder) {
            Some(held) if *held + amount <= free => *held += amount,
            None if amount == 0 => {}
            None if amount <= free => {
                self.held
                    .try_create_and_insert(holder, amount, GFP_KERNEL)?;
            }
            _ => return Err(ENOMEM),
        }
        self.free = free;
        Ok(())
    }

    pub(super) fn give_back(&mut self, holder: Holder, amount: usize) {
        let Some(held) = self.held.get_mut(&holder) else {
            return;
        };
        *held -= amount;
        self.free += amount;
        if *held == 0 {
            self.held.remove(&holder);
        }
    }
}
