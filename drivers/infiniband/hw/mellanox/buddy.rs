// SPDX-License-Identifier: GPL-2.0

//! An allocator of ranges that are a power of two long, and aligned to that.

use kernel::{bitmap::BitmapVec, prelude::*};

/// Manages the numbers below `1 << order`.
pub(crate) struct Buddy {
    /// For each order, the free blocks that are not part of a larger free one.
    free: KVec<BitmapVec>,
}

impl Buddy {
    pub(crate) fn new(order: u32) -> Result<Self> {
        let mut free = KVec::new();
        for level in 0..=order {
            let blocks = 1usize.checked_shl(order - level).ok_or(EINVAL)?;
            free.push(BitmapVec::new(blocks, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        free.last_mut().ok_or(EINVAL)?.set_bit(0);
        Ok(Self { free })
    }

    /// Returns the start of a block of `1 << order`, cut from the smallest free one that has room.
    pub(crate) fn allocate(&mut self, order: u32) -> Option<u32> {
        let levels = self.free.get_mut(order as usize..)?;
        let (splits, mut block) = (levels.iter().enumerate())
            .find_map(|(splits, level)| Some((splits, level.next_bit(0)?)))?;
        levels[splits].clear_bit(block);
        for level in levels[..splits].iter_mut().rev() {
            block *= 2;
            level.set_bit(block + 1);
        }
        Some((block as u32) << order)
    }

    /// Takes back what [`Self::allocate`] returned for `order`.
    pub(crate) fn release(&mut self, start: u32, order: u32) {
        let mut block = (start >> order) as usize;
        for level in self.free.iter_mut().skip(order as usize) {
            let buddy = block ^ 1;
            if buddy >= level.len() || level.next_bit(buddy) != Some(buddy) {
                level.set_bit(block);
                return;
            }
            level.clear_bit(buddy);
            block /= 2;
        }
    }
}
