// SPDX-License-Identifier: GPL-2.0

//! Kinds of link, by which `ip -d link` shows a device's own settings.

use super::registration::driver;
use crate::bindings;
use core::{marker::PhantomData, ptr};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::Arc,
    types::Opaque,
};

/// The header of a netlink attribute, and the room that one with a 16-bit value takes.
const ATTRIBUTE_HEADER: usize = size_of::<bindings::nlattr>();
const ATTRIBUTE_ROOM: usize = ATTRIBUTE_HEADER + 4;

/// A kind of link whose settings are 16-bit attributes, numbered from 1.
pub trait Operations: super::Operations {
    /// The kind's name.
    const KIND: &'static CStr;

    /// The number of the last attribute.
    const LAST_ATTRIBUTE: u16;

    /// The value of an attribute. It must not sleep.
    fn attribute(&self, number: u16) -> u16;

    /// Changes the attributes for which `given` has a value, under RTNL.
    fn change(&self, given: impl Fn(u16) -> Option<u16>) -> Result;
}

/// Keeps a kind registered. User space can neither create nor delete its devices. Dropping it
/// takes RTNL.
///
/// # Invariants
///
/// `ops` is registered.
pub struct Kind<T> {
    ops: Pin<KBox<Opaque<bindings::rtnl_link_ops>>>,
    _driver: PhantomData<fn(&T)>,
}

// SAFETY: Only C touches the table, under its own locks.
unsafe impl<T> Send for Kind<T> {}
// SAFETY: As above.
unsafe impl<T> Sync for Kind<T> {}

impl<T> Kind<T> {
    pub(super) fn as_raw(&self) -> *mut bindings::rtnl_link_ops {
        self.ops.get()
    }
}

impl<T: Operations> Kind<T> {
    /// Registers the kind, or fails with `EEXIST` if its name is taken.
    pub fn register() -> Result<Arc<Self>> {
        let ops = KBox::pin(Opaque::<bindings::rtnl_link_ops>::zeroed(), GFP_KERNEL)?;
        let raw = ops.get();
        // SAFETY: The table is zeroed and ours, and `drop` unregisters it before it is freed.
        to_result(unsafe {
            (*raw).kind = T::KIND.as_char_ptr();
            (*raw).maxtype = T::LAST_ATTRIBUTE.into();
            // A namespace that ends gives the device back instead of deleting it.
            (*raw).netns_refund = true;
            (*raw).get_size = Some(Self::get_size);
            (*raw).fill_info = Some(Self::fill_info);
            (*raw).changelink = Some(Self::changelink);
            (*raw).dellink = Some(Self::dellink);
            bindings::rtnl_link_register(raw)
        })?;
        let _driver = PhantomData;
        Ok(Arc::new(Self { ops, _driver }, GFP_KERNEL)?)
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
        _extack: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        let given = |number: u16| -> Result<Option<u16>> {
            if own.is_null() || number > T::LAST_ATTRIBUTE {
                return Ok(None);
            }
            // SAFETY: `own` has an entry for each number up to `maxtype`, which is null or an
            // attribute of `nla_len` bytes.
            unsafe {
                let attribute = *own.add(number.into());
                if attribute.is_null() {
                    Ok(None)
                } else if usize::from((*attribute).nla_len) < ATTRIBUTE_HEADER + size_of::<u16>() {
                    Err(ERANGE)
                } else {
                    Ok(Some(attribute.add(1).cast::<u16>().read_unaligned()))
                }
            }
        };
        // SAFETY: Only a `Registration<T>` gives a device this kind.
        let driver = unsafe { driver::<T>(device) };
        from_result(|| {
            (1..=T::LAST_ATTRIBUTE).try_for_each(|number| given(number).map(drop))?;
            driver.change(|number| given(number).ok().flatten())?;
            Ok(0)
        })
    }

    /// The device stays, since its `Registration` owns it.
    extern "C" fn dellink(_device: *mut bindings::net_device, _list: *mut bindings::list_head) {}
}

impl<T> Drop for Kind<T> {
    fn drop(&mut self) {
        // SAFETY: The table is registered, and a device of this kind would hold `self`.
        unsafe { bindings::rtnl_link_unregister(self.as_raw()) }
    }
}
