// SPDX-License-Identifier: GPL-2.0

//! What the calling process may do.

use crate::bindings;
use kernel::fs::File;

/// A privilege in the initial user namespace.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Capability {
    /// To lock memory past `RLIMIT_MEMLOCK`.
    IpcLock = bindings::CAP_IPC_LOCK,
    /// To configure networks.
    NetAdmin = bindings::CAP_NET_ADMIN,
    /// To bind to a port below 1024.
    NetBindService = bindings::CAP_NET_BIND_SERVICE,
    /// To send and receive what ordinary programs may not.
    NetRaw = bindings::CAP_NET_RAW,
}

/// Whether the caller has `capability`.
pub fn has(capability: Capability) -> bool {
    // SAFETY: It takes any capability that exists.
    unsafe { bindings::capable(capability as i32) }
}

/// Whether the caller has the very credentials with which `file` was opened.
pub fn is_opener_of(file: &File) -> bool {
    // SAFETY: The file is valid.
    unsafe { bindings::kext_file_has_current_cred(file.as_ptr().cast()) }
}
