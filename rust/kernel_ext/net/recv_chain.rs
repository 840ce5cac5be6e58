// SPDX-License-Identifier: GPL-2.0

//! Receive buffers for large packets, made of single pages.

use super::{
    napi,
    pages::{address_for_cpu, Page, Pages},
    Inbound, SkBuff,
};
use crate::{
    bindings,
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
    pub fn new(device: &super::Device, spares: u32) -> Result<Self> {
        Pages::new(device, 0, spares).map(Self)
    }

    /// Makes a chain of one to [`RecvChain::MAX_PAGES`] pages. Sleeps.
    pub fn allocate(&mut self, pages: usize) -> Result<RecvChain> {
        if !(1..=MAX_PAGES).contains(&pages) {
            return Err(EINVAL);
        }
        let (address, len) = (0, PAGE_SIZE as u32);
        // INVARIANT: It has no pages yet, and is returned only once it has.
        let mut chain = RecvChain {
            pool: self.0.clone(),
            len: 0,
            touched: pages,
            pages: [Page::dangling(); MAX_PAGES],
            segments: [Segment { address, len }; MAX_PAGES],
        };
        for index in 0..pages {
            // SAFETY: Only we allocate from the pool, and `self` is borrowed mutably.
            let page = unsafe { self.0.take_mapped(true) }?;
            (chain.pages[index], chain.segments[index].address) = page;
            chain.len += 1;
        }
        Ok(chain)
    }

    /// Makes a packet for this host of the first `len` bytes of `chain`, behind `padding` zeros
    /// with which they start a link header. The chain gets other pages for those that go with it.
    ///
    /// On failure the packet is lost, but the chain is fit for the next, so a ring never drains.
    pub fn take_packet<'a>(
        &mut self,
        napi: &'a napi::Context,
        chain: &mut RecvChain,
        len: usize,
        padding: u8,
        protocol: u16,
    ) -> Result<Inbound<'a>> {
        if !Arc::ptr_eq(&self.0, &chain.pool) || len > chain.len * PAGE_SIZE {
            return Err(EINVAL);
        }
        let given = if len > COPIED {
            len.div_ceil(PAGE_SIZE)
        } else {
            0
        };
        let full = chain.pages;
        let pool = &*self.0;
        let failed_at = (0..given.min(MAX_PAGES)).find(|&index| {
            let page = &mut chain.pages[index];
            let segment = &mut chain.segments[index];
            // SAFETY: Only we allocate from the pool, and `self` is borrowed mutably.
            let fresh = unsafe { pool.take_mapped(false) };
            fresh.map(|it| (*page, segment.address) = it).is_err()
        });
        chain.touched = chain.touched.max(given);

        // SAFETY: The full pages are the pool's and hold `len` bytes. It is called only if those
        // that it may take have left the chain. `napi` is being polled here.
        let frame = || unsafe {
            bindings::kext_page_pool_frame_chain(
                napi.as_raw(),
                full.as_ptr().cast(),
                len as u32,
                len.min(COPIED) as u32,
                padding.into(),
                protocol.to_be(),
            )
        };
        let skb = failed_at.map_or_else(frame, |_| ptr::null_mut());
        if skb.is_null() {
            for &page in full.iter().take(failed_at.unwrap_or(given)) {
                // SAFETY: It is the pool's, has left the chain, and has not gone to the stack.
                unsafe { pool.give_back(page) };
            }
            return Err(ENOMEM);
        }
        // SAFETY: The skb is new.
        let skb = unsafe { SkBuff::from_raw(skb) };
        // INVARIANT: The helper has marked it, and readied it for GRO.
        Ok(Inbound { skb, napi })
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
    pages: [Page; MAX_PAGES],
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
        unsafe { slice::from_raw_parts(address_for_cpu(self.pages[0]), PAGE_SIZE) }
    }
}

impl Drop for RecvChain {
    #[inline]
    fn drop(&mut self) {
        for &page in self.pages.iter().take(self.len) {
            // SAFETY: The page is the pool's, and ours to give back.
            unsafe { self.pool.give_back(page) }
        }
    }
}

// SAFETY: The pages stay mapped while `pool` lives, and only `take_packet` replaces them.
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
        let touched = mem::take(&mut self.touched);
        if self.pool.needs_sync() {
            for &page in self.segments().iter().take(touched) {
                // SAFETY: It is the page's mapping.
                unsafe { self.pool.sync_for_device(page) }
            }
        }
    }

    #[inline]
    fn sync_for_cpu(&mut self, len: usize) {
        self.touched = len.div_ceil(PAGE_SIZE);
        if self.pool.needs_sync() {
            for &page in self.segments().iter().take(self.touched) {
                // SAFETY: It is the page's mapping.
                unsafe { self.pool.sync_for_cpu(page) }
            }
        }
    }
}

// SAFETY: The direction lets the device write, and the bytes are ours alone.
unsafe impl Sink for RecvChain {}
