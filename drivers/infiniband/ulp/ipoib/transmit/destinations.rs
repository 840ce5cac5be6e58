// SPDX-License-Identifier: GPL-2.0

//! The routes to where packets go, and the packets that wait for one.
//!
//! The table asks for routes and is told the answers. It does no I/O and reads no clock. Anyone can
//! fill it, so at a limit it drops what is oldest or least used, and never the newcomer.

use crate::address::Peer;
use core::mem;
use ib_wire::Gid;
use kernel::{prelude::*, rbtree::RBTreeNode, time::Delta};
use kernel_ext::net::{SkBuff, SkbQueue};

mod entries;
mod wait_queue;

use entries::Entries;
use wait_queue::{Ticket, WaitQueue};

/// More than a subnet has LIDs.
pub(crate) const MAX_DESTINATIONS: usize = 65536;

/// How many packets may wait for one route, which lets the largest datagram's fragments through.
pub(crate) const MAX_HELD_EACH: usize = 64;

/// How much memory all waiting packets may take: enough for a probe to every port of a subnet.
const MAX_HELD_BYTES: usize = 64 << 20;

/// Among how many entries a full table looks for the one to forget.
const CANDIDATES: usize = 16;

/// How long after a failure a route is not asked for.
pub(crate) const HOLD_OFF: Delta = Delta::from_secs(1);

/// A probe that follows another this soon means that the first was lost.
pub(crate) const PROBE_REPEAT: Delta = Delta::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The route is believed right.
    Current,
    /// An answer is to come. Meanwhile the old route serves, if there is one.
    Waiting(Ticket),
    /// The route is missing or may be wrong. The next packet asks, though no sooner than this.
    Stale(Delta),
}

#[doc(alias("ipoib_path", "ipoib_neigh"))]
struct Destination<R> {
    route: Option<R>,
    state: State,
    /// Since the last sweep.
    was_used: bool,
    last_probe: Option<Delta>,
    /// Empty unless the state is `Waiting`.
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

/// The packets that a table holds.
#[derive(Default)]
struct HeldStats {
    packets: usize,
    bytes: usize,
    /// How many packets the table has dropped since it was last asked.
    dropped: usize,
}

impl HeldStats {
    fn add(&mut self, skb: &SkBuff) {
        self.packets += 1;
        self.bytes += skb.true_size();
    }

    fn remove(&mut self, skb: &SkBuff) {
        self.packets -= 1;
        self.bytes -= skb.true_size();
    }
}

/// Holds up to `LIMIT` destinations, whose routes are of type `R`, and `BYTES` of packets.
pub(crate) struct Destinations<
    K: Key,
    R,
    const LIMIT: usize = MAX_DESTINATIONS,
    const BYTES: usize = MAX_HELD_BYTES,
> {
    entries: Entries<K::Sorted, R>,
    len: usize,
    /// Where the next search for an entry to forget begins.
    hand: K::Sorted,
    wait_queue: WaitQueue<K>,
    /// Packets whose route has come.
    released: SkbQueue,
    /// The packets in `released` and in the entries.
    held: HeldStats,
}

impl<K: Key, R, const LIMIT: usize, const BYTES: usize> Default
    for Destinations<K, R, LIMIT, BYTES>
{
    fn default() -> Self {
        Self {
            entries: Entries::default(),
            len: 0,
            hand: Default::default(),
            wait_queue: WaitQueue::default(),
            released: SkbQueue::default(),
            held: HeldStats::default(),
        }
    }
}

/// What names a destination.
pub(crate) trait Key: Copy + PartialEq {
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

impl<K: Key, R: Clone, const LIMIT: usize, const BYTES: usize> Destinations<K, R, LIMIT, BYTES> {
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
        entry.state = match entry.state {
            State::Stale(from) if now >= from => self
                .wait_queue
                .enter(to)
                .map_or(entry.state, State::Waiting),
            State::Waiting(ticket) => State::Waiting(self.wait_queue.renew(ticket, to)),
            other => other,
        };
        if entry.route.is_none() {
            return self.hold(to, skb);
        }
        let route = self.get(to).and_then(|entry| entry.route.as_ref());
        route.map_or(Verdict::Dropped, |route| Verdict::Send(route, skb))
    }

    /// Keeps a packet until the answer for `to` has come, if one is to.
    pub(crate) fn hold(&mut self, to: K, skb: SkBuff) -> Verdict<'_, R> {
        if !self.get(to).is_some_and(Destination::may_hold) {
            return Verdict::Dropped;
        }
        while self.held.bytes + skb.true_size() > BYTES {
            let Some(oldest) = self.wait_queue.oldest_but(to) else {
                return Verdict::Dropped;
            };
            self.give_up(oldest, Delta::ZERO);
        }
        let Some(entry) = self.entries.change().get_mut(&to.sorted()) else {
            return Verdict::Dropped;
        };
        self.held.add(&skb);
        entry.held.push(skb);
        Verdict::Held
    }

    fn get(&self, to: K) -> Option<&Destination<R>> {
        self.entries.view().get(&to.sorted())
    }

    fn add(&mut self, to: K) -> Result {
        let entry = Destination {
            route: None,
            state: State::Stale(Delta::ZERO),
            was_used: true,
            last_probe: None,
            held: SkbQueue::default(),
        };
        let node = RBTreeNode::new(to.sorted(), entry, GFP_ATOMIC | __GFP_NOWARN)?;
        if self.len >= LIMIT {
            self.evict();
        }
        self.entries.change().insert(node);
        self.len += 1;
        Ok(())
    }

