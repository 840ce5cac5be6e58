// SPDX-License-Identifier: GPL-2.0

//! NAPI: polling in softirq context, started by an interrupt.
//!
//! An interrupt handler usually exists before what is to be polled. So a [`Slot`] comes first and
//! hands out [`Scheduler`]s, which do nothing unless it has become an enabled [`Napi`].

use super::Device;
use crate::bindings;
use core::{cell::UnsafeCell, ptr};
use kernel::{prelude::*, sync::Arc, types::Opaque};

/// Something to be polled.
pub trait Poll: Send + Sync + 'static {
    /// Whether it receives packets, so that sockets may busy-poll it.
    const RECEIVES: bool;

    /// What one poll at a time may change.
    type State: Send;

    /// Does up to `budget` units of work, and returns how many. All of them asks for another poll.
    fn poll(&self, state: &mut Self::State, napi: &Context, budget: usize) -> usize;

    /// Asks for an interrupt, now that polling has ended, or returns `false` to be polled again.
    /// The next poll may begin before it returns.
    fn arm(&self) -> bool;
}

/// A NAPI instance, as seen by the CPU that is polling it.
#[repr(transparent)]
pub struct Context(Opaque<bindings::napi_struct>);

impl Context {
    #[inline]
    pub(super) fn as_raw(&self) -> *mut bindings::napi_struct {
        self.0.get()
    }

    /// The length that packets which are joined must stay below. It is 0 while GRO is off.
    #[inline]
    pub fn gro_max_size(&self) -> u32 {
        // SAFETY: The instance is valid, and so is its device.
        unsafe { bindings::kext_napi_gro_max_size(self.as_raw()) }
    }
}

/// # Invariants
///
/// `napi` counts as scheduled, so that it cannot be again, except while a [`Napi`] has it enabled.
/// Then `poller` points to that one's `Poller`.
#[repr(C)]
#[pin_data]
struct Instance {
    #[pin]
    napi: Opaque<bindings::napi_struct>,
    poller: UnsafeCell<*const c_void>,
}

// SAFETY: C does its own locking, and `poller` is written only before the first poll.
unsafe impl Send for Instance {}
// SAFETY: As above.
unsafe impl Sync for Instance {}

/// Asks for a poll. It can be used and dropped in any context.
pub struct Scheduler(Arc<Instance>);

impl Scheduler {
    /// Asks for a poll, or for one more if one is under way.
    #[inline]
    pub fn schedule(&self) {
        // SAFETY: By the type invariant this only sets a bit unless the instance is enabled.
        unsafe { bindings::kext_napi_schedule(self.0.napi.get()) }
    }
}

/// The place of a future [`Napi`].
pub struct Slot(Arc<Instance>);

impl Slot {
    /// Creates a slot.
    pub fn new() -> Result<Self> {
        // INVARIANT: `napi` starts with its scheduled bit set.
        let instance = pin_init!(Instance {
            // SAFETY: `napi` is valid for writes, and C expects it to start as zeros.
            napi <- Opaque::ffi_init(|napi: *mut bindings::napi_struct| unsafe {
                napi.write_bytes(0, 1);
                (*napi).state = 1 << bindings::NAPI_STATE_SCHED;
            }),
            poller: UnsafeCell::new(ptr::null()),
        });
        Ok(Self(Arc::pin_init(instance, GFP_KERNEL)?))
    }

    /// Returns something that asks for a poll.
    pub fn scheduler(&self) -> Scheduler {
        Scheduler(self.0.clone())
    }
}

/// `state` belongs to the CPU that has the instance scheduled, or to the [`Napi`] while that is
/// disabled.
struct Poller<P: Poll> {
    source: P,
    state: UnsafeCell<P::State>,
}

// SAFETY: The state has one user at a time, and is `Send`.
unsafe impl<P: Poll> Sync for Poller<P> {}

/// A NAPI instance and what it polls. All of its methods, and dropping it, sleep and take the
/// device's instance lock.
pub struct Napi<P: Poll> {
    instance: Arc<Instance>,
    poller: Arc<Poller<P>>,
    is_enabled: bool,
    _device: Arc<Device>,
}

impl<P: Poll> Napi<P> {
    /// Creates a disabled instance.
    pub fn new(slot: Slot, device: Arc<Device>, source: P, state: P::State) -> Result<Self> {
        let state = UnsafeCell::new(state);
        let poller = Arc::new(Poller { source, state }, GFP_KERNEL)?;
        let instance = slot.0;
        // SAFETY: The slot was the only way to write `poller` or to add the instance, and `drop`
        // deletes it before the device or the poller can go.
        unsafe {
            *instance.poller.get() = Arc::as_ptr(&poller).cast();
            let napi = instance.napi.get();
            bindings::kext_netif_napi_add(device.as_raw(), napi, Some(Self::poll), P::RECEIVES);
        }
        Ok(Self {
            instance,
            poller,
            is_enabled: false,
            _device: device,
        })
    }

    /// Allows polls, and starts one.
    pub fn enable(&mut self) {
        if !self.is_enabled {
            self.is_enabled = true;
            // SAFETY: The instance has been added, and is disabled.
            unsafe { bindings::kext_napi_enable_and_poll(self.instance.napi.get()) };
        }
    }

    /// Ends polling until [`Self::enable`], and lends the state.
    pub fn disable(&mut self) -> &mut P::State {
        if self.is_enabled {
            self.is_enabled = false;
            // SAFETY: The instance is enabled.
            unsafe { bindings::napi_disable(self.instance.napi.get()) };
        }
        // SAFETY: The instance is disabled, and cannot be enabled while `self` is borrowed.
        unsafe { &mut *self.poller.state.get() }
    }

    /// # Safety
    ///
    /// Only the network core may call it, for the instance of a `Napi<P>`.
    unsafe extern "C" fn poll(napi: *mut bindings::napi_struct, budget: c_int) -> c_int {
        // SAFETY: `napi` is the first field of an `Instance`. Its poller outlives this call, since
        // deleting an instance waits for an RCU grace period and softirqs are off.
        let poller = unsafe { &*(*(*napi.cast::<Instance>()).poller.get()).cast::<Poller<P>>() };
        // SAFETY: This CPU has the instance scheduled until it completes it below, and `Context`
        // is a transparent wrapper.
        let (state, context) = unsafe { (&mut *poller.state.get(), &*napi.cast()) };

        let limit = usize::try_from(budget).unwrap_or(0);
        let done = poller.source.poll(state, context, limit);
        if done >= limit {
            return budget;
        }
        // SAFETY: The instance is ours to complete, and valid as long as the poller.
        unsafe {
            if bindings::napi_complete_done(napi, done as c_int) && !poller.source.arm() {
                bindings::kext_napi_schedule(napi);
            }
        }
        done as c_int
    }
}

impl<P: Poll> Drop for Napi<P> {
    fn drop(&mut self) {
        self.disable();
        // SAFETY: The instance has been added, and is disabled.
        unsafe { bindings::kext_netif_napi_del(self.instance.napi.get()) };
    }
}
