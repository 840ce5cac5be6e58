// SPDX-License-Identifier: GPL-2.0

//! Character devices.
//!
//! A [`Registration`] serves a range of numbers, whether or not there is a device behind each, and
//! [`Operations::open`] looks the device up. So removing a device never has to wait for a file.

use crate::bindings;
use core::ptr::NonNull;
use kernel::{error::to_result, prelude::*};

mod anonymous;
mod misc;
mod operations;

pub use anonymous::{FileKind, NewFile, Signals};
pub use misc::Misc;
pub use operations::{Operations, Readiness};

/// A device number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number(bindings::dev_t);

impl Number {
    const MINOR_MASK: u32 = (1 << bindings::MINORBITS) - 1;

    /// Joins a major and a minor number, of 12 and 20 bits.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self((major << bindings::MINORBITS) | (minor & Self::MINOR_MASK))
    }

    /// The number that is `minors` further on.
    pub const fn plus(self, minors: u32) -> Self {
        Self(self.0.wrapping_add(minors))
    }

    /// The form in which programs know it.
    pub const fn encoded(self) -> u64 {
        let (major, minor) = (self.0 >> bindings::MINORBITS, self.0 & Self::MINOR_MASK);
        ((minor & 0xff) | (major << 8) | ((minor & !0xff) << 12)) as u64
    }

    pub(crate) fn as_raw(self) -> bindings::dev_t {
        self.0
    }
}

/// Numbers that are reserved, and listed in `/proc/devices`, until this is dropped.
pub struct Region {
    first: Number,
    count: u32,
}

impl Region {
    /// Reserves `count` numbers from `first`, or fails with `EBUSY`.
    pub fn fixed(name: &CStr, first: Number, count: u32) -> Result<Self> {
        // SAFETY: `name` is a C string, and is copied.
        to_result(unsafe { bindings::register_chrdev_region(first.0, count, name.as_char_ptr()) })?;
        Ok(Self { first, count })
    }

    /// Reserves `count` numbers of a free major.
    pub fn dynamic(name: &CStr, count: u32) -> Result<Self> {
        let mut first = Number(0);
        // SAFETY: `first` is valid for writes. `name` is a C string, and is copied.
        to_result(unsafe {
            bindings::alloc_chrdev_region(&mut first.0, 0, count, name.as_char_ptr())
        })?;
        Ok(Self { first, count })
    }

    /// The lowest number.
    pub fn first(&self) -> Number {
        self.first
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: These are the numbers that were reserved.
        unsafe { bindings::unregister_chrdev_region(self.first.0, self.count) }
    }
}

/// Serves a range of numbers. Files that are open when it is dropped stay so, and keep the module
/// of their [`Operations`] loaded.
///
/// # Invariants
///
/// The pointer came from `cdev_alloc`, was added, and its reference is ours.
pub struct Registration(NonNull<bindings::cdev>);

// SAFETY: Any thread may delete a `cdev`.
unsafe impl Send for Registration {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl Sync for Registration {}

impl Registration {
    /// Has `T` open the `count` numbers from `first`, which the caller should have reserved.
    pub fn new<T: Operations>(first: Number, count: u32) -> Result<Self> {
        Self::add(operations::table::<T>(), first, count)
    }

    fn add(table: &'static bindings::file_operations, first: Number, count: u32) -> Result<Self> {
        // SAFETY: It has no preconditions.
        let cdev = NonNull::new(unsafe { bindings::cdev_alloc() }).ok_or(ENOMEM)?;
        let raw = cdev.as_ptr();
        // SAFETY: Nothing else knows `raw` yet, and `table` lives as long as its owner is loaded.
        let outcome = to_result(unsafe {
            (*raw).owner = table.owner;
            (*raw).ops = table;
            bindings::cdev_add(raw, first.0, count)
        });
        if outcome.is_err() {
            // SAFETY: The `cdev` was not added, and the reference is ours.
            unsafe { bindings::kobject_put(&raw mut (*raw).kobj) };
        }
        // INVARIANT: On success `cdev` has been added, and we still own its first reference.
        outcome.map(|()| Self(cdev))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the type invariant. This also puts the reference.
        unsafe { bindings::cdev_del(self.0.as_ptr()) }
    }
}
