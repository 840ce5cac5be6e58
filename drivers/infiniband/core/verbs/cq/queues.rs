// SPDX-License-Identifier: GPL-2.0

//! What a CQ's lock covers: its ring, and the work queues whose requests complete on it.

use super::{
    outstanding::{Outstanding, Request},
    Collector, Notify,
};
use crate::{
    driver::{CqRing, RecvRing, SendRing},
    verbs::{Ah, Completion, Posted, Status, WorkCompletion, WorkQueue},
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
    pub(in crate::verbs) slot_mask: u32,
    /// Whether the QP's state allows posting.
    pub(in crate::verbs) is_open: bool,
    pub(in crate::verbs) owes_doorbell: bool,
    /// Whether a send has failed, which stops the card's send queue.
    pub(in crate::verbs) has_failed: bool,
}

/// A QP's receive queue.
pub(in crate::verbs) struct RecvQueue<T> {
    pub(in crate::verbs) ring: KBox<dyn RecvRing>,
    pub(in crate::verbs) requests: Outstanding<T>,
    /// Whether the QP's state allows posting.
    pub(in crate::verbs) is_open: bool,
}

impl<T> SendQueue<T> {
    /// Keeps what the driver has just been given a send for.
    #[inline]
    pub(in crate::verbs) fn keep(&mut self, payload: T, ah: &Ah) {
        // Sends complete in order, so of a run with one handle only the newest need hold it.
        let previous = self.requests.newest();
        let address = previous
            .and_then(|request| request.address.take_if(|held| Arc::ptr_eq(held, &ah.0)))
            .or_else(|| Some(ah.0.clone()));
        self.requests.push(Request { payload, address });
        self.owes_doorbell = true;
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
        (self.owes_doorbell, self.has_failed) = (false, false);
    }
}

impl<T> RecvQueue<T> {
    /// Starts afresh, once the QP has been reset and its requests taken back.
    pub(in crate::verbs) fn rewind(&mut self) {
        self.ring.reset();
        self.requests.rewind();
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

    fn purge(&mut self, qpn: Qpn) {
        let mut kept = self.waiting.start;
        for index in self.waiting.clone() {
            if self.entries[index].qpn != qpn {
                self.entries[kept] = self.entries[index];
                kept += 1;
            }
        }
        self.waiting.end = kept;
    }
}

pub(in crate::verbs) struct Queues<T> {
    /// Gone once the CQ has been revoked.
    ring: Option<KBox<dyn CqRing>>,
    unclaimed: Unclaimed,
    pub(in crate::verbs) sends: RBTree<Qpn, SendQueue<T>>,
    pub(in crate::verbs) recvs: RBTree<Qpn, RecvQueue<T>>,
}

impl<T> Unpin for Queues<T> {}

impl<T: Posted> Queues<T> {
    pub(super) fn new(ring: KBox<dyn CqRing>, unclaimed: Unclaimed) -> Self {
        Self {
            ring: Some(ring),
            unclaimed,
            sends: RBTree::new(),
            recvs: RBTree::new(),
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
        if !self.unclaimed.waiting.is_empty() {
            return false;
        }
        if let Some(ring) = &mut self.ring {
            ring.arm(notify);
        }
        true
    }

    /// Forgets the completions of a QP that has been reset.
    pub(in crate::verbs) fn purge(&mut self, qpn: Qpn) {
        self.unclaimed.purge(qpn);
        if let Some(ring) = &mut self.ring {
            ring.purge(qpn);
        }
    }

    pub(super) fn poll(&mut self, batch: &mut impl Collector<T>) {
        let mut ring_is_empty = false;

        while batch.room() > 0 {
            if let Some(&WorkCompletion { qpn, queue, .. }) = self.unclaimed.first() {
                let claimed = match queue {
                    WorkQueue::Recv => self.claim_recvs(qpn, batch),
                    WorkQueue::Send { slot } => self.claim_sends(qpn, slot, batch),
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
    }

    /// Claims the receives of one QP that stand first. `None` means that the first has no request.
    #[inline]
    fn claim_recvs(&mut self, qpn: Qpn, batch: &mut impl Collector<T>) -> Option<()> {
        let requests = &mut self.recvs.get_mut(&qpn)?.requests;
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
            let payload = queue.requests.pop()?.payload;
            if earlier == 0 {
                work.status = status;
                queue.has_failed |= !matches!(status, Status::Success | Status::Flushed);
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
