// SPDX-License-Identifier: GPL-2.0

//! The op tables of a CQ.

use super::UserRequest;
use crate::{
    device::CqModeration,
    verbs::{CompletionHandler, Notify, WorkCompletion},
};
use kernel::{prelude::*, sync::Arc};

/// What a CQ is to be.
pub struct CqSpec {
    /// The least number of completions that it must hold.
    pub cqe: u32,
    /// The completion vector that it interrupts on.
    pub comp_vector: u32,
    /// To be called for each of its events, and never once [`NewCq::ops`] has been dropped.
    pub handler: Arc<dyn CompletionHandler>,
}

/// A new CQ.
pub struct NewCq {
    /// The verbs that sleep.
    pub ops: KBox<dyn CqOps>,
    /// The CQEs, unless a program polls them.
    pub ring: Option<KBox<dyn CqRing>>,
}

/// A CQ's verbs that sleep.
pub trait CqOps: Send {
    /// The number by which a [`QpSpec`](super::QpSpec) names the CQ.
    fn number(&self) -> u32;

    /// How many completions the CQ holds.
    fn cqe(&self) -> u32;

    /// Sets a moderation that is within the device's maxima.
    fn moderate(&mut self, _moderation: CqModeration) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Has the card go on in a buffer for at least `cqe` completions, and returns the kernel's new
    /// ring if there is one. Until that takes over, the old one is polled, but not cleaned or
    /// armed.
    fn resize(
        &mut self,
        _cqe: u32,
        _user: Option<UserRequest<'_>>,
    ) -> Result<Option<KBox<dyn ResizedCqRing>>> {
        Err(EOPNOTSUPP)
    }
}

/// The ring of a CQ that has been resized, before it is in use.
pub trait ResizedCqRing: Send {
    /// Copies the CQEs that the old ring has from its [`CqRing::cons_index`] on. Called once, with
    /// interrupts off.
    fn take_over(&mut self, cons_index: u32) -> Option<KBox<dyn CqRing>>;
}

/// The CQEs of a kernel CQ.
///
/// A ring decodes a CQE into a [`WorkCompletion`] whose `wr_id` is the card's name for the WQE: for
/// a send its index, and for a receive what [`SrqRing::wqe_index`](super::SrqRing::wqe_index)
/// takes. The core puts in the request's own `wr_id`, the `qp_context`, and the exact opcode of a
/// send.
///
/// # Safety
///
/// A completion must be reported only when the card has reported it, and the card's writes to the
/// request's buffers must be visible by then: the core hands them back to safe code.
pub unsafe trait CqRing: Send {
    /// Consumes as many CQEs as there are and `wcs` takes, and returns how many.
    fn poll(&mut self, wcs: &mut [WorkCompletion]) -> usize;

    /// Asks for one event at the next CQE, or at once if one that has come since the last event
    /// has not been polled.
    fn arm(&mut self, notify: Notify);

    /// Offers each CQE once to `is_stale`, removes those that are, and keeps the others in order.
    /// A CQE need only give its QP, whether it is a receive's, and a receive's WQE and XRC SRQ.
    fn clean(&mut self, is_stale: &mut dyn FnMut(&WorkCompletion) -> bool);

    /// The consumer index, for a ring that can be resized.
    fn cons_index(&self) -> u32 {
        0
    }
}
