// SPDX-License-Identifier: GPL-2.0

//! Loading modules on demand.

use crate::bindings;
use kernel::prelude::*;

/// Runs `modprobe` for `alias`, and waits for it. Only its effect tells whether it has worked.
pub fn request(alias: &CStr) {
    // SAFETY: `alias` is a C string.
    unsafe { bindings::kext_request_module(alias.as_char_ptr()) };
}
