// SPDX-License-Identifier: GPL-2.0

//! A function's interrupt vectors, and their handlers.

use super::Function;
use crate::bindings;
use core::{ops::RangeInclusive, ptr::NonNull};
use kernel::{
    error::to_result,
    prelude::*,
    str::CString,
    sync::{
        atomic::{Acquire, Release},
        Arc,
    },
};

/// A function's vectors. Dropping it waits for running handlers, and frees them.
///
/// # Invariants
///
/// The function's vectors are allocated, and are this value's alone.
pub struct Vectors {
    function: Arc<Function>,
    count: u32,
    flags: u32,
    requests: KVec<Request>,
}

/// # Invariants
///
/// `irq` was requested with the address of `action`, which came from `KBox::into_raw`.
struct Request {
    irq: u32,
    action: NonNull<dyn Send + Sync>,
}

// SAFETY: The action is `Send`, and an interrupt may be freed from any thread.
unsafe impl Send for Request {}
// SAFETY: It has no methods.
unsafe impl Sync for Request {}

struct Action<H> {
    handler: H,
    name: CString,
}

impl Vectors {
    /// Allocates as many MSI-X vectors as can be had within `count`.
    pub fn msix(function: &Arc<Function>, count: RangeInclusive<u32>) -> Result<Self> {
        Self::allocate(function, count, bindings::PCI_IRQ_MSIX, 0)
    }

    /// Takes the function's interrupt pin, which other devices may share, as vector 0.
    pub fn intx(function: &Arc<Function>) -> Result<Self> {
        let kind = bindings::PCI_IRQ_INTX;
        let flags = bindings::IRQF_SHARED;
        Self::allocate(function, 1..=1, kind, flags)
    }

    fn allocate(
        function: &Arc<Function>,
        count: RangeInclusive<u32>,
        kind: u32,
        flags: u32,
    ) -> Result<Self> {
        if function.has_vectors.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        let (min, max) = count.into_inner();
        // SAFETY: The function is enabled, and has no vectors.
        let count = unsafe { bindings::pci_alloc_irq_vectors(function.as_raw(), min, max, kind) };
        to_result(count).inspect_err(|_| function.has_vectors.store(false, Release))?;
        // INVARIANT: The vectors have just been allocated, and `has_vectors` keeps others from
        // them.
        Ok(Self {
            function: function.clone(),
            count: count.unsigned_abs(),
            flags,
            requests: KVec::new(),
        })
    }

    /// How many there are.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Has `handler` called in hard interrupt context. It returns whether its device had work.
    pub fn request<H>(&mut self, vector: u32, name: CString, handler: H) -> Result
    where
        H: Fn() -> bool + Send + Sync + 'static,
    {
        // SAFETY: The function is valid. An unknown vector is an error.
        let irq = unsafe { bindings::pci_irq_vector(self.function.as_raw(), vector) };
        to_result(irq)?;
        let irq = irq.unsigned_abs();
        self.requests.reserve(1, GFP_KERNEL)?;
        let action = KBox::new(Action { handler, name }, GFP_KERNEL)?;
        let name = action.name.as_char_ptr();
        let action = NonNull::from(KBox::leak(action));

        // SAFETY: The action, with its name, stays valid until `Request::drop` has freed the IRQ.
        let requested = to_result(unsafe {
            let flags = self.flags as c_ulong;
            let cookie = action.as_ptr().cast();
            bindings::request_threaded_irq(irq, Some(handle::<H>), None, flags, name, cookie)
        });
        if requested.is_err() {
            // SAFETY: It was leaked above, and the kernel has not kept it.
            drop(unsafe { KBox::from_raw(action.as_ptr()) });
            return requested;
        }
        // INVARIANT: `irq` has just been requested with `action`.
        let _ = self.requests.push_within_capacity(Request { irq, action });
        Ok(())
    }
}

/// # Safety
///
/// `cookie` must point to a live `Action<H>`.
unsafe extern "C" fn handle<H: Fn() -> bool>(
    _irq: c_int,
    cookie: *mut c_void,
) -> bindings::irqreturn_t {
    // SAFETY: By this function's contract.
    let action = unsafe { &*cookie.cast::<Action<H>>() };
    if (action.handler)() {
        bindings::irqreturn_IRQ_HANDLED
    } else {
        bindings::irqreturn_IRQ_NONE
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        // SAFETY: It was requested so by the type invariant.
        unsafe { bindings::free_irq(self.irq, self.action.as_ptr().cast()) };
        // SAFETY: It is our box, and its handler has stopped for good.
        drop(unsafe { KBox::from_raw(self.action.as_ptr()) });
    }
}

impl Drop for Vectors {
    fn drop(&mut self) {
        self.requests.clear();
        // SAFETY: The vectors are ours, and none is requested.
        unsafe { bindings::pci_free_irq_vectors(self.function.as_raw()) };
        self.function.has_vectors.store(false, Release);
    }
}
