// SPDX-License-Identifier: GPL-2.0

//! The destinations in order, behind a copy of the route that is in use.

use super::{Destination, State};
use kernel::rbtree::RBTree;

/// The tree can be changed only through [`Self::change`], so the copy is never stale.
pub(super) struct Entries<K, R> {
    tree: RBTree<K, Destination<R>>,
    /// What was searched for last.
    last: K,
    /// Its route, from the second search in a row. Packets that take turns so pay for no copy.
    recent: Option<R>,
}

impl<K: Default, R> Default for Entries<K, R> {
    fn default() -> Self {
        Self {
            tree: RBTree::new(),
            last: K::default(),
            recent: None,
        }
    }
}

impl<K: Ord + Copy, R: Clone> Entries<K, R> {
    #[inline]
    pub(super) fn recent(&self, key: K) -> Option<&R> {
        self.recent.as_ref().filter(|_| self.last == key)
    }

    /// The route to `key` unless it is stale. It then counts as used.
    #[inline]
    pub(super) fn route(&mut self, key: K) -> Option<&R> {
        if self.recent(key).is_some() {
            return self.recent.as_ref();
        }
        let is_repeated = core::mem::replace(&mut self.last, key) == key;
        self.recent = None;
        let entry = self.tree.get_mut(&key)?;
        if matches!(entry.state, State::Stale(_)) {
            return None;
        }
        entry.was_used = true;
        if is_repeated {
            self.recent.clone_from(&entry.route);
        }
        entry.route.as_ref()
    }

    pub(super) fn view(&self) -> &RBTree<K, Destination<R>> {
        &self.tree
    }

    pub(super) fn change(&mut self) -> &mut RBTree<K, Destination<R>> {
        self.recent = None;
        &mut self.tree
    }
}
