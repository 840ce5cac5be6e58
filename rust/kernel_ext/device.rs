// SPDX-License-Identifier: GPL-2.0

//! The C side of a `kernel::device::Device`.

use crate::bindings;
use core::ptr;
use kernel::device::Device;

/// Returns the `struct device`, which is valid while `device` is.
#[inline]
pub(crate) fn as_raw(device: &Device) -> *mut bindings::device {
    // CAST: `Device` is a transparent wrapper of an `Opaque<struct device>`.
    ptr::from_ref(device).cast_mut().cast()
}
