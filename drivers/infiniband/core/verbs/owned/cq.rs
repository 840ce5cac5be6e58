// SPDX-License-Identifier: GPL-2.0

//! A CQ that gives payloads back.

use super::reclaim;
use crate::{
    device::Device,
    verbs::{CompletionHandler, Cq, WorkCompletion},
};
use core::{marker::PhantomData, ops::Deref};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::Mapped;

/// A finished request.
pub struct Completion<T> {
    /// What was posted, which is the CPU's again.
    pub payload: KBox<T>,
    /// How the request went.
    pub wc: WorkCompletion,
}

/// A [`Cq`] for requests whose payload is a `T`. Clones name the same one.
///
/// # Invariants
///
/// Each `wr_id` that completes on the CQ is that of a lent `T`. Only the owned queues post safely,
/// and they take an `OwnedCq` of their own payload type.
pub struct OwnedCq<T>(Cq, PhantomData<fn(T) -> T>);

impl<T: Mapped> OwnedCq<T> {
    /// As [`Cq::new`].
    pub fn new(
        device: &Arc<Device>,
        cqe: u32,
        comp_vector: u32,
        handler: Arc<dyn CompletionHandler>,
    ) -> Result<Self> {
        let mut cq = Cq::new(device, cqe, comp_vector, handler)?;
        cq.is_owned = true;
        // INVARIANT: No queue completes on a new CQ.
        Ok(Self(cq, PhantomData))
    }

    /// Appends up to `limit` finished requests to `batch`, as far as its capacity goes, and returns
    /// how many. Any context.
    ///
    /// A send that was not signaled comes back just before the next one that was.
    #[inline]
    pub fn poll(&self, batch: &mut KVec<Completion<T>>, limit: usize) -> usize {
        self.poll_map(batch, limit, |payload, &wc| Completion { payload, wc })
    }

    /// Like [`Self::poll`], but appends what `map` makes of each request, which saves copying.
    /// `map` runs with interrupts off, and must use no verb.
    #[inline]
    pub fn poll_map<U>(
        &self,
        batch: &mut KVec<U>,
        limit: usize,
        mut map: impl FnMut(KBox<T>, &WorkCompletion) -> U,
    ) -> usize {
        let limit = limit.min(batch.capacity() - batch.len());
        let polled = self.0.poll_with(
            limit,
            true,
            #[inline(always)]
            |wc| {
                // SAFETY: By the type invariant this is a lent `T`, which has just completed.
                let mut payload = unsafe { reclaim::<T>(wc.wr_id) };
                if wc.opcode.is_recv() {
                    payload.sync_for_cpu(wc.byte_len as usize);
                } else if wc.opcode.fetches() {
                    payload.sync_for_cpu(usize::MAX);
                }
                let _ = batch.push_within_capacity(map(payload, wc));
            },
        );
        // A CQ that has gone has no requests left.
        polled.unwrap_or(0)
    }
}

impl<T> Clone for OwnedCq<T> {
    fn clone(&self) -> Self {
        // INVARIANT: It is the same CQ.
        Self(self.0.clone(), PhantomData)
    }
}

/// For arming, moderating and resizing.
impl<T> Deref for OwnedCq<T> {
    type Target = Cq;

    #[inline]
    fn deref(&self) -> &Cq {
        &self.0
    }
}
