// SPDX-License-Identifier: GPL-2.0

//! The op tables of CQs and QPs, through which buffers pass to a device.
//!
//! Each object comes in two parts. Its `ops` sleep. Its rings are used under a CQ's lock with
//! interrupts off, which is what makes them `&mut`. The core stops using the rings, then drops the
//! `ops`, then the rings, all in process context.

#![allow(unsafe_code)]

use super::AddressVector;
use crate::{
    device::CqModeration,
    verbs::{
        AhAttr, Migration, Notify, QpChange, QpKind, QpOptions, QpState, QueueSize, Transfer,
        UdSend, WorkCompletion,
    },
};
use ib_wire::{Gid, Lid, Pkey, Psn, Qpn};
use kernel::prelude::*;
use kernel_ext::dma::Segment;

/// A new CQ.
pub struct NewCq {
    /// Its verbs that sleep.
    pub ops: KBox<dyn CqOps>,
    /// Its entries.
    pub ring: KBox<dyn CqRing>,
}

/// A CQ's verbs that sleep.
pub trait CqOps: Send {
    /// The number by which a [`QpSpec`] names it.
    fn number(&self) -> u32;

    /// Sets a moderation that is within the device's maxima.
    fn moderate(&mut self, _moderation: CqModeration) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Has the card go on in a new ring of at least `entries`. Until that takes over, the old one
    /// is still polled, but neither purged nor armed. `None` means that it has that size already.
    fn resize(&mut self, _entries: u32) -> Result<Option<KBox<dyn Successor>>> {
        Err(EOPNOTSUPP)
    }
}

/// The ring of a CQ that has been resized, before it is in use.
pub trait Successor: Send {
    /// Moves in the entries that the old ring has from its [`CqRing::position`] on. Called once,
    /// with interrupts off.
    fn take_over(&mut self, position: u32) -> Option<KBox<dyn CqRing>>;
}

/// A CQ's entries.
///
/// # Safety
///
/// A completion must be reported only when the card has reported it, and the card's writes to the
/// request's buffers must be visible by then: the core hands them back to safe code.
pub unsafe trait CqRing: Send {
    /// Consumes as many entries as there are and `into` takes, and returns how many.
    fn poll(&mut self, into: &mut [WorkCompletion]) -> usize;

    /// Asks for one event at the next entry, or at once if one that has come since the last event
    /// has not been polled.
    fn arm(&mut self, notify: Notify);

    /// Offers each entry once to `is_stale`, removes those that are, and keeps the others in order.
    /// An entry need only give its QP, its kind of queue, and a receive's name and SRQ.
    fn purge(&mut self, is_stale: &mut dyn FnMut(&WorkCompletion) -> bool);

    /// How far it has been consumed, for a ring that can have a [`Successor`].
    fn position(&self) -> u32 {
        0
    }
}

/// What a QP is to be. Sizes are within the device's limits, and options among its features.
pub struct QpSpec {
    /// Its service.
    pub kind: QpKind,
    /// Its protection domain.
    pub pd: u32,
    /// The key for all of its segments, from a region of that domain.
    pub local_key: u32,
    /// Where sends complete.
    pub send_cq: u32,
    /// Where receives complete.
    pub recv_cq: u32,
    /// The least that the send queue must hold.
    pub send: QueueSize,
    /// The least that the receive queue must hold. It is [`QueueSize::NONE`] if there is none.
    pub recv: QueueSize,
    /// The SRQ that it receives from.
    pub srq: Option<u32>,
    /// The domain of an XRC target.
    pub xrc_domain: Option<u32>,
    /// What it is to offer.
    pub options: QpOptions,
}

/// A new QP.
pub struct NewQp {
    /// Its verbs that sleep.
    pub ops: KBox<dyn QpOps>,
    /// Its send queue.
    pub send: KBox<dyn SendRing>,
    /// Its receive queue, if it has one.
    pub recv: Option<KBox<dyn RecvRing>>,
    /// The number of slots in the send queue: a power of two of at most 65536, and no less than
    /// the depth asked for. The `n`th send since the reset state takes slot `n % send_slots`.
    pub send_slots: u32,
}

