// SPDX-License-Identifier: GPL-2.0

//! Small pieces of coherent memory, for contexts that cannot sleep.

use crate::{device, pci::Function};
use core::ptr::{self, NonNull};
use kernel::{alloc::Flags, bindings, dma::DmaAddress, prelude::*, sync::Arc};

/// A source of blocks of `LEN` bytes, each aligned to that power of two.
///
/// It is created and dropped in process context, so its owner must outlive its blocks.
///
/// # Invariants
///
/// `raw` is a pool of such blocks for `_function`.
pub struct Pool<const LEN: usize> {
    raw: NonNull<bindings::dma_pool>,
    _function: Arc<Function>,
}

// SAFETY: A pool has a lock of its own, and is not tied to a thread.
unsafe impl<const LEN: usize> Send for Pool<LEN> {}
// SAFETY: As above.
unsafe impl<const LEN: usize> Sync for Pool<LEN> {}

impl<const LEN: usize> Pool<LEN> {
    /// Creates an empty pool, which sysfs lists as `name`.
    pub fn new(function: &Arc<Function>, name: &CStr) -> Result<Arc<Self>> {
        const { assert!(LEN.is_power_of_two()) };
        let name = name.as_char_ptr();
        let device = device::as_raw(function.device()).cast();
        let node = bindings::NUMA_NO_NODE;
        // SAFETY: The device is set up for DMA, and the name is copied.
        let raw = unsafe { bindings::dma_pool_create_node(name, device, LEN, LEN, 0, node) };
        // INVARIANT: The pool was created for `function`, with `LEN` as its size and alignment.
        let this = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            _function: function.clone(),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Puts `bytes` where the device can read them. Any context: it allocates with `flags`.
    pub fn store(self: &Arc<Self>, bytes: &[u8; LEN], flags: Flags) -> Result<Block<LEN>> {
        let flags = if flags.contains(GFP_KERNEL) {
            bindings::GFP_KERNEL
        } else {
            bindings::GFP_ATOMIC
        };
        let mut address = 0;
        // SAFETY: The pool is valid, and `address` is valid for writes.
        let cpu = unsafe { bindings::dma_pool_alloc(self.raw.as_ptr(), flags, &mut address) };
        let cpu = NonNull::new(cpu).ok_or(ENOMEM)?;
        // SAFETY: The block is `LEN` bytes long, and ours alone.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), cpu.as_ptr().cast(), LEN) };
        let pool = self.clone();
        // INVARIANT: The block has just been taken from this pool.
        Ok(Block { cpu, address, pool })
    }
}

impl<const LEN: usize> Drop for Pool<LEN> {
    fn drop(&mut self) {
        // SAFETY: The pool is valid, and has no blocks left, since each holds it.
        unsafe { bindings::dma_pool_destroy(self.raw.as_ptr()) }
    }
}

/// A block of a [`Pool`]. It may be dropped in any context.
///
/// # Invariants
///
/// `cpu` and `address` are those of a block of `pool`.
pub struct Block<const LEN: usize> {
    cpu: NonNull<c_void>,
    address: DmaAddress,
    pool: Arc<Pool<LEN>>,
}

// SAFETY: A block may be freed from any thread.
unsafe impl<const LEN: usize> Send for Block<LEN> {}
// SAFETY: A shared reference does not reach the memory.
unsafe impl<const LEN: usize> Sync for Block<LEN> {}

impl<const LEN: usize> Block<LEN> {
    /// Where the device finds it.
    pub fn address(&self) -> DmaAddress {
        self.address
    }
}

impl<const LEN: usize> Drop for Block<LEN> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::dma_pool_free(self.pool.raw.as_ptr(), self.cpu.as_ptr(), self.address) }
    }
}
