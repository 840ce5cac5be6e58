// SPDX-License-Identifier: GPL-2.0

//! The sends that the card has, and the buffers for those to come.

use super::Link;
use crate::{
    header::ADDRESS_LEN,
    mtu,
    shared::Shared,
    transport::{SendQp, MAX_INLINE_LEN},
};
use core::{mem, ops::Range};
use ib_core::verbs::{
    Ah, Doorbell, Rejected, SendFlag, SendFlags, SendWr, WcStatus, WorkCompletion, WrOpcode,
};
use ib_wire::Qpn;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::net::{LockedQueue, SendBuffer, SkBuff};

/// How many sends are posted between two looks at the CQ: a quarter of the smallest ring.
const REAP_BATCH: usize = 32;

/// How many inline sends go unsignaled before the end of a burst is signaled. Those behind the last
/// signaled one keep their slots, so a signal within a burst would leave the next a smaller ring.
const UNSIGNALED: u8 = 15;

/// The same within a long burst: under half of the smallest ring, at which a stopped queue wakes.
const MAX_UNSIGNALED: u8 = 47;

/// How many packets may wait for their senders to be told that they are too long.
const MAX_TOO_LONG: usize = 1024;

type Posting = Result<u32, Rejected<SendBuffer>>;

/// There is a buffer for each slot of a send queue. The connections share them with the datagram
/// QP, so no queue is ever full while one is free.
///
/// The buffer of an inline send is empty, so nothing waits for it, and the last few of those may
/// stay out for as long as no other send follows.
pub(super) struct Ring {
    shared: Arc<Shared>,
    depth: usize,
    free: KVec<KBox<SendBuffer>>,
    posted_since_reaping: usize,
    /// Whether a send may be too new for the timer to have seen it fail.
    has_fresh_sends: bool,
    /// The inline sends since the last signaled one.
    unsignaled: u8,
    /// How many of the card's buffers hold a packet.
    loaded: usize,
    /// How many of those a program waits for.
    awaited: usize,
    owes_doorbell: bool,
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
            let buffer = SendBuffer::new(shared.device().parent());
            free.push(KBox::new(buffer, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        Ok(Self {
            shared,
            depth,
            free,
            posted_since_reaping: 0,
            has_fresh_sends: false,
            unsignaled: 0,
            loaded: 0,
            awaited: 0,
            owes_doorbell: false,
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

    pub(super) fn is_awaited(&self) -> bool {
        self.awaited > 0
    }

    pub(super) fn is_due_for_reaping(&self) -> bool {
        self.posted_since_reaping >= REAP_BATCH
    }

    /// Gives the card a packet that starts with its link header as a datagram, or drops it.
    #[inline(always)]
    pub(super) fn post(
        &mut self,
        queue: &LockedQueue,
        skb: SkBuff,
        link: &Link,
        to: (&Ah, Qpn),
        doorbell: Doorbell,
    ) {
        let bytes = skb.total_len() - ADDRESS_LEN;
        let outcome = if bytes <= self.shared.transport.cap.max_inline_data as usize
            && skb.segmentation().is_none()
        {
            self.post_inline(queue, skb, link, to, doorbell)
        } else {
            self.post_mapped(skb, link, to, doorbell)
        };
        if outcome.is_ok() {
            self.owes_doorbell = doorbell == Doorbell::Later;
        }
        self.count(bytes, outcome);
    }

    #[inline(never)]
    fn post_inline(
        &mut self,
        queue: &LockedQueue,
        skb: SkBuff,
        link: &Link,
        (ah, qpn): (&Ah, Qpn),
        doorbell: Doorbell,
    ) -> Result {
        let needs_checksum = skb.needs_checksum();
        let Some(inline_data @ [_, ..]) = skb.bytes_from(ADDRESS_LEN, &mut self.scratch) else {
            return Err(EFAULT);
        };
        let empty = self.free.pop().ok_or(ENOBUFS)?;
        let mut wr = SendWr {
            inline_data,
            ..SendWr::ud(ah, qpn, link.qkey)
        };
        let limit = match doorbell {
            Doorbell::Now => UNSIGNALED,
            Doorbell::Later => MAX_UNSIGNALED,
        };
        let mut unsignaled = 0;
        if self.unsignaled < limit {
            unsignaled = self.unsignaled + 1;
            wr.flags = SendFlags::empty();
        }
        if needs_checksum {
            wr.flags |= SendFlag::IpCsum;
        }
        let posting = self.shared.transport.qp.post_send(wr, empty, doorbell);
        self.note(posting)?;
        self.unsignaled = unsignaled;
        queue.consume(skb);
        Ok(())
    }

    #[inline(never)]
    fn post_mapped(
        &mut self,
        skb: SkBuff,
        link: &Link,
        (ah, qpn): (&Ah, Qpn),
        doorbell: Doorbell,
    ) -> Result {
        let mut wr = SendWr::ud(ah, qpn, link.qkey);
        let header = match plan_offload(&skb, link, &mut wr) {
            Ok(header) => header,
            Err(error) => return Err(self.give_up(skb, link, error)),
        };
        let (buffer, is_awaited) = self.load(skb, header)?;
        let posting = self.shared.transport.qp.post_send(wr, buffer, doorbell);
        self.note_loaded(posting, is_awaited)
    }

    #[cold]
    fn give_up(&mut self, skb: SkBuff, link: &Link, error: Error) -> Error {
        if error == EMSGSIZE {
            self.tell_sender(skb, mtu::for_ip(link.mtu));
        }
        error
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

    /// Gives the card such a packet as a message on the connection of `qp`, or drops it.
    #[inline(never)]
    pub(super) fn post_connected(&mut self, skb: SkBuff, qp: &SendQp) {
        let bytes = skb.total_len() - ADDRESS_LEN;
        let outcome = match self.load(skb, ADDRESS_LEN..ADDRESS_LEN) {
            Ok((buffer, is_awaited)) => {
                let posting = qp.post_send(SendWr::new(WrOpcode::SEND), buffer, Doorbell::Now);
                self.note_loaded(posting, is_awaited)
            }
            Err(error) => Err(error),
        };
        self.count(bytes, outcome);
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

    /// Puts a packet into a buffer, and says whether a program waits for its end.
    #[inline(always)]
    fn load(&mut self, mut skb: SkBuff, header: Range<usize>) -> Result<(KBox<SendBuffer>, bool)> {
        let transport = &self.shared.transport;
        if skb.fragment_count() >= transport.cap.max_send_sge as usize {
            skb.linearize()?;
        }
        // Reaping is lazy, so no socket may wait for it.
        skb.orphan();
        let is_awaited = skb.is_zero_copy();
        let mut buffer = self.free.pop().ok_or(ENOBUFS)?;
        match buffer.load(skb, header) {
            Ok(()) => Ok((buffer, is_awaited)),
            Err(error) => Err(self.take_back(Rejected {
                error,
                payload: buffer,
            })),
        }
    }

    #[inline]
    fn note_loaded(&mut self, posting: Posting, is_awaited: bool) -> Result {
        self.note(posting)?;
        self.loaded += 1;
        self.awaited += usize::from(is_awaited);
        Ok(())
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
    }

    /// Frees the packets that have been sent.
    pub(super) fn reap(&mut self, queue: &LockedQueue) {
        self.posted_since_reaping = 0;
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
        for skb in self.free[first..].iter_mut().filter_map(|it| it.unload()) {
            if self.awaited > 0 && skb.is_zero_copy() {
                self.awaited -= 1;
            }
            self.loaded -= 1;
            queue.consume(skb);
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

/// Says in `wr` what the card is to do to a packet, and returns the bytes that it repeats for that.
/// Fails with `EMSGSIZE` if a datagram would exceed the link's MTU, which would stop the QP.
#[inline]
fn plan_offload(skb: &SkBuff, link: &Link, wr: &mut SendWr<'_>) -> Result<Range<usize>> {
    let (header_end, len) = match skb.segmentation() {
        Some(cut) if cut.headers_len <= ADDRESS_LEN => return Err(EINVAL),
        Some(cut) => {
            wr.opcode = WrOpcode::Lso { mss: cut.mss };
            (
                cut.headers_len,
                cut.headers_len.saturating_add(cut.mss.into()),
            )
        }
        None => (ADDRESS_LEN, skb.total_len()),
    };
    if len > ADDRESS_LEN + link.mtu.bytes() as usize {
        return Err(EMSGSIZE);
    }
    if skb.needs_checksum() {
        wr.flags |= SendFlag::IpCsum;
    }
    Ok(ADDRESS_LEN..header_end)
}
