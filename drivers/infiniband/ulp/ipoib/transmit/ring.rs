// SPDX-License-Identifier: GPL-2.0

//! The sends that the card has, and the buffers for those to come.

use super::Link;
use crate::{header::ADDRESS_LEN, shared::Shared, transport::SendQp};
use core::{mem, ops::Range};
use ib_core::verbs::{
    Ah, Completion, Doorbell, Offload, Operation, Rejected, Status, Transfer, UdSend,
    WorkCompletion,
};
use ib_wire::Qpn;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::net::{LockedQueue, SendBuffer, SkBuff};

/// How many sends are posted between two looks at the CQ.
const REAP_BATCH: usize = 16;

/// The most completions in one poll.
const POLL_BATCH: usize = 128;

type Posting = Result<u32, Rejected<KBox<SendBuffer>>>;

/// There is a buffer for each slot of a send queue. The connections share them with the datagram
/// QP, so no queue is ever full while one is free.
pub(super) struct Ring {
    shared: Arc<Shared>,
    depth: usize,
    free: KVec<KBox<SendBuffer>>,
    batch: KVec<Completion<KBox<SendBuffer>>>,
    posted_since_reaping: usize,
    /// How many of the card's sends a program waits for.
    awaited: usize,
    owes_doorbell: bool,
}

