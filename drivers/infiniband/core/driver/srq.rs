// SPDX-License-Identifier: GPL-2.0

//! The op tables of an SRQ.

use crate::verbs::{Sge, SrqAttr};
use kernel::prelude::*;

/// What an SRQ is to be. Its size is within the device's limits, though a program's may be zero.
pub struct SrqSpec {
    /// The protection domain.
    pub pd: u32,
    /// The least that the SRQ must hold.
    pub attr: SrqAttr,
    /// What the SRQ needs if it is for XRC.
    pub xrc: Option<XrcSpec>,
}

/// What an SRQ for XRC has in place of a QP's settings.
#[derive(Clone, Copy)]
pub struct XrcSpec {
    /// The XRC domain, whose target QPs feed the SRQ.
    pub xrcd: u32,
    /// Where the SRQ's receives complete.
    pub cq: u32,
}

/// A new SRQ. Its number must not be given to another while `ops` or `ring` lives.
pub struct NewSrq {
    /// The verbs that sleep.
    pub ops: KBox<dyn SrqOps>,
    /// The size that the SRQ has. The kernel's has that of its spec.
    pub attr: SrqAttr,
    /// The WQEs, unless a program posts them.
    pub ring: Option<KBox<dyn SrqRing>>,
}

/// An SRQ's verbs that sleep.
///
/// # Safety
///
/// Once it has been dropped, after every QP that was made with it has been reset, the card must no
/// longer touch any buffer that was posted. XRC targets are not made with it, and may still be
/// running: the card must give up a receive that one of them is in the middle of.
pub unsafe trait SrqOps: Send {
    /// The number by which a [`QpSpec`](super::QpSpec), an event or an XRC peer names the SRQ.
    fn number(&self) -> u32;

    /// Asks for one event when the SRQ has fewer than `limit` receives.
    fn set_limit(&mut self, limit: u16) -> Result;

    /// Asks the card for the limit.
    fn limit(&self) -> Result<u16>;
}

/// The WQEs of a kernel SRQ, which complete in any order.
///
/// # Safety
///
/// [`Self::post_recv`] must return an index below [`Self::wqe_cnt`] that is not in use, and
/// [`Self::wqe_index`] must map that request's CQE to it: the core hands its buffer back to safe
/// code.
pub unsafe trait SrqRing: Send {
    /// How many WQEs there are.
    fn wqe_cnt(&self) -> u32;

    /// Writes `sg_list` into a free WQE, and returns its index. The card may use it at once, but
    /// need not before [`Self::ring_doorbell`].
    ///
    /// # Safety
    ///
    /// The list must have at most `max_sge` entries, and fewer than `max_wr` requests must be
    /// outstanding. The SGEs must be the card's to write until their request has completed or the
    /// SRQ has been destroyed.
    unsafe fn post_recv(&mut self, sg_list: &[Sge]) -> u32;

    /// Announces what has been posted since the last call, which is at least one request.
    fn ring_doorbell(&mut self);

    /// The index of the WQE that a CQE calls `name`. It need not exist.
    fn wqe_index(&self, name: u32) -> u32;

    /// Frees a WQE whose request has completed.
    fn free_wqe(&mut self, index: u32);
}
