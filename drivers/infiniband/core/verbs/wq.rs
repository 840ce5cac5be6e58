// SPDX-License-Identifier: GPL-2.0

//! The kernel's work queues: posting WQEs, and turning the CQEs that name them into completions.
//!
//! Each queue has its own spinlock, and remembers the `wr_id` of every WQE that the card has. A
//! `wr_id` leaves its queue exactly once: with a completion, or after the card has let go of the
//! queue. No CQE can make it leave twice, which is what the owned queues rest on.

use super::{cq::WcSink, Pd, QpCap, QpState, QpType, WcOpcode, WcStatus, WorkCompletion};
use crate::{
    device::Features,
    driver::{QpRings, QpSpec},
};
use ib_wire::Qpn;
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq},
};

mod fifo;
mod held_ahs;
mod post_recv;
mod post_send;
mod recv;
mod send;
mod shared;

pub use post_recv::RecvChain;
pub use post_send::{Doorbell, SendChain};
use recv::RecvQueue;
use send::SendQueue;
pub(super) use send::{Fate, SqMark};
pub(super) use shared::SharedQueue;

/// What a QP's queue does with requests.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WqState {
    /// The QP's state allows none.
    Closed,
    Open,
    /// The card has failed and let go of the queue, so polls flush it.
    Abandoned,
}

impl WqState {
    fn admit(&mut self, takes_requests: bool) {
        *self = match self {
            Self::Abandoned => Self::Abandoned,
            _ if takes_requests => Self::Open,
            _ => Self::Closed,
        };
    }
}

/// The queues of a kernel QP, which its CQs find by its number.
#[pin_data]
pub(super) struct WorkQueues {
    #[pin]
    pub(super) sq: SpinLockIrq<SendQueue>,
    /// It has no ring and no room if the QP has an SRQ, or receives nothing.
    #[pin]
    pub(super) rq: SpinLockIrq<RecvQueue>,
    pub(super) srq: Option<Arc<SharedQueue>>,
    qpn: Qpn,
    qp_context: usize,
    qp_type: QpType,
    cap: QpCap,
    has_lso: bool,
    has_csum: bool,
    has_inline_csum: bool,
}

