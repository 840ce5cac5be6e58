// SPDX-License-Identifier: GPL-2.0

//! What a CQ's lock covers: its ring, and the work queues whose requests complete on it.

use super::{
    flush,
    outstanding::{Outstanding, Request},
    Collector, Notify,
};
use crate::{
    driver::{CqRing, RecvRing, SendRing, Successor},
    verbs::{srq::Pool, Ah, Completion, Posted, Status, WorkCompletion, WorkQueue},
};
use core::ops::Range;
use ib_wire::Qpn;
use kernel::{prelude::*, rbtree::RBTree, sync::Arc};
use kernel_ext::print::may_log;

/// The most entries that are taken from the driver in one call.
const POLL_BATCH: usize = 64;

/// A QP's send queue.
pub(in crate::verbs) struct SendQueue<T> {
    pub(in crate::verbs) ring: KBox<dyn SendRing>,
    pub(in crate::verbs) requests: Outstanding<T>,
    /// The driver's number of slots, less one.
    slot_mask: u32,
    /// Whether the QP's state allows posting.
    pub(in crate::verbs) is_open: bool,
    /// Whether the card has failed and let go of it. It is not open then.
    pub(in crate::verbs) is_abandoned: bool,
    owes_doorbell: bool,
    /// The number of the request behind the newest signalled one.
    signalled_end: u32,
    /// Whether the card may have written to a payload.
    pub(in crate::verbs) has_fetched: bool,
    /// Whether a send has failed, which stops the card's send queue.
    pub(in crate::verbs) has_failed: bool,
    /// Whether a query has shown such a failure whose completion has yet to be polled.
    expects_failure: bool,
}

/// A QP's receive queue.
pub(in crate::verbs) struct RecvQueue<T> {
    pub(in crate::verbs) ring: KBox<dyn RecvRing>,
    pub(in crate::verbs) requests: Outstanding<T>,
    /// Whether the QP's state allows posting.
    pub(in crate::verbs) is_open: bool,
    /// Whether the card has failed and let go of it. It is not open then.
    pub(in crate::verbs) is_abandoned: bool,
}

impl<T> SendQueue<T> {
    pub(in crate::verbs) fn new(
        ring: KBox<dyn SendRing>,
        requests: Outstanding<T>,
        slots: u32,
    ) -> Self {
        Self {
            ring,
            requests,
            slot_mask: slots - 1,
            is_open: false,
            is_abandoned: false,
            owes_doorbell: false,
            signalled_end: 0,
            has_fetched: false,
            has_failed: false,
            expects_failure: false,
        }
    }

    /// Keeps what the driver has just been given a send for.
    #[inline]
    pub(in crate::verbs) fn keep(&mut self, payload: T, ah: Option<&Ah>, is_signalled: bool) {
        // Sends complete in order, so of a run with one handle only the newest need hold it.
        let address = ah.map(|ah| {
            let previous = self.requests.newest();
            previous
                .and_then(|request| request.address.take_if(|held| Arc::ptr_eq(held, &ah.0)))
                .unwrap_or_else(|| ah.0.clone())
        });
        self.requests.push(Request { payload, address });
        self.owes_doorbell = true;
        if is_signalled {
            self.signalled_end = self.requests.next();
        }
    }

    /// Takes note that the card says a send has failed. By the time that this is polled, the QP may
    /// have been made ready again.
    pub(in crate::verbs) fn expect_failure(&mut self) {
        self.expects_failure = !self.has_failed;
    }

    /// Whether a signalled send has yet to be polled. This tells the card of any that wait.
    pub(in crate::verbs) fn awaits_completion(&mut self) -> bool {
        self.settle_doorbell();
        let ahead = self.signalled_end.wrapping_sub(self.requests.oldest());
        (1..=self.requests.len()).contains(&ahead)
    }

    #[inline]
    pub(in crate::verbs) fn settle_doorbell(&mut self) {
        if self.is_open && core::mem::take(&mut self.owes_doorbell) {
            self.ring.ring_doorbell();
        }
    }

    /// Starts afresh, once the QP has been reset and its requests taken back.
    pub(in crate::verbs) fn rewind(&mut self) {
        self.ring.reset();
        self.requests.rewind();
        (self.owes_doorbell, self.signalled_end) = (false, 0);
        (self.has_failed, self.expects_failure) = (false, false);
        self.is_abandoned = false;
    }
}

impl<T> RecvQueue<T> {
    /// Starts afresh, once the QP has been reset and its requests taken back.
    pub(in crate::verbs) fn rewind(&mut self) {
        self.ring.reset();
        self.requests.rewind();
        self.is_abandoned = false;
    }
}

/// Entries that have left the driver's ring and not yet been matched with their requests. They
/// outlast a poll when one of them brings back more unsignalled sends than the caller can take.
pub(super) struct Unclaimed {
    entries: KVec<WorkCompletion>,
    waiting: Range<usize>,
}

