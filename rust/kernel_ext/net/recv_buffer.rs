// SPDX-License-Identifier: GPL-2.0

//! Receive buffers, whose pages go up the stack without a copy and come back still mapped.

use super::{
    napi,
    pages::{Page, Pages},
    Inbound, SkBuff,
};
use crate::{
    bindings,
    dma::{Mapped, Segment, Sink},
};
use core::{
    ops::{Deref, DerefMut, Range},
    ptr, slice,
};
use kernel::{device::Device, page::PAGE_SIZE, prelude::*, sync::Arc};

const TAILROOM: usize = bindings::KEXT_SKB_TAILROOM as usize;

/// Room for the headers that forwarding may add, as `NET_SKB_PAD` gives.
const HEADROOM: usize = 64;

/// What undoes `NET_IP_ALIGN`, which is for link headers whose length is no multiple of four.
const REALIGNMENT: usize = bindings::KEXT_SKB_REALIGNMENT as usize;

/// Whether pages are so large that buffers share them, lest a socket be charged for all of one.
const SHARES_PAGES: bool = PAGE_SIZE > 8192;

/// What the network header is aligned to.
const CACHE_LINE: usize = 64;

/// About what a busy TCP socket holds, and hands back at once when its reader catches up. A page
/// that the pool cannot keep is unmapped and freed, and the next one mapped and zeroed.
const MIN_SPARE_BYTES: usize = 8 << 20;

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
    /// Whether its TCP or UDP checksum is known to be right.
    pub checksum_ok: bool,
}

/// The source of [`RecvBuffer`]s. Dropping the last of it and its buffers sleeps.
///
/// # Invariants
///
/// A buffer has `size` bytes of one of `pages`, and that is all of it unless `SHARES_PAGES`.
/// `len` of them at `offset` leave an skb its headroom and tailroom.
pub struct RecvPool {
    pages: Arc<Pages>,
    size: u32,
    offset: u32,
    len: u32,
}

impl RecvPool {
    /// A frame up to this long is copied, so that its socket is not charged for a page.
    pub const MAX_COPIED: usize = 256;

    /// Creates a pool of buffers of `len` bytes, for a ring of `depth`. `network_offset` is where
    /// the network header will be in a buffer.
    pub fn new(device: &super::Device, len: u16, network_offset: u8, depth: u32) -> Result<Self> {
        if len == 0 {
            return Err(EINVAL);
        }
        let network_offset = usize::from(network_offset);
        let offset = (HEADROOM + network_offset).next_multiple_of(CACHE_LINE) - network_offset;
        let needed = (offset + usize::from(len) + TAILROOM).next_multiple_of(CACHE_LINE);
        let page_size = needed.next_power_of_two().max(PAGE_SIZE);
        let size = if SHARES_PAGES { needed } else { page_size };
        let spares = depth.max((MIN_SPARE_BYTES / page_size).try_into()?);
        // INVARIANT: `needed` includes the headroom and the tailroom, and `size` is no less.
        Ok(Self {
            pages: Pages::new(device, (page_size / PAGE_SIZE).trailing_zeros(), spares)?,
            size: size.try_into()?,
            offset: offset.try_into()?,
            len: len.into(),
        })
    }

    /// Moves `place` to a new page, and forgets the one that it was in. Fails without a change.
    #[inline]
    fn renew(&mut self, place: &mut Place, may_sleep: bool) -> Result {
        // SAFETY: Only we allocate from the pool, and `self` is borrowed mutably.
        let (page, start) = unsafe {
            if SHARES_PAGES {
                self.pages.take_fragment(self.size, may_sleep)?
            } else {
                (self.pages.take(may_sleep)?, 0)
            }
        };
        let pool = self.pages.raw;
        let offset = start.wrapping_add(self.offset);
        let address = &mut place.segment.address;
        let needs_sync = &mut place.needs_sync;
        // SAFETY: The page is of this pool, and we have a part in it.
        let base = unsafe {
            bindings::kext_page_pool_locate(pool, page.as_ptr(), offset, address, needs_sync)
        };
        place.page = page;
        place.start = base.cast::<u8>().wrapping_add(offset as usize);
        if SHARES_PAGES {
            place.offset = offset;
        }
        Ok(())
    }

