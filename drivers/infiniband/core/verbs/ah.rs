// SPDX-License-Identifier: GPL-2.0

//! Address handles: where a datagram goes, and how.

use super::{pd::Child, AhAttr, Pd};
use crate::{
    device::Device,
    driver::{AddressVector, AhOps, NewAh},
};
use ib_wire::Gid;
use kernel::{
    alloc::Flags,
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, SpinLockIrq, UniqueArc},
};

/// An address handle. Every method, and dropping it, works in any context.
///
/// The driver's handle lives on until the last send that was posted with it has completed. Clones
/// share it, until they are modified.
#[derive(Clone)]
pub struct Ah(pub(super) Arc<Address>);

/// What an [`Ah`] shares with its queued sends.
pub(super) struct Address {
    pub(super) vector: AddressVector,
    pub(super) attr: AhAttr,
    pub(super) source_gid: Gid,
    key: u64,
    /// Taken only by `drop`.
    parent: Option<Child>,
}

impl Ah {
    /// Creates a handle, allocating with `flags`.
    ///
    /// Fails with `EINVAL` if the device has no such port or the port no such GID.
    pub fn new(pd: &Pd, attr: &AhAttr, flags: Flags) -> Result<Self> {
        Self::create(pd.adopt(), attr, flags, |device, pd| {
            device.ops()?.create_ah(pd, attr, flags)
        })
    }

    /// The attributes that it was made with.
    pub fn attr(&self) -> &AhAttr {
        &self.0.attr
    }

    /// Asks the driver for the attributes, or fails with `EOPNOTSUPP`.
    pub fn query(&self) -> Result<AhAttr> {
        let table = &self.0.parent()?.device().address_handles;
        table.with(self.0.key, |driver| driver.query())
    }

    /// Changes the destination of later sends, or fails with `EOPNOTSUPP`. Queued sends keep the
    /// old one, and so does the handle if this fails.
    pub fn modify(&mut self, attr: &AhAttr, flags: Flags) -> Result {
        let key = self.0.key;
        *self = Self::create(self.0.parent()?.sibling(), attr, flags, |device, _| {
            device.address_handles.with(key, |old| old.modify(attr))
        })?;
        Ok(())
    }

    /// The caller holds the domain too, so that a failure here cannot end it and sleep.
    fn create(
        parent: Child,
        attr: &AhAttr,
        flags: Flags,
        ask_driver: impl FnOnce(&Device, u32) -> Result<NewAh>,
    ) -> Result<Self> {
        let device = parent.device();
        let source_gid = attr.resolve(device)?;
        let address = UniqueArc::new_uninit(flags)?;
        let node = RBTreeNodeReservation::new(flags)?;

        // Unregistration must not come between making the handle and listing it.
        let registered = device.ops()?;
        let NewAh { ops, vector } = ask_driver(device, parent.pd_number())?;
        let key = device.address_handles.insert(node, ops);
        drop(registered);

        let address = address.write(Address {
            vector,
            attr: *attr,
            source_gid,
            key,
            parent: Some(parent),
        });
        Ok(Self(address.into()))
    }
}

impl Address {
    fn parent(&self) -> Result<&Child> {
        self.parent.as_ref().ok_or(ENODEV)
    }

    #[inline]
    pub(super) fn is_sibling_of(&self, other: &Child) -> bool {
        self.parent
            .as_ref()
            .is_some_and(|own| own.is_sibling_of(other))
    }
}

impl Drop for Address {
    fn drop(&mut self) {
        if let Some(parent) = self.parent.take() {
            parent.device().address_handles.remove(self.key);
            parent.leave_without_sleeping();
        }
    }
}

#[derive(Default)]
struct Handles {
    by_key: RBTree<u64, KBox<dyn AhOps>>,
    created: u64,
}

/// Owns the driver's part of a device's address handles.
///
/// The driver is called only under the lock, so none of its code runs after `revoke_all`.
#[pin_data]
pub(crate) struct AhTable {
    #[pin]
    handles: SpinLockIrq<Handles>,
}

impl AhTable {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            handles <- new_spinlock_irq!(Handles::default(), "ib_core::address_handles"),
        })
    }

    fn insert(
        &self,
        node: RBTreeNodeReservation<u64, KBox<dyn AhOps>>,
        driver: KBox<dyn AhOps>,
    ) -> u64 {
        let mut handles = self.handles.lock();
        handles.created += 1;
        let key = handles.created;
        handles.by_key.insert(node.into_node(key, driver));
        key
    }

    fn with<R>(&self, key: u64, verb: impl FnOnce(&dyn AhOps) -> Result<R>) -> Result<R> {
        verb(&**self.handles.lock().by_key.get(&key).ok_or(ENODEV)?)
    }

    fn remove(&self, key: u64) {
        let mut handles = self.handles.lock();
        drop(handles.by_key.remove(&key));
    }

    pub(crate) fn revoke_all(&self) {
        self.handles.lock().by_key = RBTree::new();
    }
}
