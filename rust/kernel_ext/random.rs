// SPDX-License-Identifier: GPL-2.0

//! Random numbers.

use crate::bindings;

/// One that cannot be guessed, once the kernel's generator has been seeded. Any context.
pub fn word() -> u32 {
    // SAFETY: The function has no preconditions.
    unsafe { bindings::get_random_u32() }
}
