// SPDX-License-Identifier: GPL-2.0

//! What a CQ's lock covers: its ring, and the work queues whose requests complete on it.

use super::{
    flush,
    work_queues::{RecvQueue, SendQueue},
    Collector, Notify,
};
use crate::{
    driver::{CqRing, Successor},
    verbs::{srq::Pool, Posted, WorkCompletion, WorkQueue},
};
use core::ops::Range;
use ib_wire::Qpn;
use kernel::{prelude::*, rbtree::RBTree, sync::Arc};
use kernel_ext::print::may_log;
use pin_init::init_array_from_fn;

/// The most entries that are taken from the driver in one call.
const POLL_BATCH: usize = 64;

/// Entries that have left the driver's ring and not yet been matched with their requests. They
/// outlast a poll when one of them brings back more unsignalled sends than the caller can take.
pub(super) struct Unclaimed {
    entries: KBox<[WorkCompletion; POLL_BATCH]>,
    waiting: Range<usize>,
}

impl Unclaimed {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            entries: KBox::init(
                init_array_from_fn(|_| WorkCompletion::default()),
                GFP_KERNEL,
            )?,
            waiting: 0..0,
        })
    }

    #[inline]
    fn waiting(&self) -> &[WorkCompletion] {
        self.entries.get(self.waiting.clone()).unwrap_or_default()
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

    #[inline]
    pub(super) fn poll(&mut self, batch: &mut impl Collector<T>) {
        self.has_unseen = false;
        if !self.unclaimed.waiting.is_empty() {
            self.claim_left_over(batch);
        }
        while let (wanted @ 1.., Some(ring)) = (batch.room().min(POLL_BATCH), &mut self.ring) {
            let found = ring.poll(&mut self.unclaimed.entries[..wanted]).min(wanted);
            self.unclaimed.waiting = 0..found;
            self.claim_all(batch);
            if found < wanted {
                break;
            }
        }
        if self.has_abandoned {
            // If there is room left, everything that the card has finished has been taken.
            flush::sends(&mut self.sends, batch);
            flush::recvs(&mut self.recvs, batch);
        }
    }

    #[cold]
    fn claim_left_over(&mut self, batch: &mut impl Collector<T>) {
        self.claim_all(batch);
    }

    /// Matches entries with their requests, until none waits or `batch` is full.
    #[inline(always)]
    fn claim_all(&mut self, batch: &mut impl Collector<T>) {
        let mut entries = self.unclaimed.waiting();
        while let Some(first @ &WorkCompletion { qpn, queue, .. }) = entries.first() {
            if batch.room() == 0 {
                break;
            }
            let mut claimed = match queue {
                WorkQueue::Send { .. } => {
                    (self.sends.get_mut(&qpn)).map_or(0, |sends| sends.claim(qpn, entries, batch))
                }
                _ => match self.recvs.get_mut(&qpn) {
                    Some(recvs) if queue == WorkQueue::Recv => recvs.claim(qpn, entries, batch),
                    _ => Self::claim_shared(&self.pools, first, batch).map_or(0, |()| 1),
                },
            };
            if claimed == 0 && batch.room() > 0 {
                report_stray(qpn);
                claimed = 1;
            }
            entries = entries.get(claimed..).unwrap_or_default();
        }
        self.unclaimed.waiting.start = self.unclaimed.waiting.end.wrapping_sub(entries.len());
    }

    /// Claims a receive from its SRQ. `None` means that no receive is there.
    #[inline(never)]
    fn claim_shared(
        pools: &RBTree<Feeder, Arc<Pool<T>>>,
        work: &WorkCompletion,
        batch: &mut impl Collector<T>,
    ) -> Option<()> {
        let mut payload = pools.get(&Feeder::of(work)?)?.claim(work.receive)?;
        payload.on_receive(work.len as usize);
        batch.take(payload, work);
        Some(())
    }
}

#[cold]
fn report_stray(qpn: Qpn) {
    if may_log() {
        pr_warn!("QP {:#x} has no request for a completion\n", qpn.get());
    }
}
