// SPDX-License-Identifier: GPL-2.0

//! Buffers that carry their own completion, so that a poll can put them straight among those that
//! are to be posted again.

use ib_core::verbs::{Cq, WorkCompletion};
use kernel::prelude::*;
use kernel_ext::dma::{Mapped, Tagged};

/// A buffer, and what the card last said of it.
pub(crate) type Landing<B> = KBox<Tagged<B, WorkCompletion>>;

/// Sleeps.
pub(super) fn new<B>(buffer: B) -> Result<Landing<B>> {
    let tag = WorkCompletion::default();
    Ok(KBox::new(Tagged { buffer, tag }, GFP_KERNEL)?)
}

/// Appends up to `budget` buffers to `unposted`, which has the capacity, and returns how many.
/// After each `batch` or less, `take` gets the vector and the index of the first new buffer.
///
/// What arrives while a batch is taken would raise an interrupt at once, so it looks again. After
/// a lone packet that is not worth it.
#[inline(always)]
pub(super) fn poll<B: Mapped>(
    cq: &Cq<Landing<B>>,
    unposted: &mut KVec<Landing<B>>,
    budget: usize,
    batch: usize,
    mut take: impl FnMut(&mut KVec<Landing<B>>, usize),
) -> usize {
    let mut left = budget;
    loop {
        let older = unposted.len();
        let count = cq.poll_map(unposted, left.min(batch), |mut landing, work| {
            landing.tag = *work;
            landing
        });
        take(unposted, older);
        left = left.wrapping_sub(count);
        if count < 2 || left == 0 {
            return budget.wrapping_sub(left);
        }
    }
}
