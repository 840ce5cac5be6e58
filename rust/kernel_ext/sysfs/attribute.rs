// SPDX-License-Identifier: GPL-2.0

//! One file in sysfs, and the way from the C callbacks to its closures.

use crate::bindings;
use core::{fmt::Write, ptr, slice};
use kernel::{
    error::to_result, fmt, page::PAGE_SIZE, prelude::*, str::CString, str::Formatter,
    sync::LockClassKey, types::Opaque,
};

pub(super) type Show = KBox<dyn Fn(&mut Output<'_>) -> Result + Send + Sync>;
pub(super) type Store = KBox<dyn Fn(&[u8]) -> Result + Send + Sync>;

/// What the reader of a file gets. Past a page, writing fails with `EFBIG`.
pub struct Output<'a> {
    page: &'a mut [u8],
    len: usize,
}

impl Output<'_> {
    /// Writes `text` and a newline.
    pub fn line(&mut self, text: fmt::Arguments<'_>) -> Result {
        let mut rest = Formatter::new(self.page.get_mut(self.len..).ok_or(EFBIG)?);
        rest.write_fmt(text).map_err(|_| EFBIG)?;
        self.len += rest.bytes_written();
        self.write(b"\n")
    }

    /// Writes `bytes`, which need not be text, and a newline.
    pub fn raw_line(&mut self, bytes: &[u8]) -> Result {
        self.write(bytes)?;
        self.write(b"\n")
    }

    fn write(&mut self, bytes: &[u8]) -> Result {
        let end = self.len + bytes.len();
        let room = self.page.get_mut(self.len..end).ok_or(EFBIG)?;
        room.copy_from_slice(bytes);
        self.len = end;
        Ok(())
    }
}

/// What a directory belongs to. Each kind calls its files through a struct of its own.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    /// One from `kobject_create_and_add`.
    Kobject(*mut bindings::kobject),
    Device(*mut bindings::device),
    Class(*const bindings::class),
}

/// Each starts with a `struct attribute`.
#[repr(C)]
union Raw {
    common: bindings::attribute,
    kobject: bindings::kobj_attribute,
    device: bindings::device_attribute,
    class: bindings::class_attribute,
}

/// A file. `raw` comes first, so the pointer that a callback gets is one to the whole.
#[repr(C)]
pub(super) struct Attribute {
    raw: Opaque<Raw>,
    name: CString,
    show: Option<Show>,
    store: Option<Store>,
}

// SAFETY: The closures are `Send`, and `raw` points only to `name` and to statics.
unsafe impl Send for Attribute {}

impl Attribute {
    pub(super) fn new(
        name: CString,
        show: Option<Show>,
        store: Option<Store>,
    ) -> Result<KBox<Self>> {
        let this = Self {
            raw: Opaque::zeroed(),
            name,
            show,
            store,
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    fn as_raw(&self) -> *mut Raw {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// Creates the file.
    ///
    /// # Safety
    ///
    /// `owner` must be in sysfs, and this file must not. After success, `self` must be neither
    /// moved, borrowed mutably nor dropped before [`Self::remove`].
    pub(super) unsafe fn create(&self, owner: Owner, key: Pin<&'static LockClassKey>) -> Result {
        let raw = self.as_raw();
        let readable = if self.show.is_some() { 0o444 } else { 0 };
        let writable = if self.store.is_some() { 0o200 } else { 0 };
        #[cfg(not(CONFIG_DEBUG_LOCK_ALLOC))]
        let _ = key;

        // SAFETY: Nothing else knows `raw` yet. The callbacks are those of the owner's kind, and
        // the caller keeps `self` in place for them.
        to_result(unsafe {
            (*raw).common.name = self.name.as_char_ptr();
            (*raw).common.mode = readable | writable;
            #[cfg(CONFIG_DEBUG_LOCK_ALLOC)]
            {
                (*raw).common.key = key.as_ptr().cast();
            }
            match owner {
                Owner::Kobject(kobject) => {
                    (*raw).kobject.__bindgen_anon_1.show = Some(show);
                    (*raw).kobject.__bindgen_anon_2.store = Some(store);
                    bindings::sysfs_create_file_ns(kobject, raw.cast(), ptr::null())
                }
                Owner::Device(device) => {
                    (*raw).device.__bindgen_anon_1.show = Some(show);
                    (*raw).device.__bindgen_anon_2.store = Some(store);
                    bindings::device_create_file(device, raw.cast())
                }
                Owner::Class(class) => {
                    (*raw).class.show = Some(show);
                    (*raw).class.store = Some(store);
                    bindings::class_create_file_ns(class, raw.cast(), ptr::null())
                }
            }
        })
    }

    /// Removes the file, and waits for its callbacks.
    ///
    /// # Safety
    ///
    /// `owner` must be in sysfs, and have this file.
    pub(super) unsafe fn remove(&self, owner: Owner) {
        let raw = self.as_raw();
        // SAFETY: By this function's contract.
        unsafe {
            match owner {
                Owner::Kobject(kobject) => {
                    bindings::sysfs_remove_file_ns(kobject, raw.cast(), ptr::null())
                }
                Owner::Device(device) => bindings::device_remove_file(device, raw.cast()),
                Owner::Class(class) => {
                    bindings::class_remove_file_ns(class, raw.cast(), ptr::null())
                }
            }
        }
    }
}

/// A pointer to one of the structs of [`Raw`].
trait RawPointer {
    fn to_attribute(self) -> *const Attribute;
}

impl<T> RawPointer for *const T {
    fn to_attribute(self) -> *const Attribute {
        self.cast()
    }
}

impl<T> RawPointer for *mut T {
    fn to_attribute(self) -> *const Attribute {
        self.cast_const().cast()
    }
}

/// # Safety
///
/// Only sysfs may call it, for a file that [`Attribute::create`] made.
unsafe extern "C" fn show<O, A: RawPointer>(_owner: O, raw: A, page: *mut c_char) -> isize {
    // SAFETY: The attribute lives until its file is removed, which waits for this call.
    let attribute = unsafe { &*raw.to_attribute() };
    let mut out = Output {
        // SAFETY: sysfs lends us a zeroed page, whose last byte is not for contents.
        page: unsafe { slice::from_raw_parts_mut(page, PAGE_SIZE - 1) },
        len: 0,
    };
    let show = attribute.show.as_ref().ok_or(EIO);
    length_or_errno(show.and_then(|show| show(&mut out)), out.len)
}

/// # Safety
///
/// Only sysfs may call it, for a file that [`Attribute::create`] made.
unsafe extern "C" fn store<O, A: RawPointer>(
    _owner: O,
    raw: A,
    bytes: *const c_char,
    len: usize,
) -> isize {
    // SAFETY: The attribute lives until its file is removed, which waits for this call.
    let attribute = unsafe { &*raw.to_attribute() };
    // SAFETY: sysfs lends us its copy of what was written.
    let bytes = unsafe { slice::from_raw_parts(bytes, len) };
    let store = attribute.store.as_ref().ok_or(EIO);
    length_or_errno(store.and_then(|store| store(bytes)), len)
}

/// `len` is at most a page.
fn length_or_errno(outcome: Result, len: usize) -> isize {
    outcome.map_or_else(|error| error.to_errno() as isize, |()| len as isize)
}
