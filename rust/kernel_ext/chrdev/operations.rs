// SPDX-License-Identifier: GPL-2.0

//! What can be done with an open character device.

use super::{Number, Signals};
use crate::{bindings, mm::Window};
use core::{mem, ops::BitOr};
use kernel::{
    error::VTABLE_DEFAULT_ERROR,
    fs::File,
    mm::virt::VmaNew,
    module::this_module,
    prelude::*,
    sync::{poll::PollTable, Arc},
    uaccess::{UserSlice, UserSliceReader, UserSliceWriter},
};

/// An open file: a stream with no position, which is dropped at its last close.
///
/// Every method may sleep, and several may run at once.
#[vtable]
pub trait Operations: Send + Sync + Sized + 'static {
    /// Opens the device with this number. `ENXIO` says that there is none.
    fn open(_number: Number, _file: &File) -> Result<Self> {
        Err(ENXIO)
    }

    /// Writes to the start of `buffer`, and returns how much.
    fn read(&self, _file: &File, _buffer: UserSliceWriter) -> Result<usize> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Takes from the start of `buffer`, and returns how much.
    fn write(&self, _file: &File, _buffer: UserSliceReader) -> Result<usize> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Registers with `table` whatever announces a change, and says how things stand.
    fn poll(&self, _file: &File, _table: &PollTable<'_>) -> Readiness {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Finds what a program maps at the `page`th page of the file.
    fn mmap(&self, _page: usize) -> Result<&Window> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Runs a command, of a 32-bit program too, or fails with `ENOTTY`.
    fn ioctl(&self, _command: u32, _argument: UserPtr) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

/// What a file can do without waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Readiness(bindings::__poll_t);

// The `EPOLL*` values, which are casts that bindgen cannot read.
impl Readiness {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// It can be read.
    pub const READABLE: Self = Self(0x001 | 0x040);
    /// It can be written.
    pub const WRITABLE: Self = Self(0x004 | 0x100);
    /// It has failed.
    pub const ERROR: Self = Self(0x008);
}

impl BitOr for Readiness {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A file's private data.
pub(super) struct Open<T> {
    pub(super) state: T,
    pub(super) signals: Option<Arc<Signals>>,
}

/// The C table for `T`, which is owned by the module that implements the trait.
pub(super) const fn table<T: Operations>() -> &'static bindings::file_operations {
    const {
        &bindings::file_operations {
            owner: this_module::<T::OwnerModule>().as_ptr().cast(),
            open: Some(open::<T>),
            release: Some(release::<T>),
            read: if T::HAS_READ { Some(read::<T>) } else { None },
            write: if T::HAS_WRITE { Some(write::<T>) } else { None },
            poll: if T::HAS_POLL { Some(poll::<T>) } else { None },
            mmap: if T::HAS_MMAP { Some(mmap::<T>) } else { None },
            fasync: Some(fasync::<T>),
            unlocked_ioctl: if T::HAS_IOCTL { Some(ioctl::<T>) } else { None },
            #[cfg(CONFIG_COMPAT)]
            compat_ioctl: Some(bindings::compat_ptr_ioctl),
            // SAFETY: The other fields are integers and optional functions.
            ..unsafe { mem::zeroed() }
        }
    }
}

/// # Safety
///
/// `raw` must be a file with the [`table`] of `T`, and stay open for `'a`.
pub(super) unsafe fn borrow<'a, T>(raw: *mut bindings::file) -> (&'a T, &'a File) {
    // SAFETY: Its private data is a box that only `release` frees. It is a stream, whose position
    // nobody locks or uses.
    unsafe {
        (
            &(*(*raw).private_data.cast::<Open<T>>()).state,
            File::from_raw_file(raw.cast()),
        )
    }
}

fn length_or_errno(outcome: Result<usize>) -> isize {
    let length = outcome.and_then(|length| Ok(isize::try_from(length)?));
    length.unwrap_or_else(|error| error.to_errno() as isize)
}

