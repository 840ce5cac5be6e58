// SPDX-License-Identifier: GPL-2.0

//! The order in which an agent's held requests go out: in rounds, with one of each party in each.

use kernel::{prelude::*, rbtree::RBTree};

/// On whose behalf an agent asks, such as a user or a peer. The agent chooses the numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Party(pub u64);

/// A party's held requests.
struct Line {
    len: usize,
    last_round: u64,
}

#[derive(Default)]
pub(super) struct Turns {
    /// That of the request that went out last.
    round: u64,
    lines: RBTree<Party, Line>,
}

impl Turns {
    /// Returns the round of one more request of `party`.
    pub(super) fn join(&mut self, party: Party) -> Result<u64> {
        if let Some(line) = self.lines.get_mut(&party) {
            (line.len, line.last_round) = (line.len + 1, line.last_round + 1);
            return Ok(line.last_round);
        }
        let last_round = self.round + 1;
        self.lines
            .try_create_and_insert(party, Line { len: 1, last_round }, GFP_KERNEL)?;
        Ok(last_round)
    }

    /// A request of `party` is no longer held.
    pub(super) fn leave(&mut self, party: Party) {
        match self.lines.get_mut(&party) {
            Some(line) if line.len > 1 => line.len -= 1,
            _ => drop(self.lines.remove(&party)),
        }
    }

    /// The same, because its `round` has come.
    pub(super) fn serve(&mut self, party: Party, round: u64) {
        self.round = round;
        self.leave(party);
    }
}
