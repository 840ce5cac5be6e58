// SPDX-License-Identifier: GPL-2.0

//! The routes to where packets go, and the packets that wait for one.
//!
//! The table asks for routes and is told the answers. It does no I/O and reads no clock.

use crate::address::Peer;
use core::mem;
use ib_wire::Gid;
use kernel::{prelude::*, rbtree::RBTreeNode, time::Delta};
use kernel_ext::net::{SkBuff, SkbQueue};

mod entries;

use entries::Entries;

const MAX_DESTINATIONS: usize = 16384;

/// How many packets may wait for one route, which lets the largest datagram's fragments through.
pub(crate) const MAX_HELD_EACH: usize = 64;

/// How many packets may wait in all.
pub(crate) const MAX_HELD: usize = 1024;

/// How long after a failure a route is not asked for.
pub(crate) const HOLD_OFF: Delta = Delta::from_secs(1);

/// A probe that follows another this soon means that the first was lost.
pub(crate) const PROBE_REPEAT: Delta = Delta::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The route is believed right.
    Current,
    /// An answer is to come. Meanwhile the old route serves, if there is one.
    Asked,
    /// The next packet asks, though no sooner than this.
    Doubtful(Delta),
}

struct Destination<R> {
    route: Option<R>,
    state: State,
    /// Since the last sweep.
    was_used: bool,
    last_probe: Option<Delta>,
    /// Empty unless the state is `Asked`, and there is no route.
    held: SkbQueue,
}

/// What has become of a packet.
pub(crate) enum Verdict<'a, R> {
    Send(&'a R, SkBuff),
    Held,
    Dropped,
}

/// Why no route was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The subnet manager was not reached, so the old route is still the best guess.
    Unanswered,
    /// There is none.
    Unreachable,
}

/// Holds up to `LIMIT` destinations, whose routes are of type `R`.
pub(crate) struct Destinations<K: Key, R, const LIMIT: usize = MAX_DESTINATIONS> {
    entries: Entries<K::Sorted, R>,
    len: usize,
    /// Names each entry once at most.
    requests: KVec<K>,
    /// Packets whose route has come.
    released: SkbQueue,
    /// The packets in `released` and in the entries.
    held: usize,
}

impl<K: Key, R, const LIMIT: usize> Default for Destinations<K, R, LIMIT> {
    fn default() -> Self {
        Self {
            entries: Entries::default(),
            len: 0,
            requests: KVec::new(),
            released: SkbQueue::default(),
            held: 0,
        }
    }
}

/// What names a destination.
pub(crate) trait Key: Copy {
    /// The same as integers, which compare without a call.
    type Sorted: Ord + Copy + Default;

    fn sorted(self) -> Self::Sorted;
}

impl Key for Gid {
    type Sorted = u128;

    #[inline]
    fn sorted(self) -> u128 {
        u128::from_ne_bytes(self.0)
    }
}

impl Key for Peer {
    type Sorted = (u128, u32);

    #[inline]
    fn sorted(self) -> Self::Sorted {
        (self.0.sorted(), self.1.get())
    }
}

impl<K: Key, R: Clone, const LIMIT: usize> Destinations<K, R, LIMIT> {
    /// The route to `to`, if there is one and nothing else is to do.
    #[inline]
    pub(crate) fn route(&mut self, to: K) -> Option<&R> {
        self.entries.route(to.sorted())
    }

    /// The same without a search, if the last packets went there too.
    #[inline]
    pub(crate) fn recent(&self, to: K) -> Option<&R> {
        self.entries.recent(to.sorted())
    }

    /// Deals with a packet that [`Self::route`] had no route for, and asks for one if that is due.
    pub(crate) fn look_up(&mut self, to: K, skb: SkBuff, now: Delta) -> Verdict<'_, R> {
        if !self.contains(to) && self.add(to).is_err() {
            return Verdict::Dropped;
        }
        let Some(entry) = self.entries.change().get_mut(&to.sorted()) else {
            return Verdict::Dropped;
        };
        entry.was_used = true;
        if matches!(entry.state, State::Doubtful(from) if now >= from)
            && self.requests.push(to, GFP_ATOMIC | __GFP_NOWARN).is_ok()
        {
            entry.state = State::Asked;
        }

