// SPDX-License-Identifier: GPL-2.0

//! Where a poll puts finished requests.

use crate::verbs::WorkCompletion;
use kernel::prelude::*;

pub(crate) trait Collector<T> {
    /// How many more it is sure to take.
    fn room(&self) -> usize;

    /// Takes one, for which it has room.
    fn take(&mut self, payload: T, work: &WorkCompletion);
}

/// A vector, to be filled with what `map` returns within its capacity.
pub(super) struct Batch<'a, U, F> {
    items: &'a mut KVec<U>,
    room: usize,
    map: F,
}

impl<'a, U, F> Batch<'a, U, F> {
    #[inline]
    pub(super) fn new(items: &'a mut KVec<U>, limit: usize, map: F) -> Self {
        let room = limit.min(items.capacity().wrapping_sub(items.len()));
        Self { items, room, map }
    }
}

impl<T, U, F: FnMut(T, &WorkCompletion) -> U> Collector<T> for Batch<'_, U, F> {
    #[inline]
    fn room(&self) -> usize {
        self.room
    }

    #[inline]
    fn take(&mut self, payload: T, work: &WorkCompletion) {
        self.room = self.room.wrapping_sub(1);
        // It cannot fail, and forgetting saves the code that would drop the item.
        core::mem::forget(self.items.push_within_capacity((self.map)(payload, work)));
    }
}
