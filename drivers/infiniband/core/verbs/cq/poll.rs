// SPDX-License-Identifier: GPL-2.0

//! Polling: taking CQEs from the driver, and having their work queues name the requests.

use super::Notify;
use crate::{
    driver::{CqRing, ResizedCqRing},
    verbs::{
        wq::{SharedQueue, WorkQueues},
        WorkCompletion,
    },
};
use core::ops::Range;
use ib_wire::Qpn;
use kernel::{prelude::*, rbtree::RBTree, sync::Arc};
use kernel_ext::print::may_log;

/// The most CQEs that are taken from the driver in one call.
const POLL_BATCH: usize = 64;

/// Where a poll puts completions.
pub(in crate::verbs) struct WcSink<F> {
    room: usize,
    /// Whether a send that succeeded without a CQE of its own gets a completion too.
    pub(in crate::verbs) wants_unsignaled: bool,
    take: F,
}

impl<F: FnMut(&WorkCompletion)> WcSink<F> {
    #[inline]
    pub(super) fn new(room: usize, wants_unsignaled: bool, take: F) -> Self {
        Self {
            room,
            wants_unsignaled,
            take,
        }
    }

    #[inline]
    pub(in crate::verbs) fn room(&self) -> usize {
        self.room
    }

    /// Delivers a completion, for which the caller has found room.
    #[inline(always)]
    pub(in crate::verbs) fn put(&mut self, wc: &WorkCompletion) {
        self.room -= 1;
        (self.take)(wc);
    }
}

/// What a CQ's spinlock covers.
pub(in crate::verbs) struct Consumer {
    /// A program's CQ has none, nor has one that has been revoked.
    ring: Option<KBox<dyn CqRing>>,
    /// CQEs as the driver has decoded them.
    cqes: KVec<WorkCompletion>,
    /// Those of them that have yet to be delivered. They outlast a poll when one brings back more
    /// unsignaled sends than the caller can take.
    pending: Range<usize>,
    /// The QPs whose sends complete here.
    pub(in crate::verbs) senders: RBTree<Qpn, Arc<WorkQueues>>,
    /// The QPs whose receives complete here.
    pub(in crate::verbs) receivers: RBTree<Qpn, Arc<WorkQueues>>,
    /// By number, since an XRC target feeds many.
    pub(in crate::verbs) xrc_srqs: RBTree<u32, Arc<SharedQueue>>,
    /// While the CQ is being resized, the arming that has to wait for the end of that.
    postponed: Option<Option<Notify>>,
    /// Whether a resize or a failure has brought completions to light that may get no event.
    has_unseen: bool,
    has_been_armed: bool,
    /// Whether any of its work queues has ever been abandoned.
    has_abandoned: bool,
}

impl Unpin for Consumer {}

/// What is left of an XRC target's receives belongs to their SRQs.
fn belongs_to(qpn: Qpn, cqe: &WorkCompletion) -> bool {
    cqe.qpn == qpn && cqe.xrc_srqn.is_none()
}

impl Consumer {
    pub(super) fn new(ring: Option<KBox<dyn CqRing>>) -> Result<Self> {
        let batch = ring.as_ref().map_or(0, |_| POLL_BATCH);
        Ok(Self {
            ring,
            cqes: KVec::from_elem(WorkCompletion::default(), batch, GFP_KERNEL)?,
            pending: 0..0,
            senders: RBTree::new(),
            receivers: RBTree::new(),
            xrc_srqs: RBTree::new(),
            postponed: None,
            has_unseen: false,
            has_been_armed: false,
            has_abandoned: false,
        })
    }

    pub(super) fn take_ring(&mut self) -> Option<KBox<dyn CqRing>> {
        self.ring.take()
    }

    pub(super) fn check_present(&self) -> Result {
        self.ring.as_ref().map(drop).ok_or(ENODEV)
    }

    #[inline]
    pub(super) fn poll(&mut self, sink: &mut WcSink<impl FnMut(&WorkCompletion)>) -> Result {
        self.has_unseen = false;
        let mut may_have_more = true;
        while sink.room > 0 {
            if !self.pending.is_empty() {
                self.deliver_run(sink);
            } else if may_have_more {
                let cqes = &mut self.cqes[..];
                let wanted = sink.room.min(cqes.len());
                let found = self.ring.as_mut().ok_or(ENODEV)?.poll(&mut cqes[..wanted]);
                self.pending = 0..found;
                may_have_more = found == wanted;
            } else {
                if self.has_abandoned {
                    self.flush_abandoned(sink);
                }
                break;
            }
        }
        Ok(())
    }