        if let Some(route) = &entry.route {
            return Verdict::Send(route, skb);
        }
        if entry.state != State::Asked || entry.held.len() >= MAX_HELD_EACH || self.held >= MAX_HELD
        {
            return Verdict::Dropped;
        }
        entry.held.push(skb);
        self.held += 1;
        Verdict::Held
    }

    fn add(&mut self, to: K) -> Result {
        if self.len >= LIMIT {
            return Err(ENOSPC);
        }
        let entry = Destination {
            route: None,
            state: State::Doubtful(Delta::ZERO),
            was_used: true,
            last_probe: None,
            held: SkbQueue::default(),
        };
        let node = RBTreeNode::new(to.sorted(), entry, GFP_ATOMIC | __GFP_NOWARN)?;
        self.entries.change().insert(node);
        self.len += 1;
        Ok(())
    }

    /// Notes a packet of ARP or neighbour discovery for `to`.
    ///
    /// Nothing tells a port that a peer's LID has changed. But then the probes between them go
    /// unanswered and are repeated, and that costs the subnet manager nothing while all is well.
    pub(crate) fn note_probe(&mut self, to: K, now: Delta) {
        if let Some(entry) = self.entries.change().get_mut(&to.sorted()) {
            if entry
                .last_probe
                .replace(now)
                .is_some_and(|last| now < last + PROBE_REPEAT)
            {
                entry.doubt();
            }
        }
    }

    /// Makes the next packet for each destination ask again.
    pub(crate) fn doubt_all(&mut self) {
        self.entries
            .change()
            .values_mut()
            .for_each(Destination::doubt);
    }

    pub(crate) fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// The destinations that need a route. Each is owed a [`Self::resolve`] or a [`Self::fail`].
    pub(crate) fn take_requests(&mut self) -> KVec<K> {
        mem::take(&mut self.requests)
    }

    /// Sets the route to `to` if the table wants one, and releases the packets that wait for it.
    pub(crate) fn resolve(&mut self, to: K, route: R) {
        if let Some(entry) = self.entries.change().get_mut(&to.sorted()) {
            (entry.route, entry.state) = (Some(route), State::Current);
            while let Some(skb) = entry.held.pop() {
                self.released.push(skb);
            }
        }
    }

    /// The oldest packet whose route has come.
    pub(crate) fn take_released(&mut self) -> Option<SkBuff> {
        let skb = self.released.pop()?;
        self.held -= 1;
        Some(skb)
    }

    /// Drops the packets that wait for `to`, and returns how many.
    pub(crate) fn fail(&mut self, to: K, failure: Failure, now: Delta) -> usize {
        let Some(entry) = self.entries.change().get_mut(&to.sorted()) else {
            return 0;
        };
        entry.state = State::Doubtful(now + HOLD_OFF);
        if failure == Failure::Unreachable {
            entry.route = None;
        }
        let dropped = mem::take(&mut entry.held).len();
        self.held -= dropped;
        dropped
    }

    /// Takes away a route that no longer holds, so that the next packet asks for another.
    pub(crate) fn withdraw(&mut self, to: K) {
        if let Some(entry) = self.entries.change().get_mut(&to.sorted()) {
            entry.route = None;
            entry.doubt();
        }
    }

    /// Forgets the destinations that nothing has gone to since the last sweep.
    pub(crate) fn sweep(&mut self) {
        let mut next = self.entries.change().cursor_front_mut();
        while let Some(mut cursor) = next {
            let entry = cursor.current_mut().1;
            if mem::take(&mut entry.was_used) || entry.state == State::Asked {
                next = cursor.move_next();
            } else {
                // Removing the last entry would move the cursor backwards.
                let is_last = cursor.peek_next().is_none();
                next = cursor.remove_current().0.filter(|_| !is_last);
                self.len -= 1;
            }
        }
    }

    pub(crate) fn contains(&self, to: K) -> bool {
        self.entries.contains(to.sorted())
    }

    /// How many packets wait.
    pub(crate) fn held(&self) -> usize {
        self.held
    }
}

impl<R> Destination<R> {
    fn doubt(&mut self) {
        if self.state == State::Current {
            self.state = State::Doubtful(Delta::ZERO);
        }
    }
}
