// SPDX-License-Identifier: GPL-2.0

//! Packets that are mapped for a device to read.

use super::{LargePacket, SkBuff};
use crate::{
    bindings,
    device::as_raw as raw,
    dma::{Buffer, Lease, Mapped, Segment, Source, ToDevice},
};
use core::{
    ops::Range,
    ptr::{self, NonNull},
};
use kernel::{device::Device, dma::DmaAddress, prelude::*, sync::aref::ARef};

const TO_DEVICE: bindings::dma_data_direction = bindings::dma_data_direction_DMA_TO_DEVICE;

/// `DMA_MAPPING_ERROR`, which bindgen cannot read.
const MAPPING_ERROR: DmaAddress = DmaAddress::MAX;

const NO_HEADER: NonNull<[u8]> = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);

/// Room for the headers of a segment: a link's of 8 bytes, and the longest of IP and of TCP.
const HEADERS_ROOM: usize = 128;

/// Holds one packet or one segment of a [`LargePacket`] at a time, and keeps it mapped. A driver
/// makes one for each slot of its ring, so that a send allocates nothing. Every method but `new`
/// works in any context. Unbinding the device waits until the buffer is gone.
///
/// # Invariants
///
/// The first `mapped` segments are mapped for `device`. With an `skb` they are our own mappings of
/// its bytes, and otherwise parts of those of `headers` and of `large`. `header` is empty, or lies
/// in `skb`'s head. Without a `lease` of the device, nothing is mapped.
pub struct SendBuffer {
    device: ARef<Device>,
    lease: Option<Lease>,
    skb: Option<SkBuff>,
    large: Option<LargePacket>,
    headers: Option<Buffer<ToDevice>>,
    header: NonNull<[u8]>,
    mapped: usize,
    segments: [Segment; Self::MAX_SEGMENTS],
}

// SAFETY: `header` points into the packet, which is `Send`.
unsafe impl Send for SendBuffer {}

impl SendBuffer {
    /// The most segments that a packet can need.
    pub const MAX_SEGMENTS: usize = bindings::MAX_SKB_FRAGS as usize + 1;

    /// Creates an empty buffer. Sleeps.
    pub fn new(device: &Device) -> Result<Self> {
        let mut this = Self::without_room(device);
        this.headers = Some(Buffer::new(device, HEADERS_ROOM, GFP_KERNEL)?);
        Ok(this)
    }

    /// The same for one that takes no segment.
    pub(super) fn without_room(device: &Device) -> Self {
        // INVARIANT: There is no packet, and nothing is mapped.
        Self {
            device: device.into(),
            lease: Lease::new(device).ok(),
            skb: None,
            large: None,
            headers: None,
            header: NO_HEADER,
            mapped: 0,
            segments: [Segment::default(); Self::MAX_SEGMENTS],
        }
    }

    /// Takes `skb`. The bytes in `header` become the [`Source::header`], those behind it are
    /// mapped, and those before it are left out.
    ///
    /// Fails with `EINVAL` unless `header` lies in the packet's head, with `EBUSY` unless the
    /// buffer is empty, and with `ENODEV` if the device had no driver. The packet is then dropped.
    #[inline]
    pub fn load(&mut self, skb: SkBuff, header: Range<usize>) -> Result {
        if !self.is_empty() {
            return Err(EBUSY);
        }
        let head = skb.head();
        let mapped_from = header.end;
        self.header = head.get(header).ok_or(EINVAL)?.into();
        self.skb = Some(skb);
        self.map(mapped_from).inspect_err(|_| self.discard())
    }

    #[inline]
    fn map(&mut self, start: usize) -> Result {
        self.lease.as_ref().ok_or(ENODEV)?;
        let device = raw(&self.device);
        let skb = self.skb.as_ref().ok_or(EINVAL)?;
        let head = skb.head();
        if start < head.len() {
            let (start, len) = (
                head[start..].as_ptr().cast_mut().cast(),
                (head.len() - start) as u32,
            );
            // SAFETY: A packet's head suits DMA, the device only reads, and we keep the packet
            // until we have unmapped it.
            let address = unsafe { bindings::kext_skb_head_dma_map(device, start, len) };
            if address == MAPPING_ERROR {
                return Err(ENOMEM);
            }
            (self.segments[0], self.mapped) = (Segment { address, len }, 1);
        }
        let mut free = self.segments[usize::from(start < head.len())..].iter_mut();
        for fragment in skb.fragments().iter().filter(|fragment| fragment.len > 0) {
            let segment = free.next().ok_or(EINVAL)?;
            segment.len = fragment.len;
            // SAFETY: As for the head.
            segment.address = unsafe { bindings::kext_skb_frag_dma_map(device, fragment) };
            if segment.address == MAPPING_ERROR {
                return Err(ENOMEM);
            }
            self.mapped = self.mapped.wrapping_add(1);
        }
        Ok(())
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.skb.is_none() && self.large.is_none()
    }

