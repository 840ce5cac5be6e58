// SPDX-License-Identifier: GPL-2.0

//! Buffers that carry their own completion, so that a poll can put them straight among those that
//! are to be posted again.

use ib_core::verbs::{OwnedCq, WorkCompletion};
use kernel::prelude::*;
use kernel_ext::dma::{Mapped, Tagged};

/// A buffer, and what the card last said of it.
pub(crate) type RxBuffer<B> = Tagged<B, WorkCompletion>;

/// Sleeps.
pub(super) fn new_buffer<B>(buffer: B) -> Result<KBox<RxBuffer<B>>> {
    let tag = WorkCompletion::default();
    Ok(KBox::new(Tagged { buffer, tag }, GFP_KERNEL)?)
}

/// Appends up to `budget` buffers to `unposted`, which has the capacity, and returns how many.
/// After each `batch` or less, `take` gets the vector and the index of the first new buffer.
///
/// What arrives while a batch is taken would raise an interrupt at once, so it looks again. After
/// a lone packet that is not worth it.
#[inline]
pub(super) fn in_batches<B: Mapped>(
    cq: &OwnedCq<RxBuffer<B>>,
    unposted: &mut KVec<KBox<RxBuffer<B>>>,
    budget: usize,
    batch: usize,
    mut take: impl FnMut(&mut KVec<KBox<RxBuffer<B>>>, usize),
) -> usize {
    let mut left = budget;
    loop {
        let older = unposted.len();
        let count = cq.poll_map(unposted, left.min(batch), |mut buffer, wc| {
            buffer.tag = *wc;
            buffer
        });
        take(unposted, older);
        left -= count;
        if count < 2 || left == 0 {
            return budget - left;
        }
    }
}
