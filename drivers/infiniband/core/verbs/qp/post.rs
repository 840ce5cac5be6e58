// SPDX-License-Identifier: GPL-2.0

//! Posting: where a buffer passes from the CPU to the card.

#![allow(unsafe_code)]

use super::{Qp, QpKind};
use crate::{
    driver::{RawSend, SpecialRoute},
    verbs::{
        ah::Address,
        cq::work_queues::{RecvQueue, SendQueue},
        Ah, Posted,
    },
};
use core::{mem::MaybeUninit, slice};
use ib_wire::{Qkey, Qpn};
use kernel::prelude::*;
use kernel_ext::dma::{Segment, Sink, Source};

/// The most receives that are given to the driver in one call.
const RECV_BATCH: usize = 32;

/// Where and how a datagram is sent.
pub struct UdSend<'a> {
    /// The destination, of the QP's own protection domain.
    pub ah: &'a Ah,
    /// The destination's QP.
    pub remote_qpn: Qpn,
    /// That QP's key. With the top bit set, it stands for the sending QP's own.
    pub qkey: Qkey,
    /// On QP0 and QP1, the entry of the P_Key table to send with. Other QPs use their own.
    pub pkey_index: u16,
    /// Whether success makes a completion. Without one, the payload comes back with a later send's.
    pub signalled: bool,
    /// Whether the receiver's CQ raises an event when it is armed for solicited ones.
    pub solicited: bool,
    /// Whether it waits for the QP's earlier reads and atomics.
    pub fenced: bool,
    /// Bytes for the receiver's completion, in wire order. A segmented send cannot have them.
    pub immediate: Option<[u8; 4]>,
    /// What the card does to an IPoIB payload.
    pub offload: Offload,
}

impl<'a> UdSend<'a> {
    /// A signalled send with no options.
    #[inline]
    pub fn new(ah: &'a Ah, remote_qpn: Qpn, qkey: Qkey) -> Self {
        Self {
            ah,
            remote_qpn,
            qkey,
            pkey_index: 0,
            signalled: true,
            solicited: false,
            fenced: false,
            immediate: None,
            offload: Offload::None,
        }
    }
}

/// Work that the card does on an IPoIB payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offload {
    /// Nothing.
    None,
    /// It fills in the IP and the TCP or UDP checksums.
    Checksum,
    /// It sends each `mss` bytes behind a copy of the payload's [`Source::header`], with lengths,
    /// sequence numbers and checksums put right.
    Segment {
        /// The most bytes behind each header.
        mss: u16,
    },
}

/// When the card is told of a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doorbell {
    /// At once, with all that was posted before it.
    Now,
    /// With a later send, by [`Qp::ring_doorbell`], or when the queue is full or refuses a send.
    Later,
}

/// A send that was not posted.
pub struct Rejected<T> {
    /// Why: `ENOMEM` for a full queue, `ENODEV` for a device that is gone, else mostly `EINVAL`.
    pub error: Error,
    /// The payload.
    pub payload: T,
}

impl<T> From<Rejected<T>> for Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}

impl<S: Posted, R: Posted> Qp<S, R> {
    /// Gives the driver a send.
    ///
    /// # Safety
    ///
    /// On success the caller must call [`SendQueue::keep`] with the send's handle before it
    /// unlocks, and the card must be able to read `segments` until `queue` gives that request up.
    #[inline(always)]
    pub(super) unsafe fn write_send(
        &self,
        queue: &mut SendQueue<S>,
        send: &UdSend<'_>,
        header: &[u8],
        segments: &[Segment],
    ) -> Result {
        let address = &*send.ah.0;
        let can_offload = match send.offload {
            Offload::None => header.is_empty(),
            Offload::Checksum => {
                header.is_empty() && self.device().attr().features.checksum_offload
            }
            Offload::Segment { mss } => {
                !header.is_empty()
                    && mss > 0
                    && send.immediate.is_none()
                    && self.spec.options.segmentation_offload
            }
        };
        if !can_offload || segments.len() > self.spec.send.segments as usize {
            return Err(EINVAL);
        }
        self.check_datagram(queue, send)?;
        let special;
        let route = match self.spec.kind {
            QpKind::Datagram => None,
            _ => {
                special = self.special_route(address, send.pkey_index)?;
                Some(&special)
            }
        };

        let raw = RawSend {
            request: send,
            vector: &address.vector,
            route,
            header,
            segments,
        };
        // SAFETY: The queue has room. Our caller keeps the segments and the handle for as long as
        // `queue` keeps the request: until a completion or a reset, and otherwise for ever.
        unsafe { queue.ring.post(&raw) }
    }

