// SPDX-License-Identifier: GPL-2.0

//! Receive buffers for large packets, made of single pages.

use super::{
    napi,
    recv_buffer::{Pages, FROM_DEVICE},
};
use crate::{
    bindings,
    device::as_raw as raw,
    dma::{Mapped, Segment, Sink},
};
use core::{mem, ptr, slice};
use kernel::{device::Device, page::PAGE_SIZE, prelude::*, sync::Arc};

const MAX_PAGES: usize = RecvChain::MAX_PAGES;
static_assert!(MAX_PAGES <= bindings::MAX_SKB_FRAGS as usize);

/// So much of a packet is copied, for the stack to find its headers in.
const COPIED: usize = 256;

/// The source of [`RecvChain`]s. Dropping the last of it and its chains sleeps.
pub struct ChainPool(Arc<Pages>);

impl ChainPool {
    /// Creates a pool that keeps up to `spares` pages for reuse.
    pub fn new(device: &Device, spares: u32) -> Result<Self> {
        Pages::new(device, 0, PAGE_SIZE, 0, spares).map(Self)
    }

    #[inline]
    fn make_chain(&mut self, pages: usize, may_sleep: bool) -> Result<RecvChain> {
        let mut chain = RecvChain {
            pool: self.0.clone(),
            len: 0,
            touched: pages,
            pages: [ptr::null_mut(); MAX_PAGES],
            segments: [Segment::default(); MAX_PAGES],
        };
        for (page, segment) in chain.pages.iter_mut().zip(&mut chain.segments).take(pages) {
            // SAFETY: Only we allocate from the pool, and `self` is borrowed mutably.
            let taken = unsafe { self.0.take(may_sleep) }?;
            (*page, *segment) = (taken.0.as_ptr(), taken.1);
            chain.len += 1;
        }
        Ok(chain)
    }

    /// Makes a chain of one to [`RecvChain::MAX_PAGES`] pages. Sleeps.
    pub fn allocate(&mut self, pages: usize) -> Result<KBox<RecvChain>> {
        if !(1..=MAX_PAGES).contains(&pages) {
            return Err(EINVAL);
        }
        Ok(KBox::new(self.make_chain(pages, true)?, GFP_KERNEL)?)
    }

    /// Passes up the first `len` bytes of `chain` as a packet for this host, behind `padding` zeros
    /// with which they start a link header. The chain gets other pages for those that go with it.
    ///
    /// On failure the packet is lost, but the chain is fit for the next, so a ring never drains.
    pub fn deliver(
        &mut self,
        napi: &napi::Context,
        chain: &mut RecvChain,
        len: usize,
        padding: u8,
        protocol: u16,
    ) -> Result {
        if !Arc::ptr_eq(&self.0, &chain.pool) || len > chain.len * PAGE_SIZE {
            return Err(EINVAL);
        }
        let given = if len > COPIED {
            len.div_ceil(PAGE_SIZE)
        } else {
            0
        };
        let mut spares = self.make_chain(given, false)?;
        // SAFETY: The chain's pages are the pool's, hold `len` bytes, and are ours to give away.
        // `napi` is being polled here.
        let is_delivered = unsafe {
            bindings::kext_page_pool_receive_chain(
                napi.as_raw(),
                chain.pages.as_ptr().cast(),
                len as u32,
                len.min(COPIED) as u32,
                padding.into(),
                protocol.to_be(),
            )
        };
        if !is_delivered {
            return Err(ENOMEM);
        }
        let fresh = spares
            .pages
            .iter()
            .zip(&spares.segments)
            .take(mem::take(&mut spares.len));
        for (old, fresh) in chain.pages.iter_mut().zip(&mut chain.segments).zip(fresh) {
            (*old.0, *old.1) = (*fresh.0, *fresh.1);
        }
        chain.touched = chain.touched.max(given);
        Ok(())
    }
}

/// Room for one packet. It must not be dropped with interrupts off.
///
/// # Invariants
///
/// The first `len` of `pages` are initialised pages of `pool` that nothing else refers to, and
/// `segments` are their mappings. One that has left this file has at least one.
pub struct RecvChain {
    pool: Arc<Pages>,
    len: usize,
    /// How many pages the CPU has had since the device last had them.
    touched: usize,
    pages: [*mut u8; MAX_PAGES],
    segments: [Segment; MAX_PAGES],
}

// SAFETY: The pages are the chain's alone, and any thread may free them.
unsafe impl Send for RecvChain {}

impl RecvChain {
    /// The pages that make 64 KiB.
    pub const MAX_PAGES: usize = 0x1_0000_usize.div_ceil(PAGE_SIZE);

    /// Its first page.
    #[inline]
    pub fn head(&self) -> &[u8] {
        // SAFETY: By the type invariant these bytes are initialised, and ours.
        unsafe { slice::from_raw_parts(self.pages[0], PAGE_SIZE) }
    }
}

impl Drop for RecvChain {
    #[inline]
    fn drop(&mut self) {
        for page in self.pages.iter().take(self.len) {
            // SAFETY: The page is the pool's, and ours to give back.
            unsafe { bindings::kext_page_pool_free(self.pool.raw, page.cast()) }
        }
    }
}

// SAFETY: The pages stay mapped while `pool` lives, and only `ChainPool::deliver` replaces them.
unsafe impl Mapped for RecvChain {
    #[inline]
    fn device(&self) -> &Device {
        &self.pool.device
    }

    #[inline]
    fn segments(&self) -> &[Segment] {
        self.segments.get(..self.len).unwrap_or_default()
    }

    #[inline]
    fn sync_for_device(&mut self) {
        let (touched, device) = (mem::take(&mut self.touched), raw(self.device()));
        for page in self.segments().iter().take(touched) {
            // SAFETY: The range is the page's mapping.
            unsafe {
                bindings::kext_dma_sync_single_for_device(
                    device,
                    page.address,
                    PAGE_SIZE,
                    FROM_DEVICE,
                )
            }
        }
    }

    #[inline]
    fn sync_for_cpu(&mut self, len: usize) {
        let device = raw(self.device());
        self.touched = len.div_ceil(PAGE_SIZE);
        for page in self.segments().iter().take(self.touched) {
            // SAFETY: The range is the page's mapping.
            unsafe {
                bindings::kext_dma_sync_single_for_cpu(device, page.address, PAGE_SIZE, FROM_DEVICE)
            }
        }
    }
}

// SAFETY: The direction lets the device write, and the bytes are ours alone.
unsafe impl Sink for RecvChain {}
