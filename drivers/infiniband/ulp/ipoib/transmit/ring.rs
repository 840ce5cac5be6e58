// SPDX-License-Identifier: GPL-2.0

//! The sends that the card has, and the buffers for those to come.

use crate::{
    shared::Shared,
    transport::{SendQp, MAX_INLINE_LEN},
};
use core::{mem, ops::Range};
use ib_core::verbs::{Rejected, WcStatus, WorkCompletion};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::net::{Features, LockedQueue, SendBuffer, SkBuff, SkbQueue};

mod datagram;
mod message;
mod segments;

/// How many sends are posted between two looks at the CQ: a quarter of the smallest ring.
const REAP_BATCH: usize = 32;

/// The same in bytes. The byte queue limit grows to what two looks find, so it must be small.
const REAP_BYTES: u32 = 96 << 10;

/// How many packets may wait for their senders to be told that they are too long.
const MAX_TOO_LONG: usize = 1024;

type Posting = Result<u32, Rejected<SendBuffer>>;

/// What the ring counts of a packet that it has put into a buffer.
struct Load {
    bytes: u32,
    /// Whether a program waits for its end.
    is_awaited: bool,
}

/// There is a buffer for each slot of a send queue. The connections share them with the datagram
/// QP, so no queue is ever full while one is free.
///
/// The buffer of an inline send is empty, so nothing waits for it, and the last few of those may
/// stay out for as long as no other send follows. The byte queue limit counts all other sends.
pub(super) struct Ring {
    shared: Arc<Shared>,
    depth: usize,
    free: KVec<KBox<SendBuffer>>,
    posted_since_reaping: usize,
    bytes_since_reaping: u32,
    /// Whether a send may be too new for the timer to have seen it fail.
    has_fresh_sends: bool,
    /// The inline sends since the last signaled one.
    unsignaled: u8,
    /// How many packets the card's buffers hold.
    loaded: usize,
    /// How many of those a program waits for.
    awaited: usize,
    /// Whether a packet has come back since the timer last looked.
    has_advanced: bool,
    /// Whether the datagram QP waits for its doorbell.
    owes_doorbell: bool,
    /// The connection that does. It is let go before the queue's lock, and so before its owner.
    owed_qp: Option<Arc<SendQp>>,
    datagram_offloads: Features,
    /// It goes before any other packet, so there is none unless the ring is full.
    cutting: Option<segments::Cutting>,
    /// The segments that the stack has made for the driver, which go next.
    finished: SkbQueue,
    /// Where the fragments of an inline send are put together.
    scratch: [u8; MAX_INLINE_LEN],
    /// Each with the MTU that it exceeds.
    too_long: KVec<(SkBuff, u32)>,
}

