// SPDX-License-Identifier: GPL-2.0

//! An allocator of ranges that are a power of two long, and aligned to that.

use kernel::prelude::*;

const WORD_BITS: usize = u64::BITS as usize;

/// The free blocks of one size that are not part of a larger free one.
struct Level {
    words: KVVec<u64>,
    count: usize,
    /// The words before this one are zero.
    first: usize,
}

impl Level {
    fn add(&mut self, block: usize) {
        let word = block / WORD_BITS;
        self.words[word] |= 1 << (block % WORD_BITS);
        self.first = if self.count == 0 {
            word
        } else {
            self.first.min(word)
        };
        self.count += 1;
    }

    /// Returns whether it was there.
    fn remove(&mut self, block: usize) -> bool {
        let word = &mut self.words[block / WORD_BITS];
        let bit = 1 << (block % WORD_BITS);
        let was_free = *word & bit != 0;
        *word &= !bit;
        self.count -= usize::from(was_free);
        was_free
    }

    fn take_lowest(&mut self) -> Option<usize> {
        if self.count == 0 {
            return None;
        }
        self.first += self.words[self.first..]
            .iter()
            .position(|&word| word != 0)?;
        let block = self.first * WORD_BITS + self.words[self.first].trailing_zeros() as usize;
        self.remove(block);
        Some(block)
    }
}

/// Manages the numbers below `1 << order`.
pub(crate) struct Buddy {
    /// By order.
    free: KVec<Level>,
}

impl Buddy {
    pub(crate) fn new(order: u32) -> Result<Self> {
        let mut free = KVec::new();
        for level in 0..=order {
            let blocks = 1usize.checked_shl(order - level).ok_or(EINVAL)?;
            let words = KVVec::from_elem(0, blocks.div_ceil(WORD_BITS), GFP_KERNEL)?;
            free.push(
                Level {
                    words,
                    count: 0,
                    first: 0,
                },
                GFP_KERNEL,
            )?;
        }
        free.last_mut().ok_or(EINVAL)?.add(0);
        Ok(Self { free })
    }

    /// Returns the start of a block of `1 << order`, cut from the smallest free one that has room.
    pub(crate) fn allocate(&mut self, order: u32) -> Option<u32> {
        let levels = self.free.get_mut(order as usize..)?;
        let (splits, mut block) = levels
            .iter_mut()
            .enumerate()
            .find_map(|(splits, level)| Some((splits, level.take_lowest()?)))?;
        for level in levels[..splits].iter_mut().rev() {
            block *= 2;
            level.add(block + 1);
        }
        Some((block as u32) << order)
    }

    /// Takes back what [`Self::allocate`] returned for `order`.
    pub(crate) fn release(&mut self, start: u32, order: u32) {
        let mut block = (start >> order) as usize;
        for level in self.free.iter_mut().skip(order as usize) {
            // The one block of the top level has no buddy, and so finds none free.
            if !level.remove(block ^ 1) {
                return level.add(block);
            }
            block /= 2;
        }
    }
}