impl Unclaimed {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            entries: KVec::from_elem(WorkCompletion::default(), POLL_BATCH, GFP_KERNEL)?,
            waiting: 0..0,
        })
    }

    #[inline]
    fn first(&self) -> Option<&WorkCompletion> {
        self.entries.get(self.waiting.clone())?.first()
    }

    #[inline]
    fn advance(&mut self) {
        self.waiting.next();
    }

    fn purge(&mut self, is_stale: &mut impl FnMut(&WorkCompletion) -> bool) {
        let mut kept = self.waiting.start;
        for index in self.waiting.clone() {
            if !is_stale(&self.entries[index]) {
                self.entries[kept] = self.entries[index];
                kept += 1;
            }
        }
        self.waiting.end = kept;
    }
}

/// What tells which SRQ a completion is from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::verbs) enum Feeder {
    /// A QP that has one.
    Qp(Qpn),
    /// The SRQ's own number, since an XRC target feeds many.
    Xrc(u32),
}

impl Feeder {
    fn of(work: &WorkCompletion) -> Option<Self> {
        match work.queue {
            WorkQueue::Recv => Some(Self::Qp(work.qpn)),
            WorkQueue::Xrc { srq } => Some(Self::Xrc(srq)),
            WorkQueue::Send { .. } => None,
        }
    }
}

/// What is left of an XRC target's receives belongs to their SRQs.
fn belongs_to(qpn: Qpn, work: &WorkCompletion) -> bool {
    work.qpn == qpn && !matches!(work.queue, WorkQueue::Xrc { .. })
}

pub(in crate::verbs) struct Queues<T> {
    /// Gone once the CQ has been revoked.
    ring: Option<KBox<dyn CqRing>>,
    unclaimed: Unclaimed,
    pub(in crate::verbs) sends: RBTree<Qpn, SendQueue<T>>,
    pub(in crate::verbs) recvs: RBTree<Qpn, RecvQueue<T>>,
    /// An SRQ is in here for as long as it can have completions, so a poll never finds a dead one.
    pub(in crate::verbs) pools: RBTree<Feeder, Arc<Pool<T>>>,
    /// While the CQ is being resized, the arming that has to wait for the end of that.
    postponed: Option<Option<Notify>>,
    /// Whether a resize or a failure has brought completions to light that may get no event.
    has_unseen: bool,
    has_been_armed: bool,
    /// Whether any of its work queues has ever been abandoned.
    has_abandoned: bool,
}

impl<T> Unpin for Queues<T> {}

impl<T: Posted> Queues<T> {
    pub(super) fn new(ring: KBox<dyn CqRing>, unclaimed: Unclaimed) -> Self {
        Self {
            ring: Some(ring),
            unclaimed,
            sends: RBTree::new(),
            recvs: RBTree::new(),
            pools: RBTree::new(),
            postponed: None,
            has_unseen: false,
            has_been_armed: false,
            has_abandoned: false,
        }
    }

    pub(super) fn take_ring(&mut self) -> Option<KBox<dyn CqRing>> {
        self.ring.take()
    }

    pub(super) fn check_present(&self) -> Result {
        self.ring.as_ref().map(drop).ok_or(ENODEV)
    }

    #[inline]
    pub(super) fn arm(&mut self, notify: Notify) -> bool {
        if !self.unclaimed.waiting.is_empty() || self.has_unseen {
            return false;
        }
        self.has_been_armed = true;
        match (&mut self.postponed, &mut self.ring) {
            (Some(Some(Notify::Next)), _) | (_, None) => {}
            (Some(postponed), _) => *postponed = Some(notify),
            (None, Some(ring)) => ring.arm(notify),
        }
        true
    }

    /// Entries in the new ring cannot be polled yet, so their event has to wait.
    pub(super) fn begin_resize(&mut self, entries: u32) -> Result {
        if self.count(|_| true) > entries {
            return Err(EINVAL);
        }
        self.postponed = Some(None);
        Ok(())
    }

    /// Returns the old ring if there is a new one, and whether the handler is owed a call.
    pub(super) fn end_resize(
        &mut self,
        new: Option<&mut dyn Successor>,
    ) -> (Option<KBox<dyn CqRing>>, bool) {
        let position = self.ring.as_ref().map_or(0, |ring| ring.position());
        let new = new.and_then(|new| new.take_over(position));
        let old = new.and_then(|new| self.ring.replace(new));
        self.has_unseen = self.count(|_| true) > 0;
        let postponed = self.postponed.take().flatten();
        (old, postponed.is_some_and(|notify| !self.arm(notify)))
    }

    /// Takes note that a work queue has been abandoned. Returns whether the handler is owed a call.
    pub(super) fn note_abandoned(&mut self) -> bool {
        (self.has_abandoned, self.has_unseen) = (true, true);
        self.has_been_armed && self.ring.is_some()
    }

    /// Whether a QP of this number has its receives complete here.
    pub(in crate::verbs) fn receives_for(&self, qpn: Qpn) -> bool {
        self.recvs.get(&qpn).is_some() || self.pools.get(&Feeder::Qp(qpn)).is_some()
    }

    fn purge(&mut self, mut is_stale: impl FnMut(&WorkCompletion) -> bool) {
        self.unclaimed.purge(&mut is_stale);
        if let Some(ring) = &mut self.ring {
            ring.purge(&mut is_stale);
        }
    }

