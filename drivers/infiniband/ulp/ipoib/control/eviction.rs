// SPDX-License-Identifier: GPL-2.0

//! Whose connection makes room for a new one.

use ib_wire::Lid;
use kernel::{prelude::*, rbtree::RBTree};

/// How many connections an interface accepts.
pub(crate) struct Limits {
    pub(crate) of_peer: usize,
    pub(crate) total: usize,
}

impl Limits {
    /// Returns the peer that must lose a connection before `newcomer` gets one more. `holders` has
    /// the peer of each connection. Sleeps.
    pub(crate) fn loser(
        &self,
        holders: impl ExactSizeIterator<Item = Lid> + Clone,
        newcomer: Lid,
    ) -> Result<Option<Lid>> {
        let own = holders.clone().filter(|&peer| peer == newcomer).count();
        if own >= self.of_peer {
            return Ok(Some(newcomer));
        }
        if holders.len() < self.total {
            return Ok(None);
        }
        let mut counts = RBTree::new();
        for peer in holders {
            match counts.get_mut(&peer) {
                Some(count) => *count += 1,
                None => drop(counts.try_create_and_insert(peer, 1usize, GFP_KERNEL)?),
            }
        }
        let largest = counts
            .iter()
            .max_by_key(|&(&peer, &count)| (count, peer == newcomer));
        Ok(largest.map(|(&peer, _)| peer))
    }
}
