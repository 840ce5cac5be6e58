// SPDX-License-Identifier: GPL-2.0

//! Address handles: where a datagram goes, and how.

use super::{parent::Held, AhAttr, Pd};
use crate::driver::{AhOps, NewAh};
use ib_wire::{Gid, Pkey};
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
/// share it, and are equal, until they are modified.
#[doc(alias = "ib_ah")]
#[derive(Clone)]
pub struct Ah(Arc<Inner>);

struct Inner {
    av: KVec<u8>,
    attr: AhAttr,
    sgid: Gid,
    key: u64,
    /// Taken only by `drop`.
    pd: Option<Held<Pd>>,
}

impl Ah {
    /// Creates a handle, allocating with `flags`.
    ///
    /// Fails with `EINVAL` if the device has no such port or the port no such GID.
    #[doc(alias = "rdma_create_ah")]
    pub fn new(pd: &Pd, attr: &AhAttr, flags: Flags) -> Result<Self> {
        Self::create(pd, attr, flags, || {
            pd.device().ops()?.create_ah(pd.number(), attr, flags)
        })
    }

    /// The attributes that the handle was made with.
    #[inline]
    pub fn attr(&self) -> &AhAttr {
        &self.0.attr
    }

    /// The address vector, in the form that its driver has chosen.
    #[inline]
    pub fn av(&self) -> &[u8] {
        &self.0.av
    }

    /// The GID that the handle's global route names as the source.
    pub fn sgid(&self) -> Gid {
        self.0.sgid
    }

    /// An entry of the P_Key table of the handle's port, for headers that software builds.
    pub fn pkey(&self, index: u16) -> Result<Pkey> {
        self.pd()
            .ok_or(ENODEV)?
            .device()
            .port(self.0.attr.port)?
            .pkey(index)
    }

    /// Asks the driver for the attributes, or fails with `EOPNOTSUPP`.
    pub fn query(&self) -> Result<AhAttr> {
        let table = &self.pd().ok_or(ENODEV)?.device().address_handles;
        table.with(self.0.key, |driver| driver.query())
    }

    /// Changes the destination of later sends, or fails with `EOPNOTSUPP`. Queued sends keep the
    /// old one, and so does the handle if this fails.
    pub fn modify(&mut self, attr: &AhAttr, flags: Flags) -> Result {
        let pd = self.pd().ok_or(ENODEV)?;
        let table = &pd.device().address_handles;
        *self = Self::create(pd, attr, flags, || {
            table.with(self.0.key, |old| old.modify(attr))
        })?;
        Ok(())
    }

    fn create(
        pd: &Pd,
        attr: &AhAttr,
        flags: Flags,
        ask_driver: impl FnOnce() -> Result<NewAh>,
    ) -> Result<Self> {
        let device = pd.device();
        let sgid = attr.resolve(device)?;
        let inner = UniqueArc::new_uninit(flags)?;
        let node = RBTreeNodeReservation::new(flags)?;

        // Unregistration must not come between making the handle and listing it.
        let registered = device.ops()?;
        let NewAh { ops, av } = ask_driver()?;
        let key = device.address_handles.insert(node, ops);
        drop(registered);

        let inner = inner.write(Inner {
            av,
            attr: *attr,
            sgid,
            key,
            pd: Some(Held::new(pd)),
        });
        Ok(Self(inner.into()))
    }

    /// A handle with another driver's `av`, for a suite that plays the core to that driver's ring.
    #[cfg(ironband_kunit)]
    pub fn with_av(pd: &Pd, attr: &AhAttr, av: &[u8]) -> Result<Self> {
        Self::create(pd, attr, GFP_KERNEL, || {
            let mut new = pd
                .device()
                .ops()?
                .create_ah(pd.number(), attr, GFP_KERNEL)?;
            new.av.clear();
            new.av.extend_from_slice(av, GFP_KERNEL)?;
            Ok(new)
        })
    }

    #[inline]
    pub(super) fn pd(&self) -> Option<&Pd> {
        self.0.pd.as_deref()
    }
}

impl PartialEq for Ah {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Some(pd) = self.pd.take() {
            pd.device().address_handles.remove(self.key);
            Pd::release_without_sleeping(pd);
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
