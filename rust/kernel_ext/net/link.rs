// SPDX-License-Identifier: GPL-2.0

//! Kinds of link, by which `ip link` shows and changes a device's own settings, and makes children.

use super::{
    blank,
    registration::{driver, private},
    Blank, LinkLayer, Registered,
};
use crate::bindings;
use core::{marker::PhantomData, ptr, ptr::NonNull};
use kernel::{
    container_of,
    error::{from_err_ptr, from_result, to_result},
    prelude::*,
    sync::Arc,
    types::Opaque,
};

/// The header of a netlink attribute, and the room that one with a 16-bit value takes.
const ATTRIBUTE_HEADER: usize = size_of::<bindings::nlattr>();
const ATTRIBUTE_ROOM: usize = ATTRIBUTE_HEADER + 4;

/// Why a request from user space fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// For the program.
    pub error: Error,
    /// For its user.
    pub message: &'static CStr,
}

impl Refusal {
    /// Puts the two together.
    pub const fn new(error: Error, message: &'static CStr) -> Self {
        Self { error, message }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::new(error, c"The device could not be set up")
    }
}

/// A kind of link whose settings are 16-bit attributes, numbered from 1.
pub trait Operations: super::Operations {
    /// The kind's name.
    const KIND: &'static CStr;
    /// The number of the last attribute.
    const LAST_ATTRIBUTE: u16;
    /// What its devices are attached to.
    type Layer: LinkLayer;

    /// The value of an attribute. It must not sleep.
    fn attribute(&self, number: u16) -> u16;

    /// Changes the attributes for which `given` has a value.
    fn change(
        &self,
        device: &Registered,
        given: &dyn Fn(u16) -> Option<u16>,
    ) -> Result<(), Refusal>;

    /// Registers `child` as a child of `device`, or else drops it.
    fn add_child(
        &self,
        device: &Registered,
        child: Blank,
        given: &dyn Fn(u16) -> Option<u16>,
    ) -> Result<(), Refusal>;

    /// The device has been registered or renamed, or else is losing its name. It may sleep.
    fn on_name(&self, name: Option<&CStr>);

    /// This child is being deleted, and will be unregistered by the time that RTNL is free.
    fn on_delete(&self);
}

struct Tables {
    ops: Opaque<bindings::rtnl_link_ops>,
    notifier: Opaque<bindings::notifier_block>,
}

/// Keeps a kind registered. Of its devices, user space can create and delete only children.
/// Dropping it takes RTNL.
///
/// # Invariants
///
/// Both `tables` are registered.
pub struct Kind<T> {
    tables: Pin<KBox<Tables>>,
    _driver: PhantomData<fn(&T)>,
}

// SAFETY: Only C touches the tables, under its own locks.
unsafe impl<T> Send for Kind<T> {}
// SAFETY: As above.
unsafe impl<T> Sync for Kind<T> {}

impl<T> Kind<T> {
    pub(super) fn as_raw(&self) -> *mut bindings::rtnl_link_ops {
        self.tables.ops.get()
    }
}

impl<T: Operations> Kind<T> {
    /// Registers the kind, or fails with `EEXIST` if its name is taken.
    pub fn register() -> Result<Arc<Self>> {
        let ops = Opaque::zeroed();
        let notifier = Opaque::zeroed();
        let tables = KBox::pin(Tables { ops, notifier }, GFP_KERNEL)?;
        let raw = tables.ops.get();
        let notifier = tables.notifier.get();
        // SAFETY: The table is zeroed and ours, and `drop` unregisters it before it is freed.
        to_result(unsafe {
            (*raw).kind = T::KIND.as_char_ptr();
            (*raw).maxtype = T::LAST_ATTRIBUTE.into();
            // A namespace that ends gives the device back instead of deleting it.
            (*raw).netns_refund = true;
            (*raw).get_size = Some(Self::get_size);
            (*raw).fill_info = Some(Self::fill_info);
            (*raw).alloc = Some(Self::alloc);
            (*raw).newlink = Some(Self::newlink);
            (*raw).changelink = Some(Self::changelink);
            (*raw).dellink = Some(Self::dellink);
            bindings::rtnl_link_register(raw)
        })?;
        // SAFETY: The same holds for the notifier. If that fails, no device has the kind yet.
        unsafe {
            (*notifier).notifier_call = Some(Self::notify);
            to_result(bindings::register_netdevice_notifier(notifier))
                .inspect_err(|_| bindings::rtnl_link_unregister(raw))?;
        }
        let _driver = PhantomData;
        // INVARIANT: Both tables have just been registered.
        Ok(Arc::new(Self { tables, _driver }, GFP_KERNEL)?)
    }

    /// # Safety
    ///
    /// Only the stack may call it, for the notifier of a `Kind<T>`.
    unsafe extern "C" fn notify(
        notifier: *mut bindings::notifier_block,
        event: c_ulong,
        details: *mut c_void,
    ) -> c_int {
        let has_name = match event as bindings::netdev_cmd {
            bindings::netdev_cmd_NETDEV_REGISTER | bindings::netdev_cmd_NETDEV_CHANGENAME => true,
            bindings::netdev_cmd_NETDEV_UNREGISTER => false,
            _ => return bindings::NOTIFY_DONE as c_int,
        };
        // SAFETY: The tables live while they are registered, and the details name a valid device.
        // Only a `Registration<T>` registers one of this kind. The stack holds RTNL for these
        // events, and sends the last of them before it calls the destructor.
        unsafe {
            let tables = &*container_of!(Opaque::cast_from(notifier), Tables, notifier);
            let device = (*details.cast::<bindings::netdev_notifier_info>()).dev;
            if ptr::eq((*device).rtnl_link_ops, tables.ops.get()) {
                let name = has_name.then(|| Registered::from_raw(device).name());
                driver::<T>(device).on_name(name);
            }
        }
        bindings::NOTIFY_DONE as c_int
    }

