// SPDX-License-Identifier: GPL-2.0

//! A port, and the cache of its state and tables.

use super::{Attached, Attachments, LinkLayer, PortAttr};
use crate::driver::DeviceOps;
use core::{any::Any, mem};
use ib_wire::{Gid, Pkey, PortNum};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq},
};
use kernel_ext::net;

/// A port of a [`Device`](super::Device).
///
/// Its methods read a cache that is refreshed before listeners hear of an event, so they work in
/// any context. The cache's lock is a leaf.
#[pin_data]
pub struct Port {
    number: PortNum,
    #[pin]
    cache: SpinLockIrq<Cache>,
    attachments: Attachments,
}

struct Cache {
    attr: PortAttr,
    gids: KVVec<Gid>,
    pkeys: KVVec<Pkey>,
}

impl Cache {
    fn read(number: PortNum, ops: &dyn DeviceOps) -> Result<Self> {
        let attr = ops.query_port(number)?;
        let mut gids = KVVec::from_elem(Gid::default(), attr.gid_table_len.into(), GFP_KERNEL)?;
        ops.read_gids(number, &mut gids)?;
        let mut pkeys = KVVec::from_elem(Pkey::default(), attr.pkey_table_len.into(), GFP_KERNEL)?;
        ops.read_pkeys(number, &mut pkeys)?;
        Ok(Self { attr, gids, pkeys })
    }
}

impl Port {
    pub(super) fn new(number: PortNum, ops: &dyn DeviceOps) -> Result<Pin<KBox<Self>>> {
        let cache = Cache::read(number, ops)?;
        let port = try_pin_init!(Self {
            number,
            cache <- new_spinlock_irq!(cache, "ib_core::port_cache"),
            attachments: Attachments::new()?,
        });
        KBox::pin_init(port, GFP_KERNEL)
    }

    /// Reads the card again. On failure the cache stays as it was.
    pub(super) fn refresh(&self, ops: &dyn DeviceOps) -> Result {
        let fresh = Cache::read(self.number, ops)?;
        let stale = mem::replace(&mut *self.cache.lock(), fresh);
        drop(stale);
        Ok(())
    }

    /// The port's number.
    #[inline]
    pub fn number(&self) -> PortNum {
        self.number
    }

    /// What the port's link carries.
    pub fn link_layer(&self) -> LinkLayer {
        self.attr().link_layer
    }

    /// Whether the port has QP0 and QP1, and so takes MAD agents.
    #[doc(alias = "rdma_cap_ib_mad")]
    pub fn has_mad(&self) -> bool {
        self.link_layer() == LinkLayer::InfiniBand
    }

    /// Lets a service be found from the port, by its type, until the result is dropped. Sleeps.
    ///
    /// Fails with `EBUSY` if the port has a `T` already.
    pub fn attach<T: Any + Send + Sync>(&self, state: Arc<T>) -> Result<Attached> {
        self.attachments.attach(state)
    }

    /// The `T` that is attached to the port, or `ENODEV`.
    pub fn attached<T: Any>(&self) -> Result<Arc<T>> {
        self.attachments.get()
    }

    /// Shows administrators `netdev` as the port's own, until the result is dropped. Sleeps.
    #[doc(alias = "ib_device_set_netdev")]
    pub fn attach_netdev(&self, netdev: &Arc<net::Device>) -> Result<Attached> {
        self.attach(netdev.clone())
    }

    /// The port's state as of the last event.
    pub fn attr(&self) -> PortAttr {
        self.cache.lock().attr
    }

    /// An entry of the GID table, or `EINVAL` past its end. An unused one has a zero GUID.
    pub fn gid(&self, index: u16) -> Result<Gid> {
        let cache = self.cache.lock();
        cache.gids.get(usize::from(index)).copied().ok_or(EINVAL)
    }

    /// Where `gid` is in the GID table, or `ENOENT`.
    pub fn find_gid(&self, gid: Gid) -> Result<u16> {
        let is_in_use = gid.guid().0 != 0;
        position(&self.cache.lock().gids, |entry| is_in_use && entry == gid)
    }

    /// An entry of the P_Key table, or `EINVAL` past its end.
    pub fn pkey(&self, index: u16) -> Result<Pkey> {
        let cache = self.cache.lock();
        cache.pkeys.get(usize::from(index)).copied().ok_or(EINVAL)
    }

    /// Where `pkey`'s partition is in the P_Key table, or `ENOENT`. Full membership is preferred.
    pub fn find_pkey(&self, pkey: Pkey) -> Result<u16> {
        if pkey.partition() == 0 {
            return Err(ENOENT);
        }
        let pkeys = &self.cache.lock().pkeys;
        position(pkeys, |entry| entry == pkey.to_full_member())
            .or_else(|_| position(pkeys, |entry| entry.partition() == pkey.partition()))
    }
}

fn position<T: Copy>(table: &[T], is_wanted: impl Fn(T) -> bool) -> Result<u16> {
    let index = table.iter().position(|&entry| is_wanted(entry));
    Ok(u16::try_from(index.ok_or(ENOENT)?)?)
}
