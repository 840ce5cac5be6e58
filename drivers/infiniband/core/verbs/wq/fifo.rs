// SPDX-License-Identifier: GPL-2.0

//! What is remembered of a work queue's WQEs, in the order of posting.

use core::mem;
use kernel::prelude::*;

/// A queue of bounded depth. Its counters start from 0 at each reset, and wrap.
pub(in crate::verbs) struct Fifo<T> {
    /// A power of two long, and no shorter than `depth`.
    slots: KVVec<T>,
    mask: u32,
    depth: u32,
    /// How many have been pushed.
    pub(super) head: u32,
    /// How many have been popped.
    pub(super) tail: u32,
}

impl<T: Default + Clone> Fifo<T> {
    pub(super) fn new(depth: u32) -> Result<Self> {
        let len = depth.checked_next_power_of_two().ok_or(EINVAL)?;
        Ok(Self {
            slots: KVVec::from_elem(T::default(), len as usize, GFP_KERNEL)?,
            mask: len - 1,
            depth,
            head: 0,
            tail: 0,
        })
    }

    #[inline]
    pub(in crate::verbs) fn len(&self) -> u32 {
        self.head.wrapping_sub(self.tail)
    }

    #[inline]
    pub(in crate::verbs) fn room(&self) -> u32 {
        self.depth.saturating_sub(self.len())
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.len() == self.depth
    }

    /// Whether an item that was pushed before the head reached `end` is left.
    #[inline]
    pub(super) fn has_any_before(&self, end: u32) -> bool {
        (1..=self.len()).contains(&end.wrapping_sub(self.tail))
    }

    #[inline]
    pub(super) fn oldest(&self) -> Option<&T> {
        (self.len() > 0).then(|| &self.slots[(self.tail & self.mask) as usize])
    }

    /// Adds an item, for which the caller has found room.
    #[inline]
    pub(super) fn push(&mut self, item: T) {
        self.slots[(self.head & self.mask) as usize] = item;
        self.head = self.head.wrapping_add(1);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        self.oldest()?;
        let item = mem::take(&mut self.slots[(self.tail & self.mask) as usize]);
        self.tail = self.tail.wrapping_add(1);
        Some(item)
    }

    /// Removes up to `count` of the oldest items, and shows each to `take`.
    #[inline]
    pub(super) fn pop_many(&mut self, count: u32, mut take: impl FnMut(&T))
    where
        T: Copy,
    {
        let (first, count) = (self.tail, count.min(self.len()));
        self.tail = first.wrapping_add(count);
        let (wrapped, ahead) = self.slots.split_at((first & self.mask) as usize);
        let before_end = ahead.len().min(count as usize);
        for part in [
            &ahead[..before_end],
            &wrapped[..count as usize - before_end],
        ] {
            part.iter().for_each(&mut take);
        }
    }

    /// Forgets the items, and counts from 0 again.
    pub(super) fn rewind(&mut self) {
        self.head = 0;
        self.tail = 0;
    }
}
