// SPDX-License-Identifier: GPL-2.0

//! The numbers of a card's objects.

use core::ops::Range;
use ib_core::driver::PdOps;
use kernel::{
    bitmap::BitmapVec,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// A range of numbers to hand out. Process context.
///
/// It hands them out in turn, so that a late event or packet for a destroyed object is unlikely to
/// find a new one under the same number.
#[doc(alias("mlx4_bitmap", "mthca_alloc"))]
pub struct Ids(Arc<Mutex<Pool>>);

struct Pool {
    first: u32,
    taken: BitmapVec,
    free: usize,
    next: usize,
}

impl Ids {
    /// Fails with `EINVAL` if `range` is empty.
    pub fn new(range: Range<u32>) -> Result<Self> {
        if range.is_empty() {
            return Err(EINVAL);
        }
        let pool = Pool {
            first: range.start,
            taken: BitmapVec::new(range.len(), GFP_KERNEL)?,
            free: range.len(),
            next: 0,
        };
        let pool = new_mutex!(pool, "ib_mellanox::ids");
        Ok(Self(Arc::pin_init(pool, GFP_KERNEL)?))
    }

    /// Takes the next free number, or fails with `ENOMEM`.
    pub fn take(&self) -> Result<Id> {
        self.take_leaving(0)
    }

    /// The same, but it fails unless `reserve` numbers stay free for others.
    pub fn take_leaving(&self, reserve: usize) -> Result<Id> {
        let pool = &mut *self.0.lock();
        if pool.free <= reserve {
            return Err(ENOMEM);
        }
        let found = pool.taken.next_zero_bit(pool.next);
        let bit = found.or_else(|| pool.taken.next_zero_bit(0));
        let bit = bit.ok_or(ENOMEM)?;
        pool.next = if bit + 1 < pool.taken.len() {
            bit + 1
        } else {
            0
        };
        Ok(self.mark(pool, bit))
    }

    /// Takes the lowest free number instead, or fails with `ENOMEM`.
    pub fn take_lowest(&self) -> Result<Id> {
        let pool = &mut *self.0.lock();
        let bit = pool.taken.next_zero_bit(0).ok_or(ENOMEM)?;
        Ok(self.mark(pool, bit))
    }

    /// Takes `number`. Fails with `EBUSY` if it is taken, and `EINVAL` outside the range.
    pub fn take_exactly(&self, number: u32) -> Result<Id> {
        let pool = &mut *self.0.lock();
        let bit = number.checked_sub(pool.first).ok_or(EINVAL)? as usize;
        if bit >= pool.taken.len() {
            return Err(EINVAL);
        }
        if pool.taken.next_zero_bit(bit) != Some(bit) {
            return Err(EBUSY);
        }
        Ok(self.mark(pool, bit))
    }

    fn mark(&self, pool: &mut Pool, bit: usize) -> Id {
        pool.taken.set_bit(bit);
        pool.free -= 1;
        Id {
            number: pool.first + bit as u32,
            pool: self.0.clone(),
        }
    }
}

/// A number that is taken until this is dropped.
pub struct Id {
    number: u32,
    pool: Arc<Mutex<Pool>>,
}

impl Id {
    /// The number.
    pub fn get(&self) -> u32 {
        self.number
    }
}

/// A protection domain is only a number.
impl PdOps for Id {
    fn number(&self) -> u32 {
        self.number
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        let pool = &mut *self.pool.lock();
        pool.taken.clear_bit((self.number - pool.first) as usize);
        pool.free += 1;
    }
}
