// SPDX-License-Identifier: GPL-2.0

//! A table that numbers its values, and finds each in one step.
//!
//! It is `xa_alloc_cyclic` for tables that are read on every system call or message. An XArray
//! holds only pointers, and has a lock of its own.

use kernel::{alloc::Flags, prelude::*};

#[cfg(ironband_kunit)]
mod tests;

const MIN_SLOTS: usize = 8;

/// Values under IDs that are given out in turn, so that a stale ID is unlikely to name a new value.
/// No ID is 0. Process context.
///
/// An ID's low bits are its slot. IDs whose slot is taken are skipped, so nothing ever collides.
pub struct IdMap<T> {
    /// None, or a power of two. At least a quarter is free.
    slots: KVVec<Option<(u32, T)>>,
    len: usize,
    last_id: u32,
}

impl<T> IdMap<T> {
    /// Creates an empty map, whose first ID is the next after `id`.
    pub const fn after(id: u32) -> Self {
        Self {
            slots: KVVec::new(),
            len: 0,
            last_id: id,
        }
    }

    #[inline]
    fn index_of(&self, id: u32) -> usize {
        id as usize & self.slots.len().saturating_sub(1)
    }

    /// The value under `id`.
    #[inline]
    pub fn get(&self, id: u32) -> Option<&T> {
        let (held, value) = self.slots.get(self.index_of(id))?.as_ref()?;
        (*held == id).then_some(value)
    }

    /// The value under `id`.
    #[inline]
    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        let index = self.index_of(id);
        let (held, value) = self.slots.get_mut(index)?.as_mut()?;
        (*held == id).then_some(value)
    }

    /// Adds what `make` returns, given its ID, and returns that ID.
    pub fn insert_with(
        &mut self,
        make: impl FnOnce(u32) -> Result<T>,
        flags: Flags,
    ) -> Result<u32> {
        if self.len >= self.slots.len() / 4 * 3 {
            self.grow(flags)?;
        }
        let mut id = self.last_id.wrapping_add(1);
        while id == 0 || self.slots[self.index_of(id)].is_some() {
            id = id.wrapping_add(1);
        }
        let index = self.index_of(id);
        self.slots[index] = Some((id, make(id)?));
        self.len += 1;
        self.last_id = id;
        Ok(id)
    }

    fn grow(&mut self, flags: Flags) -> Result {
        let count = MIN_SLOTS.max(2 * self.slots.len());
        // A program can ask for more than `kvmalloc` gives, which is no bug of the kernel's.
        let mut slots = KVVec::with_capacity(count, flags | __GFP_NOWARN)?;
        for _ in 0..count {
            slots.push_within_capacity(None)?;
        }
        // IDs that differ in their low bits still do with one bit more.
        for (id, value) in core::mem::replace(&mut self.slots, slots)
            .into_iter()
            .flatten()
        {
            let index = self.index_of(id);
            self.slots[index] = Some((id, value));
        }
        Ok(())
    }

    /// Takes the value under `id` out. A map that has grown gives its memory back with its last.
    pub fn remove(&mut self, id: u32) -> Option<T> {
        let index = self.index_of(id);
        let (_, value) = self.slots.get_mut(index)?.take_if(|held| held.0 == id)?;
        self.len -= 1;
        if self.len == 0 && self.slots.len() > MIN_SLOTS {
            self.slots = KVVec::new();
        }
        Some(value)
    }

    /// The values, in no order.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten().map(|(_, value)| value)
    }

    /// The values, in no order.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten().map(|(_, value)| value)
    }
}

impl<T> Default for IdMap<T> {
    fn default() -> Self {
        Self::after(0)
    }
}
