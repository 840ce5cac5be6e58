// SPDX-License-Identifier: GPL-2.0

//! Pinned memory as a device sees it.

use super::{large::LargeVec, Pinned};
use crate::{bindings, device, pci::Function};
use core::{
    mem,
    ops::{Deref, Range},
};
use kernel::{dma::DmaAddress, error::to_result, page::PAGE_SIZE, prelude::*, sync::Arc};

/// A program cannot sync, so bounce buffers will not do.
const ATTRIBUTES: c_ulong = bindings::DMA_ATTR_REQUIRE_COHERENT as c_ulong;
const DIRECTION: bindings::dma_data_direction = bindings::dma_data_direction_DMA_BIDIRECTIONAL;

/// Keeps [`Pinned`] memory mapped for a device. Process context.
///
/// # Invariants
///
/// `table` is allocated, and lists the pages of `pinned`. It is mapped for `function`.
pub struct PinnedMapping {
    table: bindings::sg_table,
    pinned: Arc<Pinned>,
    function: Arc<Function>,
}

// SAFETY: Any thread may unmap and free a table.
unsafe impl Send for PinnedMapping {}
// SAFETY: A shared reference only reads the table.
unsafe impl Sync for PinnedMapping {}

impl PinnedMapping {
    /// Maps `pinned`. Whether the device writes to it is for the driver to limit.
    pub fn new(function: &Arc<Function>, pinned: &Arc<Pinned>) -> Result<Self> {
        let runs = u32::try_from(pinned.runs.len())?;
        // SAFETY: The C struct is valid when zeroed.
        let mut table = unsafe { mem::zeroed() };
        // SAFETY: `table` is valid for writes.
        to_result(unsafe {
            bindings::sg_alloc_table(&mut table, runs, kernel::bindings::GFP_KERNEL)
        })?;
        let mut entry = table.sgl;
        for run in &pinned.runs {
            let len = (run.pages * PAGE_SIZE) as c_uint;
            // SAFETY: The table has an entry for each run.
            entry = unsafe { bindings::kext_sg_set_pages(entry, run.first, len) };
        }
        let raw = device::as_raw(function.device());
        // SAFETY: The device is set up for DMA, and the loop has listed every run in `table`.
        let status = unsafe { bindings::dma_map_sgtable(raw, &mut table, DIRECTION, ATTRIBUTES) };
        // SAFETY: The table is allocated, and is not used again.
        to_result(status).inspect_err(|_| unsafe { bindings::sg_free_table(&mut table) })?;
        // INVARIANT: It has just been mapped.
        Ok(Self {
            table,
            pinned: pinned.clone(),
            function: function.clone(),
        })
    }

    /// The device's addresses of its pages, in order. No span goes on where the one before ends.
    pub fn spans(&self) -> Result<impl Deref<Target = [Range<DmaAddress>]> + use<>> {
        let count = self.table.nents as usize;
        let mut spans = LargeVec::<Range<DmaAddress>>::with_capacity(count, GFP_KERNEL)?;
        let mut entry = self.table.sgl;
        for _ in 0..count {
            let (mut start, mut len) = (0, 0);
            // SAFETY: The table has so many mapped entries, which this only reads.
            entry = unsafe { bindings::kext_sg_dma_segment(entry, &mut start, &mut len) };
            let end = start + DmaAddress::from(len);
            match spans.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => spans.push_within_capacity(start..end)?,
            }
        }
        Ok(spans)
    }

    /// The memory.
    pub fn pinned(&self) -> &Arc<Pinned> {
        &self.pinned
    }
}

impl Drop for PinnedMapping {
    fn drop(&mut self) {
        let raw = device::as_raw(self.function.device());
        let (first, entries) = (self.table.sgl, self.table.orig_nents as c_int);
        // SAFETY: `new` mapped it with these arguments.
        unsafe { bindings::dma_unmap_sg_attrs(raw, first, entries, DIRECTION, ATTRIBUTES) };
        // SAFETY: It is allocated by the type invariant.
        unsafe { bindings::sg_free_table(&mut self.table) };
    }
}
