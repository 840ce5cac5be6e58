// SPDX-License-Identifier: GPL-2.0

//! The sends of an ordinary datagram QP.

#![allow(unsafe_code)]

use super::{
    geometry::PREFETCH_CHUNK,
    send::{units_for_inline, write_inline, SendQueue, UNITS_PER_CHUNK},
};
use ib_core::{
    driver::{AddressVector, RawSend, SendRing},
    verbs::{Offload, UdSend},
};
use ib_mellanox::{
    flag,
    qp::work::{Destination, Head, Unit, INLINE},
    ring::{copy_into, overlay},
};
use kernel::prelude::*;

const OPCODE_SEGMENT: u32 = 0x0e;
/// Beside that opcode: the header reaches into another chunk.
const LONG_HEADER: u32 = 1 << 6;
const SHORT_HEADER_UNITS: usize = 4;

/// The room for the header of a segmented send. A longer one fits if there are fewer segments.
const HEADER_ROOM: usize = 128;

/// Inline bytes must not cross into another chunk, and each part starts with its length.
const INLINE_PER_CHUNK: usize = PREFETCH_CHUNK - size_of::<u32>();
pub(crate) const MAX_INLINE_LEN: u32 = 2 * INLINE_PER_CHUNK as u32;

static_assert!(size_of::<Unit>() + size_of::<Destination>() == PREFETCH_CHUNK);

/// The size of a request without its segments.
pub(super) fn overhead(can_segment: bool) -> usize {
    PREFETCH_CHUNK + flag(can_segment, HEADER_ROOM)
}

/// The room for a request with `len` bytes inline, or 0 if there are none.
pub(super) fn inline_request_len(len: u32) -> usize {
    let chunks = 1 + (len as usize).div_ceil(INLINE_PER_CHUNK);
    flag(len > 0, chunks * PREFETCH_CHUNK)
}

pub(crate) struct DatagramRing(pub(crate) SendQueue);

impl DatagramRing {
    /// Says where the next request goes, and returns the units that follow. That is all in the
    /// first chunk, so it does no harm if no request comes of it.
    #[inline(always)]
    fn address(&self, request: &UdSend<'_>, vector: &AddressVector) -> Option<&[Unit]> {
        let (destination, rest) = overlay::<Destination, _>(self.0.body())?;
        copy_into(&destination.vector, 0, &vector.0)?;
        destination.write_qp(request);
        Some(rest)
    }

    #[inline(always)]
    fn post_segmented(&mut self, send: &RawSend<'_>, mss: u16) -> Option<()> {
        let (request, header_units) = (send.request, units_for_inline(send.header.len()));
        let units = self.address(request, send.vector)?;
        let data = units.get(header_units..)?.get(..send.segments.len())?;
        self.0.write_segments(data, send.segments);
        let head = Head {
            opcode: OPCODE_SEGMENT | flag(header_units > SHORT_HEADER_UNITS, LONG_HEADER),
            ..head(request, header_units.wrapping_add(data.len()))
        };
        self.0.publish_with(head, request.signalled, |queue| {
            let sizes = (u32::from(mss) << 16) | send.header.len() as u32;
            write_inline(queue.body().get(Destination::UNITS..)?, sizes, send.header)
        })
    }

    #[inline(always)]
    fn post_whole(&mut self, send: &RawSend<'_>) -> Option<()> {
        let data = (self.address(send.request, send.vector)?).get(..send.segments.len())?;
        self.0.write_segments(data, send.segments);
        (self.0).publish(head(send.request, data.len()), send.request.signalled);
        Some(())
    }
}

#[inline(always)]
fn head(request: &UdSend<'_>, payload_units: usize) -> Head {
    Head::new(request, Destination::UNITS.wrapping_add(payload_units))
}

/// Writes up to [`MAX_INLINE_LEN`] bytes from the back. `None` means that they do not fit.
#[inline(always)]
fn write_bytes(units: &[Unit], bytes: &[u8]) -> Option<()> {
    let write = |units, part: &[u8]| write_inline(units, INLINE | part.len() as u32, part);
    match bytes.split_first_chunk::<INLINE_PER_CHUNK>() {
        Some((first, second @ [_, ..])) => {
            let (for_first, for_second) =
                units.get(..2 * UNITS_PER_CHUNK)?.split_at(UNITS_PER_CHUNK);
            write(for_second, second)?;
            write(for_first, first)
        }
        _ => write(units, bytes),
    }
}

impl SendRing for DatagramRing {
    unsafe fn post(&mut self, send: &RawSend<'_>) -> Result {
        match send.request.offload {
            Offload::Segment { mss } => self.post_segmented(send, mss),
            _ => self.post_whole(send),
        }
        .ok_or(EINVAL)
    }

    unsafe fn post_inline(
        &mut self,
        request: &UdSend<'_>,
        vector: &AddressVector,
        bytes: &[u8],
    ) -> Result {
        self.address(request, vector).ok_or(EINVAL)?;
        let second_length = flag(bytes.len() > INLINE_PER_CHUNK, size_of::<u32>());
        let head = head(request, units_for_inline(bytes.len() + second_length));
        let finish =
            |queue: &SendQueue| write_bytes(queue.body().get(Destination::UNITS..)?, bytes);
        (self.0.publish_with(head, request.signalled, finish)).ok_or(EINVAL)
    }

    fn ring_doorbell(&mut self) {
        self.0.ring_doorbell();
    }

    fn reset(&mut self) {
        self.0.reset();
    }
}
