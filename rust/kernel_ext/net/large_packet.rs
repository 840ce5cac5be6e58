// SPDX-License-Identifier: GPL-2.0

//! Packets that a driver cuts into segments itself.

use super::{SendBuffer, SkBuff};
use crate::{bindings, dma::Source};
use core::ops::Range;
use kernel::{device::Device, prelude::*, sync::Arc};

/// A buffer that is only read until it has one owner again.
struct Frozen(SendBuffer);

// SAFETY: Its methods that take `&self` only read, and nobody writes a packet's bytes.
unsafe impl Sync for Frozen {}

/// A packet that stays mapped for as long as any of its segments is in a [`SendBuffer`]. Every
/// method works in any context.
#[derive(Clone)]
pub struct LargePacket(Arc<Frozen>);

impl LargePacket {
    /// Maps the payload, which is what follows `headers`. Fails as [`SendBuffer::load`] does.
    pub fn new(device: &Device, skb: SkBuff, headers: Range<usize>) -> Result<Self> {
        let mut whole = SendBuffer::without_room(device);
        whole.load(skb, headers)?;
        Ok(Self(Arc::new(Frozen(whole), GFP_ATOMIC | __GFP_NOWARN)?))
    }

    #[inline]
    pub(super) fn whole(&self) -> &SendBuffer {
        &self.0 .0
    }

    /// The length of the headers that each segment has.
    #[inline]
    pub fn headers_len(&self) -> usize {
        self.whole().header().len()
    }

    /// The one's complement sum of a part of the payload, as [`checksum`](super::ip::checksum)
    /// gives it. `None` means that there is no such part.
    #[inline]
    pub fn checksum(&self, part: Range<usize>) -> Option<u32> {
        let (skb, payload_start) = self.whole().packet()?;
        let end = part.end.checked_add(payload_start)?;
        let len = part.end.checked_sub(part.start)?;
        let (start, len) = ((end - len) as c_int, len as c_int);
        if end > skb.total_len() {
            return None;
        }
        // SAFETY: The packet is valid, and has these bytes.
        Some(unsafe { bindings::skb_checksum(skb.as_raw(), start, len, 0) })
    }

    /// Unmaps the packet and gives it back, unless a clone or a segment still has it.
    pub fn into_skb(self) -> Option<SkBuff> {
        let mut last = Arc::into_unique_or_drop(self.0)?;
        last.0.unload()
    }
}
