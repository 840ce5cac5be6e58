// SPDX-License-Identifier: GPL-2.0

//! The requests of a connected QP.

#![allow(unsafe_code)]

use super::send::SendQueue;
use ib_core::{driver::SendRing, verbs::Transfer};
use ib_mellanox::qp::work::write_transfer;
use kernel::prelude::*;
use kernel_ext::dma::Segment;

pub(crate) struct ConnectedRing(pub(crate) SendQueue);

impl SendRing for ConnectedRing {
    /// What comes before the segments lies in the first chunk, and so may be written in any order.
    unsafe fn post_transfer(&mut self, transfer: &Transfer, segments: &[Segment]) -> Result {
        let (head, units) =
            write_transfer(self.0.body(), transfer, segments.len()).ok_or(EINVAL)?;
        self.0.write_segments(units, segments);
        self.0.publish(head, transfer.signalled);
        Ok(())
    }

    fn ring_doorbell(&mut self) {
        self.0.ring_doorbell();
    }

    fn reset(&mut self) {
        self.0.reset();
    }
}