    /// Makes a buffer. Sleeps.
    pub fn allocate(&mut self) -> Result<RecvBuffer> {
        let mut place = Place {
            page: Page::dangling(),
            start: ptr::null_mut(),
            offset: self.offset,
            needs_sync: true,
            segment: Segment {
                address: 0,
                len: self.len,
            },
        };
        self.renew(&mut place, true)?;
        let pages = self.pages.clone();
        // INVARIANT: `renew` has just taken `place` from `pages`.
        Ok(RecvBuffer { pages, place })
    }

    /// Makes an empty skb of the page of `buffer`, which gets another.
    #[inline]
    fn build_around(&mut self, _napi: &napi::Context, buffer: &mut RecvBuffer) -> Result<SkBuff> {
        if !Arc::ptr_eq(&self.pages, &buffer.pages) {
            return Err(EINVAL);
        }
        let page = buffer.place.page;
        let part = buffer.place.start.wrapping_sub(self.offset as usize);
        self.renew(&mut buffer.place, false)?;
        // SAFETY: So many bytes of the page are ours, and softirqs are off while NAPI polls.
        let skb = unsafe { bindings::napi_build_skb(part.cast(), self.size) };
        if skb.is_null() {
            // SAFETY: The page is the pool's, and still ours.
            unsafe { self.pages.give_back(page) };
            return Err(ENOMEM);
        }
        // SAFETY: The skb is new.
        Ok(unsafe { SkBuff::from_raw(skb) })
    }

    /// Makes a packet of `frame`: of a short one as a copy, of any other in the page of `buffer`.
    ///
    /// On failure the packet is lost, but the buffer is fit for the next, so a ring never drains.
    #[inline]
    pub fn take_packet<'a>(
        &mut self,
        napi: &'a napi::Context,
        buffer: &mut RecvBuffer,
        frame: &Frame,
    ) -> Result<Inbound<'a>> {
        let bytes = buffer.get(frame.bytes.clone()).ok_or(EINVAL)?;
        let len = bytes.len();
        let (skb, offset) = if len <= Self::MAX_COPIED {
            (copy_of(napi, bytes)?, REALIGNMENT as u32)
        } else {
            let offset = self.offset.wrapping_add(frame.bytes.start as u32);
            (self.build_around(napi, buffer)?, offset)
        };
        // SAFETY: The skb is ours, and has the frame at `offset`, before its tailroom. `napi` is
        // being polled here.
        let is_ready = unsafe {
            bindings::kext_page_pool_frame(
                napi.as_raw(),
                skb.as_raw(),
                offset,
                len as u32,
                frame.protocol.to_be(),
                frame.packet_type as u8,
                frame.checksum_ok,
            )
        };
        if !is_ready {
            return Err(ENETDOWN);
        }
        // INVARIANT: The skb is new, and the helper has marked it and readied it for GRO.
        Ok(Inbound { skb, napi })
    }

    /// Adds `bytes` of `buffer` to the end of `packet`, with their page. The buffer gets another.
    ///
    /// Fails without a change, and with `EINVAL` if the packet has all the fragments that it can.
    #[inline]
    pub fn append(
        &mut self,
        packet: &mut Inbound<'_>,
        buffer: &mut RecvBuffer,
        bytes: Range<usize>,
    ) -> Result {
        let len = buffer.get(bytes.clone()).ok_or(EINVAL)?.len() as u32;
        let has_room = packet.skb.fragment_count() < bindings::MAX_SKB_FRAGS as usize;
        if !has_room || !Arc::ptr_eq(&self.pages, &buffer.pages) {
            return Err(EINVAL);
        }
        let page = buffer.place.page.as_ptr();
        let offset = buffer.place.offset.wrapping_add(bytes.start as u32);
        self.renew(&mut buffer.place, false)?;
        // SAFETY: The bytes lie in our part of a page that has left the buffer. The packet is ours,
        // has room for a fragment, and is marked to give the page back to its pool.
        unsafe {
            bindings::kext_skb_add_rx_frag(packet.skb.as_raw(), page, offset, len, self.size)
        };
        Ok(())
    }
}

