// SPDX-License-Identifier: GPL-2.0

//! Streaming DMA: buffers that pass back and forth between the CPU and a device.
//!
//! Whoever lends a buffer to a device takes it by value and gives it back afterwards, so the CPU
//! cannot touch or free it in between.
//!
//! No mapping outlives the binding of its device to a driver. Unbinding unmaps each [`Buffer`] that
//! is left, and waits for the other kinds, which belong to a driver's or an interface's rings.

use kernel::{device::Device, dma::DmaAddress};

mod binding;
mod buffer;
mod coherent;
mod pool;
#[cfg(ironband_kunit)]
mod tests;

pub(crate) use binding::Lease;
pub use buffer::{Bidirectional, Buffer, Direction, FromDevice, ToDevice};
pub use coherent::{read_barrier, write_barrier, Coherent, CACHE_LINE};
pub use pool::{Block, Pool};

/// A contiguous range of a device's address space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    /// Where it starts.
    pub address: DmaAddress,
    /// Its length in bytes.
    pub len: u32,
}

/// Memory that is mapped for a device.
///
/// # Safety
///
/// [`Self::segments`] must be mapped for [`Self::device`]. They must stay so, and stay the same,
/// until the value is dropped or borrowed mutably for anything but the methods of this trait.
/// Moving the value must not affect them. They may end when the device loses its driver, which has
/// stopped it by then.
pub unsafe trait Mapped: Send + 'static {
    /// The device whose addresses the segments hold.
    fn device(&self) -> &Device;

    /// The memory, in order. Each segment has from 1 to 2^31 - 1 bytes.
    fn segments(&self) -> &[Segment];

    /// Makes the CPU's writes visible to the device, before it is lent.
    fn sync_for_device(&mut self);

    /// Makes the first `len` bytes that the device wrote visible to the CPU, after the loan.
    /// `len` comes from the device, and may exceed the buffer.
    fn sync_for_cpu(&mut self, len: usize);
}

/// Memory that a device may read.
///
/// # Safety
///
/// The mapping must allow the device to read. [`Self::IS_SINK`] promises what [`Sink`] does.
pub unsafe trait Source: Mapped {
    /// Whether it is a [`Sink`] too, for code that needs that only for some requests.
    const IS_SINK: bool = false;

    /// Bytes that go before the segments and are not mapped: a driver copies them into its
    /// descriptor, as segmentation offload needs for the headers.
    fn header(&self) -> &[u8] {
        &[]
    }
}

/// Memory that a device may write.
///
/// # Safety
///
/// The mapping must allow the device to write, any bytes must be valid there, and nothing but this
/// value may reach the memory.
pub unsafe trait Sink: Mapped {}

/// A buffer that travels with a value of its user's.
pub struct Tagged<B, T> {
    /// The buffer.
    pub buffer: B,
    /// What its user wants back with it.
    pub tag: T,
}

// SAFETY: It holds the one `B`, and every method is `B`'s.
unsafe impl<B: Mapped, T: Send + 'static> Mapped for Tagged<B, T> {
    #[inline]
    fn device(&self) -> &Device {
        self.buffer.device()
    }

    #[inline]
    fn segments(&self) -> &[Segment] {
        self.buffer.segments()
    }

    #[inline]
    fn sync_for_device(&mut self) {
        self.buffer.sync_for_device()
    }

    #[inline]
    fn sync_for_cpu(&mut self, len: usize) {
        self.buffer.sync_for_cpu(len)
    }
}

// SAFETY: The mapping is `B`'s.
unsafe impl<B: Source, T: Send + 'static> Source for Tagged<B, T> {
    const IS_SINK: bool = B::IS_SINK;

    #[inline]
    fn header(&self) -> &[u8] {
        self.buffer.header()
    }
}

// SAFETY: The mapping is `B`'s, and the tag cannot reach it.
unsafe impl<B: Sink, T: Send + 'static> Sink for Tagged<B, T> {}
