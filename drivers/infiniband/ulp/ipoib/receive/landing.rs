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

/// Appends up to `budget` buffers to `unposted`, which has the capacity, and lends those.
#[inline(always)]
pub(super) fn poll<'a, B: Mapped>(
    cq: &Cq<Landing<B>>,
    unposted: &'a mut KVec<Landing<B>>,
    budget: usize,
) -> &'a mut [Landing<B>] {
    let older = unposted.len();
    cq.poll_map(unposted, budget, |mut landing, work| {
        landing.tag = *work;
        landing
    });
    &mut unposted[older..]
}
