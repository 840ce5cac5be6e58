// SPDX-License-Identifier: GPL-2.0

//! The address handles that the card may still read for one send queue.

use super::{fifo::Fifo, send::SendWqe};
use crate::verbs::Ah;
use core::mem;
use kernel::prelude::*;

/// Sends complete in order, so a run of them with one handle holds it once.
pub(super) struct HeldAhs {
    /// The handle of the newest send, while any is outstanding.
    newest: Option<Ah>,
    /// Each with the number of the send that follows its run.
    older: Fifo<Option<(u32, Ah)>>,
}

impl HeldAhs {
    /// For a queue of up to `depth` datagrams.
    pub(super) fn new(depth: u32) -> Result<Self> {
        Ok(Self {
            newest: None,
            older: Fifo::new(depth)?,
        })
    }

    /// Holds `ah` for the send that is about to join `wqes`.
    #[inline]
    pub(super) fn hold(&mut self, ah: &Ah, wqes: &Fifo<SendWqe>) {
        if self.newest.as_ref() != Some(ah) {
            self.start_run(ah, wqes.head);
        }
    }

    fn start_run(&mut self, ah: &Ah, first: u32) {
        if let Some(previous) = self.newest.replace(ah.clone()) {
            self.older.push(Some((first, previous)));
        }
    }

    /// Lets go of the handles that none of `wqes` needs. It must follow the removal of sends,
    /// before another is posted.
    #[inline]
    pub(super) fn release(&mut self, wqes: &Fifo<SendWqe>) {
        while matches!(self.older.oldest(), Some(&Some((end, _))) if !wqes.has_any_before(end)) {
            self.older.pop();
        }
        if wqes.len() == 0 {
            self.newest = None;
        }
    }

    /// For a card that could not be stopped, and may fetch an address vector at any time.
    pub(super) fn leak(&mut self) {
        mem::forget(self.newest.take());
        core::iter::from_fn(|| self.older.pop()).for_each(mem::forget);
    }
}
