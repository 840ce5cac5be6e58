// SPDX-License-Identifier: GPL-2.0

//! Big-endian registers in a part of a BAR.

use super::Function;
use crate::bindings;
use core::ptr::NonNull;
use kernel::{prelude::*, sync::Arc};

/// `LEN` bytes of registers. Accesses work in any context, and follow earlier writes to memory.
///
/// # Invariants
///
/// `base` is aligned for the widest access that fits, and `owner` keeps `LEN` bytes valid there.
pub struct Mmio<const LEN: usize> {
    base: NonNull<c_void>,
    owner: Owner,
}

enum Owner {
    Function(Arc<Function>),
    #[cfg(ironband_kunit)]
    Memory {
        _words: KVec<u64>,
    },
}

// SAFETY: Registers may be accessed and unmapped from any thread.
unsafe impl<const LEN: usize> Send for Mmio<LEN> {}
// SAFETY: As above.
unsafe impl<const LEN: usize> Sync for Mmio<LEN> {}

impl<const LEN: usize> Mmio<LEN> {
    /// Maps from `offset` of `bar`, or fails with `EINVAL` if that is outside it, unaligned, or not
    /// in memory space.
    pub fn map(function: &Arc<Function>, bar: u8, offset: u64) -> Result<Self> {
        Self::map_longer(function, bar, offset, LEN)
    }

    /// Maps `len` bytes, which are at least `LEN`.
    fn map_longer(function: &Arc<Function>, bar: u8, offset: u64, len: usize) -> Result<Self> {
        function.locate(bar, offset, len)?;
        let alignment = if len < 8 { 4 } else { 8 };
        if offset % alignment != 0 {
            return Err(EINVAL);
        }
        let raw = function.as_raw();
        let offset = offset.try_into()?;
        // SAFETY: The device is valid, and has the BAR.
        let base = unsafe { bindings::pci_iomap_range(raw, bar.into(), offset, len) };
        // INVARIANT: `offset` is aligned, and the mapping has `len` bytes, which are at least
        // `LEN`.
        Ok(Self {
            base: NonNull::new(base).ok_or(ENOMEM)?,
            owner: Owner::Function(function.clone()),
        })
    }

    /// Plain memory in place of registers, from which a test reads back what was written.
    #[cfg(ironband_kunit)]
    pub fn without_device() -> Result<Self> {
        Self::in_memory(LEN)
    }

    #[cfg(ironband_kunit)]
    fn in_memory(len: usize) -> Result<Self> {
        let mut words = KVec::from_elem(0, len.div_ceil(8), GFP_KERNEL)?;
        // INVARIANT: The words are aligned, cover `len` bytes, and stay in place when their vector
        // moves.
        Ok(Self {
            base: NonNull::new(words.as_mut_ptr()).ok_or(ENOMEM)?.cast(),
            owner: Owner::Memory { _words: words },
        })
    }

    #[inline]
    fn at<const OFFSET: usize, const WIDTH: usize>(&self) -> *mut c_void {
        const { assert!(OFFSET + WIDTH <= LEN && OFFSET % WIDTH == 0) };
        self.base.as_ptr().wrapping_byte_add(OFFSET)
    }

    /// Reads a 32-bit register.
    #[inline]
    pub fn read32<const OFFSET: usize>(&self) -> u32 {
        // SAFETY: `at` has checked bounds and alignment.
        unsafe { kernel::bindings::readl(self.at::<OFFSET, 4>()) }.swap_bytes()
    }

    /// Reads the 32-bit registers in order, each as it is asked for.
    pub fn words(&self) -> impl Iterator<Item = u32> + '_ {
        (0..LEN / 4).map(|index| {
            let at = self.base.as_ptr().wrapping_byte_add(index * 4);
            // SAFETY: The word is within the registers, and aligned as they are.
            unsafe { kernel::bindings::readl(at) }.swap_bytes()
        })
    }

    /// Writes a 32-bit register.
    #[inline]
    pub fn write32<const OFFSET: usize>(&self, value: u32) {
        // SAFETY: `at` has checked bounds and alignment.
        unsafe { kernel::bindings::writel(value.swap_bytes(), self.at::<OFFSET, 4>()) }
    }

    /// Writes a 64-bit register in one access.
    #[cfg(CONFIG_64BIT)]
    #[inline]
    pub fn write64<const OFFSET: usize>(&self, value: u64) {
        // SAFETY: `at` has checked bounds and alignment.
        unsafe { kernel::bindings::writeq(value.swap_bytes(), self.at::<OFFSET, 8>()) }
    }

    /// Writes two 32-bit registers in one access.
    #[cfg(CONFIG_64BIT)]
    #[inline]
    pub fn write_pair<const OFFSET: usize>(&self, first: u32, second: u32) {
        self.write64::<OFFSET>((u64::from(first) << 32) | u64::from(second));
    }
}

/// A device's memory, in 64-bit words whose number is known only at run time.
///
/// # Invariants
///
/// `registers` has `words` aligned words.
pub struct Window {
    registers: Mmio<0>,
    words: usize,
}

impl Window {
    /// Maps `len` bytes, and fails as [`Mmio::map`] does.
    pub fn map(function: &Arc<Function>, bar: u8, offset: u64, len: usize) -> Result<Self> {
        // INVARIANT: The mapping has `len` bytes, and is aligned for words if it holds any.
        Ok(Self {
            registers: Mmio::map_longer(function, bar, offset, len)?,
            words: len / 8,
        })
    }

    /// Plain memory in place of a device's, from which a test reads back what was written.
    #[cfg(ironband_kunit)]
    pub fn without_device(len: usize) -> Result<Self> {
        // INVARIANT: The memory is made of words, and has `len` bytes.
        Ok(Self {
            registers: Mmio::in_memory(len)?,
            words: len / 8,
        })
    }

    fn at(&self, index: usize) -> Result<*mut c_void> {
        let base = self.registers.base.as_ptr();
        (index < self.words)
            .then(|| base.wrapping_byte_add(index * 8))
            .ok_or(EINVAL)
    }

    /// Reads the `index`th word, or fails with `EINVAL` if there is none.
    #[cfg(ironband_kunit)]
    pub fn read(&self, index: usize) -> Result<u64> {
        // SAFETY: `at` gives only words of the window.
        Ok(unsafe { kernel::bindings::readq(self.at(index)?) }.swap_bytes())
    }

    /// Writes the `index`th word in one access, or fails with `EINVAL` if there is none.
    #[cfg(CONFIG_64BIT)]
    pub fn write(&self, index: usize, value: u64) -> Result {
        // SAFETY: `at` gives only words of the window.
        unsafe { kernel::bindings::writeq(value.swap_bytes(), self.at(index)?) };
        Ok(())
    }
}

impl<const LEN: usize> Drop for Mmio<LEN> {
    fn drop(&mut self) {
        match &self.owner {
            // SAFETY: `map` made this mapping, and nothing uses it any more.
            Owner::Function(function) => unsafe {
                bindings::pci_iounmap(function.as_raw(), self.base.as_ptr());
            },
            #[cfg(ironband_kunit)]
            Owner::Memory { .. } => {}
        }
    }
}
