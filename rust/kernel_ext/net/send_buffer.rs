// SPDX-License-Identifier: GPL-2.0

//! Packets that are mapped for a device to read.

use super::SkBuff;
use crate::{
    bindings,
    device::as_raw as raw,
    dma::{Mapped, Segment, Source},
};
use core::{mem, ops::Range};
use kernel::{device::Device, error::to_result, prelude::*, sync::aref::ARef};

const TO_DEVICE: bindings::dma_data_direction = bindings::dma_data_direction_DMA_TO_DEVICE;

/// Holds one packet at a time, and keeps it mapped. A driver makes one for each slot of its ring,
/// so that a send allocates nothing. Every method works in any context.
///
/// # Invariants
///
/// The first `mapped` segments are mappings of `skb`'s bytes for `device`.
pub struct SendBuffer {
    device: ARef<Device>,
    skb: Option<SkBuff>,
    header: Range<usize>,
    mapped: usize,
    segments: [Segment; Self::MAX_SEGMENTS],
}

impl SendBuffer {
    /// The most segments that a packet can need.
    pub const MAX_SEGMENTS: usize = bindings::MAX_SKB_FRAGS as usize + 1;

    /// Creates an empty buffer.
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.into(),
            skb: None,
            header: 0..0,
            mapped: 0,
            segments: [Segment::default(); Self::MAX_SEGMENTS],
        }
    }

    /// Takes `skb`. The bytes in `header` become the [`Source::header`], those behind it are
    /// mapped, and those before it are left out.
    ///
    /// Fails with `EINVAL` unless `header` lies in the packet's head, and with `EBUSY` unless the
    /// buffer is empty. The packet is then dropped.
    #[inline]
    pub fn load(&mut self, skb: SkBuff, header: Range<usize>) -> Result {
        if self.skb.is_some() {
            return Err(EBUSY);
        }
        if let Err(error) = self.map(&skb, header.end) {
            self.unmap();
            return Err(error);
        }
        (self.skb, self.header) = (Some(skb), header);
        Ok(())
    }

    #[inline]
    fn map(&mut self, skb: &SkBuff, start: usize) -> Result {
        let device = raw(&self.device);
        let head = skb.head().get(start..).ok_or(EINVAL)?;
        if !head.is_empty() {
            // SAFETY: A packet's head suits DMA, the device only reads, and `load` either keeps
            // the packet or unmaps it.
            self.add_segment(head.len() as u32, |address| unsafe {
                let start = head.as_ptr().cast_mut().cast();
                bindings::kext_dma_map_single(device, start, head.len(), TO_DEVICE, address)
            })?;
        }
        for fragment in skb.fragments().iter().filter(|fragment| fragment.len > 0) {
            // SAFETY: As for the head.
            self.add_segment(fragment.len, |address| unsafe {
                bindings::kext_skb_frag_dma_map(device, fragment, address)
            })?;
        }
        Ok(())
    }

    #[inline]
    fn add_segment(&mut self, len: u32, map: impl FnOnce(&mut u64) -> c_int) -> Result {
        let segment = self.segments.get_mut(self.mapped).ok_or(EINVAL)?;
        let status = map(&mut segment.address);
        if status != 0 {
            return to_result(status);
        }
        segment.len = len;
        self.mapped += 1;
        Ok(())
    }

    #[inline]
    fn unmap(&mut self) {
        let device = raw(&self.device);
        for &Segment { address, len } in self.segments.iter().take(mem::take(&mut self.mapped)) {
            // SAFETY: By the type invariant this is a mapping of ours, which is now forgotten.
            unsafe { bindings::dma_unmap_page_attrs(device, address, len as usize, TO_DEVICE, 0) };
        }
    }

    /// Unmaps the packet, and gives it back.
    #[inline]
    pub fn unload(&mut self) -> Option<SkBuff> {
        self.unmap();
        self.skb.take()
    }
}

impl Drop for SendBuffer {
    fn drop(&mut self) {
        self.unmap();
    }
}

// SAFETY: Only `load`, `unload` and `drop` change the mappings, and none is of `self`'s own bytes.
unsafe impl Mapped for SendBuffer {
    #[inline]
    fn device(&self) -> &Device {
        &self.device
    }

    #[inline]
    fn segments(&self) -> &[Segment] {
        self.segments.get(..self.mapped).unwrap_or_default()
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
        match &self.skb {
            Some(skb) if !self.header.is_empty() => {
                skb.head().get(self.header.clone()).unwrap_or_default()
            }
            _ => &[],
        }
    }
}
