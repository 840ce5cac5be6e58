// SPDX-License-Identifier: GPL-2.0

//! A send queue. The card learns of a request's opcode and size from the link before it, and for
//! the first of a chain from the doorbell too.

#![allow(unsafe_code)]

use super::{
    link::{Link, Slots, LOW_BITS},
    QpParts,
};
use ib_core::{
    driver::{AddressVector, RawSend, SendRing},
    verbs::Transfer,
};
use ib_mellanox::{
    flag,
    qp::{
        special::{Special, CRC},
        work::{write_transfer, Destination, Head, Unit, FENCE, INLINE},
    },
    ring::{copy_into, overlay, Byte, Record},
    Uar,
};
use ib_wire::packet::MAX_HEADERS_LEN;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::{write_barrier, Segment};

const DOORBELL: usize = 0x10;
const DOORBELL_FENCE: u32 = 1 << 5;

const SIGNALLED: u32 = 1 << 3;
/// A flag that every request has whose headers the card builds.
const ORDINARY: u32 = 1 << 0;

/// What the headers of QP1 give as their lane, whatever their service level.
const DATA_LANE: u8 = 0;

/// The requests that one doorbell announces.
pub(crate) struct Chain {
    /// The counter of the first.
    pub(crate) first: u32,
    /// Its address.
    pub(crate) address: u32,
    pub(crate) len: u32,
}

/// Where the modes differ in sending.
pub(crate) trait SendMode: Send + 'static {
    /// The most requests that one doorbell may announce.
    const MAX_CHAIN: Option<u32>;

    /// Writes what [`Mode::create_ah`](crate::mode::Mode::create_ah) has made, for a QP with `key`.
    fn write_vector(destination: &Destination, vector: &AddressVector, key: u32);

    /// Makes the request of `link` the last, and returns the flags of the link that leads to it.
    fn end_chain_at(link: &Link, is_first: bool) -> u32;

    /// Gets ready for a doorbell, and returns its first word without the low bits.
    fn announce(&self, chain: Chain) -> u32;

    /// Returns to the state after creation.
    fn reset(&self) {}
}

struct SendQueue<M> {
    slots: Slots,
    posted: u32,
    /// How many of those the card has not been told of, and the opcode and size of the first.
    waiting: u32,
    first: (u32, u32),
    key: u32,
    qp_word: u32,
    uar: Arc<Uar>,
    mode: M,
}

impl<M: SendMode> SendQueue<M> {
    #[inline]
    fn write_segments(&self, units: &[Unit], segments: &[Segment]) {
        for (unit, &segment) in units.iter().zip(segments) {
            unit.write(self.key, segment);
        }
    }

    /// Links the next slot in, once its body has been written.
    #[inline]
    fn publish(&mut self, head: Head, is_signalled: bool) {
        if Some(self.waiting) == M::MAX_CHAIN {
            self.ring_doorbell();
        }
        let link = self.slots.link(self.posted);
        let dependency = M::end_chain_at(link, self.waiting == 0);
        link.flags.set(head.flags | flag(is_signalled, SIGNALLED));
        link.operand.set(head.operand);

        let previous = self.slots.link(self.posted.wrapping_sub(1));
        (previous.next).set(self.slots.address(self.posted) | head.opcode);
        write_barrier();
        previous.size.set(dependency | head.size);

        if self.waiting == 0 {
            self.first = (head.opcode, head.size);
        }
        self.posted = self.posted.wrapping_add(1);
        self.waiting = self.waiting.wrapping_add(1);
    }

    #[inline]
    fn ring_doorbell(&mut self) {
        let (len, (opcode, size)) = (core::mem::take(&mut self.waiting), self.first);
        let first = self.posted.wrapping_sub(len);
        let address = self.slots.address(first);
        let place = self.mode.announce(Chain {
            first,
            address,
            len,
        });
        let high = place | flag(size & FENCE != 0, DOORBELL_FENCE) | opcode;
        (self.uar).write_pair::<DOORBELL>(high, self.qp_word | (size & LOW_BITS));
    }

    fn reset(&mut self) {
        (self.posted, self.waiting) = (0, 0);
        self.mode.reset();
    }
}

