// SPDX-License-Identifier: GPL-2.0

//! The sends of an ordinary datagram QP.

#![allow(unsafe_code)]

use super::send::{units_for_inline, write_inline, SendQueue};
use ib_core::{
    driver::{RawSend, SendRing},
    verbs::Offload,
};
use ib_mellanox::{
    flag,
    qp::work::{Destination, Head, Unit},
    ring::{copy_into, overlay},
};
use kernel::prelude::*;

const OPCODE_SEGMENT: u32 = 0x0e;
/// Beside that opcode: the header reaches into another chunk.
const LONG_HEADER: u32 = 1 << 6;
const SHORT_HEADER_UNITS: usize = 4;

/// The room for the header of a segmented send. A longer one fits if there are fewer segments.
const HEADER_ROOM: usize = 128;

/// The size of a request without its segments.
pub(super) fn overhead(can_segment: bool) -> usize {
    size_of::<Unit>() + size_of::<Destination>() + flag(can_segment, HEADER_ROOM)
}

pub(crate) struct DatagramRing(pub(crate) SendQueue);

impl DatagramRing {
    /// `None` means that the request is larger than its slot, which has then not been touched.
    #[inline]
    fn write(&self, send: &RawSend<'_>) -> Option<Head> {
        let (queue, request) = (&self.0, send.request);
        let (destination, rest) = overlay::<Destination, _>(queue.body())?;
        let (opcode, used) = match request.offload {
            Offload::Segment { mss } => {
                let (opcode, used) = self.write_segmented(rest, send, mss)?;
                (Some(opcode), used)
            }
            _ => {
                queue.write_segments(rest.get(..send.segments.len())?, send.segments);
                (None, send.segments.len())
            }
        };
        copy_into(&destination.vector, 0, &send.vector.0)?;
        destination.write_qp(request);
        let mut head = Head::new(request, Destination::UNITS.wrapping_add(used));
        head.opcode = opcode.unwrap_or(head.opcode);
        Some(head)
    }

    /// Returns the opcode, and how many units it has used.
    #[inline(never)]
    fn write_segmented(
        &self,
        units: &[Unit],
        send: &RawSend<'_>,
        mss: u16,
    ) -> Option<(u32, usize)> {
        let header_units = units_for_inline(send.header.len());
        let used = header_units + send.segments.len();
        let (header, data) = units.get(..used)?.split_at_checked(header_units)?;
        self.0.write_segments(data, send.segments);
        let sizes = (u32::from(mss) << 16) | send.header.len() as u32;
        write_inline(header, sizes, send.header)?;
        let is_long = header_units > SHORT_HEADER_UNITS;
        Some((OPCODE_SEGMENT | flag(is_long, LONG_HEADER), used))
    }
}

impl SendRing for DatagramRing {
    unsafe fn post(&mut self, send: &RawSend<'_>) -> Result {
        let head = self.write(send).ok_or(EINVAL)?;
        self.0.publish(head, send.request.signalled);
        Ok(())
    }

    fn ring_doorbell(&mut self) {
        self.0.ring_doorbell();
    }

    fn reset(&mut self) {
        self.0.reset();
    }
}
