// SPDX-License-Identifier: GPL-2.0

//! Saves an allocation for trees in which one node comes and goes with each MAD.

use kernel::{
    prelude::*,
    rbtree::{RBTreeNode, RBTreeNodeReservation},
};

/// The memory of the node that was removed last.
pub(super) struct SpareNode<K, V>(Option<RBTreeNodeReservation<K, V>>);

impl<K, V> SpareNode<K, V> {
    pub(super) const NONE: Self = Self(None);

    /// Takes that memory, or allocates.
    pub(super) fn take(&mut self) -> Result<RBTreeNodeReservation<K, V>> {
        let allocate = || RBTreeNodeReservation::new(GFP_KERNEL);
        self.0.take().map_or_else(allocate, Ok)
    }

    /// Drops what `node` holds, and keeps its memory.
    pub(super) fn keep(&mut self, node: Option<RBTreeNode<K, V>>) {
        self.0 = node.map(RBTreeNode::into_reservation);
    }
}
