// SPDX-License-Identifier: GPL-2.0

//! Vectors that may pass the 2 GiB at which `kvmalloc` gives up.
//!
//! A region of 512 GiB in scattered pages needs that much for its list alone.

use core::{alloc::Layout, ptr::NonNull};
use kernel::alloc::{
    allocator::{KVmalloc, Vmalloc},
    AllocError, Allocator, Flags, NumaNode, Vec,
};

pub(super) type LargeVec<T> = Vec<T, Large>;

/// `kvmalloc`, and `vmalloc` beyond its limit.
pub(super) struct Large;

// SAFETY: Every allocation is one of those two allocators', and `KVmalloc` frees and resizes both.
unsafe impl Allocator for Large {
    const MIN_ALIGN: usize = KVmalloc::MIN_ALIGN;

    unsafe fn realloc(
        old: Option<NonNull<u8>>,
        layout: Layout,
        old_layout: Layout,
        flags: Flags,
        node: NumaNode,
    ) -> Result<NonNull<[u8]>, AllocError> {
        if i32::try_from(layout.size()).is_ok() {
            // SAFETY: By the caller's promise `old` is an allocation of ours, with that layout.
            return unsafe { KVmalloc::realloc(old, layout, old_layout, flags, node) };
        }
        let new = Vmalloc::alloc(layout, flags, node)?;
        if let Some(old) = old {
            // SAFETY: As above, and both allocations have so many bytes.
            unsafe {
                old.copy_to_nonoverlapping(new.cast(), old_layout.size().min(layout.size()));
                KVmalloc::free(old, old_layout);
            }
        }
        Ok(new)
    }
}
