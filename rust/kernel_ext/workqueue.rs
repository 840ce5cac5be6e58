// SPDX-License-Identifier: GPL-2.0

//! Work queues of one's own, and work that can be stopped.
//!
//! A [`Worker`] owns a closure, and a [`Trigger`] asks for it to be run. Triggers can be handed
//! out before the closure exists, and do nothing once the worker is gone, so the state that the
//! closure works on can hold a trigger without forming a cycle.

use crate::bindings;
use core::{cell::UnsafeCell, ptr::NonNull};
use kernel::{
    container_of,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        Arc, LockClassKey,
    },
    time::{msecs_to_jiffies, Delta, Jiffies},
    types::Opaque,
    workqueue::{Queue, RawWorkItem},
};

#[cfg(ironband_kunit)]
mod tests;

/// A queue that runs one item at a time, in order. Dropping it waits for its items.
///
/// # Invariants
///
/// The pointer came from `alloc_ordered_workqueue` and is destroyed only by `drop`.
pub struct OrderedQueue(NonNull<bindings::workqueue_struct>);

// SAFETY: The C work queue does its own locking.
unsafe impl Send for OrderedQueue {}
// SAFETY: As above.
unsafe impl Sync for OrderedQueue {}

impl OrderedQueue {
    /// Creates a queue.
    pub fn new(name: &CStr) -> Result<Arc<Self>> {
        Self::create(name, false)
    }

    /// Creates a queue that has a thread in reserve, for work that writeback may depend on. Its
    /// items must not wait for those of a queue that has none.
    pub fn for_reclaim(name: &CStr) -> Result<Arc<Self>> {
        Self::create(name, true)
    }

    fn create(name: &CStr, for_reclaim: bool) -> Result<Arc<Self>> {
        // SAFETY: `name` is a C string, and is copied.
        let raw =
            unsafe { bindings::kext_alloc_ordered_workqueue(name.as_char_ptr(), for_reclaim) };
        // INVARIANT: The helper has just allocated it as an ordered queue.
        let queue = Self(NonNull::new(raw).ok_or(ENOMEM)?);
        Ok(Arc::new(queue, GFP_KERNEL)?)
    }

    /// Queues an item of the `kernel` crate's, to run at once. There is no way to queue one with a
    /// delay, since its timer could outlive the queue.
    pub fn enqueue<W, const ID: u64>(&self, item: W) -> W::EnqueueOutput
    where
        W: RawWorkItem<ID> + Send + 'static,
    {
        // SAFETY: The queue is valid while `self` is borrowed, and `drop` waits for the item.
        unsafe { Queue::from_raw(self.0.as_ptr().cast()) }.enqueue(item)
    }

    /// Waits for every item that is queued now.
    pub fn flush(&self) {
        // SAFETY: The queue is valid by the type invariant.
        unsafe { bindings::__flush_workqueue(self.0.as_ptr()) }
    }
}

impl Drop for OrderedQueue {
    fn drop(&mut self) {
        // SAFETY: The queue is valid. Only a `Worker` can queue on it later, and none is left.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) }
    }
}

type Handler = KBox<dyn FnMut() + Send>;

/// It is not a `delayed_work`: hastening one takes it off its queue, past whoever is flushing it.
///
/// # Invariants
///
/// `work` is enabled only while a started [`Worker`] lives, and `timer` is shut down when a worker
/// goes. The worker keeps `queue` and this allocation valid. `handler` belongs to the work function
/// while `work` is enabled, and to the worker otherwise.
#[pin_data]
struct Shared {
    #[pin]
    work: Opaque<bindings::work_struct>,
    #[pin]
    timer: Opaque<bindings::timer_list>,
    queue: NonNull<bindings::workqueue_struct>,
    handler: UnsafeCell<Option<Handler>>,
    runs_begun: Atomic<u64>,
    runs_ended: Atomic<u64>,
}

// SAFETY: The handler is `Send`, and the C types may be used from any thread.
unsafe impl Send for Shared {}
// SAFETY: By the type invariant the handler has one user at a time.
unsafe impl Sync for Shared {}

impl Shared {
    /// # Safety
    ///
    /// `work` must be the item of a `Shared`, being run by its queue.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: By this function's contract `work` lies within a live `Shared`.
        let this = unsafe { &*container_of!(Opaque::cast_from(work), Shared, work) };
        let earlier = this.runs_begun.fetch_add(1, Full);
        // SAFETY: The handler is ours by the type invariant, and an item never runs twice at once.
        if let Some(handler) = unsafe { &mut *this.handler.get() } {
            handler();
        }
        this.runs_ended.store(earlier + 1, Release);
    }

    /// # Safety
    ///
    /// `timer` must be the timer of a `Shared`, and have expired.
    unsafe extern "C" fn on_timer(timer: *mut bindings::timer_list) {
        // SAFETY: By this function's contract `timer` lies within a live `Shared`.
        unsafe { &*container_of!(Opaque::cast_from(timer), Shared, timer) }.enqueue();
    }

    #[inline]
    fn enqueue(&self) {
        // SAFETY: The queue is touched only if the work is enabled, and then it is valid.
        unsafe { bindings::kext_queue_work(self.queue.as_ptr(), self.work.get()) }
    }
}

