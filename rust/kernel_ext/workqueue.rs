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
    sync::{Arc, LockClassKey},
    time::{msecs_to_jiffies, Delta, Jiffies},
    types::Opaque,
};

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
        // SAFETY: `name` is a C string, and is copied.
        let raw = unsafe { bindings::kext_alloc_ordered_workqueue(name.as_char_ptr()) };
        let queue = Self(NonNull::new(raw).ok_or(ENOMEM)?);
        Ok(Arc::new(queue, GFP_KERNEL)?)
    }

    /// The queue as the `kernel` crate knows it, for items that run once.
    pub fn as_queue(&self) -> &kernel::workqueue::Queue {
        // SAFETY: The queue is valid while `self` is borrowed.
        unsafe { kernel::workqueue::Queue::from_raw(self.0.as_ptr().cast()) }
    }

    /// Waits for every item that is queued now.
    pub fn flush(&self) {
        // SAFETY: The queue is valid by the type invariant.
        unsafe { bindings::__flush_workqueue(self.0.as_ptr()) }
    }
}

impl Drop for OrderedQueue {
    fn drop(&mut self) {
        // SAFETY: The queue is valid, and no `Worker` is left that could queue on it.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) }
    }
}

type Handler = KBox<dyn FnMut() + Send>;

/// # Invariants
///
/// `work` is enabled only while a started [`Worker`] lives, which keeps `queue` and this
/// allocation valid. `handler` belongs to the work function while `work` is enabled, and to the
/// worker otherwise.
#[pin_data]
struct Shared {
    #[pin]
    work: Opaque<bindings::delayed_work>,
    queue: NonNull<bindings::workqueue_struct>,
    handler: UnsafeCell<Option<Handler>>,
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
        let this = unsafe {
            let delayed = container_of!(work, bindings::delayed_work, work);
            &*container_of!(Opaque::cast_from(delayed), Shared, work)
        };
        // SAFETY: The handler is ours by the type invariant, and an item never runs twice at once.
        if let Some(handler) = unsafe { &mut *this.handler.get() } {
            handler();
        }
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
        let shared = pin_init!(Shared {
            // SAFETY: `work` is valid for writes, and `name` and `key` are static.
            work <- Opaque::ffi_init(|work| unsafe {
                bindings::kext_init_delayed_work(
                    work,
                    Some(Shared::run),
                    name.as_char_ptr(),
                    key.as_ptr().cast(),
                );
                bindings::disable_delayed_work(work);
            }),
            queue: queue.0,
            handler: UnsafeCell::new(None),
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

    /// Sets the closure and schedules a first run, which stands for any that were asked for
    /// earlier. Fails with `EBUSY` the second time.
    pub fn start(&mut self, handler: impl FnMut() + Send + 'static) -> Result {
        if self.started {
            return Err(EBUSY);
        }
        let handler: Handler = KBox::new(handler, GFP_KERNEL)?;
        let shared = &self.trigger.0;
        // SAFETY: The work is still disabled, so the handler is ours.
        unsafe { *shared.handler.get() = Some(handler) };
        self.started = true;
        // SAFETY: The work is initialised, and `drop` disables it again.
        unsafe { bindings::enable_delayed_work(shared.work.get()) };
        self.trigger.schedule();
        Ok(())
    }

    /// Makes a run that has been asked for happen now, and waits for it.
    pub fn flush(&self) {
        // SAFETY: The work is initialised, and `self` keeps its queue alive.
        unsafe { bindings::flush_delayed_work(self.trigger.0.work.get()) };
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let shared = &self.trigger.0;
        // SAFETY: The work is initialised.
        unsafe { bindings::disable_delayed_work_sync(shared.work.get()) };
        // SAFETY: The work is disabled and not running, so the handler is ours.
        drop(unsafe { &mut *shared.handler.get() }.take());
    }
}

/// Asks a [`Worker`] for a run. It can be used, cloned and dropped in any context.
#[derive(Clone)]
pub struct Trigger(Arc<Shared>);

impl Trigger {
    /// Asks for a run now, in place of a later one. Requests before a run starts count as one.
    #[inline]
    pub fn schedule(&self) {
        // SAFETY: The queue is touched only if the work is enabled, and then it is valid.
        unsafe { bindings::kext_mod_delayed_work(self.0.queue.as_ptr(), self.0.work.get(), 0) }
    }

    /// Asks for a run after `delay`, unless one has been asked for already.
    ///
    /// A closure that ends with this call, for its earliest deadline, misses nothing.
    pub fn schedule_after(&self, delay: Delta) {
        let (queue, work) = (self.0.queue.as_ptr(), self.0.work.get());
        // SAFETY: The queue is touched only if the work is enabled, and then it is valid.
        unsafe { bindings::kext_queue_delayed_work(queue, work, jiffies_at_least(delay)) }
    }
}

fn jiffies_at_least(delay: Delta) -> Jiffies {
    let millis = delay.as_millis().saturating_add(1).max(0);
    msecs_to_jiffies(u32::try_from(millis).unwrap_or(u32::MAX))
}