impl Ring {
    pub(super) fn new(shared: Arc<Shared>) -> Result<Self> {
        let depth = shared.transport.cap.max_send_wr as usize;
        let mut free = KVec::with_capacity(depth, GFP_KERNEL)?;
        for _ in 0..depth {
            let buffer = SendBuffer::new(shared.device().parent())?;
            free.push(KBox::new(buffer, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        Ok(Self {
            datagram_offloads: shared.transport.datagram_offloads(),
            shared,
            depth,
            free,
            posted_since_reaping: 0,
            bytes_since_reaping: 0,
            has_fresh_sends: false,
            unsignaled: 0,
            loaded: 0,
            awaited: 0,
            has_advanced: false,
            owes_doorbell: false,
            owed_qp: None,
            cutting: None,
            finished: SkbQueue::default(),
            scratch: [0; MAX_INLINE_LEN],
            too_long: KVec::new(),
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.free.is_empty()
    }

    pub(super) fn is_half_empty(&self) -> bool {
        self.free.len() >= self.depth / 2
    }

    /// Whether no packet is left to free, and no send has yet to be looked at for a failure.
    pub(super) fn is_idle(&self) -> bool {
        self.loaded == 0 && !self.has_fresh_sends
    }

    /// Takes note that the timer is set to look at the sends so far after a full delay.
    pub(super) fn age_sends(&mut self) {
        self.has_fresh_sends = false;
    }

    /// Stops counting the sends against the byte queue limit, if they alone hold the queue up and
    /// none has ended since the last call. A dead peer keeps those of its connection for seconds.
    pub(super) fn write_off_if_stalled(&mut self, queue: &LockedQueue) {
        if !mem::take(&mut self.has_advanced) && queue.is_over_limit() {
            queue.credit(u32::MAX);
        }
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.awaited > 0
    }

    pub(super) fn is_due_for_reaping(&self) -> bool {
        self.posted_since_reaping >= REAP_BATCH || self.bytes_since_reaping >= REAP_BYTES
    }

    /// Does the work that the stack has left to the device. A packet that this cuts up, or loses,
    /// does not come back.
    #[inline]
    pub(super) fn finish(&mut self, queue: &LockedQueue, mut skb: SkBuff) -> Option<SkBuff> {
        let outcome = match skb.mss() {
            0 => skb.finish_checksum().map(|()| Some(skb)),
            _ => skb
                .segment_into(queue, Features::default(), &mut self.finished)
                .map(|()| None),
        };
        outcome
            .inspect_err(|_| self.shared.sent.dropped.add(1))
            .ok()?
    }

    /// Whether segments wait for their turn.
    pub(super) fn has_segments(&self) -> bool {
        self.cutting.is_some() || !self.finished.is_empty()
    }

    pub(super) fn take_finished(&mut self) -> Option<SkBuff> {
        self.finished.pop()
    }

    /// Drops a packet that exceeds its path's `mtu`.
    #[cold]
    pub(super) fn refuse(&mut self, skb: SkBuff, mtu: u32) {
        self.shared.sent.errors.add(1);
        self.shared.sent.dropped.add(1);
        self.tell_sender(skb, mtu);
    }

    /// That may send a packet, so it is left to the control worker.
    fn tell_sender(&mut self, skb: SkBuff, mtu: u32) {
        let waiting = &mut self.too_long;
        if waiting.len() < MAX_TOO_LONG
            && waiting.push((skb, mtu), GFP_ATOMIC | __GFP_NOWARN).is_ok()
        {
            self.shared.control.schedule();
        }
    }

    pub(super) fn take_too_long(&mut self) -> KVec<(SkBuff, u32)> {
        mem::take(&mut self.too_long)
    }

    #[inline]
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

    /// Puts a packet into a buffer.
    #[inline(always)]
    fn load(&mut self, mut skb: SkBuff, header: Range<usize>) -> Result<(KBox<SendBuffer>, Load)> {
        let transport = &self.shared.transport;
        if skb.fragment_count() >= transport.cap.max_send_sge as usize {
            skb.linearize()?;
        }
        let load = Self::orphan(&mut skb);
        let mut buffer = self.free.pop().ok_or(ENOBUFS)?;
        match buffer.load(skb, header) {
            Ok(()) => Ok((buffer, load)),
            Err(error) => Err(self.take_back(Rejected {
                error,
                payload: buffer,
            })),
        }
    }

    #[inline]
    fn orphan(skb: &mut SkBuff) -> Load {
        // Reaping is lazy, so no socket may wait for it.
        skb.orphan();
        Load {
            bytes: skb.total_len() as u32,
            is_awaited: skb.is_zero_copy(),
        }
    }

    #[inline]
    fn count_load(&mut self, queue: &LockedQueue, load: Load) {
        self.loaded += 1;
        self.awaited += usize::from(load.is_awaited);
        self.bytes_since_reaping = self.bytes_since_reaping.saturating_add(load.bytes);
        queue.charge(load.bytes);
    }

    #[inline]
    fn note_loaded(&mut self, queue: &LockedQueue, posting: Posting, load: Load) -> Result {
        self.note(posting).map(|()| self.count_load(queue, load))
    }

    #[inline]
    fn note(&mut self, posting: Posting) -> Result {
        posting.map_err(|rejected| self.take_back(rejected))?;
        self.posted_since_reaping += 1;
        self.has_fresh_sends = true;
        Ok(())
    }

    #[cold]
    fn take_back(&mut self, Rejected { error, mut payload }: Rejected<SendBuffer>) -> Error {
        drop(payload.unload());
        let _ = self.free.push_within_capacity(payload);
        error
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
        if let Some(qp) = self.owed_qp.take() {
            qp.ring_doorbell();
        }
    }

    /// Frees the packets that have been sent.
    pub(super) fn reap(&mut self, queue: &LockedQueue) {
        self.posted_since_reaping = 0;
        self.bytes_since_reaping = 0;
        let older = self.free.len();
        let mut failures = Failures::default();
        let cq = &self.shared.transport.send_cq;
        cq.poll_map(&mut self.free, usize::MAX, |buffer, wc| {
            if wc.status != WcStatus::Success {
                failures.add(wc);
            }
            buffer
        });
        if failures.count > 0 {
            self.report(&failures);
        }
        if self.loaded > 0 {
            self.unload_from(queue, older);
        }
    }

    /// Takes back the buffer of a send that a reset has cut short.
    pub(super) fn recycle(&mut self, queue: &LockedQueue, buffer: KBox<SendBuffer>) {
        let older = self.free.len();
        let _ = self.free.push_within_capacity(buffer);
        self.unload_from(queue, older);
    }

    /// Frees the packets of the buffers that have just come back.
    #[inline(always)]
    fn unload_from(&mut self, queue: &LockedQueue, first: usize) {
        let mut bytes = 0;
        for skb in self.free[first..].iter_mut().filter_map(|it| it.unload()) {
            if self.awaited > 0 && skb.is_zero_copy() {
                self.awaited -= 1;
            }
            self.loaded -= 1;
            bytes += skb.total_len();
            queue.consume(skb);
        }
        if bytes > 0 {
            self.has_advanced = true;
            queue.credit(bytes as u32);
        }
        // A clone's owner may have copied the lent memory, which changes the packet's flag.
        if self.loaded == 0 {
            self.awaited = 0;
        }
    }

    /// The QP flushes every later send, until the control worker has seen to it.
    #[cold]
    fn report(&self, failures: &Failures) {
        self.shared.sent.errors.add(failures.count);
        let Some((status, code)) = failures.cause else {
            return;
        };
        if !is_peers_doing(status) {
            self.shared
                .warn(fmt!("a send failed: {status:?}, vendor code {code:#x}"));
        }
        self.shared.control.schedule();
    }
}

/// That is how a connection ends whose peer has gone, or is swamped.
fn is_peers_doing(status: WcStatus) -> bool {
    matches!(
        status,
        WcStatus::RetriesExceeded | WcStatus::RnrRetriesExceeded
    )
}

/// The sends that one poll has found to have failed.
#[derive(Default)]
struct Failures {
    count: usize,
    /// The gravest status but a flush, with the vendor's code.
    cause: Option<(WcStatus, u8)>,
}

impl Failures {
    #[cold]
    fn add(&mut self, wc: &WorkCompletion) {
        self.count += 1;
        let is_graver = self.cause.is_none_or(|(status, _)| is_peers_doing(status));
        if wc.status != WcStatus::Flushed && is_graver {
            self.cause = Some((wc.status, wc.vendor_err));
        }
    }
}
