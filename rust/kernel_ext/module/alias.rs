// SPDX-License-Identifier: GPL-2.0

//! A second name for a module in `/sys/module`.

use crate::bindings;
use kernel::{error::to_result, prelude::*};

/// A link in `/sys/module` to a loaded module's directory. Code that is built in gets none.
///
/// Creating and dropping it sleep.
pub struct Alias {
    module: &'static ThisModule,
    name: &'static CStr,
}

impl Alias {
    /// Shows `module` as `name` too. Fails with `EEXIST` if that name is taken.
    pub fn new(module: &'static ThisModule, name: &'static CStr) -> Result<Self> {
        // SAFETY: The pointer is null or that of a running module, and `name` is a C string.
        to_result(unsafe {
            bindings::kext_module_add_link(module.as_ptr().cast(), name.as_char_ptr())
        })?;
        Ok(Self { module, name })
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        let module = self.module.as_ptr().cast();
        let name = self.name.as_char_ptr();
        // SAFETY: As in `new`.
        unsafe { bindings::kext_module_remove_link(module, name) }
    }
}