    /// The packet that it has taken, and where its mapped bytes start.
    #[inline]
    pub(super) fn packet(&self) -> Option<(&SkBuff, usize)> {
        let skb = self.skb.as_ref()?;
        let header_end = self.header().as_ptr_range().end.addr();
        Some((skb, header_end.wrapping_sub(skb.head().as_ptr().addr())))
    }

    /// Takes a segment of `packet`: a copy of its headers, which `rewrite` may change or refuse,
    /// and a `part` of its payload.
    ///
    /// Fails with `EBUSY` unless the buffer is empty, and otherwise with `EINVAL`.
    #[inline]
    pub fn load_segment(
        &mut self,
        packet: &LargePacket,
        part: Range<usize>,
        rewrite: impl FnOnce(&mut [u8]) -> Option<()>,
    ) -> Result {
        if !self.is_empty() {
            return Err(EBUSY);
        }
        let whole = packet.whole();
        let original = whole.header();
        let is_usable = ptr::eq(whole.device(), self.device()) && !original.is_empty();
        let headers = self.headers.as_mut().filter(|_| is_usable).ok_or(EINVAL)?;
        let copy = headers.get_mut(..original.len()).ok_or(EINVAL)?;
        copy.copy_from_slice(original);
        rewrite(copy).ok_or(EINVAL)?;
        headers.sync_for_device();

        let [first, rest @ ..] = &mut self.segments;
        *first = Segment {
            len: original.len() as u32,
            ..headers.segments()[0]
        };
        let count = select(whole.segments(), part, rest).ok_or(EINVAL)?;
        // INVARIANT: The segments lie in `headers` and in the mappings of `packet`, whose lease
        // keeps both.
        self.large = Some(packet.clone());
        self.mapped = 1 + count;
        Ok(())
    }

    #[cold]
    fn discard(&mut self) {
        drop(self.unload());
    }

    #[inline]
    fn unmap(&mut self) {
        let device = raw(&self.device);
        for &Segment { address, len } in self.segments() {
            // SAFETY: By the type invariant this is a mapping of ours, which is forgotten below.
            unsafe { bindings::dma_unmap_page_attrs(device, address, len as usize, TO_DEVICE, 0) };
        }
        self.mapped = 0;
    }

    /// Unmaps the packet, and gives it back. A large one comes back with the last of its segments.
    #[inline]
    pub fn unload(&mut self) -> Option<SkBuff> {
        let Some(skb) = self.skb.take() else {
            self.mapped = 0;
            return self.large.take()?.into_skb();
        };
        self.header = NO_HEADER;
        self.unmap();
        Some(skb)
    }
}

impl Drop for SendBuffer {
    fn drop(&mut self) {
        if self.skb.is_some() {
            self.unmap();
        }
    }
}

/// Describes `part` of the bytes of `all` in `selected`, and returns how many of those that takes.
#[inline]
fn select(all: &[Segment], part: Range<usize>, selected: &mut [Segment]) -> Option<usize> {
    let mut skip = u32::try_from(part.start).ok()?;
    let mut left = u32::try_from(part.len()).ok()?;
    let (mut all, mut count) = (all.iter(), 0);
    while left > 0 {
        let segment = all.next()?;
        if skip >= segment.len {
            skip -= segment.len;
            continue;
        }
        let len = left.min(segment.len - skip);
        let address = segment.address + DmaAddress::from(skip);
        *selected.get_mut(count)? = Segment { address, len };
        (skip, left, count) = (0, left - len, count + 1);
    }
    Some(count)
}

// SAFETY: Only loading, unloading and `drop` change the segments, and none is of `self`'s bytes.
unsafe impl Mapped for SendBuffer {
    #[inline]
    fn device(&self) -> &Device {
        &self.device
    }

    #[inline]
    fn segments(&self) -> &[Segment] {
        // SAFETY: By the type invariant there are so many.
        unsafe { self.segments.get_unchecked(..self.mapped) }
    }

    /// Mapping has done it, and the packet has not changed since.
    #[inline]
    fn sync_for_device(&mut self) {}

    #[inline]
    fn sync_for_cpu(&mut self, _len: usize) {}
}

// SAFETY: The direction lets the device read.
unsafe impl Source for SendBuffer {
    #[inline]
    fn header(&self) -> &[u8] {
        // SAFETY: By the type invariant these bytes are valid, and nobody writes a packet's head.
        unsafe { self.header.as_ref() }
    }
}
