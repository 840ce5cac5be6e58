// SPDX-License-Identifier: GPL-2.0

//! RTNL, and what may be done to a device under it.

use super::Device;
use crate::bindings;
use core::{ops::Deref, slice};
use kernel::{
    error::to_result,
    prelude::*,
    types::{NotThreadSafe, Opaque},
};

/// Holds RTNL.
pub struct Rtnl(NotThreadSafe);

impl Rtnl {
    /// Takes it.
    pub fn lock() -> Self {
        // SAFETY: The function has no preconditions.
        unsafe { bindings::rtnl_lock() };
        Self(NotThreadSafe)
    }

    /// Takes it if it is free, for a system call that its holder may be waiting for. The error has
    /// that call made again.
    pub fn lock_or_restart() -> Result<Self> {
        // SAFETY: The helper has no preconditions.
        to_result(unsafe { bindings::kext_rtnl_lock_or_restart() }).map(|()| Self(NotThreadSafe))
    }
}

impl Drop for Rtnl {
    fn drop(&mut self) {
        // SAFETY: This thread took the lock when it made `self`.
        unsafe { bindings::rtnl_unlock() }
    }
}

/// Holds RTNL, and with it keeps a device registered.
pub struct RtnlGuard<'a> {
    device: &'a Device,
    _rtnl: Rtnl,
}

impl Device {
    /// Takes RTNL, and keeps it if the device is registered.
    pub fn lock_rtnl(&self) -> Option<RtnlGuard<'_>> {
        let rtnl = Rtnl::lock();
        self.registered(&rtnl).is_some().then_some(RtnlGuard {
            device: self,
            _rtnl: rtnl,
        })
    }

    /// The device, if it is registered.
    pub fn registered<'a>(&'a self, rtnl: &'a Rtnl) -> Option<&'a Registered> {
        let is_registered = self.state(rtnl) == bindings::netdev_reg_state_NETREG_REGISTERED;
        // SAFETY: Only the holder of RTNL unregisters a device, and ours do so only on taking it.
        is_registered.then(|| unsafe { Registered::from_raw(self.as_raw()) })
    }

    pub(super) fn state(&self, _rtnl: &Rtnl) -> bindings::netdev_reg_state {
        // SAFETY: The device is valid. Only its last step, to unregistered, is made without RTNL.
        unsafe { (&raw const (*self.as_raw()).reg_state).read_volatile() }.into()
    }
}

impl Deref for RtnlGuard<'_> {
    type Target = Registered;

    fn deref(&self) -> &Registered {
        // SAFETY: `lock_rtnl` found the device registered, and has held RTNL since.
        unsafe { Registered::from_raw(self.device.as_raw()) }
    }
}

/// A registered device, as seen by the thread that holds RTNL.
#[repr(transparent)]
pub struct Registered(Opaque<bindings::net_device>);

impl Registered {
    /// # Safety
    ///
    /// `raw` must be a [`Device`]'s and registered, and this thread hold RTNL, for all of `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::net_device) -> &'a Self {
        // SAFETY: `Self` is a transparent wrapper, and the caller vouches for the rest.
        unsafe { &*raw.cast() }
    }

    /// The lock that this thread holds.
    pub fn rtnl(&self) -> &Rtnl {
        // SAFETY: `Rtnl` has no size, and one that is only borrowed unlocks nothing.
        unsafe { core::ptr::NonNull::dangling().as_ref() }
    }

    /// Its name.
    pub fn name(&self) -> &CStr {
        // SAFETY: The name is a C string, which only a request from user space changes, under RTNL.
        unsafe { CStr::from_char_ptr((&raw const (*self.0.get()).name).cast()) }
    }

    /// Sets it up or down, as an administrator would.
    pub fn set_running(&self, is_up: bool) -> Result {
        // SAFETY: The device is registered, and RTNL is held.
        to_result(unsafe { bindings::kext_netdev_set_running(self.0.get(), is_up) })
    }

    /// Asks [`super::Operations::fix_features`] again.
    pub fn update_features(&self) {
        // SAFETY: The device is registered, and RTNL is held.
        unsafe { bindings::netdev_update_features(self.0.get()) }
    }

    /// Its broadcast address. Fails with `EINVAL` if that is no `A`.
    pub fn broadcast<A: FromBytes>(&self) -> Result<A> {
        let raw = self.0.get();
        // SAFETY: The device is valid, and its addresses change only under RTNL.
        let (bytes, len) = unsafe { ((*raw).broadcast, (*raw).addr_len) };
        A::read_from_bytes(&bytes[..len.into()]).map_err(|_| EINVAL)
    }

    /// Whether the administrator has set the device up.
    pub fn is_running(&self) -> bool {
        // SAFETY: The device is valid.
        unsafe { bindings::kext_netif_running(self.0.get()) }
    }

    /// Says whether the link can carry packets.
    pub fn set_carrier(&self, is_on: bool) {
        // SAFETY: The device is registered, so unregistration will wait for the link watcher.
        unsafe {
            if is_on {
                bindings::netif_carrier_on(self.0.get());
            } else {
                bindings::netif_carrier_off(self.0.get());
            }
        }
    }

    /// Changes the MTU as an administrator would, through [`super::Operations::change_mtu`].
    pub fn set_mtu(&self, mtu: u32) -> Result {
        let mtu = mtu.try_into()?;
        // SAFETY: The device is registered, and RTNL is held.
        to_result(unsafe { bindings::dev_set_mtu(self.0.get(), mtu) })
    }

    /// Changes the device's own and broadcast addresses, and announces that if they differ from
    /// the present ones. Fails with `EINVAL` if either has the wrong length.
    pub fn set_addresses(&self, own: &[u8], broadcast: &[u8]) -> Result {
        let raw = self.0.get();
        // SAFETY: Both addresses are `addr_len` long, and change only under RTNL.
        let present = unsafe {
            [(*raw).dev_addr, (&raw const (*raw).broadcast).cast()]
                .map(|start| slice::from_raw_parts(start, (*raw).addr_len.into()))
        };
        if [own.len(), broadcast.len()] != present.map(<[u8]>::len) {
            return Err(EINVAL);
        }
        if [own, broadcast] != present {
            // SAFETY: The lengths are right, the device is registered, and RTNL is held.
            unsafe {
                bindings::kext_netdev_set_addresses(raw, own.as_ptr(), broadcast.as_ptr());
                let event = bindings::netdev_cmd_NETDEV_CHANGEADDR as c_ulong;
                bindings::call_netdevice_notifiers(event, raw);
            }
        }
        Ok(())
    }
}
