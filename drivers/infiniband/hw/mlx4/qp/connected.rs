// SPDX-License-Identifier: GPL-2.0

//! The requests of a connected QP.

#![allow(unsafe_code)]

use super::send::SendQueue;
use ib_core::{
    driver::SendRing,
    verbs::{Operation, Transfer},
};
use ib_mellanox::qp::work::write_transfer;
use kernel::prelude::*;
use kernel_ext::dma::Segment;

pub(crate) struct ConnectedRing(pub(crate) SendQueue);

impl ConnectedRing {
    /// What comes before the segments lies in the first chunk, and so may be written in any order.
    #[inline(always)]
    fn write(&mut self, transfer: &Transfer, segments: &[Segment]) -> Result {
        let (head, units) =
            write_transfer(self.0.body(), transfer, segments.len()).ok_or(EINVAL)?;
        self.0.write_segments(units, segments);
        self.0.publish(head, transfer.signalled);
        Ok(())
    }

    #[inline(never)]
    fn write_any(&mut self, transfer: &Transfer, segments: &[Segment]) -> Result {
        self.write(transfer, segments)
    }
}

impl SendRing for ConnectedRing {
    /// A plain send gets code of its own, which is much the shorter.
    unsafe fn post_transfer(&mut self, transfer: &Transfer, segments: &[Segment]) -> Result {
        match transfer.operation {
            Operation::Send { immediate: None } => self.write(transfer, segments),
            _ => self.write_any(transfer, segments),
        }
    }

    fn ring_doorbell(&mut self) {
        self.0.ring_doorbell();
    }

    fn reset(&mut self) {
        self.0.reset();
    }
}
