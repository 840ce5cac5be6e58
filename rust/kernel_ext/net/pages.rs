// SPDX-License-Identifier: GPL-2.0

//! A page pool, whose pages stay mapped while they go up the stack and back.

use crate::{
    bindings,
    device::as_raw as raw,
    dma::{Lease, Segment},
};
use core::ptr::NonNull;
use kernel::{
    bindings::{GFP_ATOMIC, GFP_KERNEL as GFP_SLEEP, __GFP_NOWARN},
    device::Device,
    dma::DmaAddress,
    error::from_err_ptr,
    prelude::*,
    sync::{aref::ARef, Arc},
};

const FROM_DEVICE: bindings::dma_data_direction = bindings::dma_data_direction_DMA_FROM_DEVICE;

/// `__GFP_MEMALLOC`, which bindgen cannot read.
const USE_RESERVES: u32 = 1 << bindings::___GFP_MEMALLOC_BIT;

pub(super) type Page = NonNull<bindings::page>;

/// # Invariants
///
/// `raw` is a page pool that maps for `device` to write. Only `drop` destroys it, which unmaps
/// every page.
pub(super) struct Pages {
    pub(super) raw: *mut bindings::page_pool,
    pub(super) device: ARef<Device>,
    _lease: Lease,
}

// SAFETY: Any thread may free to a page pool, and its owner serialises allocation.
unsafe impl Send for Pages {}
// SAFETY: As above.
unsafe impl Sync for Pages {}

impl Pages {
    /// Makes a pool of pages of `order`, which keeps up to `spares` for reuse. They are mapped
    /// for the parent of `netdev`.
    pub(super) fn new(netdev: &super::Device, order: u32, spares: u32) -> Result<Arc<Self>> {
        let device = &*netdev.parent;
        let lease = Lease::new(device)?;
        // SAFETY: Both devices are valid. The pool takes its own reference to the parent, and
        // names `netdev` only while that is registered.
        let raw = unsafe { bindings::kext_page_pool_create(netdev.as_raw(), order, spares) };
        // INVARIANT: The helper makes a pool that maps for the interface's parent to write.
        let pages = Self {
            raw: from_err_ptr(raw)?,
            device: device.into(),
            _lease: lease,
        };
        Ok(Arc::new(pages, GFP_KERNEL)?)
    }

    /// Returns an initialised page. Only one that is new to the pool is zeroed.
    ///
    /// # Safety
    ///
    /// Nobody else may be taking a page from this pool.
    #[inline]
    pub(super) unsafe fn take(&self, may_sleep: bool) -> Result<Page> {
        // SAFETY: The pool is valid, and the caller is the only one to allocate from it.
        allocate(may_sleep, |flags| unsafe {
            bindings::page_pool_alloc_pages(self.raw, flags)
        })
    }

    /// Returns `len` bytes of an initialised page, by their offset. Others may have the rest.
    ///
    /// # Safety
    ///
    /// As for [`Self::take`].
    #[inline]
    pub(super) unsafe fn take_fragment(&self, len: u32, may_sleep: bool) -> Result<(Page, u32)> {
        let mut offset = 0;
        // SAFETY: The pool is valid, and the caller is the only one to allocate from it.
        let page = allocate(may_sleep, |flags| unsafe {
            bindings::page_pool_alloc_frag(self.raw, &mut offset, len, flags)
        })?;
        Ok((page, offset))
    }

    /// Returns a whole page, with its mapping.
    ///
    /// # Safety
    ///
    /// As for [`Self::take`].
    #[inline]
    pub(super) unsafe fn take_mapped(&self, may_sleep: bool) -> Result<(Page, DmaAddress)> {
        // SAFETY: By the caller's promise. The page is then ours, and of a pool that maps.
        unsafe {
            let page = self.take(may_sleep)?;
            Ok((page, bindings::kext_page_pool_get_dma_addr(page.as_ptr())))
        }
    }

    /// # Safety
    ///
    /// `page` must be this pool's, and the caller's to give back.
    #[inline]
    pub(super) unsafe fn give_back(&self, page: Page) {
        // SAFETY: By the caller's promise.
        unsafe { bindings::kext_page_pool_free(self.raw, page.as_ptr()) }
    }

    /// Whether any mapping that has been made so far needs syncing.
    #[inline]
    pub(super) fn needs_sync(&self) -> bool {
        // SAFETY: The device is valid.
        unsafe { bindings::kext_dma_dev_need_sync(raw(&self.device)) }
    }

    /// # Safety
    ///
    /// `part` must lie within the mapping of one of this pool's pages.
    #[inline]
    pub(super) unsafe fn sync_for_device(&self, part: Segment) {
        let device = raw(&self.device);
        let len = part.len as usize;
        // SAFETY: By the caller's promise.
        unsafe { bindings::kext_dma_sync_single_for_device(device, part.address, len, FROM_DEVICE) }
    }

    /// # Safety
    ///
    /// As for [`Self::sync_for_device`].
    #[inline]
    pub(super) unsafe fn sync_for_cpu(&self, part: Segment) {
        let device = raw(&self.device);
        let len = part.len as usize;
        // SAFETY: By the caller's promise.
        unsafe { bindings::kext_dma_sync_single_for_cpu(device, part.address, len, FROM_DEVICE) }
    }
}

/// Swap over the network needs its packets most when memory has run out, so it gets the reserves.
#[inline]
fn allocate(may_sleep: bool, mut attempt: impl FnMut(u32) -> *mut bindings::page) -> Result<Page> {
    let flags = if may_sleep {
        GFP_SLEEP
    } else {
        GFP_ATOMIC | __GFP_NOWARN
    };
    match NonNull::new(attempt(flags)) {
        Some(page) => Ok(page),
        None if may_use_reserves() => NonNull::new(attempt(flags | USE_RESERVES)).ok_or(ENOMEM),
        None => Err(ENOMEM),
    }
}

#[cold]
fn may_use_reserves() -> bool {
    // SAFETY: The helper has no preconditions.
    unsafe { bindings::kext_sk_memalloc_socks() }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: No buffer is left. The pool itself waits for pages that the stack still has.
        unsafe { bindings::page_pool_destroy(self.raw) }
    }
}

/// # Safety
///
/// The caller must own `page`, which is of a [`Pages`].
#[inline]
pub(super) unsafe fn address_for_cpu(page: Page) -> *mut u8 {
    // SAFETY: By the caller's promise.
    unsafe { bindings::kext_page_address(page.as_ptr()) }.cast()
}