/// What a kind of datagram QP writes behind a request's link.
trait Body: Send + 'static {
    /// `None` means that the request cannot be sent.
    fn write<M: SendMode>(&self, queue: &SendQueue<M>, send: &RawSend<'_>) -> Option<Head>;
}

struct Datagrams;

impl Body for Datagrams {
    #[inline]
    fn write<M: SendMode>(&self, queue: &SendQueue<M>, send: &RawSend<'_>) -> Option<Head> {
        let (destination, rest) = overlay::<Destination, _>(queue.slots.request(queue.posted).1)?;
        queue.write_segments(rest.get(..send.segments.len())?, send.segments);
        M::write_vector(destination, send.vector, queue.key);
        destination.write_qp(send.request);
        let mut head = Head::new(
            send.request,
            Destination::UNITS.wrapping_add(send.segments.len()),
        );
        head.flags |= ORDINARY;
        Some(head)
    }
}

/// QP0 and QP1, whose first segment is the packet's headers.
struct Packets {
    special: Arc<Special>,
    /// One for each slot, so a power of two.
    headers: KVVec<Record<[Byte; MAX_HEADERS_LEN]>>,
}

impl Body for Packets {
    fn write<M: SendMode>(&self, queue: &SendQueue<M>, send: &RawSend<'_>) -> Option<Head> {
        let units = (queue.slots.request(queue.posted).1).get(..send.segments.len() + 2)?;
        let [for_headers, for_data @ .., for_crc] = units else {
            return None;
        };
        let envelope = self.special.envelope(send, DATA_LANE)?;
        let bytes = envelope.headers.as_bytes();
        let room = &self.headers[queue.posted as usize & (self.headers.len() - 1)];
        copy_into(&**room, 0, bytes)?;

        let (address, len) = (room.address(), bytes.len() as u32);
        for_headers.write(queue.key, Segment { address, len });
        queue.write_segments(for_data, send.segments);
        for_crc.len.set(INLINE | CRC.len() as u32);
        for_crc.key.set(u32::from_be_bytes(CRC));
        Some(envelope.head(send, units.len()))
    }
}

struct Sender<M, B>(SendQueue<M>, B);

impl<M: SendMode, B: Body> SendRing for Sender<M, B> {
    unsafe fn post(&mut self, send: &RawSend<'_>) -> Result {
        let head = self.1.write(&self.0, send).ok_or(EINVAL)?;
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

struct Connected<M>(SendQueue<M>);

impl<M: SendMode> SendRing for Connected<M> {
    unsafe fn post_transfer(&mut self, transfer: &Transfer, segments: &[Segment]) -> Result {
        let body = self.0.slots.request(self.0.posted).1;
        let (mut head, units) = write_transfer(body, transfer, segments.len()).ok_or(EINVAL)?;
        self.0.write_segments(units, segments);
        head.flags |= ORDINARY;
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

/// Makes the send ring of any kind of QP.
pub(crate) fn ring(parts: &QpParts, mode: impl SendMode) -> Result<KBox<dyn SendRing>> {
    let (memory, geometry) = (&parts.memory, &parts.geometry);
    let queue = SendQueue {
        slots: Slots::new(memory, geometry.send, geometry.send_len)?,
        posted: 0,
        waiting: 0,
        first: (0, 0),
        key: parts.key,
        qp_word: parts.qp_word(),
        uar: parts.uar.clone(),
        mode,
    };
    queue.slots.link_in_a_circle(0, 0);
    if parts.kind.is_connected() {
        return Ok(KBox::new(Connected(queue), GFP_KERNEL)?);
    }
    let Some(special) = parts.special.clone() else {
        return Ok(KBox::new(Sender(queue, Datagrams), GFP_KERNEL)?);
    };

    let (shape, mut headers) = (geometry.headers, KVVec::new());
    for offset in (shape.start..shape.end()).step_by(shape.stride) {
        headers.push(Record::new(memory, offset)?, GFP_KERNEL)?;
    }
    let packets = Packets { special, headers };
    Ok(KBox::new(Sender(queue, packets), GFP_KERNEL)?)
}
