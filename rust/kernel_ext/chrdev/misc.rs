// SPDX-License-Identifier: GPL-2.0

//! Devices of the class `misc`.

use super::{FileKind, Number, Operations};
use crate::{
    bindings,
    sysfs::{Added, Directory},
};
use kernel::{error::to_result, prelude::*, types::Opaque};

/// Keeps a device that every user may open. Files that are open when it is dropped stay so, and
/// keep their module loaded.
///
/// # Invariants
///
/// `raw` is registered.
pub struct Misc {
    attributes: Option<Added>,
    raw: Pin<KBox<Opaque<bindings::miscdevice>>>,
}

// SAFETY: Any thread may deregister it.
unsafe impl Send for Misc {}
// SAFETY: Its method only reads what does not change.
unsafe impl Sync for Misc {}

impl Misc {
    /// Adds a device with the name of `kind`, and a node at `path` below `/dev`.
    pub fn new<T: Operations>(
        kind: &'static FileKind<T>,
        path: &'static CStr,
        attributes: Directory,
    ) -> Result<Self> {
        let raw = KBox::pin(Opaque::<bindings::miscdevice>::zeroed(), GFP_KERNEL)?;
        let device = raw.get();
        // SAFETY: The device is zeroed and ours, what it points to is static, and `drop`
        // deregisters it before it is freed.
        to_result(unsafe {
            (*device).minor = bindings::MISC_DYNAMIC_MINOR as c_int;
            (*device).name = kind.name.as_char_ptr();
            (*device).nodename = path.as_char_ptr();
            (*device).mode = 0o666;
            (*device).fops = &kind.table;
            bindings::misc_register(device)
        })?;
        // INVARIANT: It has just been registered.
        let mut this = Self {
            attributes: None,
            raw,
        };
        // SAFETY: It is registered until `drop`, which removes the attributes first.
        this.attributes = Some(unsafe { attributes.add_to_device((*device).this_device) }?);
        Ok(this)
    }

    /// Its number.
    pub fn number(&self) -> Number {
        // SAFETY: The device is valid, and keeps its minor while it is registered.
        let minor = unsafe { (*self.raw.get()).minor };
        Number::new(bindings::MISC_MAJOR, minor.unsigned_abs())
    }
}

impl Drop for Misc {
    fn drop(&mut self) {
        self.attributes = None;
        // SAFETY: By the type invariant.
        unsafe { bindings::misc_deregister(self.raw.get()) }
    }
}
