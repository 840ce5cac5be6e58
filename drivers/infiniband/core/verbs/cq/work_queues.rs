// SPDX-License-Identifier: GPL-2.0

//! The two queues of a QP. Each lives under the lock of the CQ that its requests complete on.

use super::{addresses::Addresses, outstanding::Outstanding, Collector};
use crate::{
    driver::{RecvRing, SendRing},
    verbs::{Ah, Doorbell, Posted, Status, WorkCompletion, WorkQueue},
};
use core::mem;
use ib_wire::Qpn;
use kernel::prelude::*;

/// A QP's send queue.
pub(in crate::verbs) struct SendQueue<T> {
    pub(in crate::verbs) ring: KBox<dyn SendRing>,
    pub(in crate::verbs) requests: Outstanding<T>,
    pub(in crate::verbs) addresses: Addresses,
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
        addresses: Addresses,
        slots: u32,
    ) -> Self {
        Self {
            ring,
            requests,
            addresses,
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

    /// Keeps what the driver has just been given a send for, and returns the room that is left.
    #[inline(always)]
    pub(in crate::verbs) fn keep(
        &mut self,
        payload: T,
        ah: Option<&Ah>,
        is_signalled: bool,
        doorbell: Doorbell,
    ) -> u32 {
        if let Some(ah) = ah {
            self.addresses.hold(ah, &self.requests);
        }
        self.requests.push(payload);
        if is_signalled {
            self.signalled_end = self.requests.next();
        }
        let room = self.requests.room();
        self.owes_doorbell = doorbell == Doorbell::Later && room > 0;
        if !self.owes_doorbell {
            self.ring.ring_doorbell();
        }
        room
    }

    /// Takes note that the card says a send has failed. By the time that this is polled, the QP may
    /// have been made ready again.
    pub(in crate::verbs) fn expect_failure(&mut self) {
        self.expects_failure = !self.has_failed;
    }

    /// Whether a signalled send has yet to be polled. This tells the card of any that wait.
    pub(in crate::verbs) fn awaits_completion(&mut self) -> bool {
        self.settle_doorbell();
        self.requests.has_any_before(self.signalled_end)
    }

    #[inline]
    pub(in crate::verbs) fn settle_doorbell(&mut self) {
        if self.is_open && mem::take(&mut self.owes_doorbell) {
            self.ring.ring_doorbell();
        }
    }

    /// Takes back the oldest send of a QP that has been reset.
    pub(in crate::verbs) fn take_back(&mut self) -> Option<T> {
        let payload = self.requests.pop();
        self.addresses.release(&self.requests);
        payload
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

impl<T: Posted> SendQueue<T> {
    /// Hands back the sends that `entries` finish, until one is another queue's or names no send.
    /// Returns how many entries that has used up.
    #[inline(never)]
    pub(super) fn claim(
        &mut self,
        qpn: Qpn,
        entries: &[WorkCompletion],
        batch: &mut impl Collector<T>,
    ) -> usize {
        let claimed = (entries.iter())
            .position(|work| work.qpn != qpn || self.claim_up_to(work, batch).is_none())
            .unwrap_or(entries.len());
        self.addresses.release(&self.requests);
        claimed
    }

    /// `None` means that no send is there, or that `batch` has filled first.
    #[inline]
    fn claim_up_to(&mut self, work: &WorkCompletion, batch: &mut impl Collector<T>) -> Option<()> {
        let WorkQueue::Send { slot } = work.queue else {
            return None;
        };
        let earlier = u32::from(slot).wrapping_sub(self.requests.oldest()) & self.slot_mask;
        if earlier >= self.requests.len() {
            return None;
        }
        if earlier > 0 {
            // A send that fails completes whether it was signalled or not, so these succeeded.
            let mut success = *work;
            success.status = Status::Success;
            (0..earlier).try_for_each(|_| self.hand_back(&success, batch))?;
        }
        self.hand_back(work, batch)?;
        if !matches!(work.status, Status::Success | Status::Flushed) {
            self.has_failed |= !mem::take(&mut self.expects_failure);
        }
        Some(())
    }

    #[inline]
    fn hand_back(&mut self, work: &WorkCompletion, batch: &mut impl Collector<T>) -> Option<()> {
        if batch.room() == 0 {
            return None;
        }
        let mut payload = self.requests.pop()?;
        if self.has_fetched {
            payload.on_receive(usize::MAX);
        }
        batch.take(payload, work);
        Some(())
    }
}

impl<T: Posted> RecvQueue<T> {
    /// Hands back a receive for each of `entries`, until one is another queue's or finds none.
    /// Returns how many.
    #[inline(never)]
    pub(super) fn claim(
        &mut self,
        qpn: Qpn,
        entries: &[WorkCompletion],
        batch: &mut impl Collector<T>,
    ) -> usize {
        let entries = entries.get(..batch.room()).unwrap_or(entries);
        for (claimed, work) in entries.iter().enumerate() {
            let is_own = work.qpn == qpn && matches!(work.queue, WorkQueue::Recv);
            let Some(mut payload) = is_own.then(|| self.requests.pop()).flatten() else {
                return claimed;
            };
            payload.on_receive(work.len as usize);
            batch.take(payload, work);
        }
        entries.len()
    }

    /// Starts afresh, once the QP has been reset and its requests taken back.
    pub(in crate::verbs) fn rewind(&mut self) {
        self.ring.reset();
        self.requests.rewind();
        self.is_abandoned = false;
    }
}
