// SPDX-License-Identifier: GPL-2.0

//! What a program and a device share: the program's memory, and the device's registers.

use crate::bindings;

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
