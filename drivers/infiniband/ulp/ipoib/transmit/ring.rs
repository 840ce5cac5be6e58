// SPDX-License-Identifier: GPL-2.0

//! The sends that the card has, and the buffers for those to come.

use super::Link;
use crate::{header::ADDRESS_LEN, shared::Shared, transport::SEND_DEPTH};
use core::{mem, ops::Range};
use ib_core::verbs::{Ah, Completion, Doorbell, Offload, Rejected, Status, UdSend, WorkCompletion};
use ib_wire::Qpn;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::net::{LockedQueue, SendBuffer, SkBuff};

/// How many sends are posted between two looks at the CQ.
const REAP_BATCH: usize = 16;

/// There is a buffer for each slot of the send queue.
pub(super) struct Ring {
    shared: Arc<Shared>,
    free: KVec<KBox<SendBuffer>>,
    batch: KVec<Completion<KBox<SendBuffer>>>,
    posted_since_reaping: usize,
    /// How many of the card's sends a program waits for.
    awaited: usize,
    owes_doorbell: bool,
}

impl Ring {
    pub(super) fn new(shared: Arc<Shared>) -> Result<Self> {
        let mut free = KVec::with_capacity(SEND_DEPTH, GFP_KERNEL)?;
        for _ in 0..SEND_DEPTH {
            let buffer = SendBuffer::new(shared.device().parent());
            free.push(KBox::new(buffer, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        Ok(Self {
            shared,
            free,
            batch: KVec::with_capacity(SEND_DEPTH, GFP_KERNEL)?,
            posted_since_reaping: 0,
            awaited: 0,
            owes_doorbell: false,
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.free.is_empty()
    }

    pub(super) fn is_half_empty(&self) -> bool {
        self.free.len() >= SEND_DEPTH / 2
    }

    pub(super) fn is_idle(&self) -> bool {
        self.free.len() == SEND_DEPTH
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.awaited > 0
    }

    pub(super) fn is_due_for_reaping(&self) -> bool {
        self.posted_since_reaping >= REAP_BATCH
    }

    /// Gives the card a packet that starts with its link header, or drops it.
    #[inline(always)]
    pub(super) fn post(&mut self, skb: SkBuff, link: &Link, ah: &Ah, qpn: Qpn, doorbell: Doorbell) {
        let bytes = skb.total_len().saturating_sub(ADDRESS_LEN);
        let outcome = self.try_post(skb, link, UdSend::new(ah, qpn, link.qkey), doorbell);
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

    #[inline(always)]
    fn try_post(
        &mut self,
        mut skb: SkBuff,
        link: &Link,
        mut send: UdSend<'_>,
        doorbell: Doorbell,
    ) -> Result {
        let transport = &self.shared.transport;
        let header;
        (send.offload, header) = plan_offload(&skb, link)?;
        if skb.fragment_count() >= transport.send_segments {
            skb.linearize()?;
        }
        // Reaping is lazy, so no socket may wait for it.
        skb.orphan();
        let is_awaited = skb.is_zero_copy();

        let mut buffer = self.free.pop().ok_or(ENOBUFS)?;
        let posted = match buffer.load(skb, header) {
            Ok(()) => transport.qp.post_send(&send, buffer, doorbell),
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
        self.owes_doorbell = doorbell == Doorbell::Later;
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
        self.shared.transport.send_cq.poll(&mut batch, SEND_DEPTH);
        for Completion { payload, work } in batch.drain_all() {
            if work.status != Status::Success {
                self.on_failure(&work);
            }
            self.recycle(queue, payload);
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

    /// The QP flushes every later send, until the control worker has made it ready again.
    #[cold]
    fn on_failure(&self, work: &WorkCompletion) {
        let (status, code) = (work.status, work.vendor_error);
        self.shared.sent.errors.add(1);
        if status != Status::Flushed {
            self.shared
                .warn(fmt!("a send failed: {status:?}, vendor code {code:#x}"));
            self.shared.control.schedule();
        }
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