    extern "C" fn get_size(_device: *const bindings::net_device) -> usize {
        usize::from(T::LAST_ATTRIBUTE) * ATTRIBUTE_ROOM
    }

    /// # Safety
    ///
    /// Only the stack may call it, for a device of this kind.
    unsafe extern "C" fn fill_info(
        message: *mut bindings::sk_buff,
        device: *const bindings::net_device,
    ) -> c_int {
        // SAFETY: Only a `Registration<T>` gives a device this kind.
        let driver = unsafe { driver::<T>(device) };
        from_result(|| {
            for number in 1..=T::LAST_ATTRIBUTE {
                let value = driver.attribute(number);
                let (start, len) = (ptr::from_ref(&value).cast(), size_of::<u16>() as c_int);
                // SAFETY: The message is ours to extend, and the value is `len` bytes long.
                to_result(unsafe { bindings::nla_put(message, number.into(), len, start) })?;
            }
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the stack may call it, for a device of this kind.
    unsafe extern "C" fn changelink(
        device: *mut bindings::net_device,
        _general: *mut *mut bindings::nlattr,
        own: *mut *mut bindings::nlattr,
        extack: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: Only a `Registration<T>` gives a device this kind. The stack holds RTNL, and has
        // parsed the attributes for this kind.
        unsafe {
            let driver = driver::<T>(device);
            let device = Registered::from_raw(device);
            answer(
                extack,
                Self::read(own).and_then(|given| driver.change(device, &given)),
            )
        }
    }

    /// # Safety
    ///
    /// `own` must be null, or have an entry for each number up to `maxtype`. Each must be null or
    /// an attribute of `nla_len` bytes, for as long as the result is used.
    unsafe fn read(
        own: *mut *mut bindings::nlattr,
    ) -> Result<impl Fn(u16) -> Option<u16>, Refusal> {
        let given = move |number: u16| {
            if own.is_null() || number > T::LAST_ATTRIBUTE {
                return Ok(None);
            }
            // SAFETY: By this function's contract.
            unsafe {
                let attribute = *own.add(number.into());
                if attribute.is_null() {
                    Ok(None)
                } else if usize::from((*attribute).nla_len) < ATTRIBUTE_HEADER + size_of::<u16>() {
                    Err(Refusal::new(ERANGE, c"An attribute is too short"))
                } else {
                    Ok(Some(attribute.add(1).cast::<u16>().read_unaligned()))
                }
            }
        };
        (1..=T::LAST_ATTRIBUTE).try_for_each(|number| given(number).map(drop))?;
        Ok(move |number| given(number).ok().flatten())
    }

    /// # Safety
    ///
    /// `name` must be a C string.
    unsafe extern "C" fn alloc(
        _general: *mut *mut bindings::nlattr,
        name: *const c_char,
        named_by: c_uchar,
        _tx_queues: c_uint,
        _rx_queues: c_uint,
    ) -> *mut bindings::net_device {
        // SAFETY: By this function's contract.
        let device = blank::allocate::<T::Layer>(unsafe { CStr::from_char_ptr(name) }, named_by);
        device.map_or_else(Error::to_ptr, NonNull::as_ptr)
    }

    /// # Safety
    ///
    /// Only the stack may call it, for a device from [`Self::alloc`].
    unsafe extern "C" fn newlink(
        child: *mut bindings::net_device,
        request: *mut bindings::rtnl_newlink_params,
        extack: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: The stack holds RTNL, has parsed the attributes for this kind, and frees `child`
        // only if we fail. The helper returns a registered device of this kind.
        unsafe {
            let outcome = Self::read((*request).data).and_then(|given| {
                let parent = from_err_ptr(bindings::kext_rtnl_parent_of(child, request))
                    .map_err(|error| Refusal::new(error, c"A parent of the same kind is needed"))?;
                let driver = driver::<T>(parent);
                let parent = Registered::from_raw(parent);
                let child = NonNull::new_unchecked(child);
                Blank::lend(child, |child| driver.add_child(parent, child, &given))
            });
            answer(extack, outcome)
        }
    }

    /// # Safety
    ///
    /// Only the stack may call it, for a device of this kind.
    unsafe extern "C" fn dellink(
        device: *mut bindings::net_device,
        list: *mut bindings::list_head,
    ) {
        // SAFETY: Only a `Registration<T>` gives a device this kind, and it allows for the loss of
        // a child. The stack holds RTNL, and unregisters `list` before it lets go of that.
        unsafe {
            let private = private::<T>(device);
            if private.parent.is_some() {
                bindings::unregister_netdevice_queue(device, list);
                private.driver.on_delete();
            }
        }
    }
}

/// # Safety
///
/// `extack` must be null or valid.
unsafe fn answer(extack: *mut bindings::netlink_ext_ack, outcome: Result<(), Refusal>) -> c_int {
    let Err(Refusal { error, message }) = outcome else {
        return 0;
    };
    // SAFETY: By this function's contract. The message is copied.
    unsafe { bindings::kext_extack_set_message(extack, message.as_char_ptr()) };
    error.to_errno()
}

impl<T> Drop for Kind<T> {
    fn drop(&mut self) {
        // SAFETY: The tables are registered, and a device of this kind would hold `self`.
        unsafe {
            bindings::unregister_netdevice_notifier(self.tables.notifier.get());
            bindings::rtnl_link_unregister(self.as_raw());
        }
    }
}
