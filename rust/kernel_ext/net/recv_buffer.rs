// SPDX-License-Identifier: GPL-2.0

//! Receive buffers, whose pages go up the stack without a copy and come back still mapped.

use super::napi;
use crate::{
    bindings,
    device::as_raw as raw,
    dma::{Mapped, Segment, Sink},
};
use core::{
    mem,
    ops::{Deref, DerefMut, Range},
    ptr::NonNull,
    slice,
};
use kernel::{
    device::Device,
    error::from_err_ptr,
    page::PAGE_SIZE,
    prelude::*,
    sync::{aref::ARef, Arc},
};

pub(super) const FROM_DEVICE: bindings::dma_data_direction =
    bindings::dma_data_direction_DMA_FROM_DEVICE;
const TAILROOM: usize = bindings::KEXT_SKB_TAILROOM as usize;

/// Room for the headers that forwarding may add, as `NET_SKB_PAD` gives.
const HEADROOM: usize = 64;

/// What the network header is aligned to.
const CACHE_LINE: usize = 64;

/// Whom a packet was addressed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum PacketType {
    /// This host.
    Host = bindings::PACKET_HOST as u8,
    /// Everyone on the link.
    Broadcast = bindings::PACKET_BROADCAST as u8,
    /// A group.
    Multicast = bindings::PACKET_MULTICAST as u8,
}

/// A packet in a [`RecvBuffer`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Where it lies, from its link header on.
    pub bytes: Range<usize>,
    /// The Ethernet type of what follows that header.
    pub protocol: u16,
    /// Whom it was addressed to.
    pub packet_type: PacketType,
    /// Whether the device has found its checksums right.
    pub checksum_ok: bool,
}

/// # Invariants
///
/// `raw` is a page pool that maps for `device` to write. Only `drop` destroys it, which unmaps
/// every page. `len` bytes at `offset` lie within a page.
pub(super) struct Pages {
    pub(super) raw: *mut bindings::page_pool,
    pub(super) device: ARef<Device>,
    offset: u32,
    len: u32,
}

// SAFETY: Any thread may free to a page pool, and its owner serialises allocation.
unsafe impl Send for Pages {}
// SAFETY: As above.
unsafe impl Sync for Pages {}

impl Pages {
    /// Makes a pool whose pages hold `len` bytes at `offset`, and `tailroom` more.
    pub(super) fn new(
        device: &Device,
        offset: usize,
        len: usize,
        tailroom: usize,
        spares: u32,
    ) -> Result<Arc<Self>> {
        let order = (offset + len + tailroom)
            .div_ceil(PAGE_SIZE)
            .next_power_of_two()
            .ilog2();
        let (offset, len) = (offset.try_into()?, len.try_into()?);
        // SAFETY: The device is valid, and the pool takes its own reference.
        let raw = unsafe { bindings::kext_page_pool_create(raw(device), order, spares) };
        let pages = Self {
            raw: from_err_ptr(raw)?,
            device: device.into(),
            offset,
            len,
        };
        Ok(Arc::new(pages, GFP_KERNEL)?)
    }

    /// Returns the start of an initialised page, and the part of it that a buffer covers.
    ///
    /// # Safety
    ///
    /// Nobody else may be taking a page from this pool.
    #[inline]
    pub(super) unsafe fn take(&self, may_sleep: bool) -> Result<(NonNull<u8>, Segment)> {
        let mut address = 0;
        // SAFETY: The pool is valid, and the caller is the only one to allocate from it.
        let page = unsafe { bindings::kext_page_pool_alloc(self.raw, may_sleep, &mut address) };
        let segment = Segment {
            address: address.wrapping_add(self.offset.into()),
            len: self.len,
        };
        Ok((NonNull::new(page.cast()).ok_or(ENOMEM)?, segment))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: No buffer is left. The pool itself waits for pages that the stack still has.
        unsafe { bindings::page_pool_destroy(self.raw) }
    }
}

/// The source of [`RecvBuffer`]s. Dropping the last of it and its buffers sleeps.
///
/// # Invariants
///
/// A buffer's part of a page leaves an skb its headroom and tailroom.
pub struct RecvPool(Arc<Pages>);

impl RecvPool {
    /// Creates a pool of buffers of `len` bytes, which keeps up to `spares` pages for reuse.
    /// `network_offset` is where the network header will be in a buffer.
    pub fn new(device: &Device, len: u16, network_offset: u8, spares: u32) -> Result<Self> {
        if len == 0 {
            return Err(EINVAL);
        }
        let network_offset = usize::from(network_offset);
        let offset = (HEADROOM + network_offset).next_multiple_of(CACHE_LINE) - network_offset;
        Pages::new(device, offset, len.into(), TAILROOM, spares).map(Self)
    }

