// SPDX-License-Identifier: GPL-2.0

//! Settings under `/proc/sys/net`.

use crate::bindings;
use core::{
    mem,
    ptr::{self, NonNull},
};
use kernel::{prelude::*, sync::atomic::Atomic};

/// Shows a number that is not negative in the initial network namespace, where an administrator may
/// change it. Creating and dropping it sleep.
///
/// # Invariants
///
/// `header` is the registration of `table`.
pub struct NetCount {
    header: NonNull<bindings::ctl_table_header>,
    _table: Pin<KBox<bindings::ctl_table>>,
}

// SAFETY: Any thread may unregister a table.
unsafe impl Send for NetCount {}
// SAFETY: It has no methods.
unsafe impl Sync for NetCount {}

impl NetCount {
    /// Shows `value` as the file `name` of `directory`, which starts with `net/`.
    pub fn new(
        directory: &'static CStr,
        name: &'static CStr,
        value: &'static Atomic<i32>,
    ) -> Result<Self> {
        static LEAST: c_int = 0;
        let table = bindings::ctl_table {
            procname: name.as_char_ptr(),
            data: value.as_ptr().cast(),
            maxlen: size_of::<c_int>() as c_int,
            mode: 0o644,
            proc_handler: Some(bindings::proc_dointvec_minmax),
            extra1: ptr::from_ref(&LEAST).cast_mut().cast(),
            // SAFETY: The C struct is valid when zeroed.
            ..unsafe { mem::zeroed() }
        };
        let table = KBox::pin(table, GFP_KERNEL)?;
        // SAFETY: The table stays in place until `drop`, and all that it points to is static. The
        // handler only reads the bound, and reaches the value with single accesses.
        let header = unsafe {
            let net = &raw mut bindings::init_net;
            bindings::register_net_sysctl_sz(net, directory.as_char_ptr(), &raw const *table, 1)
        };
        // INVARIANT: `table` has just been registered as `header`.
        Ok(Self {
            header: NonNull::new(header).ok_or(ENOMEM)?,
            _table: table,
        })
    }
}

impl Drop for NetCount {
    fn drop(&mut self) {
        // SAFETY: By the type invariant. This waits for readers and writers.
        unsafe { bindings::unregister_net_sysctl_table(self.header.as_ptr()) }
    }
}
