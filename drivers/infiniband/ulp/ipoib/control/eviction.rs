// SPDX-License-Identifier: GPL-2.0

//! Whose connection makes room for a new one.

use ib_wire::Lid;
use kernel::prelude::*;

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
        let mut sorted = KVVec::with_capacity(holders.len(), GFP_KERNEL)?;
        for peer in holders {
            sorted.push(peer, GFP_KERNEL)?;
        }
        sorted.sort_unstable();
        let largest = sorted
            .chunk_by(Lid::eq)
            .max_by_key(|held| (held.len(), held[0] == newcomer));
        Ok(largest.map(|held| held[0]))
    }
}
