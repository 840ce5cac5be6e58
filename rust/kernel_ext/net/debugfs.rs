// SPDX-License-Identifier: GPL-2.0

//! Text files in debugfs.
//!
//! Those of `kernel::debugfs` have no owner, so closing one after its module has gone would read
//! freed memory. These pin the module that holds their file operations.

use crate::bindings;
use kernel::{prelude::*, seq_file::SeqFile, sync::Arc, time::Jiffies};

/// The clock in which drivers' files tell the time.
pub fn jiffies() -> Jiffies {
    // SAFETY: The helper has no preconditions.
    unsafe { bindings::kext_jiffies() }
}

/// Dropping it removes it, and waits for its readers.
///
/// # Invariants
///
/// The pointer is what debugfs returned for a new entry, which may be an error that it accepts.
struct Entry(*mut bindings::dentry);

// SAFETY: debugfs does its own locking.
unsafe impl Send for Entry {}
// SAFETY: As above.
unsafe impl Sync for Entry {}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: The entry is ours, and its directory is still there.
        unsafe { bindings::kext_debugfs_remove(self.0) }
    }
}

/// A directory at the top of debugfs.
pub struct Directory(Entry);

impl Directory {
    /// Makes one. As in C, it is no error if debugfs refuses. Sleeps.
    pub fn new(name: &CStr) -> Result<Arc<Self>> {
        // INVARIANT: The entry is whatever debugfs returns.
        // SAFETY: `name` is a C string, and is copied.
        let entry = Entry(unsafe { bindings::kext_debugfs_create_dir(name.as_char_ptr()) });
        Ok(Arc::new(Self(entry), GFP_KERNEL)?)
    }
}

type Show = KBox<dyn Fn(&SeqFile) -> Result + Send + Sync>;

#[repr(C)]
struct Text {
    raw: bindings::kext_debugfs_text,
    show: Show,
}

/// A file that can only be read. Dropping it waits for its readers. Fields drop in order.
pub struct File {
    _entry: Entry,
    _text: Pin<KBox<Text>>,
    _directory: Arc<Directory>,
}

impl File {
    /// Makes one whose contents `show` prints. That may sleep, and run more than once for a read.
    pub fn new(
        directory: &Arc<Directory>,
        name: &CStr,
        show: impl Fn(&SeqFile) -> Result + Send + Sync + 'static,
    ) -> Result<Self> {
        let show: Show = KBox::new(show, GFP_KERNEL)?;
        let raw = bindings::kext_debugfs_text {
            show: Some(Self::show),
        };
        let text = KBox::pin(Text { raw, show }, GFP_KERNEL)?;
        let parent = directory.0 .0;
        let start = core::ptr::from_ref::<Text>(&text).cast();
        // SAFETY: `name` is a C string, and the directory and the text outlive the entry.
        let raw = unsafe { bindings::kext_debugfs_create_text(name.as_char_ptr(), parent, start) };
        Ok(Self {
            // INVARIANT: `raw` is what debugfs has just returned.
            _entry: Entry(raw),
            _text: text,
            _directory: directory.clone(),
        })
    }

    /// # Safety
    ///
    /// Only debugfs may call it, for a read of a `File`.
    unsafe extern "C" fn show(
        text: *const bindings::kext_debugfs_text,
        out: *mut bindings::seq_file,
    ) -> c_int {
        // SAFETY: `text` starts a `Text` that outlives reads, and `out` is ours during the call.
        let (text, out) = unsafe { (&*text.cast::<Text>(), SeqFile::from_raw(out.cast())) };
        kernel::error::from_result(|| (text.show)(out).map(|()| 0))
    }
}
