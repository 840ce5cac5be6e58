// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{parent::Parent, require, ucontext::call_driver, Pd, Ucontext, Udata, WorkCompletion};
use crate::{
    device::{
        objects::{Listed, Revoke},
        resource::{Details, Freshness, Resource},
        CqModeration, Device, ObjectEvents, Subject,
    },
    driver::{CqOps, CqSpec, NewCq, QueueSpec},
};
use kernel::{
    new_mutex, new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, SpinLockIrq, SpinLockIrqGuard,
    },
};

mod poll;

use poll::Consumer;
pub(super) use poll::WcSink;

/// Hears that an armed CQ has a completion.
#[doc(alias = "ib_comp_handler")]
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
#[doc(alias = "ib_cq_notify_flags")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notify {
    /// Any.
    Next,
    /// A failure, or the receive of a solicited send.
    Solicited,
}

/// A completion queue. Clones name the same one.
#[doc(alias = "ib_cq")]
#[derive(Clone)]
pub struct Cq {
    inner: Arc<Listed<Inner>>,
    /// Whether its `wr_id`s stand for payloads, which only an `OwnedCq` may poll.
    pub(super) is_owned: bool,
}

#[pin_data]
struct Inner {
    number: u32,
    #[pin]
    driver: Mutex<Option<KBox<dyn CqOps>>>,
    #[pin]
    consumer: SpinLockIrq<Consumer>,
    /// Gives the handler the context that a driver's interrupt does, which on `PREEMPT_RT` may
    /// take sleeping locks. It nests outside `consumer`.
    #[pin]
    handler_context: SpinLockIrq<()>,
    usecnt: Atomic<usize>,
    events: ObjectEvents,
    /// This reference also keeps a revocation from dropping the handler, which may own objects.
    handler: Arc<dyn CompletionHandler>,
    context: Option<Ucontext>,
}

impl Inner {
    fn cqe(&self) -> Result<u32> {
        Ok(self.driver.lock().as_ref().ok_or(ENODEV)?.cqe())
    }
}

impl Revoke for Inner {
    fn revoke(&self) {
        let mut driver = self.driver.lock();
        let ring = self.consumer.lock().take_ring();
        self.events.close();
        *driver = None;
        drop(ring);
    }

    fn describe(&self, _: Freshness) -> Option<Resource> {
        Some(Resource {
            number: self.number,
            owner: self.context.as_ref().map(Ucontext::owner),
            details: Details::Cq {
                entries: self.cqe().ok()?,
                users: self.usecnt.load(Relaxed),
            },
        })
    }
}

fn check_cqe(device: &Device, cqe: u32) -> Result {
    let fits = (1..=device.attr().max_cqe).contains(&cqe);
    require(device, fits, EINVAL, "the CQ's size is out of range")
}

impl Cq {
    /// Creates a CQ for the kernel that holds at least `cqe` completions and starts unarmed.
    ///
    /// Any `comp_vector` will do: it is taken modulo the device's number of completion vectors.
    #[doc(alias = "ib_create_cq")]
    pub fn new(
        device: &Arc<Device>,
        cqe: u32,
        comp_vector: u32,
        handler: Arc<dyn CompletionHandler>,
    ) -> Result<Self> {
        let vectors = device.attr().num_comp_vectors;
        let spec = CqSpec {
            cqe,
            comp_vector: comp_vector.checked_rem(vectors).ok_or(EINVAL)?,
            handler,
        };
        Self::create(device, spec, None, None)
    }

    /// Creates a CQ that a program polls and arms. Its `comp_vector` must exist.
    pub fn new_user(
        context: &Ucontext,
        cqe: u32,
        comp_vector: u32,
        handler: Arc<dyn CompletionHandler>,
        udata: &mut Udata,
    ) -> Result<Self> {
        let spec = CqSpec {
            cqe,
            comp_vector,
            handler,
        };
        Self::create(context.device(), spec, Some(context), Some(udata))
    }

