// SPDX-License-Identifier: GPL-2.0

//! Which of an agent's paced requests are out, and the order in which the held ones follow.
//!
//! Places go round, to one request of each party in each round. A party that has none out needs no
//! place, so nobody waits for answers that only others have asked for.

use super::SendId;
use kernel::{prelude::*, rbtree::RBTree};

/// On whose behalf an agent asks, such as a user or a peer. The agent chooses the numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Party(pub u64);

/// A party that has requests.
struct Line {
    asking: usize,
    last_round: u64,
}

pub(super) struct Turns {
    places: usize,
    /// How many requests are out.
    asking: usize,
    /// That of the request that got a place last.
    round: u64,
    lines: RBTree<Party, Line>,
    /// By party and round.
    held: RBTree<(Party, u64), SendId>,
}

impl Turns {
    pub(super) fn new(places: usize) -> Self {
        Self {
            places,
            asking: 0,
            round: 0,
            lines: RBTree::new(),
            held: RBTree::new(),
        }
    }

    pub(super) fn has_place(&self) -> bool {
        self.asking < self.places
    }

    fn first_held(&self, party: Party) -> Option<SendId> {
        let cursor = self.held.cursor_lower_bound(&(party, 0))?;
        let (&(owner, _), &id) = cursor.current();
        (owner == party).then_some(id)
    }

    /// Returns the round that a new request is held for, or counts it as out.
    pub(super) fn join(&mut self, party: Party, id: SendId) -> Result<Option<u64>> {
        let (has_place, is_first) = (self.has_place(), self.first_held(party).is_none());
        match self.lines.get_mut(&party) {
            Some(line) if has_place => line.asking += 1,
            Some(line) => {
                let round = 1 + if is_first {
                    self.round
                } else {
                    line.last_round
                };
                self.held
                    .try_create_and_insert((party, round), id, GFP_KERNEL)?;
                line.last_round = round;
                return Ok(Some(round));
            }
            None => {
                let (asking, last_round) = (1, 0);
                self.lines
                    .try_create_and_insert(party, Line { asking, last_round }, GFP_KERNEL)?;
            }
        }
        self.asking += 1;
        Ok(None)
    }

    /// A held request has been withdrawn.
    pub(super) fn leave(&mut self, party: Party, round: u64) {
        self.held.remove(&(party, round));
    }

    /// A held request goes out.
    pub(super) fn serve(&mut self, party: Party, round: u64) {
        self.leave(party, round);
        if let Some(line) = self.lines.get_mut(&party) {
            // A party's only request goes out of turn.
            if line.asking > 0 {
                self.round = round;
            }
            line.asking += 1;
            self.asking += 1;
        }
    }

    /// A request is no longer out. If it was its party's last, returns the one that must follow.
    pub(super) fn finish(&mut self, party: Party) -> Option<SendId> {
        let line = self.lines.get_mut(&party)?;
        line.asking -= 1;
        self.asking -= 1;
        if line.asking > 0 {
            return None;
        }
        let next = self.first_held(party);
        if next.is_none() {
            self.lines.remove(&party);
        }
        next
    }
}