/// # Safety
///
/// Only the VFS may call it, through [`table`].
unsafe extern "C" fn open<T: Operations>(
    inode: *mut bindings::inode,
    raw: *mut bindings::file,
) -> c_int {
    // SAFETY: Both are valid, and nothing else uses the file yet. `stream_open` cannot fail.
    let (number, file) = unsafe {
        bindings::stream_open(inode, raw);
        (Number((*inode).i_rdev), File::from_raw_file(raw.cast()))
    };
    let signals = None;
    match T::open(number, file)
        .and_then(|state| Ok(KBox::new(Open { state, signals }, GFP_KERNEL)?))
    {
        Ok(state) => {
            // SAFETY: The field is the driver's.
            unsafe { (*raw).private_data = KBox::into_raw(state).cast() };
            0
        }
        Err(error) => error.to_errno(),
    }
}

/// # Safety
///
/// Only the VFS may call it, through [`table`].
unsafe extern "C" fn release<T: Operations>(
    _inode: *mut bindings::inode,
    raw: *mut bindings::file,
) -> c_int {
    // SAFETY: The box is the file's, and every other operation has ended.
    drop(unsafe { KBox::from_raw((*raw).private_data.cast::<Open<T>>()) });
    0
}

/// # Safety
///
/// Only the VFS may call it, through [`table`].
unsafe extern "C" fn read<T: Operations>(
    raw: *mut bindings::file,
    buffer: *mut c_char,
    len: usize,
    _position: *mut bindings::loff_t,
) -> isize {
    // SAFETY: The VFS keeps the file open during this call.
    let (state, file) = unsafe { borrow::<T>(raw) };
    let buffer = UserSlice::new(UserPtr::from_ptr(buffer.cast()), len);
    length_or_errno(state.read(file, buffer.writer()))
}

/// # Safety
///
/// Only the VFS may call it, through [`table`].
unsafe extern "C" fn write<T: Operations>(
    raw: *mut bindings::file,
    buffer: *const c_char,
    len: usize,
    _position: *mut bindings::loff_t,
) -> isize {
    // SAFETY: The VFS keeps the file open during this call.
    let (state, file) = unsafe { borrow::<T>(raw) };
    let buffer = UserSlice::new(UserPtr::from_ptr(buffer.cast_mut().cast()), len);
    length_or_errno(state.write(file, buffer.reader()))
}

/// # Safety
///
/// Only the VFS may call it, through [`table`].
unsafe extern "C" fn poll<T: Operations>(
    raw: *mut bindings::file,
    table: *mut bindings::poll_table_struct,
) -> bindings::__poll_t {
    // SAFETY: The VFS keeps the file open during this call.
    let (state, file) = unsafe { borrow::<T>(raw) };
    // SAFETY: `table` is null or valid during this call.
    let table = unsafe { PollTable::from_raw(table.cast()) };
    state.poll(file, &table).0
}

/// # Safety
///
/// Only the VFS may call it, through [`table`].
unsafe extern "C" fn ioctl<T: Operations>(
    raw: *mut bindings::file,
    command: c_uint,
    argument: c_ulong,
) -> c_long {
    // SAFETY: The VFS keeps the file open during this call.
    let (state, _) = unsafe { borrow::<T>(raw) };
    let outcome = state.ioctl(command, UserPtr::from_addr(argument));
    length_or_errno(outcome.map(|()| 0))
}

/// # Safety
///
/// Only the VFS may call it, through [`table`].
unsafe extern "C" fn mmap<T: Operations>(
    raw: *mut bindings::file,
    area: *mut bindings::vm_area_struct,
) -> c_int {
    // SAFETY: The VFS keeps the file open during this call, and is setting the area up.
    let ((state, file), page, area) = unsafe {
        (
            borrow::<T>(raw),
            (*area).vm_pgoff,
            VmaNew::from_raw(area.cast()),
        )
    };
    let shown = state.mmap(page).and_then(|window| {
        // SAFETY: The window is borrowed from `state`, which is only ever shared until the release.
        unsafe { window.show_in(file, area) }
    });
    shown.map_or_else(Error::to_errno, |()| 0)
}

/// # Safety
///
/// Only the VFS may call it, through [`table`].
unsafe extern "C" fn fasync<T: Operations>(
    descriptor: c_int,
    raw: *mut bindings::file,
    on: c_int,
) -> c_int {
    // SAFETY: The VFS keeps the file open during this call.
    let open = unsafe { &*(*raw).private_data.cast::<Open<T>>() };
    open.signals.as_ref().map_or(0, |signals| {
        // SAFETY: The file holds the list, and the VFS takes it off that before the release.
        unsafe { bindings::fasync_helper(descriptor, raw, on, signals.0.get()) }
    })
}
