// SPDX-License-Identifier: GPL-2.0

//! A mapped buffer of bytes.

use super::{binding::Mapping, Lease, Mapped, Segment, Sink, Source};
use crate::{bindings, device::as_raw as raw};
use core::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
    slice,
};
use kernel::{alloc::Flags, device::Device, prelude::*};

/// No cache line is larger on the machines that take these cards. Two mappings must not share one.
const CACHE_LINE: usize = 128;

mod private {
    pub trait Sealed {
        const RAW: crate::bindings::dma_data_direction;
    }
}

/// Which way a [`Buffer`]'s bytes travel.
pub trait Direction: private::Sealed + Send + Sync + 'static {}

macro_rules! direction {
    ($(#[$doc:meta])* $name:ident = $raw:ident) => {
        $(#[$doc])*
        pub enum $name {}

        impl private::Sealed for $name {
            const RAW: bindings::dma_data_direction = bindings::$raw;
        }

        impl Direction for $name {}
    };
}

direction! {
    /// The device reads.
    ToDevice = dma_data_direction_DMA_TO_DEVICE
}
direction! {
    /// The device writes.
    FromDevice = dma_data_direction_DMA_FROM_DEVICE
}
direction! {
    /// The device reads and writes.
    Bidirectional = dma_data_direction_DMA_BIDIRECTIONAL
}

/// Bytes that stay mapped for a device until they are dropped, which any context may do.
///
/// It may outlive the device's driver, and is plain memory from then on.
///
/// # Invariants
///
/// `mapping` is of all of `bytes`, at `segment.address`, and is dropped first. `bytes` is never
/// resized. `segment.len` is `bytes.len()`.
pub struct Buffer<D: Direction> {
    pub(super) mapping: Mapping,
    bytes: KVec<u8>,
    segment: Segment,
    _direction: PhantomData<D>,
}

impl<D: Direction> Buffer<D> {
    /// Allocates and maps `len` zeroed bytes. Fails with `ENODEV` if the device has no driver.
    pub fn new(device: &Device, len: usize, flags: Flags) -> Result<Self> {
        let segment_len = u32::try_from(len).ok().filter(|&len| len > 0);
        let segment_len = segment_len.ok_or(EINVAL)?;
        let capacity = len.checked_next_multiple_of(CACHE_LINE).ok_or(EINVAL)?;
        let mut bytes = KVec::zeroed(capacity, flags)?;
        bytes.truncate(len);

        // SAFETY: `bytes` is from kmalloc, and outlives the mapping by the type invariant.
        let mapping = unsafe { Mapping::new(&Lease::new(device)?, &mut bytes, D::RAW, flags)? };
        // INVARIANT: All of `bytes` has just been mapped, and the segment is that mapping.
        Ok(Self {
            segment: Segment {
                address: mapping.address(),
                len: segment_len,
            },
            mapping,
            bytes,
            _direction: PhantomData,
        })
    }
}

impl<D: Direction> Deref for Buffer<D> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl<D: Direction> DerefMut for Buffer<D> {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

// SAFETY: By the type invariant the segment is mapped until `drop`, and it lies on the heap.
unsafe impl<D: Direction> Mapped for Buffer<D> {
    fn device(&self) -> &Device {
        self.mapping.device()
    }

    fn segments(&self) -> &[Segment] {
        slice::from_ref(&self.segment)
    }

    fn sync_for_device(&mut self) {
        let (address, len) = (self.segment.address, self.segment.len as usize);
        if let Some(lease) = self.mapping.lease_for_sync() {
            let device = raw(lease.device());
            // SAFETY: The range lies within our mapping, which the lease keeps.
            unsafe { bindings::kext_dma_sync_single_for_device(device, address, len, D::RAW) }
        }
    }

    fn sync_for_cpu(&mut self, len: usize) {
        let (address, len) = (self.segment.address, len.min(self.segment.len as usize));
        if let Some(lease) = self.mapping.lease_for_sync().filter(|_| len > 0) {
            let device = raw(lease.device());
            // SAFETY: The range lies within our mapping, which the lease keeps.
            unsafe { bindings::kext_dma_sync_single_for_cpu(device, address, len, D::RAW) }
        }
    }
}

// SAFETY: The direction lets the device read.
unsafe impl Source for Buffer<ToDevice> {}
// SAFETY: The direction lets the device read, and it is a `Sink` too.
unsafe impl Source for Buffer<Bidirectional> {
    const IS_SINK: bool = true;
}
// SAFETY: The direction lets the device write, and the bytes are ours alone.
unsafe impl Sink for Buffer<FromDevice> {}
// SAFETY: The direction lets the device write, and the bytes are ours alone.
unsafe impl Sink for Buffer<Bidirectional> {}
