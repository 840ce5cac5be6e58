// SPDX-License-Identifier: GPL-2.0

//! Directories of configfs that come with their parent.
//!
//! All of it is generic, so that only the module that uses it depends on configfs's.

use crate::bindings;
use kernel::{
    configfs::{Group, HasGroup, ItemType},
    prelude::*,
    str::CString,
    sync::Arc,
};

/// The data of a directory that holds nothing but others, each with a `T`.
///
/// # Invariants
///
/// Each group came from `Arc::into_raw`, which its type's `release` undoes, and we own a reference
/// to its item.
pub struct DefaultGroups<T>(KVec<*const Group<T>>);

// SAFETY: Any thread may put an item, which may drop its `T`.
unsafe impl<T: Send + Sync> Send for DefaultGroups<T> {}
// SAFETY: It has no methods that take `&self`.
unsafe impl<T> Sync for DefaultGroups<T> {}

impl<T> Default for DefaultGroups<T> {
    fn default() -> Self {
        Self(KVec::new())
    }
}

impl<T: Send + Sync + 'static> DefaultGroups<T> {
    /// Adds a directory.
    pub fn push(&mut self, child: impl PinInit<Group<T>, Error>) -> Result {
        self.0.reserve(1, GFP_KERNEL)?;
        let child: Arc<Group<T>> = Arc::try_pin_init(child, GFP_KERNEL)?;
        // INVARIANT: A new item has one reference.
        Ok(self.0.push_within_capacity(Arc::into_raw(child))?)
    }

    /// Makes the directory that holds them.
    pub fn into_group(
        self,
        name: CString,
        item_type: &'static ItemType<Group<Self>, Self>,
    ) -> Result<impl PinInit<Group<Self>, Error>> {
        let mut children = KVec::new();
        children.extend_from_slice(&self.0, GFP_KERNEL)?;
        Ok(
            Group::new(name, item_type, Ok::<_, Error>(self)).pin_chain(move |parent| {
                for child in children {
                    // SAFETY: The parent is pinned and not yet in configfs. Its data keeps the
                    // child for as long as its list is used, and the child is on no other.
                    unsafe {
                        bindings::kext_configfs_add_default_group(
                            Group::group(child).cast_mut().cast(),
                            Group::<Self>::group(&*parent).cast_mut().cast(),
                        )
                    };
                }
                Ok(())
            }),
        )
    }
}

impl<T> Drop for DefaultGroups<T> {
    fn drop(&mut self) {
        for &child in &self.0 {
            // SAFETY: The reference is ours by the type invariant. A group starts with its item.
            unsafe { bindings::config_item_put(Group::group(child).cast_mut().cast()) };
        }
    }
}
