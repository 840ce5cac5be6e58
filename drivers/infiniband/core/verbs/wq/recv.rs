// SPDX-License-Identifier: GPL-2.0

//! A QP's own receive queue (RQ).

use super::{fifo::Fifo, WqState};
use crate::driver::RecvRing;
use kernel::prelude::*;

pub(in crate::verbs) struct RecvQueue {
    /// Gone once the QP has been destroyed.
    pub(super) ring: Option<KBox<dyn RecvRing>>,
    pub(super) state: WqState,
    pub(in crate::verbs) wr_ids: Fifo<u64>,
}

impl RecvQueue {
    pub(super) fn new(ring: Option<KBox<dyn RecvRing>>, depth: u32) -> Result<Self> {
        Ok(Self {
            ring,
            state: WqState::Closed,
            wr_ids: Fifo::new(depth)?,
        })
    }

    /// Starts afresh, once the QP has been reset and its requests taken back.
    pub(super) fn rewind(&mut self) {
        self.ring.iter_mut().for_each(|ring| ring.reset());
        self.wr_ids.rewind();
        self.state = WqState::Closed;
    }

    pub(super) fn close(&mut self, has_let_go: bool) -> Option<KBox<dyn RecvRing>> {
        if !has_let_go {
            self.wr_ids.rewind();
        }
        self.ring.take()
    }
}
