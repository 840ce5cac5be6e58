// SPDX-License-Identifier: GPL-2.0

//! A completion that can be used again, and waited for with a timeout.

use crate::bindings;
use kernel::{
    prelude::*,
    time::{msecs_to_jiffies, Delta},
    types::Opaque,
};

/// Counts signals, of which each wait takes one.
#[pin_data]
pub struct Completion {
    #[pin]
    raw: Opaque<bindings::completion>,
}

// SAFETY: The C type does its own locking, and is not tied to a thread.
unsafe impl Send for Completion {}
// SAFETY: As above.
unsafe impl Sync for Completion {}

impl Completion {
    /// Creates one that has not been signaled.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            raw <- Opaque::ffi_init(|raw: *mut bindings::completion| {
                // SAFETY: `raw` is valid for writes.
                unsafe { kernel::bindings::init_completion(raw.cast()) }
            }),
        })
    }

    /// Ends one wait, present or future. Any context.
    pub fn complete(&self) {
        // SAFETY: It is initialised.
        unsafe { bindings::complete(self.raw.get()) }
    }

    /// Waits uninterruptibly, or fails with `ETIMEDOUT`.
    pub fn wait(&self, timeout: Delta) -> Result {
        let jiffies = msecs_to_jiffies(timeout.as_millis().try_into()?);
        // SAFETY: It is initialised.
        match unsafe { bindings::wait_for_completion_timeout(self.raw.get(), jiffies) } {
            0 => Err(ETIMEDOUT),
            _ => Ok(()),
        }
    }
}
