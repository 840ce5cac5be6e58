// SPDX-License-Identifier: GPL-2.0

//! A QP's send queue (SQ).

use super::{fifo::Fifo, held_ahs::HeldAhs, WqState};
use crate::{
    driver::SendRing,
    verbs::{cq::WcSink, QpInitAttr, WcOpcode, WcStatus, WorkCompletion},
};
use core::mem;
use kernel::prelude::*;

/// What a send's completion needs of its request.
#[derive(Clone, Copy, Default)]
pub(in crate::verbs) struct SendWqe {
    pub(super) wr_id: u64,
    pub(super) opcode: WcOpcode,
}

/// Names a request of a send queue, and stays meaningful when that has left.
#[derive(Clone, Copy)]
pub(in crate::verbs) struct SqMark {
    resets: u64,
    /// The number of the WQE behind it.
    end: u32,
}

/// What polls have shown of a request of an RC QP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::verbs) enum Fate {
    /// The card may still run it.
    Pending,
    Succeeded,
    /// The card will not run it any more, and may not have.
    Unknown,
}

pub(in crate::verbs) struct SendQueue {
    /// Gone once the QP has been destroyed.
    pub(super) ring: Option<KBox<dyn SendRing>>,
    pub(super) state: WqState,
    pub(super) wqes: Fifo<SendWqe>,
    pub(super) ahs: HeldAhs,
    /// The bits of a CQE's WQE index that count.
    index_mask: u32,
    pub(super) owes_doorbell: bool,
    sq_sig_all: bool,
    /// The number of the WQE behind the newest one that asked to be signaled.
    pub(super) signaled_end: u32,
    /// Whether a send has failed, which stops the card's send queue.
    pub(in crate::verbs) has_failed: bool,
    /// Whether a query has shown such a failure whose completion has yet to be polled.
    expects_failure: bool,
    resets: u64,
    /// The fate of all requests since the last reset, once one has left without success.
    common_fate: Option<Fate>,
}

impl SendQueue {
    pub(super) fn new(ring: KBox<dyn SendRing>, wqe_cnt: u32, init: &QpInitAttr) -> Result<Self> {
        let depth = init.cap.max_send_wr;
        if !wqe_cnt.is_power_of_two() || wqe_cnt < depth {
            return Err(EIO);
        }
        Ok(Self {
            ring: Some(ring),
            state: WqState::Closed,
            wqes: Fifo::new(depth)?,
            ahs: HeldAhs::new(if init.qp_type.is_connected() {
                0
            } else {
                depth
            })?,
            index_mask: wqe_cnt - 1,
            owes_doorbell: false,
            sq_sig_all: init.sq_sig_all,
            signaled_end: 0,
            has_failed: false,
            expects_failure: false,
            resets: 0,
            common_fate: None,
        })
    }

    #[inline]
    pub(super) fn ring_doorbell(&mut self) {
        if self.state == WqState::Open && mem::take(&mut self.owes_doorbell) {
            self.ring.iter_mut().for_each(|ring| ring.ring_doorbell());
        }
    }

    /// Completes the WQE that `cqe` names, and the unsignaled ones before it. Returns `false` if it
    /// names none, or if `sink` has filled first.
    #[inline]
    pub(super) fn complete(
        &mut self,
        cqe: &WorkCompletion,
        qp_context: usize,
        sink: &mut WcSink<impl FnMut(&WorkCompletion)>,
    ) -> bool {
        let earlier = (cqe.wr_id as u32).wrapping_sub(self.wqes.tail) & self.index_mask;
        if earlier >= self.wqes.len() {
            return false;
        }
        let success = |SendWqe { wr_id, opcode }| WorkCompletion {
            wr_id,
            opcode,
            qpn: cqe.qpn,
            qp_context,
            ..WorkCompletion::default()
        };
        // A send that fails has a CQE whether it was signaled or not, so these have succeeded.
        if sink.wants_unsignaled {
            let count = sink.room().min(earlier as usize) as u32;
            self.wqes.pop_many(count, |&wqe| sink.put(&success(wqe)));
        } else if sink.room() > 0 {
            self.wqes.pop_many(earlier, |_| {});
        }
        let Some(wqe) = (sink.room() > 0).then(|| self.wqes.pop()).flatten() else {
            return false;
        };
        self.note_status(cqe.status);
        sink.put(&WorkCompletion {
            status: cqe.status,
            vendor_err: cqe.vendor_err,
            ..success(wqe)
        });
        true
    }

    #[inline]
    fn note_status(&mut self, status: WcStatus) {
        if status == WcStatus::Success {
            return;
        }
        self.note_loss();
        if status != WcStatus::Flushed {
            self.has_failed |= !mem::take(&mut self.expects_failure);
        }
    }

    /// Takes note that the card has stopped, with a request that has not succeeded.
    pub(super) fn note_loss(&mut self) {
        self.common_fate.get_or_insert(Fate::Unknown);
    }

    pub(super) fn mark(&self) -> SqMark {
        SqMark {
            resets: self.resets,
            end: self.wqes.head,
        }
    }

    /// Once the queue's counters have wrapped, a request that has succeeded may seem pending.
    pub(in crate::verbs) fn fate_of(&self, mark: SqMark) -> Fate {
        match self.common_fate {
            Some(Fate::Pending) => Fate::Pending,
            _ if mark.resets != self.resets => Fate::Unknown,
            Some(fate) => fate,
            None if self.wqes.has_any_before(mark.end) => Fate::Pending,
            None => Fate::Succeeded,
        }
    }

    #[inline]
    pub(super) fn release_ahs(&mut self) {
        self.ahs.release(&self.wqes);
    }

    /// Takes note that the card says a send has failed. By the time that this is polled, the QP may
    /// be back in RTS.
    pub(in crate::verbs) fn expect_failure(&mut self) {
        self.expects_failure = !self.has_failed;
    }

    /// Whether a signaled send has yet to be polled. This tells the card of any that wait.
    pub(in crate::verbs) fn awaits_completion(&mut self) -> bool {
        self.ring_doorbell();
        self.wqes.has_any_before(self.signaled_end) || (self.sq_sig_all && self.wqes.len() > 0)
    }

    /// Takes back the oldest send of a QP that has been reset.
    pub(super) fn take_back(&mut self) -> Option<u64> {
        self.note_loss();
        let wqe = self.wqes.pop();
        self.release_ahs();
        wqe.map(|wqe| wqe.wr_id)
    }

    /// Starts afresh, once the QP has been reset and its requests taken back.
    pub(super) fn rewind(&mut self) {
        self.ring.iter_mut().for_each(|ring| ring.reset());
        self.wqes.rewind();
        self.state = WqState::Closed;
        self.owes_doorbell = false;
        self.signaled_end = 0;
        self.has_failed = false;
        self.expects_failure = false;
        self.resets += 1;
        self.common_fate.take_if(|&mut fate| fate == Fate::Unknown);
    }

    pub(super) fn close(&mut self, has_let_go: bool) -> Option<KBox<dyn SendRing>> {
        if !has_let_go {
            self.wqes.rewind();
            self.ahs.leak();
            self.common_fate = Some(Fate::Pending);
        }
        self.note_loss();
        self.state = WqState::Closed;
        self.ring.take()
    }
}