impl Ring {
    pub(super) fn new(shared: Arc<Shared>) -> Result<Self> {
        let depth = shared.transport.send.depth as usize;
        let mut free = KVec::with_capacity(depth, GFP_KERNEL)?;
        for _ in 0..depth {
            let buffer = SendBuffer::new(shared.device().parent());
            free.push(KBox::new(buffer, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        Ok(Self {
            shared,
            depth,
            free,
            batch: KVec::with_capacity(POLL_BATCH, GFP_KERNEL)?,
            posted_since_reaping: 0,
            awaited: 0,
            owes_doorbell: false,
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.free.is_empty()
    }

    pub(super) fn is_half_empty(&self) -> bool {
        self.free.len() >= self.depth / 2
    }

    pub(super) fn is_idle(&self) -> bool {
        self.free.len() == self.depth
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.awaited > 0
    }

    pub(super) fn is_due_for_reaping(&self) -> bool {
        self.posted_since_reaping >= REAP_BATCH
    }

    /// Gives the card a packet that starts with its link header as a datagram, or drops it.
    #[inline(always)]
    pub(super) fn post(&mut self, skb: SkBuff, link: &Link, ah: &Ah, qpn: Qpn, doorbell: Doorbell) {
        let bytes = skb.total_len().saturating_sub(ADDRESS_LEN);
        let outcome = plan_offload(&skb, link).and_then(|(offload, header)| {
            let send = UdSend {
                offload,
                ..UdSend::new(ah, qpn, link.qkey)
            };
            self.lend(skb, header, |own, buffer| {
                own.post_send(&send, buffer, doorbell)
            })?;
            self.owes_doorbell = doorbell == Doorbell::Later;
            Ok(())
        });
        self.count(bytes, outcome);
    }

    /// The same as a message on the connection of `qp`.
    #[inline]
    pub(super) fn post_connected(&mut self, skb: SkBuff, qp: &SendQp) {
        let bytes = skb.total_len().saturating_sub(ADDRESS_LEN);
        let outcome = self.lend(skb, ADDRESS_LEN..ADDRESS_LEN, |_, buffer| {
            qp.post_message(&Transfer::new(Operation::SEND), buffer, Doorbell::Now)
        });
        self.count(bytes, outcome);
    }

    #[inline(always)]
    fn count(&self, bytes: usize, outcome: Result) {
        let counters = &self.shared.sent;
        match outcome {
            Ok(()) => {
                counters.packets.add(1);
                counters.bytes.add(bytes);
            }
            Err(error) => {
                counters.errors.add(1);
                counters.dropped.add(1);
                self.log_refusal(bytes, error);
            }
        }
    }

    /// Loads a buffer and lets `post` have it, with the datagram QP.
    #[inline(always)]
    fn lend(
        &mut self,
        mut skb: SkBuff,
        header: Range<usize>,
        post: impl FnOnce(&SendQp, KBox<SendBuffer>) -> Posting,
    ) -> Result {
        let transport = &self.shared.transport;
        if skb.fragment_count() >= transport.send.segments as usize {
            skb.linearize()?;
        }
        // Reaping is lazy, so no socket may wait for it.
        skb.orphan();
        let is_awaited = skb.is_zero_copy();
        let mut buffer = self.free.pop().ok_or(ENOBUFS)?;
        let posted = match buffer.load(skb, header) {
            Ok(()) => post(&transport.qp, buffer),
            Err(error) => Err(Rejected {
                error,
                payload: buffer,
            }),
        };
        if let Err(Rejected { error, mut payload }) = posted {
            drop(payload.unload());
            let _ = self.free.push_within_capacity(payload);
            return Err(error);
        }
        self.posted_since_reaping += 1;
        self.awaited += usize::from(is_awaited);
        Ok(())
    }

    #[cold]
    fn log_refusal(&self, bytes: usize, error: Error) {
        self.shared
            .warn(fmt!("cannot send a packet of {bytes} bytes: {error:?}"));
    }

    /// Tells the card of the sends that it has not been told of. The verb does when the ring fills.
    #[inline]
    pub(super) fn settle_doorbell(&mut self) {
        if mem::take(&mut self.owes_doorbell) {
            self.shared.transport.qp.ring_doorbell();
        }
    }

    /// Frees the packets that have been sent.
    pub(super) fn reap(&mut self, queue: &LockedQueue) {
        self.posted_since_reaping = 0;
        let mut batch = mem::take(&mut self.batch);
        let mut may_have_more = true;
        while may_have_more {
            may_have_more =
                self.shared.transport.send_cq.poll(&mut batch, POLL_BATCH) == POLL_BATCH;
            for Completion { payload, work } in batch.drain_all() {
                if work.status != Status::Success {
                    self.on_failure(&work);
                }
                self.recycle(queue, payload);
            }
        }
        self.batch = batch;
    }

    #[inline]
    pub(super) fn recycle(&mut self, queue: &LockedQueue, mut buffer: KBox<SendBuffer>) {
        if let Some(skb) = buffer.unload() {
            if self.awaited > 0 && skb.is_zero_copy() {
                self.awaited -= 1;
            }
            queue.consume(skb);
        }
        let _ = self.free.push_within_capacity(buffer);
        // A clone's owner may have copied the lent memory, which changes the packet's flag.
        if self.is_idle() {
            self.awaited = 0;
        }
    }

    /// The QP flushes every later send, until the control worker has seen to it.
    #[cold]
    fn on_failure(&self, work: &WorkCompletion) {
        let (status, code) = (work.status, work.vendor_error);
        self.shared.sent.errors.add(1);
        match status {
            Status::Flushed => return,
            // That is how a connection ends whose peer has gone, or is swamped.
            Status::RetriesExceeded | Status::RnrRetriesExceeded => {}
            _ => self
                .shared
                .warn(fmt!("a send failed: {status:?}, vendor code {code:#x}")),
        }
        self.shared.control.schedule();
    }
}

/// What the card is to do to a packet, and the bytes that it repeats for that. Fails with
/// `EMSGSIZE` if a datagram would exceed the link's MTU, which would stop the QP.
#[inline]
fn plan_offload(skb: &SkBuff, link: &Link) -> Result<(Offload, Range<usize>)> {
    let (offload, header_end, len) = match skb.segmentation() {
        Some(cut) if cut.headers_len <= ADDRESS_LEN => return Err(EINVAL),
        Some(cut) => {
            let len = cut.headers_len.saturating_add(cut.mss.into());
            (Offload::Segment { mss: cut.mss }, cut.headers_len, len)
        }
        None if skb.needs_checksum() => (Offload::Checksum, ADDRESS_LEN, skb.total_len()),
        None => (Offload::None, ADDRESS_LEN, skb.total_len()),
    };
    if len > ADDRESS_LEN + link.mtu.bytes() as usize {
        return Err(EMSGSIZE);
    }
    Ok((offload, ADDRESS_LEN..header_end))
}
