// SPDX-License-Identifier: GPL-2.0

//! What a program and a device share: the program's memory, and the device's registers.

use crate::bindings;
use kernel::prelude::*;

mod large;
mod mapping;
mod pinned;
mod window;

pub use mapping::PinnedMapping;
pub use pinned::{Pinned, UserRange};
pub use window::{Caching, IoPage, Window};

/// How many pages of memory the machine has.
pub fn total_pages() -> usize {
    // SAFETY: The helper has no preconditions.
    unsafe { bindings::kext_totalram_pages() }
}

/// Fills `len` bytes of the caller's memory with zeros, or fails with `EFAULT`.
#[inline]
pub fn clear_user(to: UserPtr, len: usize) -> Result {
    // SAFETY: The helper checks the addresses, and handles faults.
    match unsafe { bindings::kext_clear_user(to.as_mut_ptr(), len) } {
        0 => Ok(()),
        _ => Err(EFAULT),
    }
}

/// Runs `action` so that no allocation in it starts or waits for I/O. That is for work which
/// writeback may itself be waiting for.
#[doc(alias = "memalloc_noio_save")]
pub fn without_io<T>(action: impl FnOnce() -> T) -> T {
    // SAFETY: The helper changes only the current task's flags.
    let saved = unsafe { bindings::kext_memalloc_noio_save() };
    let outcome = action();
    // SAFETY: As above.
    unsafe { bindings::kext_memalloc_noio_restore(saved) };
    outcome
}
