// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{Completion, Posted, WorkCompletion};
use crate::{
    device::{
        objects::{Listed, Revoke},
        resource::{Details, Freshness, Resource},
        CqModeration, Device, ObjectEvents, Subject, Unwatched,
    },
    driver::{CqOps, NewCq, Successor},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, SpinLockIrq, SpinLockIrqGuard,
    },
};
use kernel_ext::new_generic_lock;

pub(super) mod addresses;
mod collector;
mod flush;
pub(super) mod outstanding;
pub(super) mod queues;
pub(super) mod work_queues;

use collector::Batch;
pub(crate) use collector::Collector;
use queues::{Queues, Unclaimed};

/// Hears that an armed CQ has a completion.
pub trait CompletionHandler: Send + Sync {
    /// Called for each [`Cq::arm`], in hard interrupt context or by [`Cq::resize`]. When the card
    /// fails, it is called under a spinlock if the CQ has ever been armed. It should only
    /// schedule the polling.
    fn on_completion(&self);
}

impl CompletionHandler for kernel_ext::workqueue::Trigger {
    fn on_completion(&self) {
        self.schedule();
    }
}

/// Which completions raise an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notify {
    /// Any.
    Next,
    /// A failure, or the receive of a solicited send.
    Solicited,
}

/// A completion queue, for requests whose payload is a `T`. Clones name the same one.
pub struct Cq<T: Posted>(Arc<Listed<Shared<T>>>);

impl<T: Posted> Clone for Cq<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[pin_data]
struct Shared<T> {
    number: u32,
    /// As many as were asked for.
    entries: Atomic<u32>,
    #[pin]
    driver: Mutex<Option<KBox<dyn CqOps>>>,
    /// One lock covers the CQ and the work queues that feed it, so a post or a poll takes no other.
    #[pin]
    queues: SpinLockIrq<Queues<T>>,
    /// Gives the handler the context that a driver's interrupt does, which on `PREEMPT_RT` may
    /// take sleeping locks. It nests outside `queues`.
    #[pin]
    handler_context: SpinLockIrq<()>,
    events: ObjectEvents,
    /// This reference also keeps a revocation from dropping it, as it may own other objects.
    handler: Arc<dyn CompletionHandler>,
}

impl<T: Posted> Revoke for Shared<T> {
    fn revoke(&self) {
        let mut driver = self.driver.lock();
        let ring = self.queues.lock().take_ring();
        self.events.close();
        *driver = None;
        drop(ring);
    }

    fn describe(&self, _: Freshness) -> Option<Resource> {
        let (entries, queues) = (self.entries.load(Relaxed), self.queues.lock());
        let users =
            queues.sends.keys().count() + queues.recvs.keys().count() + queues.pools.keys().count();
        Some(Resource {
            number: self.number,
            owner: None,
            details: Details::Cq { entries, users },
        })
    }
}

impl<T: Posted> Cq<T> {
    /// Creates a CQ that holds at least `entries` completions and starts unarmed.
    ///
    /// Any `vector` will do: it is taken modulo the device's number of completion vectors.
    pub fn new(
        device: &Arc<Device>,
        entries: u32,
        vector: u32,
        handler: Arc<dyn CompletionHandler>,
    ) -> Result<Self> {
        let attr = device.attr();
        attr.check_cq_entries(entries)?;
        let vector = vector.checked_rem(attr.completion_vectors).ok_or(EINVAL)?;
        let (unclaimed, events) = (Unclaimed::new()?, Unwatched::new()?);
        let registered = device.ops()?;
        // The driver is asked once the memory is there, so that no failure can follow it.
        let shared = pin_init::pin_init_scope(|| {
            let NewCq { ops, ring } = registered.create_cq(entries, vector, handler.clone())?;
            let number = ops.number();
            Ok(try_pin_init!(Shared {
                number,
                entries: Atomic::new(entries),
                driver <- new_generic_lock!(Mutex, Some(ops), c"ib_core::cq"),
                queues <- new_generic_lock!(
                    SpinLockIrq,
                    Queues::new(ring, unclaimed),
                    c"ib_core::cq_queues"
                ),
                handler_context <- new_generic_lock!(SpinLockIrq, (), c"ib_core::cq_handler"),
                events: events.watch(device.events(), Subject::Cq(*number)),
                handler,
            }))
        });
        Ok(Self(Arc::new(Listed::new(device, shared)?, GFP_KERNEL)?))
    }

