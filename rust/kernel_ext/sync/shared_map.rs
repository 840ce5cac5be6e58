// SPDX-License-Identifier: GPL-2.0

//! A map whose entries last for as long as somebody uses them.

use crate::new_generic_lock;
use core::ops::Deref;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, Mutex},
};

struct Entry<V> {
    value: Arc<V>,
    shares: usize,
}

struct Entries<K, V>(RBTree<K, Entry<V>>);

impl<K, V> Unpin for Entries<K, V> {}

/// Values that can be found by key while a [`Share`] of them lives. Clones name the same ones.
///
/// Process context. Its lock is a leaf: no value is made or dropped under it.
pub struct SharedMap<K, V>(Arc<Mutex<Entries<K, V>>>);

impl<K, V> Clone for SharedMap<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Ord + Copy, V> SharedMap<K, V> {
    /// Creates an empty map.
    pub fn new() -> Result<Self> {
        let entries = new_generic_lock!(Mutex, Entries(RBTree::new()), c"SharedMap");
        Arc::pin_init(entries, GFP_KERNEL).map(Self)
    }

    /// Another share of the value under `key`.
    pub fn get(&self, key: K) -> Option<Share<K, V>> {
        Some(self.share(key, self.0.lock().0.get_mut(&key)?))
    }

    /// A share of `value`, or of the one that is there already. Also says whether it is `value`.
    pub fn insert(&self, key: K, value: V) -> Result<(Share<K, V>, bool)> {
        let value = Arc::new(value, GFP_KERNEL)?;
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let entries = &mut self.0.lock().0;
        if let Some(earlier) = entries.get_mut(&key) {
            return Ok((self.share(key, earlier), false));
        }
        let mut entry = Entry { value, shares: 0 };
        let share = self.share(key, &mut entry);
        entries.insert(node.into_node(key, entry));
        Ok((share, true))
    }

    /// A share of the value under `key`, or else of what `make` returns. Two callers may both make
    /// one, and then the later is dropped.
    pub fn get_or_insert_with(
        &self,
        key: K,
        make: impl FnOnce() -> Result<V>,
    ) -> Result<Share<K, V>> {
        match self.get(key) {
            Some(share) => Ok(share),
            None => Ok(self.insert(key, make()?)?.0),
        }
    }

    fn share(&self, key: K, entry: &mut Entry<V>) -> Share<K, V> {
        entry.shares += 1;
        Share {
            value: entry.value.clone(),
            key,
            map: self.clone(),
        }
    }
}

/// Keeps a value in its [`SharedMap`]. Dropping it sleeps.
pub struct Share<K: Ord, V> {
    value: Arc<V>,
    key: K,
    map: SharedMap<K, V>,
}

impl<K: Ord, V> Deref for Share<K, V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}

impl<K: Ord, V> Drop for Share<K, V> {
    fn drop(&mut self) {
        let entries = &mut self.map.0.lock().0;
        if let Some(mut entry) = entries.find_mut(&self.key) {
            entry.get_mut().shares -= 1;
            if entry.get().shares == 0 {
                entry.remove();
            }
        }
    }
}
