// SPDX-License-Identifier: GPL-2.0

//! A list in the order of insertion, in which nothing has an allocation of its own.

use kernel::prelude::*;

/// Values under ever higher numbers, their ages. Process context.
pub(super) struct ByAge<T> {
    /// Sorted. A removal leaves a gap, and at most half of the entries are gaps.
    entries: KVVec<(u64, Option<T>)>,
    gaps: usize,
    last_age: u64,
}

impl<T> Default for ByAge<T> {
    fn default() -> Self {
        Self {
            entries: KVVec::new(),
            gaps: 0,
            last_age: 0,
        }
    }
}

impl<T> ByAge<T> {
    /// Returns the age of `value`, which is never 0.
    pub(super) fn push(&mut self, value: T) -> Result<u64> {
        self.last_age += 1;
        self.entries
            .push((self.last_age, Some(value)), GFP_KERNEL | __GFP_NOWARN)?;
        Ok(self.last_age)
    }

    fn index_of(&self, age: u64) -> Result<usize, usize> {
        self.entries.binary_search_by_key(&age, |entry| entry.0)
    }

    pub(super) fn get(&self, age: u64) -> Option<&T> {
        self.entries[self.index_of(age).ok()?].1.as_ref()
    }

    /// The values from `age` on, with their ages.
    pub(super) fn since(&self, age: u64) -> impl DoubleEndedIterator<Item = (u64, &T)> {
        let (Ok(first) | Err(first)) = self.index_of(age);
        let entries = self.entries[first..].iter();
        entries.filter_map(|(age, value)| Some((*age, value.as_ref()?)))
    }

    pub(super) fn remove(&mut self, age: u64) -> Option<T> {
        let index = self.index_of(age).ok()?;
        let value = self.entries[index].1.take()?;
        self.gaps += 1;
        if self.gaps > self.entries.len() / 2 {
            self.entries.retain(|entry| entry.1.is_some());
            self.gaps = 0;
            // If that fails, the list only keeps more room than it needs.
            let _ = self.entries.shrink_to(2 * self.entries.len(), GFP_KERNEL);
        }
        Some(value)
    }

    pub(super) fn clear(&mut self) {
        self.entries = KVVec::new();
        self.gaps = 0;
    }
}