    #[inline]
    fn take_page(&mut self, may_sleep: bool) -> Result<(NonNull<u8>, Segment)> {
        // SAFETY: Only we allocate from the pool, and `self` is borrowed mutably.
        unsafe { self.0.take(may_sleep) }
    }

    /// Makes a buffer. Sleeps.
    pub fn allocate(&mut self) -> Result<RecvBuffer> {
        let (page, segment) = self.take_page(true)?;
        let pages = self.0.clone();
        Ok(RecvBuffer {
            pages,
            page,
            segment,
        })
    }

    /// Passes a packet up through GRO, and gives `buffer` another page.
    ///
    /// On failure the packet is lost, but the buffer is fit for the next, so a ring never drains.
    #[inline]
    pub fn deliver(
        &mut self,
        napi: &napi::Context,
        buffer: &mut RecvBuffer,
        frame: &Frame,
    ) -> Result {
        if !Arc::ptr_eq(&self.0, &buffer.pages) {
            return Err(EINVAL);
        }
        let len = buffer.get(frame.bytes.clone()).ok_or(EINVAL)?.len();
        let (fresh, segment) = self.take_page(false)?;
        let page = mem::replace(&mut buffer.page, fresh);
        buffer.segment = segment;

        // SAFETY: The page is the pool's and ours to give away, the frame lies within the part of
        // it that a buffer covers, and `napi` is being polled here.
        let is_delivered = unsafe {
            bindings::kext_page_pool_receive(
                self.0.raw,
                napi.as_raw(),
                page.as_ptr().cast(),
                self.0.offset.wrapping_add(frame.bytes.start as u32),
                len as u32,
                frame.protocol.to_be(),
                frame.packet_type as u8,
                frame.checksum_ok,
            )
        };
        is_delivered.then_some(()).ok_or(ENOMEM)
    }
}

/// Room for one packet. It must not be dropped with interrupts off.
///
/// # Invariants
///
/// `page` is the start of an initialised page of `pages` that nothing else refers to, and `segment`
/// is the buffer's part of it.
pub struct RecvBuffer {
    pages: Arc<Pages>,
    page: NonNull<u8>,
    segment: Segment,
}

// SAFETY: The page is the buffer's alone, and any thread may free it.
unsafe impl Send for RecvBuffer {}

impl RecvBuffer {
    #[inline]
    fn start(&self) -> *mut u8 {
        self.page.as_ptr().wrapping_add(self.pages.offset as usize)
    }
}

impl Deref for RecvBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: By the type invariant these bytes are initialised, and ours.
        unsafe { slice::from_raw_parts(self.start(), self.segment.len as usize) }
    }
}

impl DerefMut for RecvBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: By the type invariant these bytes are initialised, and ours.
        unsafe { slice::from_raw_parts_mut(self.start(), self.segment.len as usize) }
    }
}

impl Drop for RecvBuffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The page is the pool's, and ours to give back.
        unsafe { bindings::kext_page_pool_free(self.pages.raw, self.page.as_ptr().cast()) }
    }
}

// SAFETY: The page stays mapped while `pages` lives, and only `RecvPool::deliver` replaces it.
unsafe impl Mapped for RecvBuffer {
    #[inline]
    fn device(&self) -> &Device {
        &self.pages.device
    }

    #[inline]
    fn segments(&self) -> &[Segment] {
        slice::from_ref(&self.segment)
    }

    #[inline]
    fn sync_for_device(&mut self) {
        let (device, Segment { address, len }) = (raw(self.device()), self.segment);
        // SAFETY: The range lies within the page's mapping.
        unsafe {
            bindings::kext_dma_sync_single_for_device(device, address, len as usize, FROM_DEVICE)
        }
    }

    #[inline]
    fn sync_for_cpu(&mut self, len: usize) {
        let (device, address) = (raw(self.device()), self.segment.address);
        let len = len.min(self.segment.len as usize);
        if len > 0 {
            // SAFETY: The range lies within the page's mapping.
            unsafe { bindings::kext_dma_sync_single_for_cpu(device, address, len, FROM_DEVICE) }
        }
    }
}

// SAFETY: The direction lets the device write, and the bytes are ours alone.
unsafe impl Sink for RecvBuffer {}
