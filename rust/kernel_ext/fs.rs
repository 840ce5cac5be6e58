// SPDX-License-Identifier: GPL-2.0

//! The identity of a file.

use crate::bindings;
use core::mem::MaybeUninit;
use kernel::{fs::LocalFile, prelude::*};

/// Keeps an inode in memory, and its file system mounted. Dropping it sleeps.
///
/// It does not keep the file open, so a file may hold its own.
///
/// # Invariants
///
/// We own a reference to `path`.
pub struct Inode {
    path: bindings::path,
    id: usize,
}

// SAFETY: Any thread may put a path.
unsafe impl Send for Inode {}
// SAFETY: A shared reference gives access to a number.
unsafe impl Sync for Inode {}

impl Inode {
    /// The one behind a file descriptor of the caller's, or `EBADF`.
    pub fn of(descriptor: u32) -> Result<Self> {
        let file = LocalFile::fget(descriptor)?;
        let mut path = MaybeUninit::uninit();
        // SAFETY: The file is valid, and `path` is valid for writes.
        let inode =
            unsafe { bindings::kext_file_get_path(file.as_ptr().cast(), path.as_mut_ptr()) };
        // INVARIANT: The helper has taken a reference to the path.
        Ok(Self {
            // SAFETY: The helper has filled it.
            path: unsafe { path.assume_init() },
            id: inode.addr(),
        })
    }

    /// A number that no other inode has while this lives. It must not be shown to user space.
    pub fn id(&self) -> usize {
        self.id
    }
}

impl Drop for Inode {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::path_put(&self.path) }
    }
}