/// Makes an skb that counts as empty, with `bytes` at [`REALIGNMENT`] in its room.
#[inline]
fn copy_of(napi: &napi::Context, bytes: &[u8]) -> Result<SkBuff> {
    let room = REALIGNMENT.wrapping_add(bytes.len());
    // SAFETY: `napi` is being polled here.
    let skb = unsafe { bindings::napi_alloc_skb(napi.as_raw(), room as u32) };
    if skb.is_null() {
        return Err(ENOMEM);
    }
    // SAFETY: The skb is new, and has the room that was asked for.
    unsafe {
        ptr::copy_nonoverlapping(bytes.as_ptr(), (*skb).data.add(REALIGNMENT), bytes.len());
        Ok(SkBuff::from_raw(skb))
    }
}

/// A buffer is at `offset` in `page`, which is `start` to the CPU and `segment` to the device.
struct Place {
    page: Page,
    start: *mut u8,
    offset: u32,
    needs_sync: bool,
    segment: Segment,
}

/// Room for one packet. It must not be dropped with interrupts off.
///
/// # Invariants
///
/// `place` lies in an initialised part of one of `pages` that nothing else refers to.
pub struct RecvBuffer {
    pages: Arc<Pages>,
    place: Place,
}

// SAFETY: The page is the buffer's alone, and any thread may free it.
unsafe impl Send for RecvBuffer {}

/// Most hosts need no sync, and their loops are the shorter for having these elsewhere.
impl RecvBuffer {
    #[cold]
    fn really_sync_for_device(&self) {
        // SAFETY: The segment lies within the page's mapping.
        unsafe { self.pages.sync_for_device(self.place.segment) }
    }

    #[cold]
    fn really_sync_for_cpu(&self, len: usize) {
        let mut written = self.place.segment;
        written.len = len.min(written.len as usize) as u32;
        if written.len > 0 {
            // SAFETY: That lies within the page's mapping.
            unsafe { self.pages.sync_for_cpu(written) }
        }
    }
}

impl Deref for RecvBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: By the type invariant these bytes are initialised, and ours.
        unsafe { slice::from_raw_parts(self.place.start, self.place.segment.len as usize) }
    }
}

impl DerefMut for RecvBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: By the type invariant these bytes are initialised, and ours.
        unsafe { slice::from_raw_parts_mut(self.place.start, self.place.segment.len as usize) }
    }
}

impl Drop for RecvBuffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The page is the pool's, and ours to give back.
        unsafe { self.pages.give_back(self.place.page) }
    }
}

// SAFETY: The page stays mapped while `pages` lives, and only its `RecvPool` replaces it.
unsafe impl Mapped for RecvBuffer {
    #[inline]
    fn device(&self) -> &Device {
        &self.pages.device
    }

    #[inline]
    fn segments(&self) -> &[Segment] {
        slice::from_ref(&self.place.segment)
    }

    #[inline]
    fn sync_for_device(&mut self) {
        if self.place.needs_sync {
            self.really_sync_for_device();
        }
    }

    #[inline]
    fn sync_for_cpu(&mut self, len: usize) {
        if self.place.needs_sync {
            self.really_sync_for_cpu(len);
        }
    }
}

// SAFETY: The direction lets the device write, and the bytes are ours alone.
unsafe impl Sink for RecvBuffer {}
