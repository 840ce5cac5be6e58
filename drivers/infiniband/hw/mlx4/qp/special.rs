// SPDX-License-Identifier: GPL-2.0

//! The sends of QP0 and QP1, which carry their packet's headers inline.

#![allow(unsafe_code)]

use super::{
    geometry::PREFETCH_CHUNK,
    send::{units_for_inline, write_inline, SendQueue},
};
use crate::port::Sl2Vl;
use ib_core::driver::{RawSend, SendRing};
use ib_mellanox::{
    flag,
    qp::{
        special::{Special, CRC},
        work::{Head, Unit, INLINE},
    },
};
use ib_wire::packet::MAX_HEADERS_LEN;
use kernel::{prelude::*, sync::Arc};

/// Inline bytes must not cross into another chunk, and this many fit in the first.
const FIRST_PART: usize = PREFETCH_CHUNK - size_of::<Unit>() - size_of::<u32>();

/// The size of a request without its segments.
pub(super) const OVERHEAD: usize = PREFETCH_CHUNK
    + size_of::<Unit>()
        * (units_for_inline(MAX_HEADERS_LEN - FIRST_PART) + units_for_inline(CRC.len()));

pub(crate) struct SpecialRing {
    queue: SendQueue,
    special: Arc<Special>,
    lanes: Arc<Sl2Vl>,
}

impl SpecialRing {
    pub(crate) fn new(queue: SendQueue, special: &Arc<Special>, lanes: &Arc<Sl2Vl>) -> Self {
        Self {
            queue,
            special: special.clone(),
            lanes: lanes.clone(),
        }
    }

    /// `None` means that the request cannot be sent, and that its slot has not been touched.
    fn write(&self, send: &RawSend<'_>) -> Option<Head> {
        let attr = send.route?.attr;
        let envelope = (self.special).envelope(send, self.lanes.get(attr.port, attr.sl))?;
        let headers = envelope.headers.as_bytes();
        let (first, second) = headers.split_at(headers.len().min(FIRST_PART));

        let body = self.queue.body();
        let (for_first, rest) = body.split_at_checked(units_for_inline(first.len()))?;
        let second_units = flag(!second.is_empty(), units_for_inline(second.len()));
        let (for_second, rest) = rest.split_at_checked(second_units)?;
        let (for_data, rest) = rest.split_at_checked(send.segments.len())?;
        let (for_crc, unused) = rest.split_at_checked(units_for_inline(CRC.len()))?;

        let inline = |units, bytes: &[u8]| write_inline(units, INLINE | bytes.len() as u32, bytes);
        inline(for_crc, &CRC)?;
        self.queue.write_segments(for_data, send.segments);
        if !second.is_empty() {
            inline(for_second, second)?;
        }
        inline(for_first, first)?;
        Some(envelope.head(send, body.len() - unused.len()))
    }
}

impl SendRing for SpecialRing {
    unsafe fn post(&mut self, send: &RawSend<'_>) -> Result {
        let head = self.write(send).ok_or(EINVAL)?;
        self.queue.publish(head, send.request.signalled);
        Ok(())
    }

    fn ring_doorbell(&mut self) {
        self.queue.ring_doorbell();
    }

    fn reset(&mut self) {
        self.queue.reset();
    }
}