/// A QP's verbs that sleep. Before it is dropped the core detaches and resets it.
///
/// # Safety
///
/// Once a move to [`QpState::Reset`] has succeeded, the card must no longer touch any buffer or
/// address vector that was posted. A driver that cannot tell must fail the move.
pub unsafe trait QpOps: Send {
    /// The number that its completions carry. For QP0 and QP1 this is the card's own number for
    /// them, unique in the device.
    fn number(&self) -> Qpn;

    /// Makes a legal move from state `from`. `change` has every attribute that the move needs.
    fn modify(&mut self, from: QpState, change: &QpChange) -> Result;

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
    /// Its state.
    pub state: QpState,
    /// Whether it is in [`QpState::SendQueueDrained`], and has sends left to finish.
    pub is_draining: bool,
    /// Which of its paths it is on.
    pub migration: Migration,
    /// The sequence number of its next request.
    pub send_psn: Psn,
    /// The one that it expects next.
    pub recv_psn: Psn,
}

/// A datagram send as a driver sees it.
pub struct RawSend<'a> {
    /// The destination and the options.
    pub request: &'a UdSend<'a>,
    /// The driver's own form of the request's address handle.
    pub vector: &'a AddressVector,
    /// For QP0 and QP1: what goes into headers that software builds.
    pub route: Option<&'a SpecialRoute<'a>>,
    /// The headers of a segmented send, to be copied into the request. Otherwise empty.
    pub header: &'a [u8],
    /// The payload, in no more segments than the queue was made for.
    pub segments: &'a [Segment],
}

/// The values behind the handle and the indices of a send on QP0 or QP1.
pub struct SpecialRoute<'a> {
    /// The attributes of the address handle.
    pub attr: &'a AhAttr,
    /// The GID that its global route names as the source.
    pub source_gid: Gid,
    /// The P_Key that the request names.
    pub pkey: Pkey,
}

/// A QP's send queue, which takes either datagrams or transfers.
pub trait SendRing: Send {
    /// Writes a datagram into the next slot. The card may start on it at once, but need not before
    /// [`Self::ring_doorbell`]. On failure the slot stays free.
    ///
    /// # Safety
    ///
    /// Fewer sends than the queue's depth must be outstanding. The segments must be readable by
    /// the card, and the address handle alive, until this or a later send has completed or the QP
    /// has been reset.
    unsafe fn post(&mut self, _send: &RawSend<'_>) -> Result {
        Err(EINVAL)
    }

    /// The same for a datagram whose `bytes` go into the slot. There are some, and no more than the
    /// queue was made for.
    ///
    /// # Safety
    ///
    /// As for [`Self::post`].
    unsafe fn post_inline(
        &mut self,
        _request: &UdSend<'_>,
        _vector: &AddressVector,
        _bytes: &[u8],
    ) -> Result {
        Err(EINVAL)
    }

    /// The same for a connected QP, and an operation that its kind has.
    ///
    /// # Safety
    ///
    /// As for [`Self::post`]. If the operation [fetches](crate::verbs::Operation::fetches), the
    /// segments must be the card's to write for as long.
    unsafe fn post_transfer(&mut self, _transfer: &Transfer, _segments: &[Segment]) -> Result {
        Err(EINVAL)
    }

    /// Announces what has been posted since the last call, which is at least one request.
    fn ring_doorbell(&mut self);

    /// Returns to the state after creation. Called each time that the QP has been reset.
    fn reset(&mut self);
}

/// A QP's receive queue. Its requests complete in order.
pub trait RecvRing: Send {
    /// Posts one request for each list. The card may use them at once, but need not before
    /// [`Self::ring_doorbell`].
    ///
    /// # Safety
    ///
    /// No list may be longer than the queue was made for, and with them no more receives than its
    /// depth may be outstanding. The segments must be the card's to write until their request has
    /// completed or the QP has been reset.
    unsafe fn post(&mut self, requests: &[&[Segment]]);

    /// Announces what has been posted since the last call, which is at least one request. A ring
    /// whose [`Self::post`] announces them has nothing to do.
    fn ring_doorbell(&mut self) {}

    /// Returns to the state after creation. Called each time that the QP has been reset.
    fn reset(&mut self);
}