    fn create(
        device: &Arc<Device>,
        spec: CqSpec,
        context: Option<&Ucontext>,
        udata: Option<&mut Udata>,
    ) -> Result<Self> {
        check_cqe(device, spec.cqe)?;
        let has_vector = spec.comp_vector < device.attr().num_comp_vectors;
        require(device, has_vector, EINVAL, "no such completion vector")?;
        let queue = Some(QueueSpec::Cq(spec.cqe));
        let inner = call_driver(device, context, udata, queue, |driver, user| {
            let NewCq { ops, ring } = driver.create_cq(&spec, user)?;
            let inner = try_pin_init!(Inner {
                number: ops.number(),
                events: ObjectEvents::new(device.events(), Subject::Cq(*number))?,
                driver <- new_mutex!(Some(ops), "ib_core::cq"),
                consumer <- new_spinlock_irq!(Consumer::new(ring)?, "ib_core::cq_consumer"),
                handler_context <- new_spinlock_irq!((), "ib_core::cq_handler"),
                usecnt: Atomic::new(0),
                handler: spec.handler.clone(),
                context: context.cloned(),
            });
            Listed::new(device, inner)
        })?;
        Ok(Self {
            inner: Arc::new(inner, GFP_KERNEL)?,
            is_owned: false,
        })
    }

    /// Fills the start of `wcs` with completions, and returns how many. Any context.
    ///
    /// Fails with `ENODEV` once the device has gone, and for a program's CQ. Fails with `EPERM`
    /// for the CQ inside an [`OwnedCq`](super::OwnedCq).
    #[doc(alias = "ib_poll_cq", alias = "poll_cq")]
    pub fn poll(&self, wcs: &mut [WorkCompletion]) -> Result<usize> {
        require(
            self.device(),
            !self.is_owned,
            EPERM,
            "the CQ is an owned one",
        )?;
        let limit = wcs.len();
        let mut wcs = wcs.iter_mut();
        self.poll_with(limit, false, |wc| wcs.next().map_or((), |to| *to = *wc))
    }

    /// Like [`Self::poll`], but gives up to `limit` completions to `take`, which runs under the
    /// locks of the CQ and of a work queue and must use no verb.
    ///
    /// With `unsignaled`, a send that asked for no completion gets one before the next that did.
    #[inline]
    pub(crate) fn poll_with(
        &self,
        limit: usize,
        unsignaled: bool,
        take: impl FnMut(&WorkCompletion),
    ) -> Result<usize> {
        let mut sink = WcSink::new(limit, unsignaled, take);
        self.consumer().poll(&mut sink)?;
        Ok(limit - sink.room())
    }

    /// Whether there is nothing to poll. Fails as [`Self::poll`] does. Any context.
    pub(crate) fn is_empty(&self) -> Result<bool> {
        Ok(self.consumer().count(|_| true)? == 0)
    }

    /// Fails as [`Self::poll`] does. Any context.
    pub(crate) fn check_present(&self) -> Result {
        self.consumer().check_present()
    }

    /// Asks for one call of the handler when there is a completion to poll. Any context.
    ///
    /// One that was there before the handler's last call does not count, so empty the CQ first.
    /// Returns `false` if the caller must poll again instead. Right after a poll that returned less
    /// than it could, only a resize or the card's failure causes that.
    #[doc(alias = "ib_req_notify_cq")]
    #[inline]
    #[must_use]
    pub fn arm(&self, notify: Notify) -> bool {
        self.consumer().arm(notify)
    }

    /// Holds events back. Sleeps.
    ///
    /// Fails with `EOPNOTSUPP` if the device cannot, and with `EINVAL` beyond its maxima.
    #[doc(alias = "rdma_set_cq_moderation")]
    pub fn moderate(&self, moderation: CqModeration) -> Result {
        let max = self.device().attr().max_cq_moderation.ok_or(EOPNOTSUPP)?;
        let fits = moderation.count <= max.count && moderation.period_us <= max.period_us;
        require(self.device(), fits, EINVAL, "too much CQ moderation")?;
        let driver = &mut *self.inner.driver.lock();
        driver.as_mut().ok_or(ENODEV)?.moderate(moderation)
    }

