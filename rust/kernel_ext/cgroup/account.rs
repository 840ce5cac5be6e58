// SPDX-License-Identifier: GPL-2.0

//! A device's line in `rdma.max` and `rdma.current`.

use super::Resource;
use crate::bindings;
use core::{mem, ptr};
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    types::Opaque,
};

const NAME_LEN: usize = 64;

/// A device, as the controller knows it. Process context.
///
/// # Invariants
///
/// `raw` is registered while `is_open` is set. The last byte of `name` is zero.
#[pin_data(PinnedDrop)]
pub struct Account {
    #[pin]
    raw: Opaque<bindings::rdmacg_device>,
    #[pin]
    name: Opaque<[u8; NAME_LEN]>,
    #[pin]
    is_open: Mutex<bool>,
}

// SAFETY: The controller does its own locking.
unsafe impl Send for Account {}
// SAFETY: As above, and we write `name` under `is_open`.
unsafe impl Sync for Account {}

impl Account {
    /// Registers the device.
    pub fn open(name: &CStr, index: u32) -> Result<Arc<Self>> {
        // INVARIANT: `is_open` is clear, and the name is all zeros.
        let this = pin_init!(Self {
            raw: Opaque::zeroed(),
            name: Opaque::zeroed(),
            is_open <- new_mutex!(false, "cgroup::Account"),
        });
        let this = Arc::pin_init(this, GFP_KERNEL)?;
        this.rename(name);
        let raw = this.raw.get();
        // SAFETY: Nothing else knows `raw`. It and the name stay in place until it is closed.
        unsafe {
            ((*raw).name, (*raw).index) = (this.name.get().cast(), index);
            bindings::rdmacg_register_device(raw);
        }
        // INVARIANT: `raw` has just been registered.
        *this.is_open.lock() = true;
        Ok(this)
    }

    /// Changes its name, which is cut to 63 bytes. A reader may see a mixture meanwhile.
    pub fn rename(&self, name: &CStr) {
        let _writer = self.is_open.lock();
        for at in 0..NAME_LEN - 1 {
            let byte = name.to_bytes().get(at).copied().unwrap_or(0);
            // SAFETY: The byte is within `name`, to which no reference exists.
            unsafe { self.name.get().cast::<u8>().add(at).write_volatile(byte) };
        }
    }

    /// Unregisters the device, and with that writes off every charge.
    pub fn close(&self) {
        let mut is_open = self.is_open.lock();
        if mem::take(&mut *is_open) {
            // SAFETY: It was registered by the type invariant.
            unsafe { bindings::rdmacg_unregister_device(self.raw.get()) };
        }
    }

    /// Counts one more against the caller's cgroup, or fails with `EAGAIN` at its limit.
    pub fn charge(self: &Arc<Self>, resource: Resource) -> Result<Charge> {
        let kind = match resource {
            Resource::Handle => bindings::rdmacg_resource_type_RDMACG_RESOURCE_HCA_HANDLE,
            Resource::Object => bindings::rdmacg_resource_type_RDMACG_RESOURCE_HCA_OBJECT,
        };
        let is_open = self.is_open.lock();
        let mut group = ptr::null_mut();
        if !*is_open {
            return Err(ENODEV);
        }
        // SAFETY: The device is registered, and `group` is valid for writes.
        to_result(unsafe { bindings::rdmacg_try_charge(&mut group, self.raw.get(), kind) })?;
        // INVARIANT: The charge has succeeded, and has taken a reference to `group`.
        Ok(Charge {
            account: self.clone(),
            group,
            kind,
        })
    }
}

#[pinned_drop]
impl PinnedDrop for Account {
    fn drop(self: Pin<&mut Self>) {
        self.close();
    }
}

/// Counts against a cgroup until it is dropped, which sleeps.
///
/// # Invariants
///
/// We own a reference to `group`, which has been charged one `kind`.
pub struct Charge {
    account: Arc<Account>,
    group: *mut bindings::rdma_cgroup,
    kind: bindings::rdmacg_resource_type,
}

// SAFETY: Any thread may uncharge.
unsafe impl Send for Charge {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl Sync for Charge {}

impl Drop for Charge {
    fn drop(&mut self) {
        let is_open = self.account.is_open.lock();
        if *is_open {
            // SAFETY: By the invariants of both types. This also puts the reference.
            unsafe { bindings::rdmacg_uncharge(self.group, self.account.raw.get(), self.kind) };
        } else {
            // SAFETY: The reference is ours.
            unsafe { bindings::kext_rdmacg_put(self.group) };
        }
    }
}
