// SPDX-License-Identifier: GPL-2.0

//! Trees of sysfs attributes.
//!
//! A [`Directory`] describes files, whose contents come from closures, and further directories.
//! Whatever it is given to shows it, and on removal waits for the closures that are running. So a
//! closure, which runs in process context, must take no lock that is held around that removal.

use crate::bindings;
use core::ptr::NonNull;
use kernel::{fmt, prelude::*, str::CString, sync::LockClassKey};

mod attribute;

pub use attribute::Output;
use attribute::{Attribute, Owner, Show, Store};

/// Creates an empty [`Directory`] whose files have a lock class of their own.
#[macro_export]
macro_rules! new_directory {
    () => {
        $crate::sysfs::Directory::new(::kernel::static_lock_class!())
    };
}
pub use new_directory;

/// The contents of a directory.
pub struct Directory {
    key: Pin<&'static LockClassKey>,
    files: KVVec<KBox<Attribute>>,
    children: KVec<(CString, Directory)>,
}

impl Directory {
    /// Creates an empty directory. Use [`new_directory!`].
    pub fn new(key: Pin<&'static LockClassKey>) -> Self {
        Self {
            key,
            files: KVVec::new(),
            children: KVec::new(),
        }
    }

    /// Adds a file that everyone can read.
    pub fn read_only(
        &mut self,
        name: fmt::Arguments<'_>,
        show: impl Fn(&mut Output<'_>) -> Result + Send + Sync + 'static,
    ) -> Result {
        self.file(name, Some(KBox::new(show, GFP_KERNEL)?), None)
    }

    /// Adds a file that everyone can read and root can write.
    pub fn read_write(
        &mut self,
        name: fmt::Arguments<'_>,
        show: impl Fn(&mut Output<'_>) -> Result + Send + Sync + 'static,
        store: impl Fn(&[u8]) -> Result + Send + Sync + 'static,
    ) -> Result {
        let show = KBox::new(show, GFP_KERNEL)?;
        self.file(name, Some(show), Some(KBox::new(store, GFP_KERNEL)?))
    }

    /// Adds a file that root can write.
    pub fn write_only(
        &mut self,
        name: fmt::Arguments<'_>,
        store: impl Fn(&[u8]) -> Result + Send + Sync + 'static,
    ) -> Result {
        self.file(name, None, Some(KBox::new(store, GFP_KERNEL)?))
    }

    /// Adds a file that everyone can read, and that always holds the line `text`.
    pub fn constant(&mut self, name: fmt::Arguments<'_>, text: fmt::Arguments<'_>) -> Result {
        let text = CString::try_from_fmt(text)?;
        self.read_only(name, move |out| out.raw_line(text.to_bytes()))
    }

    /// Adds a directory, which `fill` fills.
    pub fn directory(
        &mut self,
        name: fmt::Arguments<'_>,
        fill: impl FnOnce(&mut Self) -> Result,
    ) -> Result {
        let mut child = Self::new(self.key);
        fill(&mut child)?;
        let name = CString::try_from_fmt(name)?;
        Ok(self.children.push((name, child), GFP_KERNEL)?)
    }

    fn file(
        &mut self,
        name: fmt::Arguments<'_>,
        show: Option<Show>,
        store: Option<Store>,
    ) -> Result {
        let file = Attribute::new(CString::try_from_fmt(name)?, show, store)?;
        Ok(self.files.push(file, GFP_KERNEL)?)
    }

    /// Shows the contents in the directory of `device`.
    ///
    /// # Safety
    ///
    /// `device` must have been added, and not be deleted before the result is dropped.
    pub(crate) unsafe fn add_to_device(self, device: *mut bindings::device) -> Result<Added> {
        // SAFETY: The caller's promise is the one that `add_to` needs.
        unsafe { self.add_to(Owner::Device(device)) }
    }

    /// Shows the files in the directory of `class`, which can have no directories.
    ///
    /// # Safety
    ///
    /// `class` must be registered until the result is dropped.
    pub(crate) unsafe fn add_to_class(self, class: *const bindings::class) -> Result<Added> {
        // SAFETY: The caller's promise is the one that `add_to` needs.
        unsafe { self.add_to(Owner::Class(class)) }
    }

    /// # Safety
    ///
    /// `owner` must be in sysfs until the result is dropped.
    unsafe fn add_to(self, owner: Owner) -> Result<Added> {
        // INVARIANT: The caller keeps `owner` in sysfs, and no file is shown yet.
        let mut added = Added {
            owner,
            files: self.files,
            shown: 0,
            children: KVec::new(),
        };
        for file in &added.files {
            // SAFETY: `owner` is in sysfs, and `added` removes the file before it drops it.
            unsafe { file.create(owner, self.key) }?;
            added.shown += 1;
        }
        for (name, contents) in self.children {
            // SAFETY: `owner` is in sysfs, and `added` drops its children.
            let kobject = unsafe { Kobject::new(&name, owner) }?;
            // SAFETY: A `Child` drops its contents before its kobject.
            let contents = unsafe { contents.add_to(Owner::Kobject(kobject.0.as_ptr())) }?;
            let child = Child {
                _contents: contents,
                _kobject: kobject,
            };
            added.children.push(child, GFP_KERNEL)?;
        }
        Ok(added)
    }
}

/// A [`Directory`] that is in sysfs. Dropping it removes it, and waits for its closures.
///
/// # Invariants
///
/// `owner` is in sysfs, and has the first `shown` of `files`.
pub(crate) struct Added {
    owner: Owner,
    files: KVVec<KBox<Attribute>>,
    shown: usize,
    children: KVec<Child>,
}

// SAFETY: The closures are `Send`, and any thread may remove files from sysfs.
unsafe impl Send for Added {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl Sync for Added {}

impl Drop for Added {
    fn drop(&mut self) {
        for file in self.files.iter().take(self.shown) {
            // SAFETY: By the type invariant `owner` has this file.
            unsafe { file.remove(self.owner) };
        }
    }
}

/// Fields drop in order.
struct Child {
    _contents: Added,
    _kobject: Kobject,
}

/// A directory in sysfs.
///
/// # Invariants
///
/// The pointer came from `kobject_create_and_add`, and its reference is ours.
struct Kobject(NonNull<bindings::kobject>);

impl Kobject {
    /// # Safety
    ///
    /// `parent` must be in sysfs until the result is dropped.
    unsafe fn new(name: &CStr, parent: Owner) -> Result<Self> {
        let parent = match parent {
            Owner::Kobject(kobject) => kobject,
            // SAFETY: The device is valid.
            Owner::Device(device) => unsafe { &raw mut (*device).kobj },
            Owner::Class(_) => return Err(EINVAL),
        };
        // SAFETY: `name` is a C string, which is copied, and `parent` is in sysfs.
        let raw = unsafe { bindings::kobject_create_and_add(name.as_char_ptr(), parent) };
        // INVARIANT: A new kobject comes with one reference.
        Ok(Self(NonNull::new(raw).ok_or(ENOMEM)?))
    }
}

impl Drop for Kobject {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the kobject was added, and the reference is ours.
        unsafe {
            bindings::kobject_del(self.0.as_ptr());
            bindings::kobject_put(self.0.as_ptr());
        }
    }
}
