// SPDX-License-Identifier: GPL-2.0

//! A value that can be taken away from users who may sleep.

use core::{cell::UnsafeCell, ops::Deref};
use kernel::{
    new_srcu,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        srcu, Srcu,
    },
};

/// Like `kernel::revocable::Revocable`, but a user may sleep. Accesses nest, and work in any
/// context. Dropping it sleeps.
///
/// # Invariants
///
/// `value` is written only by the caller that cleared `available`, an SRCU grace period later.
#[pin_data]
pub struct SrcuRevocable<T> {
    #[pin]
    readers: Srcu,
    available: Atomic<bool>,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: Sharing gives out `&T` to any thread, and lets any thread take the `T`.
unsafe impl<T: Send + Sync> Sync for SrcuRevocable<T> {}

impl<T> SrcuRevocable<T> {
    /// Wraps `value`.
    pub fn new(value: T) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            readers <- new_srcu!("SrcuRevocable"),
            available: Atomic::new(true),
            value: UnsafeCell::new(Some(value)),
        })
    }

    /// Borrows the value, unless it has been revoked.
    pub fn try_access(&self) -> Option<SrcuGuard<'_, T>> {
        let reader = self.readers.read_lock();
        if !self.available.load(Relaxed) {
            return None;
        }
        // SAFETY: `available` was set inside this read-side section, so by the type invariant
        // nothing writes `value` before `reader` ends.
        let value = unsafe { &*self.value.get() }.as_ref()?;
        Some(SrcuGuard {
            value,
            _reader: reader,
        })
    }

    /// Refuses new users, waits for the present ones, and gives the value to the first caller.
    pub fn revoke(&self) -> Option<T> {
        if !self.available.xchg(false, Full) {
            return None;
        }
        self.readers.synchronize();
        // SAFETY: We cleared `available`, and everyone who saw it set has left.
        unsafe { &mut *self.value.get() }.take()
    }
}

/// Keeps an [`SrcuRevocable`]'s value from being revoked.
pub struct SrcuGuard<'a, T> {
    value: *const T,
    _reader: srcu::Guard<'a>,
}

impl<T> Deref for SrcuGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: `try_access` found the value valid for as long as `_reader` lives.
        unsafe { &*self.value }
    }
}
