// SPDX-License-Identifier: GPL-2.0

//! The requests of one work queue that the card has not given back.

use core::mem;
use kernel::prelude::*;

/// Requests in the order of posting. Those that are left when it is dropped are leaked, since the
/// card may still use them.
pub(in crate::verbs) struct Outstanding<T> {
    /// A power of two long, and no shorter than `depth`.
    slots: KVVec<Option<T>>,
    depth: u32,
    /// How many were posted since the queue was reset, modulo 2^32.
    posted: u32,
    /// How many of them were taken back.
    retired: u32,
}

impl<T> Outstanding<T> {
    pub(in crate::verbs) fn new(depth: u32) -> Result<Self> {
        let len = depth.checked_next_power_of_two().ok_or(EINVAL)? as usize;
        let mut slots = KVVec::with_capacity(len, GFP_KERNEL)?;
        for _ in 0..len {
            slots.push_within_capacity(None)?;
        }
        Ok(Self {
            slots,
            depth,
            posted: 0,
            retired: 0,
        })
    }

    #[inline]
    pub(in crate::verbs) fn len(&self) -> u32 {
        self.posted.wrapping_sub(self.retired)
    }

    /// How many more may be posted.
    #[inline]
    pub(in crate::verbs) fn room(&self) -> u32 {
        self.depth.wrapping_sub(self.len())
    }

    /// The number of the oldest request, counted from 0 since the reset.
    #[inline]
    pub(in crate::verbs) fn oldest(&self) -> u32 {
        self.retired
    }

    /// The number that the next request will have.
    #[inline]
    pub(in crate::verbs) fn next(&self) -> u32 {
        self.posted
    }

    /// Whether one that was posted before number `end` is left.
    #[inline]
    pub(in crate::verbs) fn has_any_before(&self, end: u32) -> bool {
        (1..=self.len()).contains(&end.wrapping_sub(self.retired))
    }

    #[inline]
    fn slot(&mut self, number: u32) -> &mut Option<T> {
        let index = number as usize & self.slots.len().wrapping_sub(1);
        &mut self.slots[index]
    }

    /// The oldest request.
    #[inline]
    pub(in crate::verbs) fn first(&mut self) -> Option<&T> {
        self.slot(self.retired).as_ref()
    }

    /// Adds a request, for which the caller has found room.
    #[inline]
    pub(in crate::verbs) fn push(&mut self, request: T) {
        // The slot is empty, and forgetting saves the code that would drop it.
        mem::forget(self.slot(self.posted).replace(request));
        self.posted = self.posted.wrapping_add(1);
    }

    /// Adds the last `count` of `requests`, last first.
    #[inline]
    pub(in crate::verbs) fn push_last(&mut self, requests: &mut KVec<T>, count: usize) {
        let (mut posted, slots) = (self.posted as usize, &mut *self.slots);
        for request in core::iter::from_fn(|| requests.pop()).take(count) {
            mem::forget(slots[posted & slots.len().wrapping_sub(1)].replace(request));
            posted = posted.wrapping_add(1);
        }
        self.posted = posted as u32;
    }

    /// Takes the oldest request, which the caller knows the card to be done with.
    #[inline]
    pub(in crate::verbs) fn pop(&mut self) -> Option<T> {
        let request = self.slot(self.retired).take()?;
        self.retired = self.retired.wrapping_add(1);
        Some(request)
    }

    /// Counts from 0 again, once the queue is empty.
    pub(in crate::verbs) fn rewind(&mut self) {
        if self.len() == 0 {
            (self.posted, self.retired) = (0, 0);
        }
    }
}

impl<T> Drop for Outstanding<T> {
    fn drop(&mut self) {
        while let Some(request) = self.pop() {
            mem::forget(request);
        }
    }
}
