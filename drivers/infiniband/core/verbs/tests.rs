// SPDX-License-Identifier: GPL-2.0

//! What the verbs' KUnit suites share.

use super::*;
use crate::testing::{Census, Faults, Options, TestDevice};
use ib_wire::{Lid, PortNum, Qkey, ServiceLevel};
use kernel::sync::{
    atomic::{Atomic, Relaxed},
    Arc,
};
use kernel_ext::dma::{Bidirectional, Buffer, Tagged};

mod ah;
mod connected;
mod cq;
mod failure;
mod page_lists;
mod qp;
mod raw;

const DEPTH: u32 = 8;
const INLINE_LEN: usize = 4;
const QKEY: Qkey = Qkey(0x1234);

const STALLED: Faults = Faults {
    stall_sends: true,
    fail_next_send: false,
    refuse_ah: false,
    refuse_reset: false,
};

/// Counts events, or the drops of payloads.
struct Counter(Atomic<usize>);

impl Counter {
    fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self(Atomic::new(0)), GFP_KERNEL)?)
    }

    fn get(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl CompletionHandler for Counter {
    fn on_completion(&self) {
        self.0.add(1, Relaxed);
    }
}

struct Tag {
    id: u8,
    drops: Arc<Counter>,
}

impl Drop for Tag {
    fn drop(&mut self) {
        self.drops.0.add(1, Relaxed);
    }
}

type Payload = Tagged<Buffer<Bidirectional>, Tag>;

/// A QP on port 1 of a test device, with one CQ for both queues.
struct Bench {
    qp: OwnedQp<Payload, Payload>,
    cq: OwnedCq<Payload>,
    pd: Pd,
    events: Arc<Counter>,
    drops: Arc<Counter>,
    card: TestDevice,
}

/// The address of port 1.
fn own_address() -> AhAttr {
    AhAttr::local(PortNum::FIRST, Lid(1), ServiceLevel::default())
}

const UD: QpInitAttr = QpInitAttr::new(
    QpType::Ud,
    QpCap {
        max_send_wr: DEPTH,
        max_recv_wr: DEPTH,
        max_send_sge: 1,
        max_recv_sge: 1,
        max_inline_data: INLINE_LEN as u32,
    },
);

impl Bench {
    fn new() -> Result<Self> {
        Self::with(Options::default())
    }

    fn with(options: Options) -> Result<Self> {
        let card = TestDevice::new(options)?;
        let events = Counter::new()?;
        let pd = Pd::new(card.device())?;
        let cq = OwnedCq::new(card.device(), 2 * DEPTH, 0, events.clone())?;
        let qp = OwnedQp::new(&pd, &cq, &cq, None, &UD)?;
        qp.make_ready(PortNum::FIRST, 0, QKEY)?;
        Ok(Self {
            qp,
            cq,
            pd,
            events,
            drops: Counter::new()?,
            card,
        })
    }

    fn ah(&self) -> Result<Ah> {
        Ah::new(&self.pd, &own_address(), GFP_KERNEL)
    }

    /// `len` bytes of the value `id`.
    fn payload(&self, id: u8, len: usize) -> Result<KBox<Payload>> {
        let mut buffer = Buffer::new(self.card.device().parent(), len, GFP_KERNEL)?;
        buffer.fill(id);
        let drops = self.drops.clone();
        let tag = Tag { id, drops };
        Ok(KBox::new(Tagged { buffer, tag }, GFP_KERNEL)?)
    }

    /// A send to the bench's own QP.
    fn request<'a>(&self, ah: &'a Ah) -> SendWr<'a> {
        SendWr::ud(ah, self.qp.number(), QKEY)
    }

    fn post(&self, send: &SendWr<'_>, id: u8, doorbell: Doorbell) -> Result<u32> {
        Ok(self.qp.post_send(*send, self.payload(id, 8)?, doorbell)?)
    }

    fn send(&self, ah: &Ah, id: u8) -> Result<u32> {
        self.post(&self.request(ah), id, Doorbell::Now)
    }

    fn receives(&self, ids: core::ops::Range<u8>) -> Result<KVec<KBox<Payload>>> {
        let mut buffers = KVec::new();
        for id in ids.rev() {
            buffers.push(self.payload(id, 64)?, GFP_KERNEL)?;
        }
        Ok(buffers)
    }

    fn poll(&self, limit: usize) -> Result<KVec<Completion<Payload>>> {
        let mut batch = KVec::with_capacity(limit, GFP_KERNEL)?;
        self.cq.poll(&mut batch, limit);
        Ok(batch)
    }

    /// Whether polling gives just these payloads, with these outcomes.
    fn yields(&self, limit: usize, expected: &[(u8, WcStatus)]) -> Result<bool> {
        let batch = self.poll(limit)?;
        let found = batch.iter().map(|c| (c.payload.tag.id, c.wc.status));
        Ok(found.eq(expected.iter().copied()))
    }
}