/// Creates a [`Worker`] on the given `&Arc<OrderedQueue>`, with a lock class of its own.
#[macro_export]
macro_rules! new_worker {
    ($queue:expr, $name:literal $(,)?) => {
        $crate::workqueue::Worker::new(
            $queue,
            ::kernel::c_str!($name),
            ::kernel::static_lock_class!(),
        )
    };
}
pub use new_worker;

/// Owns a piece of work. Dropping it cancels the work and waits for a run that has begun, so the
/// closure must never drop its own worker.
pub struct Worker {
    trigger: Trigger,
    started: bool,
    _queue: Arc<OrderedQueue>,
}

impl Worker {
    /// Creates a worker that does nothing until it is started. Use [`new_worker!`].
    pub fn new(
        queue: &Arc<OrderedQueue>,
        name: &'static CStr,
        key: Pin<&'static LockClassKey>,
    ) -> Result<Self> {
        // INVARIANT: `work` starts out disabled.
        let shared = pin_init!(Shared {
            // SAFETY: `work` is valid for writes, and `name` and `key` are static.
            work <- Opaque::ffi_init(|work| unsafe {
                bindings::kext_init_work(
                    work,
                    Some(Shared::run),
                    name.as_char_ptr(),
                    key.as_ptr().cast(),
                );
                bindings::disable_work(work);
            }),
            // SAFETY: `timer` is valid for writes, and is a `Shared`'s as `on_timer` needs.
            timer <- Opaque::ffi_init(|timer| unsafe {
                bindings::kext_timer_setup(timer, Some(Shared::on_timer));
            }),
            queue: queue.0,
            handler: UnsafeCell::new(None),
            runs_begun: Atomic::new(0),
            runs_ended: Atomic::new(0),
        });
        Ok(Self {
            trigger: Trigger(Arc::pin_init(shared, GFP_KERNEL)?),
            started: false,
            _queue: queue.clone(),
        })
    }

    /// Returns what asks for a run.
    pub fn trigger(&self) -> &Trigger {
        &self.trigger
    }

    /// Loads the closure, and enables the worker.
    pub fn start(&mut self, handler: impl FnMut() + Send + 'static) -> Result {
        self.load(handler).map(|()| self.enable())
    }

    /// Sets the closure, which does not run yet. Fails with `EBUSY` once the worker is enabled.
    pub fn load(&mut self, handler: impl FnMut() + Send + 'static) -> Result {
        if self.started {
            return Err(EBUSY);
        }
        let handler: Handler = KBox::new(handler, GFP_KERNEL)?;
        let shared = &self.trigger.0;
        // SAFETY: The work is still disabled, so the handler is ours.
        unsafe { *shared.handler.get() = Some(handler) };
        Ok(())
    }

    /// Schedules a first run, which stands for any that were asked for earlier.
    pub fn enable(&mut self) {
        self.enable_idle();
        self.trigger.schedule();
    }

    /// Enables the worker with no first run, for one that nobody can have asked for a run yet.
    pub fn enable_idle(&mut self) {
        if !core::mem::replace(&mut self.started, true) {
            // SAFETY: The work is initialised, and `drop` disables it again.
            unsafe { bindings::enable_work(self.trigger.0.work.get()) };
        }
    }

    /// Waits for a run that is queued or under way.
    pub fn flush(&self) {
        // SAFETY: The work is initialised, and `self` keeps its queue alive.
        unsafe { bindings::flush_work(self.trigger.0.work.get()) };
    }

    /// Asks for a run that sees all that the caller has done, and waits for its end.
    pub fn run_and_wait(&self) {
        let shared = &self.trigger.0;
        let earlier = shared.runs_begun.fetch_add(0, Full);
        self.trigger.schedule();
        // A flush finds nothing while another CPU is half-way through queueing the work.
        while self.started && shared.runs_ended.load(Acquire) <= earlier {
            self.flush();
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let shared = &self.trigger.0;
        // SAFETY: The work and the timer are initialised.
        unsafe {
            bindings::disable_work_sync(shared.work.get());
            bindings::timer_shutdown_sync(shared.timer.get());
        }
        // SAFETY: The work is disabled and not running, so the handler is ours.
        drop(unsafe { &mut *shared.handler.get() }.take());
    }
}

/// Asks a [`Worker`] for a run. It can be used, cloned and dropped in any context.
#[derive(Clone)]
pub struct Trigger(Arc<Shared>);

impl Trigger {
    /// Asks for a run now. Requests before a run starts count as one.
    #[inline]
    pub fn schedule(&self) {
        self.0.enqueue();
    }

    /// Asks for a run after `delay`. Of the times that have been asked for, the earliest counts.
    ///
    /// A closure that ends with this call, for its earliest deadline, misses nothing.
    pub fn schedule_after(&self, delay: Delta) {
        // SAFETY: The timer is initialised, and cannot be started once it has been shut down.
        unsafe { bindings::kext_timer_reduce_to_delay(self.0.timer.get(), jiffies_at_least(delay)) }
    }
}

fn jiffies_at_least(delay: Delta) -> Jiffies {
    let millis = delay.as_millis().saturating_add(1).max(0);
    msecs_to_jiffies(u32::try_from(millis).unwrap_or(u32::MAX))
}
