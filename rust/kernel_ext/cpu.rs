// SPDX-License-Identifier: GPL-2.0

//! Processors.

use crate::bindings;

/// How many are online at this moment.
pub fn online() -> u32 {
    // SAFETY: The counter is a static `atomic_t`, which a volatile read loads whole.
    unsafe { (&raw const bindings::__num_online_cpus.counter).read_volatile() }.unsigned_abs()
}
