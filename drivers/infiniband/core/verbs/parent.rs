// SPDX-License-Identifier: GPL-2.0

//! Counting the objects that were made from another.

use core::ops::Deref;
use kernel::sync::atomic::{Atomic, Relaxed};

/// An object that programs and C modules may not destroy before those that were made from it.
pub(super) trait Parent: Clone {
    fn usecnt(&self) -> &Atomic<usize>;
}

/// A child's reference to its parent. Nothing else changes the parent's `usecnt`.
pub(super) struct Held<P: Parent>(P);

impl<P: Parent> Held<P> {
    pub(super) fn new(parent: &P) -> Self {
        parent.usecnt().add(1, Relaxed);
        Self(parent.clone())
    }
}

impl<P: Parent> Deref for Held<P> {
    type Target = P;

    fn deref(&self) -> &P {
        &self.0
    }
}

impl<P: Parent> Drop for Held<P> {
    fn drop(&mut self) {
        self.0.usecnt().fetch_sub(1, Relaxed);
    }
}
