// SPDX-License-Identifier: GPL-2.0

//! How a service keeps its state with a device or a port, which need not know the service.

use core::any::{Any, TypeId};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, SpinLockIrq},
};

/// The value under the id of `T` is an `Arc<T>`.
type Table = RBTree<TypeId, KBox<dyn Any + Send + Sync>>;

/// Holds at most one value of each type. The lock is a leaf, and no value is dropped under it.
pub(crate) struct Attachments(Arc<SpinLockIrq<Table>>);

impl Attachments {
    pub(super) fn new() -> Result<Self> {
        let table = new_spinlock_irq!(Table::new(), "ib_core::attachments");
        Ok(Self(Arc::pin_init(table, GFP_KERNEL)?))
    }

    /// Keeps `state` for good, so it must not hold the device. A second `T` gives `EBUSY`.
    pub(crate) fn insert<T: Any + Send + Sync>(&self, state: Arc<T>) -> Result {
        let state: KBox<dyn Any + Send + Sync> = KBox::new(state, GFP_KERNEL)?;
        let node = RBTreeNode::new(TypeId::of::<T>(), state, GFP_KERNEL)?;
        let mut table = self.0.lock();
        if table.get(&TypeId::of::<T>()).is_some() {
            return Err(EBUSY);
        }
        table.insert(node);
        Ok(())
    }

    /// Keeps `state` only until the result is dropped, so it may hold the device.
    pub(super) fn attach<T: Any + Send + Sync>(&self, state: Arc<T>) -> Result<Attached> {
        self.insert(state)?;
        Ok(Attached {
            table: self.0.clone(),
            key: TypeId::of::<T>(),
        })
    }

    /// Returns the `T`, or `ENODEV`. Any context.
    pub(crate) fn get<T: Any>(&self) -> Result<Arc<T>> {
        let table = self.0.lock();
        let state = table.get(&TypeId::of::<T>()).ok_or(ENODEV)?;
        state.downcast_ref().cloned().ok_or(ENODEV)
    }
}

/// Detaches a service's state from its port when dropped.
pub struct Attached {
    table: Arc<SpinLockIrq<Table>>,
    key: TypeId,
}

impl Drop for Attached {
    fn drop(&mut self) {
        // The state's destructor may sleep, so it runs once the lock has been released.
        let _node = self.table.lock().remove_node(&self.key);
    }
}