impl WorkQueues {
    pub(super) fn new(
        spec: &QpSpec,
        features: &Features,
        qpn: Qpn,
        rings: QpRings,
        srq: Option<Arc<SharedQueue>>,
    ) -> Result<Arc<Self>> {
        let sq = SendQueue::new(rings.send, rings.sq_wqe_cnt, &spec.init)?;
        let rq = RecvQueue::new(rings.recv, spec.init.cap.max_recv_wr)?;
        let this = pin_init!(Self {
            sq <- new_spinlock_irq!(sq, "ib_core::sq"),
            rq <- new_spinlock_irq!(rq, "ib_core::rq"),
            srq,
            qpn,
            qp_context: spec.init.qp_context,
            qp_type: spec.init.qp_type,
            cap: spec.init.cap,
            has_lso: spec.init.ipoib_ud_lso,
            has_csum: features.checksum_offload,
            has_inline_csum: features.checksum_offload && features.inline_checksums,
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Unlike the QP's number, this is not given to another as soon as the card has let go.
    fn id(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    /// Lets the queues take the requests that `state` allows.
    pub(super) fn admit(&self, state: QpState) {
        self.sq.lock().state.admit(state.takes_sends());
        self.rq.lock().state.admit(state.takes_receives());
    }

    /// Has polls flush the queues of a QP that has been reset because its card has failed.
    pub(super) fn abandon(&self) {
        let mut sq = self.sq.lock();
        sq.state = WqState::Abandoned;
        sq.note_loss();
        drop(sq);
        self.rq.lock().state = WqState::Abandoned;
    }

    /// Hands back the `wr_id`s of a QP that has been reset, under no lock, and starts afresh.
    pub(super) fn empty(&self, unsent: impl FnMut(u64), mut unfilled: impl FnMut(u64)) {
        core::iter::from_fn(|| self.sq.lock().take_back()).for_each(unsent);
        core::iter::from_fn(|| self.rq.lock().wr_ids.pop()).for_each(&mut unfilled);
        core::iter::from_fn(|| self.srq.as_ref()?.take_orphan(self)).for_each(unfilled);
        self.sq.lock().rewind();
        self.rq.lock().rewind();
    }

    /// Ends posting, and returns the rings. Unless the card `has_let_go`, no request ever comes
    /// back.
    pub(super) fn close(&self, has_let_go: bool) -> impl Sized {
        if let Some(srq) = self.srq.as_ref().filter(|_| !has_let_go) {
            srq.condemn();
        }
        let send_ring = self.sq.lock().close(has_let_go);
        (send_ring, self.rq.lock().close(has_let_go))
    }

    /// Completes the sends that `cqes` name, until one is another queue's or names no WQE, or
    /// `sink` is full. Returns how many CQEs that has used up.
    #[inline(never)]
    pub(super) fn complete_sends(
        &self,
        cqes: &[WorkCompletion],
        sink: &mut WcSink<impl FnMut(&WorkCompletion)>,
    ) -> usize {
        let sq = &mut *self.sq.lock();
        let mut completes = |cqe: &WorkCompletion| {
            cqe.qpn == self.qpn && !cqe.opcode.is_recv() && sq.complete(cqe, self.qp_context, sink)
        };
        let used = cqes.iter().take_while(|cqe| completes(cqe)).count();
        sq.release_ahs();
        used
    }

    /// The same for receives, which complete in order unless they are an SRQ's.
    #[inline(never)]
    pub(super) fn complete_recvs(
        &self,
        cqes: &mut [WorkCompletion],
        sink: &mut WcSink<impl FnMut(&WorkCompletion)>,
    ) -> usize {
        if let Some(srq) = &self.srq {
            return srq.complete(cqes, self.qp_context, sink);
        }
        let wr_ids = &mut self.rq.lock().wr_ids;
        complete_run(cqes, self.qp_context, sink, |cqe| {
            cqe.xrc_srqn.is_none().then(|| wr_ids.pop())?
        })
    }

    pub(super) fn flush_sends(&self, sink: &mut WcSink<impl FnMut(&WorkCompletion)>) {
        let sq = &mut *self.sq.lock();
        while sq.state == WqState::Abandoned && sink.room() > 0 {
            let Some(wqe) = sq.wqes.pop() else { break };
            sink.put(&self.flushed(wqe.wr_id, wqe.opcode));
        }
        sq.release_ahs();
    }

    pub(super) fn flush_recvs(&self, sink: &mut WcSink<impl FnMut(&WorkCompletion)>) {
        let rq = &mut *self.rq.lock();
        while rq.state == WqState::Abandoned && sink.room() > 0 {
            let Some(wr_id) = rq.wr_ids.pop() else { break };
            sink.put(&self.flushed(wr_id, WcOpcode::Recv));
        }
    }

    fn flushed(&self, wr_id: u64, opcode: WcOpcode) -> WorkCompletion {
        WorkCompletion {
            wr_id,
            opcode,
            qpn: self.qpn,
            qp_context: self.qp_context,
            status: WcStatus::Flushed,
            ..WorkCompletion::default()
        }
    }

    pub(super) fn send_room(&self) -> u32 {
        let sq = self.sq.lock();
        sq.ring.as_ref().map_or(0, |_| sq.wqes.room())
    }

    /// Starts a chain of sends on a QP of `pd`.
    #[inline]
    pub(super) fn send_chain<'a>(&'a self, pd: &'a Pd, doorbell: Doorbell) -> SendChain<'a> {
        SendChain::new(self, pd, doorbell)
    }
}

/// Completes the receives of `cqes` that are of the same QP as the first, while `take_wr_id`
/// finds their WQEs and `sink` has room. Returns how many.
#[inline]
fn complete_run(
    cqes: &mut [WorkCompletion],
    qp_context: usize,
    sink: &mut WcSink<impl FnMut(&WorkCompletion)>,
    mut take_wr_id: impl FnMut(&WorkCompletion) -> Option<u64>,
) -> usize {
    let (qpn, room) = (cqes[0].qpn, sink.room());
    let len = room.min(cqes.len());
    for cqe in &mut cqes[..len] {
        let is_own = cqe.qpn == qpn && cqe.opcode.is_recv();
        let Some(wr_id) = is_own.then(|| take_wr_id(cqe)).flatten() else {
            break;
        };
        cqe.wr_id = wr_id;
        cqe.qp_context = qp_context;
        sink.put(cqe);
    }
    room - sink.room()
}