    /// Forgets the least useful of the next few entries.
    fn evict(&mut self) -> Option<()> {
        let tree = self.entries.change();
        let mut least = None;
        let mut next = tree.cursor_lower_bound_mut(&self.hand);
        for _ in 0..CANDIDATES {
            if next.is_none() {
                next = tree.cursor_front_mut();
            }
            let cursor = next?;
            let (&key, entry) = cursor.current();
            let candidate = (entry.worth(), key);
            least = Some(least.map_or(candidate, |least| candidate.min(least)));
            self.hand = key;
            next = cursor.move_next();
        }
        let mut entry = tree.remove(&least?.1)?;
        entry.stop_waiting(&mut self.wait_queue, &mut self.held);
        self.len -= 1;
        Some(())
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
                entry.mark_stale();
            }
        }
    }

    /// Makes the next packet for each destination ask again.
    #[doc(alias = "ipoib_mark_paths_invalid")]
    pub(crate) fn mark_all_stale(&mut self) {
        self.entries
            .change()
            .values_mut()
            .for_each(Destination::mark_stale);
    }

    pub(crate) fn has_requests(&self) -> bool {
        self.wait_queue.has_queued()
    }

    /// The destination that has needed a route last. It is owed a [`Self::resolve`] or a
    /// [`Self::fail`].
    pub(crate) fn take_request(&mut self) -> Option<K> {
        self.wait_queue.ask_for_newest()
    }

    /// Takes the request for `to` out of turn, if there is one.
    pub(crate) fn take_request_for(&mut self, to: K) -> bool {
        match self.get(to).map(|entry| entry.state) {
            Some(State::Waiting(ticket)) => self.wait_queue.ask(ticket),
            _ => false,
        }
    }

    /// Sets the route to `to` if the table wants one, and releases the packets that wait for it.
    pub(crate) fn resolve(&mut self, to: K, route: R) {
        if let Some(entry) = self.entries.change().get_mut(&to.sorted()) {
            while let Some(skb) = entry.held.pop() {
                self.released.push(skb);
            }
            entry.stop_waiting(&mut self.wait_queue, &mut self.held);
            entry.route = Some(route);
            entry.state = State::Current;
        }
    }

    /// The oldest packet whose route has come.
    pub(crate) fn take_released(&mut self) -> Option<SkBuff> {
        self.released.pop().inspect(|skb| self.held.remove(skb))
    }

    /// Drops the packets that wait for `to`.
    pub(crate) fn fail(&mut self, to: K, failure: Failure, now: Delta) {
        self.give_up(to, now + HOLD_OFF);
        if failure == Failure::Unreachable {
            self.withdraw(to);
        }
    }

    fn give_up(&mut self, to: K, next_try: Delta) {
        if let Some(entry) = self.entries.change().get_mut(&to.sorted()) {
            entry.stop_waiting(&mut self.wait_queue, &mut self.held);
            entry.state = State::Stale(next_try);
        }
    }

    /// Takes away a route that no longer holds, so that the next packet asks for another.
    pub(crate) fn withdraw(&mut self, to: K) {
        if let Some(entry) = self.entries.change().get_mut(&to.sorted()) {
            entry.route = None;
            entry.mark_stale();
        }
    }

    /// Forgets the destinations that nothing has gone to since the last sweep.
    #[doc(alias = "ipoib_reap_neigh")]
    pub(crate) fn sweep(&mut self) {
        let mut next = self.entries.change().cursor_front_mut();
        while let Some(mut cursor) = next {
            let entry = cursor.current_mut().1;
            if mem::take(&mut entry.was_used) {
                next = cursor.move_next();
            } else {
                entry.stop_waiting(&mut self.wait_queue, &mut self.held);
                // Removing the last entry would move the cursor backwards.
                let is_last = cursor.peek_next().is_none();
                next = cursor.remove_current().0.filter(|_| !is_last);
                self.len -= 1;
            }
        }
    }

    pub(crate) fn contains(&self, to: K) -> bool {
        self.get(to).is_some()
    }

    /// How many packets wait.
    pub(crate) fn held(&self) -> usize {
        self.held.packets
    }

    /// How many packets wait for `to`.
    pub(crate) fn held_for(&self, to: K) -> usize {
        self.get(to).map_or(0, |entry| entry.held.len())
    }

    /// How many waiting packets have been dropped since the last call.
    pub(crate) fn take_dropped(&mut self) -> usize {
        mem::take(&mut self.held.dropped)
    }
}

impl<R: Clone> Destinations<Gid, R> {
    /// Goes through the table one entry at a time, so that it need not stay locked.
    pub(crate) fn after(&self, previous: Option<Gid>) -> Option<(Gid, Option<&R>)> {
        let from = previous.map_or(Some(0), |gid| gid.sorted().checked_add(1))?;
        let tree = self.entries.view();
        let key = *tree.cursor_lower_bound(&from)?.current().0;
        Some((Gid(key.to_ne_bytes()), tree.get(&key)?.route.as_ref()))
    }
}

impl<R> Destination<R> {
    fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting(_))
    }

    fn may_hold(&self) -> bool {
        self.is_waiting() && self.held.len() < MAX_HELD_EACH
    }

    /// What would be lost with the entry, gravest first.
    fn worth(&self) -> [bool; 3] {
        [self.route.is_some(), self.is_waiting(), self.was_used]
    }

    /// Leaves the wait queue, and drops the entry's packets. The entry needs another state then.
    fn stop_waiting<K: Key>(&mut self, wait_queue: &mut WaitQueue<K>, stats: &mut HeldStats) {
        if let State::Waiting(ticket) = self.state {
            wait_queue.leave(ticket);
        }
        while let Some(skb) = self.held.pop() {
            stats.remove(&skb);
            stats.dropped += 1;
        }
    }

    fn mark_stale(&mut self) {
        if self.state == State::Current {
            self.state = State::Stale(Delta::ZERO);
        }
    }
}