    /// Delivers the first pending CQEs, as far as they are of one work queue.
    #[inline]
    fn deliver_run(&mut self, sink: &mut WcSink<impl FnMut(&WorkCompletion)>) {
        let cqes = &mut self.cqes[self.pending.clone()];
        let WorkCompletion { qpn, xrc_srqn, .. } = cqes[0];
        let used = match xrc_srqn {
            Some(srqn) => self
                .xrc_srqs
                .get(&srqn)
                .map(|srq| srq.complete(cqes, 0, sink)),
            None if cqes[0].opcode.is_recv() => self
                .receivers
                .get(&qpn)
                .map(|qp| qp.complete_recvs(cqes, sink)),
            None => self
                .senders
                .get(&qpn)
                .map(|qp| qp.complete_sends(cqes, sink)),
        };
        self.pending.start += match used.unwrap_or(0) {
            0 if sink.room > 0 => discard_stray(qpn),
            used => used,
        };
    }

    /// Makes up the completions that a failed card will never write, behind those that it has.
    #[cold]
    fn flush_abandoned(&self, sink: &mut WcSink<impl FnMut(&WorkCompletion)>) {
        self.senders.values().for_each(|qp| qp.flush_sends(sink));
        self.receivers.values().for_each(|qp| qp.flush_recvs(sink));
    }

    #[inline]
    pub(super) fn arm(&mut self, notify: Notify) -> bool {
        if !self.pending.is_empty() || self.has_unseen {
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

    /// CQEs in the new ring cannot be polled yet, so their event has to wait.
    pub(super) fn begin_resize(&mut self, cqe: u32) -> Result {
        if self.count(|_| true)? > cqe {
            return Err(EINVAL);
        }
        self.postponed = Some(None);
        Ok(())
    }

    /// Returns the old ring if there is a new one, and whether the handler is owed a call.
    pub(super) fn end_resize(
        &mut self,
        new: Option<&mut KBox<dyn ResizedCqRing>>,
    ) -> (Option<KBox<dyn CqRing>>, bool) {
        let cons_index = self.ring.as_ref().map_or(0, |ring| ring.cons_index());
        let new = new.and_then(|new| new.take_over(cons_index));
        let old = new.and_then(|new| self.ring.replace(new));
        self.has_unseen = self.count(|_| true).is_ok_and(|count| count > 0);
        let postponed = self.postponed.take().flatten();
        (old, postponed.is_some_and(|notify| !self.arm(notify)))
    }

    /// Takes note that a work queue has been abandoned. Returns whether the handler is owed a call.
    pub(super) fn note_abandoned(&mut self) -> bool {
        self.has_abandoned = true;
        self.has_unseen = true;
        self.has_been_armed && self.ring.is_some()
    }

    fn clean(&mut self, mut is_stale: impl FnMut(&WorkCompletion) -> bool) {
        let mut kept = self.pending.start;
        for index in self.pending.clone() {
            if !is_stale(&self.cqes[index]) {
                self.cqes[kept] = self.cqes[index];
                kept += 1;
            }
        }
        self.pending.end = kept;
        if let Some(ring) = &mut self.ring {
            ring.clean(&mut is_stale);
        }
    }

    pub(super) fn count(&mut self, matches: impl Fn(&WorkCompletion) -> bool) -> Result<u32> {
        let mut count = 0;
        self.clean(|cqe| {
            count += u32::from(matches(cqe));
            false
        });
        self.check_present().map(|()| count)
    }

    /// Whether a CQE of a QP waits to be polled.
    pub(in crate::verbs) fn has_cqe_of(&mut self, qpn: Qpn) -> bool {
        self.count(|cqe| belongs_to(qpn, cqe))
            .is_ok_and(|count| count > 0)
    }

    /// Removes the CQEs of a QP that has been reset. Its SRQ keeps their requests for it.
    pub(in crate::verbs) fn clean_qp(&mut self, qpn: Qpn) {
        let qp = self.receivers.get(&qpn).cloned();
        let shared = qp.as_ref().and_then(|qp| Some((qp, qp.srq.as_ref()?)));
        self.clean(|cqe| {
            let is_stale = belongs_to(qpn, cqe);
            if let Some((qp, srq)) = shared.filter(|_| is_stale && cqe.opcode.is_recv()) {
                srq.orphan(qp, cqe);
            }
            is_stale
        });
    }

    /// Forgets an XRC SRQ that has been destroyed, and removes its CQEs.
    pub(in crate::verbs) fn clean_xrc_srq(&mut self, srqn: u32) {
        self.xrc_srqs.remove(&srqn);
        self.clean(|cqe| cqe.xrc_srqn == Some(srqn));
    }
}

/// Returns the number of CQEs that it has dealt with.
#[cold]
fn discard_stray(qpn: Qpn) -> usize {
    if may_log() {
        pr_warn!("QP {:#x} has no request for a completion\n", qpn.get());
    }
    1
}