    /// Names the module that `rdma resource` shows for it. Sleeps.
    pub fn set_user(&self, name: &CStr) {
        self.0.set_user(name);
    }

    /// Appends up to `limit` finished requests to `batch`, as far as its capacity goes, and returns
    /// how many. Any context.
    ///
    /// A send that was not signalled comes back just before the next one that was.
    #[inline]
    pub fn poll(&self, batch: &mut KVec<Completion<T>>, limit: usize) -> usize {
        self.poll_map(batch, limit, |payload, &work| Completion { payload, work })
    }

    /// Like [`Self::poll`], but appends what `map` makes of each request, which saves copying.
    /// `map` runs under the CQ's lock with interrupts off, and must use no verb.
    #[inline]
    pub fn poll_map<U>(
        &self,
        batch: &mut KVec<U>,
        limit: usize,
        map: impl FnMut(T, &WorkCompletion) -> U,
    ) -> usize {
        let start = batch.len();
        self.lock().poll(&mut Batch::new(batch, limit, map));
        batch.len().wrapping_sub(start)
    }

    /// Like [`Self::poll`], but fails with `ENODEV` once the CQ has been revoked.
    pub(crate) fn poll_into(&self, collector: &mut impl Collector<T>) -> Result {
        let mut queues = self.lock();
        queues.check_present()?;
        queues.poll(collector);
        Ok(())
    }

    /// Fails with `ENODEV` once the CQ has been revoked. Any context.
    pub(crate) fn check_present(&self) -> Result {
        self.lock().check_present()
    }

    /// Whether there is nothing to poll. Any context.
    pub(crate) fn is_empty(&self) -> bool {
        self.lock().count(|_| true) == 0
    }

    /// Destroys the driver's CQ, which no QP may be using, and waits for the handler. Sleeps.
    pub(crate) fn revoke(&self) {
        self.0.revoke();
    }

    /// Asks for one call of the handler when there is a completion to poll. Any context.
    ///
    /// One that was there before the handler's last call does not count, so empty the CQ first.
    /// Returns `false` if the caller must poll again instead. Right after a poll that returned less
    /// than it could, only a resize or the card's failure causes that.
    #[inline]
    #[must_use]
    pub fn arm(&self, notify: Notify) -> bool {
        self.lock().arm(notify)
    }

    /// Holds events back. Sleeps.
    ///
    /// Fails with `EOPNOTSUPP` if the device cannot, and with `EINVAL` beyond its maxima.
    pub fn moderate(&self, moderation: CqModeration) -> Result {
        self.device().attr().check_moderation(moderation)?;
        let driver = &mut *self.0.driver.lock();
        driver.as_mut().ok_or(ENODEV)?.moderate(moderation)
    }

    /// Makes it hold at least `entries` completions, and keeps those that it has. Sleeps.
    ///
    /// Fails with `EINVAL` if they would not fit, or beyond the device's limit.
    pub fn resize(&self, entries: u32) -> Result {
        self.device().attr().check_cq_entries(entries)?;
        let driver = &mut *self.0.driver.lock();
        let driver = driver.as_mut().ok_or(ENODEV)?;
        self.lock().begin_resize(entries)?;
        let mut successor = driver.resize(entries);
        let new = successor.as_mut().ok().and_then(Option::as_mut);
        let (old, owes_event) =
            (self.lock()).end_resize(new.map(|new| &mut **new as &mut dyn Successor));
        drop(old);
        if owes_event {
            self.0.handler.on_completion();
        }
        successor.map(|_| self.0.entries.store(entries, Relaxed))
    }

    /// What has happened to it.
    pub fn events(&self) -> &ObjectEvents {
        &self.0.events
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Arc<Device> {
        self.0.device()
    }

    pub(super) fn number(&self) -> u32 {
        self.0.number
    }

    /// Lets polls flush the work queues that have been abandoned, and tells the handler. Sleeps.
    pub(super) fn announce_abandoned(&self) {
        let _no_revocation = self.0.driver.lock();
        if self.lock().note_abandoned() {
            let _as_in_an_interrupt = self.0.handler_context.lock();
            self.0.handler.on_completion();
        }
    }

    /// Runs `action` with every entry in sight, which those of a resize's new ring are not. Sleeps.
    pub(super) fn with_all_entries<V>(&self, action: impl FnOnce(&mut Queues<T>) -> V) -> V {
        let _no_resize = self.0.driver.lock();
        action(&mut self.lock())
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> SpinLockIrqGuard<'_, Queues<T>> {
        self.0.queues.lock()
    }
}
