// SPDX-License-Identifier: GPL-2.0

//! Keeping track of one kind of interface, in all network namespaces.

use super::{Link, Namespace};
use crate::{bindings, workqueue::Trigger};
use core::ptr;
use kernel::{container_of, error::to_result, new_mutex, prelude::*, sync::Mutex, types::Opaque};

/// # Invariants
///
/// Each of `devices` is registered, or is being unregistered by a caller that will take it out.
#[pin_data]
struct Watcher {
    #[pin]
    notifier: Opaque<bindings::notifier_block>,
    /// The lock is taken under RTNL.
    #[pin]
    devices: Mutex<KVec<*mut bindings::net_device>>,
    kind: &'static CStr,
    on_failover: Trigger,
}

impl Watcher {
    /// # Safety
    ///
    /// `device` must be the one that the network core is announcing `event` of.
    unsafe fn follow(&self, event: c_ulong, device: *mut bindings::net_device) -> Result {
        let is_of_kind = || {
            // SAFETY: The device is valid by this function's contract, and the kind is a C string.
            unsafe { bindings::kext_netdev_is_of_kind(device, self.kind.as_char_ptr()) }
        };
        // A move to another namespace is announced as the one and then the other.
        match event as bindings::netdev_cmd {
            bindings::netdev_cmd_NETDEV_UNREGISTER => {
                self.devices.lock().retain(|other| *other != device)
            }
            bindings::netdev_cmd_NETDEV_REGISTER if is_of_kind() => {
                // INVARIANT: It is taken out above, before it can be freed.
                self.devices.lock().push(device, GFP_KERNEL)?
            }
            bindings::netdev_cmd_NETDEV_BONDING_FAILOVER => self.on_failover.schedule(),
            _ => {}
        }
        Ok(())
    }

    /// # Safety
    ///
    /// Only the network core may call it, for the notifier of a `Watcher`.
    unsafe extern "C" fn notify(
        notifier: *mut bindings::notifier_block,
        event: c_ulong,
        details: *mut c_void,
    ) -> c_int {
        // SAFETY: The watcher lives while its notifier is registered, and the details of every
        // event start with its device.
        let outcome = unsafe {
            let this = &*container_of!(Opaque::cast_from(notifier), Watcher, notifier);
            this.follow(
                event,
                (*details.cast::<bindings::netdev_notifier_info>()).dev,
            )
        };
        // SAFETY: The helper has no preconditions.
        unsafe { bindings::kext_notifier_from_errno(outcome.err().map_or(0, Error::to_errno)) }
    }
}

/// Knows the interfaces of one kind, which only its driver can make. Creating and dropping it take
/// RTNL.
///
/// # Invariants
///
/// The notifier is registered.
pub struct LinkWatch(Pin<KBox<Watcher>>);

// SAFETY: A notifier may be unregistered from any thread.
unsafe impl Send for LinkWatch {}
// SAFETY: The devices are reached only under their lock, and may be looked at from any thread.
unsafe impl Sync for LinkWatch {}

impl LinkWatch {
    /// Starts watching what `ip link` calls `kind`. Any bond's failover schedules `on_failover`.
    pub fn new(kind: &'static CStr, on_failover: Trigger) -> Result<Self> {
        // INVARIANT: There are no devices yet.
        let watcher = pin_init!(Watcher {
            notifier: Opaque::new(bindings::notifier_block {
                notifier_call: Some(Watcher::notify),
                next: ptr::null_mut(),
                priority: 0,
            }),
            devices <- new_mutex!(KVec::new(), "kernel_ext::watched_links"),
            kind,
            on_failover,
        });
        let watcher = KBox::pin_init(watcher, GFP_KERNEL)?;
        // SAFETY: It stays in place until `drop` unregisters it.
        to_result(unsafe { bindings::register_netdevice_notifier(watcher.notifier.get()) })?;
        // INVARIANT: The notifier has just been registered.
        Ok(Self(watcher))
    }

    /// Shows `look` each interface, or the bond that it is in, in the order in which they came to
    /// their namespaces. `look` may sleep, but must not wait for RTNL.
    pub fn for_each(&self, mut look: impl FnMut(Namespace, Link)) {
        for &device in self.0.devices.lock().iter() {
            let mut link = Link::empty();
            // SAFETY: The device is valid while the lock is held, and `link` is valid for writes.
            let net = unsafe { bindings::kext_netdev_describe_master(device, &mut link.0) };
            if !net.is_null() {
                // INVARIANT: The helper has taken a reference.
                look(Namespace(net), link);
            }
        }
    }
}

impl Drop for LinkWatch {
    fn drop(&mut self) {
        // SAFETY: It is registered by the type invariant. This waits for calls that are running.
        unsafe { bindings::unregister_netdevice_notifier(self.0.notifier.get()) };
    }
}