    #[inline]
    fn check_datagram(&self, queue: &SendQueue<S>, send: &UdSend<'_>) -> Result {
        if !queue.is_open || !send.ah.0.is_sibling_of(&self.parent) {
            Err(EINVAL)
        } else if queue.requests.room() == 0 {
            Err(ENOMEM)
        } else {
            Ok(())
        }
    }

    /// Fails unless this is QP0 or QP1 of the handle's port.
    #[cold]
    fn special_route<'a>(&self, address: &'a Address, pkey_index: u16) -> Result<SpecialRoute<'a>> {
        let port = address.attr.port;
        if self.spec.kind.special_port() != Some(port) {
            return Err(EINVAL);
        }
        Ok(SpecialRoute {
            attr: &address.attr,
            source_gid: address.source_gid,
            pkey: self.device().port(port)?.pkey(pkey_index)?,
        })
    }

    /// Has `write` give the driver a request for `payload`, and keeps the payload if it has. It
    /// returns the request's address handle, and whether it is signalled.
    #[inline(always)]
    fn keep_if<'a>(
        &self,
        mut payload: S,
        doorbell: Doorbell,
        write: impl FnOnce(&mut SendQueue<S>, &mut S) -> Result<(Option<&'a Ah>, bool)>,
    ) -> Result<u32, Rejected<S>> {
        let mut queues = self.shared.send_cq.lock();
        let Some(queue) = queues.sends.get_mut(&self.number()) else {
            let error = ENODEV;
            return Err(Rejected { error, payload });
        };
        match write(queue, &mut payload) {
            Ok((ah, is_signalled)) => Ok(queue.keep(payload, ah, is_signalled, doorbell)),
            Err(error) => {
                queue.settle_doorbell();
                Err(Rejected { error, payload })
            }
        }
    }

    /// Queues a datagram that is copied into the request, and returns how many more the queue
    /// takes. `token` only stands for it, and comes back as a payload would. Any context.
    ///
    /// Fails with `EINVAL` for no bytes, or more than [`super::QpOptions::inline_len`].
    #[inline(always)]
    pub fn post_inline(
        &self,
        send: &UdSend<'_>,
        bytes: &[u8],
        token: S,
        doorbell: Doorbell,
    ) -> Result<u32, Rejected<S>> {
        self.keep_if(
            token,
            doorbell,
            #[inline(always)]
            |queue, _| {
                let can_offload = match send.offload {
                    Offload::None => true,
                    Offload::Checksum => self.device().attr().features.checksum_offload,
                    Offload::Segment { .. } => false,
                };
                if !can_offload
                    || !(1..=self.spec.options.inline_len as usize).contains(&bytes.len())
                {
                    return Err(EINVAL);
                }
                self.check_datagram(queue, send)?;
                // SAFETY: The queue has room, and on success `keep_if` gives it the handle.
                unsafe { queue.ring.post_inline(send, &send.ah.0.vector, bytes) }?;
                Ok((Some(send.ah), send.signalled))
            },
        )
    }

    /// Lets `fill` post receives, and announces them whether or not it fails.
    #[inline]
    pub(super) fn fill_recv_queue(&self, fill: impl FnOnce(&mut RecvQueue<R>) -> Result) -> Result {
        let mut queues = self.shared.recv_cq.lock();
        let missing = if self.spec.recv.depth == 0 {
            EINVAL
        } else {
            ENODEV
        };
        let queue = queues.recvs.get_mut(&self.number()).ok_or(missing)?;
        if !queue.is_open {
            return Err(EINVAL);
        }
        let before = queue.requests.len();
        let outcome = fill(queue);
        if queue.requests.len() != before {
            queue.ring.ring_doorbell();
        }
        outcome
    }
}

