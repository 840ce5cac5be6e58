// SPDX-License-Identifier: GPL-2.0

//! Which network namespaces see a device, and who may use controlled Q_Keys on it.
//!
//! A device has one namespace for its whole life. While devices are shared, that is the
//! initial one, since the mode changes only while there is no other.

use super::Device;
use crate::{params, registry::Registry};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Full, Relaxed},
};
use kernel_ext::{
    cred::Capability,
    net::ip::Namespace,
    netns::{Watcher, Weak},
};

/// How many network namespaces there are, those that are ending included.
static NAMESPACES: Atomic<usize> = Atomic::new(0);

static ARE_QKEYS_OPEN: Atomic<bool> = Atomic::new(false);

/// Whether every namespace sees every device.
pub(crate) fn are_devices_shared() -> bool {
    params::netns_mode.value()
}

/// Fails with `EBUSY` while there is more than one namespace. The registry is locked.
pub(crate) fn share_devices(is_shared: bool) -> Result {
    if NAMESPACES.load(Relaxed) > 1 {
        return Err(EBUSY);
    }
    params::netns_mode.set(is_shared);
    Ok(())
}

/// Whether every user may use controlled Q_Keys.
pub(crate) fn are_qkeys_open() -> bool {
    ARE_QKEYS_OPEN.load(Relaxed)
}

pub(crate) fn open_qkeys(is_open: bool) {
    ARE_QKEYS_OPEN.store(is_open, Relaxed);
}

/// Counts the namespaces, and rescues the devices of one that ends.
pub(crate) struct Namespaces;

impl Watcher for Namespaces {
    fn on_begin(_: &Weak) {
        NAMESPACES.add(1, Relaxed);
    }

    fn on_end(namespace: &Weak) {
        if !are_devices_shared() && !namespace.is_initial() {
            if let Ok(registry) = Registry::get() {
                registry.lock().return_to_init_net(namespace);
            }
        }
        NAMESPACES.fetch_sub(1, Full);
    }
}

impl Device {
    /// The namespace of the device and its netdevs, or `ENODEV` while that is ending. It cannot
    /// end while the result is kept.
    pub fn namespace(&self) -> Result<Namespace> {
        self.netns.upgrade().ok_or(ENODEV)
    }

    pub(crate) fn is_seen_from(&self, namespace: &Weak) -> bool {
        are_devices_shared() || self.netns == *namespace
    }

    /// Whether the device may be used from `namespace`. Any context.
    pub fn is_visible_in(&self, namespace: &Namespace) -> bool {
        self.is_seen_from(&Weak::of(namespace))
    }

    /// Whether the device may be used from the namespace of the calling process.
    pub fn is_visible_to_caller(&self) -> bool {
        are_devices_shared() || self.netns.is_callers()
    }

    /// Whether the calling process may give a QP a controlled Q_Key.
    pub fn lets_caller_control_qkeys(&self) -> bool {
        let is_privileged = |netns: Namespace| netns.grants_caller(Capability::NetRaw);
        are_qkeys_open() || self.namespace().is_ok_and(is_privileged)
    }
}
