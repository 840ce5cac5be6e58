// SPDX-License-Identifier: GPL-2.0

//! Help with logging.

use crate::bindings;
use kernel::fmt;

/// Whether a message that something outside can provoke may be logged now.
///
/// All callers share the kernel's default budget of ten messages in five seconds. Any context.
#[inline]
pub fn may_log() -> bool {
    // SAFETY: The helper has no preconditions.
    unsafe { bindings::kext_ratelimit() }
}

/// Lets `fmt!` and the logging macros show a type of a crate that knows only `core::fmt`.
pub struct Shown<T>(pub T);

impl<T: core::fmt::Display> fmt::Display for Shown<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