impl<S: Source, R: Posted> Qp<S, R> {
    /// Like [`Self::keep_if`], for a payload that the card is lent.
    #[inline(always)]
    pub(super) fn enqueue<'a>(
        &self,
        payload: S,
        doorbell: Doorbell,
        write: impl FnOnce(&mut SendQueue<S>, &S) -> Result<(Option<&'a Ah>, bool)>,
    ) -> Result<u32, Rejected<S>> {
        self.keep_if(
            payload,
            doorbell,
            #[inline(always)]
            |queue, payload| {
                if !self.device().has_mapped(payload) {
                    return Err(EINVAL);
                }
                payload.sync_for_device();
                write(queue, payload)
            },
        )
    }

    /// Queues a datagram, and returns how many more the queue takes. Any context.
    #[inline(always)]
    pub fn post_send(
        &self,
        send: &UdSend<'_>,
        payload: S,
        doorbell: Doorbell,
    ) -> Result<u32, Rejected<S>> {
        self.enqueue(
            payload,
            doorbell,
            #[inline(always)]
            |queue, payload| {
                // SAFETY: `enqueue` has found the segments mapped for this device, which may read
                // them. On success it gives their owner to `queue`, with the handle.
                unsafe { self.write_send(queue, send, payload.header(), payload.segments()) }?;
                Ok((Some(send.ah), send.signalled))
            },
        )
    }

    /// Tells the card of the sends that were posted with [`Doorbell::Later`]. Any context.
    #[inline]
    pub fn ring_doorbell(&self) {
        if let Some(queue) = self.shared.send_cq.lock().sends.get_mut(&self.number()) {
            queue.settle_doorbell();
        }
    }

    /// How many more sends the queue takes. Any context.
    #[inline]
    pub fn send_room(&self) -> u32 {
        let queues = self.shared.send_cq.lock();
        let queue = queues.sends.get(&self.number());
        queue.map_or(0, |queue| queue.requests.room())
    }
}

impl<S: Posted, R: Sink> Qp<S, R> {
    /// Posts all of `buffers`, last first, and leaves the vector empty. Any context.
    ///
    /// On failure those that were not posted stay in the vector. A full queue is `ENOMEM`, and a QP
    /// that has none of its own `EINVAL`.
    pub fn post_recv(&self, buffers: &mut KVec<R>) -> Result {
        self.fill_recv_queue(|queue| self.write_recvs(queue, buffers))
    }

    #[inline]
    fn write_recvs(&self, queue: &mut RecvQueue<R>, buffers: &mut KVec<R>) -> Result {
        let (device, max_segments) = (&**self.device(), self.spec.recv.segments as usize);
        while !buffers.is_empty() {
            let room = (queue.requests.room() as usize).min(RECV_BATCH);
            let first = buffers.len().saturating_sub(room);
            let mut lists = [MaybeUninit::<&[Segment]>::uninit(); RECV_BATCH];
            let mut count = 0;
            for (list, buffer) in lists.iter_mut().zip(buffers[first..].iter_mut().rev()) {
                if !device.has_mapped(buffer) || buffer.segments().len() > max_segments {
                    break;
                }
                buffer.sync_for_device();
                list.write(buffer.segments());
                count += 1;
            }
            if count == 0 {
                return Err(if room == 0 { ENOMEM } else { EINVAL });
            }

            // SAFETY: So many have just been written.
            let lists = unsafe { slice::from_raw_parts(lists.as_ptr().cast(), count) };
            // SAFETY: The queue has room for `count` lists, none too long, and each is mapped for
            // this device to write. Their owners move into `queue.requests` in the same order,
            // which gives them up only for a completion or after a reset, and leaks them otherwise.
            unsafe { queue.ring.post(lists) };
            queue.requests.push_last(buffers, count);
        }
        Ok(())
    }
}
