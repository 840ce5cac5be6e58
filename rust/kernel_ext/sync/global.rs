// SPDX-License-Identifier: GPL-2.0

//! A static through which a module shares its state with callers from other modules.

use core::{marker::PhantomData, ptr};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        rcu, Arc, ArcBorrow,
    },
};

/// A static that holds an [`Arc`] for as long as the matching [`Published`] lives.
///
/// # Invariants
///
/// `value` is null or came from [`Arc::into_raw`]. That reference is given up no sooner than an
/// RCU grace period after `value` has become null.
pub struct Global<T> {
    value: Atomic<*mut T>,
    _owns: PhantomData<Arc<T>>,
}

impl<T> Global<T> {
    /// Creates an empty cell.
    pub const fn empty() -> Self {
        Self {
            // INVARIANT: It is null.
            value: Atomic::new(ptr::null_mut()),
            _owns: PhantomData,
        }
    }

    /// Fills the cell, or fails with `EBUSY` if it is full.
    pub fn publish(&'static self, value: Arc<T>) -> Result<Published<T>> {
        let raw = Arc::as_ptr(&value).cast_mut();
        self.value
            .cmpxchg(ptr::null_mut(), raw, Release)
            .map_err(|_| EBUSY)?;
        // INVARIANT: The cell now owns this reference.
        let _ = Arc::into_raw(value);
        Ok(Published(self))
    }

    /// Returns what is published. Any context.
    pub fn get(&self) -> Option<Arc<T>> {
        let _reader = rcu::read_lock();
        let raw = self.value.load(Acquire);
        // SAFETY: By the type invariant the cell's reference outlives this read-side section.
        (!raw.is_null()).then(|| unsafe { ArcBorrow::from_raw(raw) }.into())
    }
}

/// Empties its [`Global`] when dropped, which sleeps.
pub struct Published<T: 'static>(&'static Global<T>);

impl<T> Drop for Published<T> {
    fn drop(&mut self) {
        let raw = self.0.value.xchg(ptr::null_mut(), Acquire);
        rcu::synchronize_rcu();
        // SAFETY: Only the one `Published` empties the cell, so `raw` is the reference that
        // `publish` stored, and no reader is still about to clone it.
        drop(unsafe { Arc::from_raw(raw) });
    }
}