    pub(super) fn count(&mut self, matches: impl Fn(&WorkCompletion) -> bool) -> u32 {
        let mut count = 0;
        self.purge(|work| {
            count += u32::from(matches(work));
            false
        });
        count
    }

    /// Whether a completion of a QP waits to be polled.
    pub(in crate::verbs) fn has_entry_of(&mut self, qpn: Qpn) -> bool {
        self.count(|work| belongs_to(qpn, work)) > 0
    }

    /// Forgets the completions of a QP that has been reset. Its SRQ keeps their payloads for it.
    pub(in crate::verbs) fn purge_qp(&mut self, qpn: Qpn) {
        let pool = self.pools.get(&Feeder::Qp(qpn)).cloned();
        self.purge(|work| {
            let is_stale = belongs_to(qpn, work);
            if let (true, WorkQueue::Recv, Some(pool)) = (is_stale, work.queue, &pool) {
                pool.orphan(qpn, work.receive);
            }
            is_stale
        });
    }

    /// Forgets an XRC SRQ that has been destroyed, and its completions.
    pub(in crate::verbs) fn purge_srq(&mut self, srq: u32) {
        self.pools.remove(&Feeder::Xrc(srq));
        self.purge(|work| work.queue == WorkQueue::Xrc { srq });
    }

    pub(super) fn poll(&mut self, batch: &mut impl Collector<T>) {
        let mut ring_is_empty = false;
        self.has_unseen = false;

        while batch.room() > 0 {
            if let Some(&WorkCompletion { qpn, queue, .. }) = self.unclaimed.first() {
                let claimed = match queue {
                    WorkQueue::Recv => self.claim_recvs(qpn, batch),
                    WorkQueue::Send { slot } => self.claim_sends(qpn, slot, batch),
                    WorkQueue::Xrc { .. } => self.claim_shared(batch),
                };
                if claimed.is_none() {
                    self.discard_stray(qpn);
                }
                continue;
            }
            let Some(ring) = self.ring.as_mut().filter(|_| !ring_is_empty) else {
                break;
            };
            let wanted = batch.room().min(POLL_BATCH);
            let found = ring.poll(&mut self.unclaimed.entries[..wanted]);
            self.unclaimed.waiting = 0..found.min(wanted);
            ring_is_empty = found < wanted;
        }
        if self.has_abandoned {
            // If there is room left, everything that the card has finished has been taken.
            flush::sends(&mut self.sends, batch);
            flush::recvs(&mut self.recvs, batch);
        }
    }

    /// Claims the receives of one QP that stand first. `None` means that the first has no request.
    #[inline]
    fn claim_recvs(&mut self, qpn: Qpn, batch: &mut impl Collector<T>) -> Option<()> {
        let Some(RecvQueue { requests, .. }) = self.recvs.get_mut(&qpn) else {
            return self.claim_shared(batch);
        };
        while let Some(&work) = self.unclaimed.first() {
            if batch.room() == 0 || work.qpn != qpn || work.queue != WorkQueue::Recv {
                break;
            }
            let mut payload = requests.pop()?.payload;
            payload.on_receive(work.len as usize);
            batch.take(Completion { payload, work });
            self.unclaimed.advance();
        }
        Some(())
    }

    /// Claims the receive that stands first from its SRQ. `None` means that no receive is there.
    #[inline(never)]
    fn claim_shared(&mut self, batch: &mut impl Collector<T>) -> Option<()> {
        let work = *self.unclaimed.first()?;
        let mut payload = self.pools.get(&Feeder::of(&work)?)?.claim(work.receive)?;
        payload.on_receive(work.len as usize);
        batch.take(Completion { payload, work });
        self.unclaimed.advance();
        Some(())
    }

    /// Claims the sends up to the one in `slot`. `None` means that no send is there.
    #[inline]
    fn claim_sends(&mut self, qpn: Qpn, slot: u16, batch: &mut impl Collector<T>) -> Option<()> {
        let queue = self.sends.get_mut(&qpn)?;
        let mut earlier = u32::from(slot).wrapping_sub(queue.requests.oldest()) & queue.slot_mask;
        if earlier >= queue.requests.len() {
            return None;
        }
        let mut work = *self.unclaimed.first()?;
        let status = core::mem::take(&mut work.status);

        while batch.room() > 0 {
            let mut payload = queue.requests.pop()?.payload;
            if queue.has_fetched {
                payload.on_receive(usize::MAX);
            }
            if earlier == 0 {
                work.status = status;
                if !matches!(status, Status::Success | Status::Flushed) {
                    queue.has_failed |= !core::mem::take(&mut queue.expects_failure);
                }
                batch.take(Completion { payload, work });
                self.unclaimed.advance();
                break;
            }
            // A send that fails completes whether it was signalled or not, so this one succeeded.
            batch.take(Completion { payload, work });
            earlier -= 1;
        }
        Some(())
    }

    #[cold]
    fn discard_stray(&mut self, qpn: Qpn) {
        self.unclaimed.advance();
        if may_log() {
            pr_warn!("QP {:#x} has no request for a completion\n", qpn.get());
        }
    }
}
