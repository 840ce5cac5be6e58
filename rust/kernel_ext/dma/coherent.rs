// SPDX-License-Identifier: GPL-2.0

//! Untyped memory that the CPU and a device see alike.

use crate::{bindings, device, pci::Function};
use core::ptr::{self, NonNull};
use kernel::{
    dma::DmaAddress,
    prelude::*,
    sync::{barrier, Arc},
};

/// The size of the CPU's cache lines.
pub const CACHE_LINE: usize = bindings::SMP_CACHE_BYTES as usize;

/// Page-aligned memory that starts out zeroed. It is allocated and dropped in process context.
///
/// # Invariants
///
/// `owner` keeps `len` initialised bytes valid at `cpu`.
pub struct Coherent {
    cpu: NonNull<u8>,
    address: DmaAddress,
    len: usize,
    owner: Owner,
}

enum Owner {
    Function(Arc<Function>),
    #[cfg(ironband_kunit)]
    Memory {
        _bytes: VVec<u8>,
    },
}

// SAFETY: The memory is not tied to a thread.
unsafe impl Send for Coherent {}
// SAFETY: A shared reference allows only reads.
unsafe impl Sync for Coherent {}

impl Coherent {
    /// Allocates `len` bytes. Failure is not logged, so that the caller can try with less.
    pub fn new(function: &Arc<Function>, len: usize) -> Result<Self> {
        if len == 0 {
            return Err(EINVAL);
        }
        let raw = device::as_raw(function.device());
        let mut address = 0;
        let flags = kernel::bindings::GFP_KERNEL | kernel::bindings::__GFP_NOWARN;
        // SAFETY: The device is set up for DMA, and `address` is valid for writes.
        let cpu = unsafe { bindings::dma_alloc_attrs(raw, len, &mut address, flags, 0) };
        // INVARIANT: The allocation is of `len` zeroed bytes, and only `drop` frees it.
        Ok(Self {
            cpu: NonNull::new(cpu.cast()).ok_or(ENOMEM)?,
            address,
            len,
            owner: Owner::Function(function.clone()),
        })
    }

    /// Memory that no device reaches, for a test that plays the device itself.
    #[cfg(ironband_kunit)]
    pub fn without_device(len: usize) -> Result<Self> {
        let mut bytes = VVec::from_elem(0, len, GFP_KERNEL)?;
        // INVARIANT: The vector has `len` zeroed bytes, which stay in place when it moves.
        Ok(Self {
            cpu: NonNull::new(bytes.as_mut_ptr()).ok_or(ENOMEM)?,
            address: 0,
            len,
            owner: Owner::Memory { _bytes: bytes },
        })
    }

    /// Where the device finds it.
    pub fn address(&self) -> DmaAddress {
        self.address
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Where the CPU finds it, for as long as `self` lives.
    pub fn as_ptr(&self) -> NonNull<u8> {
        self.cpu
    }

    fn range(&self, offset: usize, len: usize) -> Result<*mut u8> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(self.cpu.as_ptr().wrapping_add(offset)),
            _ => Err(EINVAL),
        }
    }

    /// Copies out what the device has finished writing.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result {
        let from = self.range(offset, into.len())?;
        // SAFETY: The range is within the memory, to which no reference exists.
        unsafe { ptr::copy_nonoverlapping(from, into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    /// Copies in what the device is not reading yet.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result {
        let to = self.range(offset, bytes.len())?;
        // SAFETY: The range is within the memory, to which no reference exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }
}

impl Drop for Coherent {
    fn drop(&mut self) {
        match &self.owner {
            Owner::Function(function) => {
                let raw = device::as_raw(function.device());
                let cpu = self.cpu.as_ptr().cast();
                // SAFETY: `new` allocated it with these arguments.
                unsafe { bindings::dma_free_attrs(raw, self.len, cpu, self.address, 0) };
            }
            #[cfg(ironband_kunit)]
            Owner::Memory { .. } => {}
        }
    }
}

/// Makes a device see earlier writes to coherent memory before later ones.
#[inline]
pub fn write_barrier() {
    ordered_by_x86_or(|| barrier::dma_mb(barrier::Write));
}

/// Finishes earlier reads of coherent memory before later accesses to it.
#[inline]
pub fn read_barrier() {
    ordered_by_x86_or(|| barrier::dma_mb(barrier::Read));
}

/// On x86 only the compiler reorders these, and the kernel's barrier would be an empty call.
#[inline]
fn ordered_by_x86_or(barrier: impl FnOnce()) {
    if cfg!(CONFIG_X86) {
        // SAFETY: The block is empty. It may touch memory, for all that the compiler knows.
        unsafe { core::arch::asm!("", options(nostack, preserves_flags)) };
    } else {
        barrier();
    }
}
