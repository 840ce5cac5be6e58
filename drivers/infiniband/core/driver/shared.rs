// SPDX-License-Identifier: GPL-2.0

//! The op tables of memory that is lent to more than one QP: SRQs, and regions that peers reach.

#![allow(unsafe_code)]

use crate::verbs::{QueueSize, RemoteAddress};
use kernel::prelude::*;
use kernel_ext::dma::Segment;

/// A region that peers reach.
///
/// # Safety
///
/// Once it has been dropped, the card must no longer touch the memory.
pub unsafe trait RemoteMrOps: Send {
    /// How a peer names the first byte.
    fn start(&self) -> RemoteAddress;
}

/// What an SRQ is to be. Its size is within the device's limits.
pub struct SrqSpec {
    /// Its protection domain.
    pub pd: u32,
    /// The key for all of its segments, from a region of that domain.
    pub local_key: u32,
    /// The least that it must hold.
    pub size: QueueSize,
    /// What it needs if it is for XRC.
    pub xrc: Option<XrcSpec>,
}

/// What an SRQ for XRC has in place of a QP's settings.
#[derive(Clone, Copy)]
pub struct XrcSpec {
    /// The XRC domain, whose target QPs feed it.
    pub domain: u32,
    /// Where its receives complete.
    pub cq: u32,
}

/// A new SRQ. The core stops using the ring, drops the `ops` and then the ring, in process context.
pub struct NewSrq {
    /// Its verbs that sleep.
    pub ops: KBox<dyn SrqOps>,
    /// Its slots. The SRQ's number must not be given to another while this lives.
    pub ring: KBox<dyn SrqRing>,
    /// How many slots there are.
    pub slots: u32,
}

/// An SRQ's verbs that sleep.
///
/// # Safety
///
/// Once it has been dropped, after every QP that was made with it has been reset, the card must no
/// longer touch any buffer that was posted. XRC targets are not made with it, and may still be
/// running: the card must give up a receive that one of them is in the middle of.
pub unsafe trait SrqOps: Send {
    /// The number by which a [`QpSpec`](super::QpSpec), an event or an XRC peer names it.
    fn number(&self) -> u32;

    /// Asks for one event when it has fewer than `limit` receives.
    fn set_limit(&mut self, limit: u16) -> Result;

    /// Asks the card for the limit.
    fn limit(&self) -> Result<u16>;
}

/// An SRQ's slots, whose requests complete in any order. It is used with interrupts off.
///
/// # Safety
///
/// [`Self::slot_of`] must map a request's completion to the slot that [`Self::post`] returned for
/// it: the core hands that slot's buffer back to safe code.
pub unsafe trait SrqRing: Send {
    /// Writes a request into a free slot, and returns which. The card may use it at once, but need
    /// not before [`Self::ring_doorbell`].
    ///
    /// # Safety
    ///
    /// Fewer receives than the queue's depth must be outstanding, and the list must be no longer
    /// than the queue was made for. The segments must be the card's to write until their request
    /// has completed or the queue has been destroyed.
    unsafe fn post(&mut self, segments: &[Segment]) -> u32;

    /// Announces what has been posted since the last call, which is at least one request.
    fn ring_doorbell(&mut self);

    /// The slot that a completion names by its
    /// [`receive`](crate::verbs::WorkCompletion::receive). It need not exist.
    fn slot_of(&self, receive: u32) -> u32;

    /// Frees a slot whose request has completed.
    fn release(&mut self, slot: u32);
}
