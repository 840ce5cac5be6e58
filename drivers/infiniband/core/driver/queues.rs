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
        AhAttr, Notify, QpChange, QpKind, QpOptions, QpState, QueueSize, UdSend, WorkCompletion,
    },
};
use ib_wire::{Gid, Lid, Pkey, Qpn};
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

    /// Asks for one event when there is an entry that has not been polled, be it there already.
    fn arm(&mut self, notify: Notify);

    /// Removes the entries of a QP that has been reset, and keeps the others in order.
    fn purge(&mut self, qpn: Qpn);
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
    /// The least that the receive queue must hold.
    pub recv: QueueSize,
    /// What it is to offer.
    pub options: QpOptions,
}

/// A new QP.
pub struct NewQp {
    /// Its verbs that sleep.
    pub ops: KBox<dyn QpOps>,
    /// Its send queue.
    pub send: KBox<dyn SendRing>,
    /// Its receive queue.
    pub recv: KBox<dyn RecvRing>,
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

    /// Makes the QP receive a group that it does not receive yet.
    fn attach_multicast(&mut self, _group: Gid, _lid: Lid) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Undoes [`Self::attach_multicast`].
    fn detach_multicast(&mut self, _group: Gid, _lid: Lid) -> Result {
        Err(EOPNOTSUPP)
    }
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

/// A QP's send queue.
pub trait SendRing: Send {
    /// Writes a request into the next slot. The card may start on it at once, but need not before
    /// [`Self::ring_doorbell`]. On failure the slot stays free.
    ///
    /// # Safety
    ///
    /// Fewer sends than the queue's depth must be outstanding. The segments must be readable by
    /// the card, and the address handle alive, until this or a later send has completed or the QP
    /// has been reset.
    unsafe fn post(&mut self, send: &RawSend<'_>) -> Result;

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
