// SPDX-License-Identifier: GPL-2.0

//! The pointers and results that pass between C and Rust.

use core::ptr::NonNull;
use kernel::{alloc::Flags, error::from_err_ptr, ffi::c_int, prelude::*, types::Opaque};

/// An object that C knows by one of the header's structures.
pub(super) trait Object: Send + Sync + Sized {
    /// That structure.
    type Public;
}

/// An object behind its public part, so that a pointer to either is one to both.
#[repr(C)]
#[pin_data]
pub(super) struct Handle<T: Object> {
    #[pin]
    public: Opaque<T::Public>,
    #[pin]
    object: T,
}

impl<T: Object> Handle<T> {
    /// Makes a handle for C to own. `object` is told where the public part is.
    pub(super) fn create<I: PinInit<T, Error>>(
        public: T::Public,
        flags: Flags,
        object: impl FnOnce(*mut T::Public) -> I,
    ) -> Result<*mut T::Public> {
        let handle = try_pin_init!(&this in Self {
            public: Opaque::new(public),
            object <- object(this.as_ptr().cast()),
        });
        let handle = KBox::try_pin_init(handle, flags)?;
        // SAFETY: The handle stays where it is until `destroy` drops it there.
        Ok(KBox::into_raw(unsafe { Pin::into_inner_unchecked(handle) }).cast())
    }

    /// Finds the object behind a handle, or fails with `EINVAL` for NULL or an error pointer.
    ///
    /// # Safety
    ///
    /// Any other `public` must come from [`Self::create`], and not be destroyed during `'a`.
    pub(super) unsafe fn get<'a>(public: *mut T::Public) -> Result<&'a T> {
        // SAFETY: The public part stands first in a handle that lives for `'a`.
        Ok(&unsafe { input(public.cast::<Self>()) }?.object)
    }

    /// Drops the object and frees the handle, unless `prepare` fails.
    ///
    /// # Safety
    ///
    /// As for [`Self::get`], and nothing else may use the handle once `prepare` has succeeded.
    pub(super) unsafe fn destroy(
        public: *mut T::Public,
        prepare: impl FnOnce(&T) -> Result,
    ) -> Result {
        // SAFETY: Our caller answers for the handle.
        prepare(unsafe { Self::get(public) }?)?;
        // SAFETY: `create` made the pointer of a box, and we are its last user.
        drop(unsafe { KBox::from_raw(public.cast::<Self>()) });
        Ok(())
    }
}

/// Fails with `EINVAL` for NULL or an error pointer.
pub(super) fn checked<T>(pointer: *mut T) -> Result<NonNull<T>> {
    from_err_ptr(pointer)
        .ok()
        .and_then(NonNull::new)
        .ok_or(EINVAL)
}

/// Borrows an argument, or fails as [`checked`] does.
///
/// # Safety
///
/// A pointer that passes must be valid for a shared borrow of `'a`.
pub(super) unsafe fn input<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: Our caller answers for a pointer that has passed.
    Ok(unsafe { checked(pointer.cast_mut())?.as_ref() })
}

/// Writes what `produce` returns to a place of C's, or fails as [`checked`] does.
///
/// # Safety
///
/// A pointer that passes must be valid for a write.
pub(super) unsafe fn output<T>(pointer: *mut T, produce: impl FnOnce() -> Result<T>) -> Result {
    let (pointer, value) = (checked(pointer)?, produce()?);
    // SAFETY: Our caller answers for a pointer that has passed.
    unsafe { pointer.write(value) };
    Ok(())
}

/// Runs a verb whose C form returns 0 or a negative error.
pub(super) fn to_status(verb: impl FnOnce() -> Result) -> c_int {
    verb().map_or_else(Error::to_errno, |()| 0)
}

/// Runs a verb whose C form returns a handle or an error pointer.
pub(super) fn to_pointer<T>(verb: impl FnOnce() -> Result<*mut T>) -> *mut T {
    verb().unwrap_or_else(Error::to_ptr)
}
