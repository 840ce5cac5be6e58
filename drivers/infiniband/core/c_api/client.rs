// SPDX-License-Identifier: GPL-2.0

//! Clients, and the pointer that each keeps with a device.

use super::{
    c,
    device::{self, DeviceView},
    handle::{checked, input, to_status},
};
use crate::{
    client::{AnyClient, Registration},
    device::Device,
};
use core::{mem, ptr};
use kernel::{
    ffi::{c_int, c_void},
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    str::CString,
    sync::{Arc, SpinLockIrq},
};

/// Names a client by the address of its `struct ib_client`.
type Key = usize;

/// A client's pointer, which is only ever handed back to it.
struct Data(*mut c_void);

// SAFETY: Rust never follows the pointer.
unsafe impl Send for Data {}

/// The pointers of the clients that use one device. The lock is a leaf.
#[pin_data]
pub(super) struct ClientData {
    #[pin]
    by_client: SpinLockIrq<RBTree<Key, Data>>,
}

impl ClientData {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            by_client <- new_spinlock_irq!(RBTree::new(), "ib_core::client_data"),
        })
    }

    fn get(&self, client: Key) -> *mut c_void {
        let by_client = self.by_client.lock();
        by_client
            .get(&client)
            .map_or(ptr::null_mut(), |data| data.0)
    }
}

type Remove = unsafe extern "C" fn(*mut c::ib_device, *mut c_void);

/// A registered `struct ib_client`, whose callbacks are valid while this or a context lives.
struct Client {
    key: Key,
    name: CString,
    add: unsafe extern "C" fn(*mut c::ib_device) -> c_int,
    remove: Option<Remove>,
}

/// A client's use of a device, for which it has an entry in the device's [`ClientData`].
struct ClientContext {
    device: Arc<Device>,
    view: Arc<DeviceView>,
    client: Key,
    /// Set once the client has taken the device.
    remove: Option<Remove>,
}

impl AnyClient for Client {
    fn name(&self) -> &CStr {
        &self.name
    }

    fn add(&self, device: &Arc<Device>) -> Result<KBox<dyn Send>> {
        let entry = RBTreeNode::new(self.key, Data(ptr::null_mut()), GFP_KERNEL)?;
        let new = ClientContext {
            device: device.clone(),
            view: device.attachments.get()?,
            client: self.key,
            remove: None,
        };
        let mut new = KBox::new(new, GFP_KERNEL)?;
        new.view.client_data.by_client.lock().insert(entry);

        // SAFETY: The client is registered, and `new` holds the device.
        match unsafe { (self.add)(device::to_c(device)) } {
            0 => new.remove = self.remove,
            errno => return Err(Error::from_errno(errno)),
        }
        Ok(new)
    }
}

impl Drop for ClientContext {
    fn drop(&mut self) {
        let data = &self.view.client_data;
        if let Some(remove) = self.remove {
            // SAFETY: Unregistering the client waits for this drop, and we hold the device.
            unsafe { remove(device::to_c(&self.device), data.get(self.client)) };
        }
        data.by_client.lock().remove(&self.client);
    }
}

c_functions! {
    fn ironband_register_client(client: *mut c::ib_client) -> c_int {
        to_status(|| {
            // SAFETY: By the contract.
            let public = *unsafe { input(client) }?;
            if !public.registration.is_null() {
                return Err(EBUSY);
            }
            let name = checked(public.name.cast_mut())?;
            let new = Client {
                key: client.addr(),
                // SAFETY: By the contract, the name is a string.
                name: unsafe { CStr::from_char_ptr(name.as_ptr()) }.try_into()?,
                add: public.add.ok_or(EINVAL)?,
                remove: public.remove,
            };
            // First, so that nothing can fail once the client has been offered a device.
            let place = KBox::new_uninit(GFP_KERNEL)?;
            let registration = place.write(Registration::register(Arc::new(new, GFP_KERNEL)?)?);
            // SAFETY: The client is valid, and this member is the core's.
            unsafe { (*client).registration = KBox::into_raw(registration).cast() };
            Ok(())
        })
    }

    fn ironband_unregister_client(client: *mut c::ib_client) {
        if checked(client).is_err() {
            return;
        }
        // SAFETY: By the contract the client is valid, and this member is the core's.
        let registration = mem::replace(unsafe { &mut (*client).registration }, ptr::null_mut());
        if !registration.is_null() {
            // SAFETY: Registering put this box there, and we have just taken it out.
            drop(unsafe { KBox::<Registration>::from_raw(registration.cast()) });
        }
    }

    fn ironband_set_client_data(
        device: *mut c::ib_device,
        client: *mut c::ib_client,
        data: *mut c_void,
    ) {
        // SAFETY: By the contract the device is from `to_c`, and so points to its view.
        let Ok(view) = (unsafe { input(device.cast::<DeviceView>()) }) else {
            return;
        };
        let mut by_client = view.client_data.by_client.lock();
        if let Some(entry) = by_client.get_mut(&client.addr()) {
            *entry = Data(data);
        }
    }

    fn ironband_get_client_data(
        device: *mut c::ib_device,
        client: *mut c::ib_client,
    ) -> *mut c_void {
        // SAFETY: By the contract the device is from `to_c`, and so points to its view.
        let view = unsafe { input(device.cast::<DeviceView>()) };
        view.map_or(ptr::null_mut(), |view| view.client_data.get(client.addr()))
    }
}
