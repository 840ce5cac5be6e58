// SPDX-License-Identifier: GPL-2.0

//! Files without a name, which a device hands to a program.

use super::operations::{borrow, table, Open, Operations};
use crate::bindings;
use core::{marker::PhantomData, ptr};
use kernel::{
    error::from_err_ptr,
    fs::{
        file::{flags, FileDescriptorReservation},
        File, LocalFile,
    },
    prelude::*,
    sync::{aref::ARef, Arc},
    types::Opaque,
};

/// Who has asked for `SIGIO` from a file.
pub struct Signals(pub(super) Opaque<*mut bindings::fasync_struct>);

// SAFETY: The VFS does the list's locking.
unsafe impl Send for Signals {}
// SAFETY: As above.
unsafe impl Sync for Signals {}

impl Signals {
    /// Creates an empty list.
    pub fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self(Opaque::new(ptr::null_mut())), GFP_KERNEL)?)
    }

    /// Tells them that there is something to read. Any context.
    pub fn raise(&self) {
        let signal = bindings::SIGIO as c_int;
        let band = bindings::POLL_IN as c_int;
        // SAFETY: The list is valid.
        unsafe { bindings::kill_fasync(self.0.get(), signal, band) }
    }
}

/// Files whose state is a `T`. It is a `static`, by whose address its files are known.
pub struct FileKind<T> {
    pub(super) table: bindings::file_operations,
    pub(super) name: &'static CStr,
    _state: PhantomData<fn(T) -> T>,
}

// SAFETY: The table is never written.
unsafe impl<T> Sync for FileKind<T> {}

impl<T: Operations> FileKind<T> {
    /// `name` is what `/proc` shows for one that has no other.
    pub const fn new(name: &'static CStr) -> Self {
        Self {
            table: *table::<T>(),
            name,
            _state: PhantomData,
        }
    }

    /// Makes a read-only file, and reserves a descriptor of the caller's for it that `exec` closes.
    pub fn create(&'static self, state: T, signals: &Arc<Signals>) -> Result<NewFile> {
        let reservation = FileDescriptorReservation::get_unused_fd_flags(flags::O_CLOEXEC)?;
        let signals = Some(signals.clone());
        let open = KBox::into_raw(KBox::new(Open { state, signals }, GFP_KERNEL)?);
        let name = self.name.as_char_ptr();
        let mode = flags::O_RDONLY as c_int;
        // SAFETY: The name is a C string, and the table's functions expect such a box.
        let raw = unsafe { bindings::anon_inode_getfile(name, &self.table, open.cast(), mode) };
        let raw = from_err_ptr(raw).inspect_err(|_| {
            // SAFETY: No file has taken the box.
            drop(unsafe { KBox::from_raw(open) });
        })?;
        // SAFETY: The file is valid, and we own its only reference. `stream_open` cannot fail.
        let file = unsafe {
            bindings::stream_open((*raw).f_inode, raw);
            ARef::from_raw(ptr::NonNull::new_unchecked(raw).cast())
        };
        Ok(NewFile { reservation, file })
    }

    /// Shows `look` the state behind a descriptor, or fails with `EBADF` for another kind.
    pub fn with<V>(&'static self, descriptor: u32, look: impl FnOnce(&T) -> V) -> Result<V> {
        let file = LocalFile::fget(descriptor)?;
        let raw = file.as_ptr().cast::<bindings::file>();
        // SAFETY: We hold the file.
        if !ptr::eq(unsafe { (*raw).f_op }, &self.table) {
            return Err(EBADF);
        }
        // SAFETY: We hold the file, and it has the table of `T`.
        Ok(look(unsafe { borrow::<T>(raw) }.0))
    }
}

/// A file that its program cannot use yet. Dropping it undoes it.
pub struct NewFile {
    reservation: FileDescriptorReservation,
    file: ARef<File>,
}

impl NewFile {
    /// The descriptor that it will have.
    pub fn descriptor(&self) -> u32 {
        self.reservation.reserved_fd()
    }

    /// Hands it to the program.
    pub fn install(self) {
        self.reservation.fd_install(self.file);
    }
}