    /// Makes the kernel's CQ hold at least `cqe` completions, and keeps those that it has. Sleeps.
    ///
    /// Fails with `EINVAL` if they would not fit, or beyond the device's limit.
    #[doc(alias = "ib_resize_cq")]
    pub fn resize(&self, cqe: u32) -> Result {
        check_cqe(self.device(), cqe)?;
        let driver = &mut *self.inner.driver.lock();
        let driver = driver.as_mut().ok_or(ENODEV)?;
        self.consumer().begin_resize(cqe)?;
        let mut resized = driver.resize(cqe, None);
        let new = resized.as_mut().ok().and_then(Option::as_mut);
        let (old_ring, owes_event) = self.consumer().end_resize(new);
        drop(old_ring);
        if owes_event {
            self.inner.handler.on_completion();
        }
        resized.map(drop)
    }

    /// Moves a program's CQ to the buffer of `udata`. The program carries its CQEs over.
    pub fn resize_user(&self, cqe: u32, udata: &mut Udata) -> Result {
        check_cqe(self.device(), cqe)?;
        let queue = Some(QueueSpec::ResizedCq(cqe));
        let context = self.inner.context.as_ref();
        call_driver(self.device(), context, Some(udata), queue, |_, user| {
            let driver = &mut *self.inner.driver.lock();
            driver.as_mut().ok_or(ENODEV)?.resize(cqe, user).map(drop)
        })
    }

    /// How many completions the CQ holds. Sleeps.
    pub fn cqe(&self) -> Result<u32> {
        self.inner.cqe()
    }

    /// Whether a QP or an SRQ completes on the CQ.
    pub fn is_in_use(&self) -> bool {
        self.inner.usecnt.load(Relaxed) > 0
    }

    /// Names the module that `rdma resource` shows for the CQ. Sleeps.
    pub fn set_user(&self, name: &CStr) {
        self.inner.set_user(name);
    }

    /// The CQ's asynchronous events.
    pub fn events(&self) -> &ObjectEvents {
        &self.inner.events
    }

    /// The CQ's device.
    pub fn device(&self) -> &Arc<Device> {
        self.inner.device()
    }

    /// Destroys the driver's CQ, which must not be in use, and waits for the handler. Sleeps.
    pub(crate) fn destroy(&self) {
        self.inner.revoke();
    }

    pub(super) fn number(&self) -> u32 {
        self.inner.number
    }

    /// Fails with `EINVAL` unless the queues of `pd` can complete here.
    pub(super) fn check_serves(&self, pd: &Pd) -> Result {
        let is_own =
            Arc::ptr_eq(self.device(), pd.device()) && self.inner.context.as_ref() == pd.context();
        require(pd.device(), is_own, EINVAL, "the CQ is another owner's")
    }

    /// Lets polls flush the work queues that a failed card has left, and tells the handler. Sleeps.
    pub(super) fn announce_abandoned(&self) {
        let _no_revocation = self.inner.driver.lock();
        if self.consumer().note_abandoned() {
            let _as_in_an_interrupt = self.inner.handler_context.lock();
            self.inner.handler.on_completion();
        }
    }

    /// Runs `action` with every CQE in sight, which those of a resize's new ring are not. Sleeps.
    pub(super) fn with_all_cqes<V>(&self, action: impl FnOnce(&mut Consumer) -> V) -> V {
        let _no_resize = self.inner.driver.lock();
        action(&mut self.consumer())
    }

    #[inline]
    pub(super) fn consumer(&self) -> SpinLockIrqGuard<'_, Consumer> {
        self.inner.consumer.lock()
    }
}

impl Parent for Cq {
    fn usecnt(&self) -> &Atomic<usize> {
        &self.inner.usecnt
    }
}
