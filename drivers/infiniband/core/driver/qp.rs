// SPDX-License-Identifier: GPL-2.0

//! The op tables of a QP.

use crate::verbs::{MigState, QpAttr, QpCap, QpInitAttr, QpState, SendWr, Sge};
use ib_wire::{Gid, Lid, Psn, Qpn};
use kernel::prelude::*;

/// What a QP is to be. Its sizes are within the device's limits, though a program's may be zero,
/// and its options are among the device's features.
#[derive(Clone, Copy)]
pub struct QpSpec {
    /// The type, the sizes and the options.
    pub init: QpInitAttr,
    /// The protection domain.
    pub pd: u32,
    /// That domain's key for DMA addresses, if the QP is the kernel's.
    pub local_dma_lkey: Option<u32>,
    /// Where sends complete.
    pub send_cq: u32,
    /// Where receives complete.
    pub recv_cq: u32,
    /// The SRQ that the QP receives from.
    pub srq: Option<u32>,
    /// The domain of an XRC target.
    pub xrcd: Option<u32>,
}

/// A new QP.
pub struct NewQp {
    /// The verbs that sleep.
    pub ops: KBox<dyn QpOps>,
    /// The sizes that the QP has. The kernel's has those of its spec.
    pub cap: QpCap,
    /// The work queues, unless a program posts on them.
    pub rings: Option<QpRings>,
}

/// The work queues of a kernel QP.
pub struct QpRings {
    /// The send queue.
    pub send: KBox<dyn SendRing>,
    /// The number of its WQEs: a power of two, and no less than `max_send_wr`. The `n`th send since
    /// the reset state has index `n % sq_wqe_cnt`.
    pub sq_wqe_cnt: u32,
    /// The receive queue, if the QP has one.
    pub recv: Option<KBox<dyn RecvRing>>,
}

/// A QP's verbs that sleep. Before it is dropped the core detaches and resets it.
///
/// # Safety
///
/// Once a move to [`QpState::Reset`] has succeeded, the card must no longer touch any buffer or
/// address vector that was posted. A driver that cannot tell must fail the move.
pub unsafe trait QpOps: Send {
    /// The number that the QP's CQEs carry. For QP0 and QP1 this is the card's own number for
    /// them, unique in the device.
    fn number(&self) -> Qpn;

    /// Makes a legal transition from state `from`. `attr` has every attribute that it needs.
    fn modify(&mut self, from: QpState, attr: &QpAttr) -> Result;

    /// Asks the card how a QP that is not in the reset state is doing.
    fn query(&self) -> Result<QpProgress> {
        Err(EOPNOTSUPP)
    }

    /// Makes the QP receive a group that it does not receive yet.
    fn attach_multicast(&mut self, _group: Gid, _lid: Lid) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Undoes [`Self::attach_multicast`].
    fn detach_multicast(&mut self, _group: Gid, _lid: Lid) -> Result {
        Err(EOPNOTSUPP)
    }
}

/// What a card changes of a QP by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpProgress {
    /// The state.
    pub state: QpState,
    /// Whether the QP is in [`QpState::Sqd`], and has sends left to finish.
    pub sq_draining: bool,
    /// Which of its paths the QP is on.
    pub path_mig_state: MigState,
    /// The sequence number of its next request.
    pub sq_psn: Psn,
    /// The one that it expects next.
    pub rq_psn: Psn,
}

/// The WQEs of a kernel QP's send queue.
pub trait SendRing: Send {
    /// Writes `wr` into the next WQE. The card may start on it at once, but need not before
    /// [`Self::ring_doorbell`]. On failure the WQE stays free.
    ///
    /// # Safety
    ///
    /// The request must suit the QP's type and sizes, and fewer than `max_send_wr` must be
    /// outstanding. Its SGEs must be the card's to use, and its address handle alive, until this or
    /// a later send has completed or the QP has been reset.
    unsafe fn post_send(&mut self, wr: &SendWr<'_>) -> Result;

    /// Announces what has been posted since the last call, which is at least one request.
    fn ring_doorbell(&mut self);

    /// Returns to the state after creation. Called each time that the QP has been reset.
    fn reset(&mut self);
}

/// The WQEs of a kernel QP's receive queue, which complete in order.
pub trait RecvRing: Send {
    /// Writes `sg_list` into the next WQE. The card may use it at once, but need not before
    /// [`Self::ring_doorbell`].
    ///
    /// # Safety
    ///
    /// The list must have at most `max_recv_sge` entries, and fewer than `max_recv_wr` requests
    /// must be outstanding. The SGEs must be the card's to write until their request has completed
    /// or the QP has been reset.
    unsafe fn post_recv(&mut self, sg_list: &[Sge]);

    /// Announces what has been posted since the last call, which is at least one request.
    fn ring_doorbell(&mut self);

    /// Returns to the state after creation. Called each time that the QP has been reset.
    fn reset(&mut self);
}
