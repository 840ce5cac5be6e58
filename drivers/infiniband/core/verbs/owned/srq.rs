// SPDX-License-Identifier: GPL-2.0

//! An SRQ that holds the payloads that are posted on it.

use super::{check_sges, post_buffers, reclaim, OwnedCq};
use crate::{
    device::ObjectEvents,
    verbs::{Pd, Srq, SrqAttr, XrcDomain},
};
use core::marker::PhantomData;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::{Mapped, Sink};

/// An [`Srq`] with payloads of type `R`. Clones name the same one.
///
/// A payload comes back through the CQ of the QP that took it, or from that QP's
/// [`reset`](super::OwnedQp::reset). Those that are left at the end are dropped.
pub struct OwnedSrq<R: Mapped>(Arc<Inner<R>>);

/// # Invariants
///
/// Each `wr_id` of `srq` is that of a lent `R`. It is never shown to safe code, which could have it
/// complete on a CQ of another type. So every QP that uses it is an owned one, and holds this.
struct Inner<R> {
    srq: Srq,
    pd: Pd,
    _payload: PhantomData<fn(R) -> R>,
}

impl<R: Mapped> OwnedSrq<R> {
    /// As [`Srq::new`], for the kernel.
    pub fn new(pd: &Pd, attr: SrqAttr, xrc: Option<(&XrcDomain, &OwnedCq<R>)>) -> Result<Self> {
        check_sges(pd, attr.max_sge)?;
        // INVARIANT: The SRQ is empty, and no QP uses it.
        let inner = Inner {
            srq: Srq::new(pd, attr, xrc.map(|(domain, cq)| (domain, &**cq)), None)?,
            pd: pd.clone(),
            _payload: PhantomData,
        };
        Ok(Self(Arc::new(inner, GFP_KERNEL)?))
    }

    /// As [`Srq::number`].
    pub fn number(&self) -> u32 {
        self.0.srq.number()
    }

    /// As [`Srq::room`].
    pub fn room(&self) -> u32 {
        self.0.srq.room()
    }

    /// As [`Srq::set_limit`].
    pub fn set_limit(&self, limit: u32) -> Result {
        self.0.srq.set_limit(limit)
    }

    /// As [`Srq::limit`].
    pub fn limit(&self) -> Result<u32> {
        self.0.srq.limit()
    }

    /// As [`Srq::events`].
    pub fn events(&self) -> &ObjectEvents {
        self.0.srq.events()
    }

    pub(super) fn raw(&self) -> &Srq {
        &self.0.srq
    }
}

impl<R: Sink> OwnedSrq<R> {
    /// Posts all of `buffers`, last first, and leaves the vector empty. Any context.
    ///
    /// On failure those that were not posted stay in the vector. A full queue is `ENOMEM`.
    pub fn post_recv(&self, buffers: &mut KVec<KBox<R>>) -> Result {
        // SAFETY: By the type invariant, the SRQ's QPs and CQs take its `wr_id`s for `R`s.
        unsafe { post_buffers(self.0.srq.recv_chain()?, &self.0.pd, buffers) }
    }
}

impl<R: Mapped> Clone for OwnedSrq<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R> Drop for Inner<R> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant no QP is left, and this is a lent `R` that the SRQ has just
        // given up.
        let free = |wr_id| drop(unsafe { reclaim::<R>(wr_id) });
        self.srq.destroy(free);
    }
}
