// SPDX-License-Identifier: GPL-2.0

//! KUnit suites that play the card. Their words are worked out by hand from its layouts.

use crate::{
    mode::{memfree, memfree::records::DbRecord, tavor},
    qp::{layout::QpLayout, QpParts},
};
use ib_core::{driver::RecvRing, verbs::QpType};
use ib_mellanox::{
    layout::Layout,
    limits::Limits,
    ring::{QueueMemory, Shape},
    testing::{self, spec, special, Poster, Slots, KEY},
    Uar,
};
use ib_wire::Qpn;
use kernel::{page::PAGE_SIZE, prelude::*};

mod addresses;
mod completions;
mod requests;
mod sizes;

const QPN: u32 = 0x408;

const LIMITS: Limits = Limits {
    max_sq_sg: 60,
    max_sq_desc_size: 1008,
    max_rq_sg: 60,
    max_rq_desc_size: 1008,
    log_uar_megabytes: 3,
    features: 1 << 6,
    qp_entry_size: 256,
    eq_entry_size: 64,
    cq_entry_size: 64,
    srq_entry_size: 32,
    mpt_entry_size: 64,
    icm_size: 1 << 32,
    ..Limits::ZERO
};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Tavor,
    MemFree,
}

const BOTH: [Kind; 2] = [Kind::Tavor, Kind::MemFree];

/// Two doorbell records, whose tags are their numbers.
struct Records {
    claims: [DbRecord; 2],
    words: Slots,
}

impl Records {
    fn new() -> Result<Self> {
        let page = QueueMemory::without_card(PAGE_SIZE)?;
        Ok(Self {
            claims: [DbRecord::new(&page, 0, 0)?, DbRecord::new(&page, 1, 1)?],
            words: Slots::new(&page, Shape::new(2, 8))?,
        })
    }
}

/// The two words of a doorbell, which is then cleared.
fn take_doorbell<const AT: usize, const LOW: usize>(uar: &Uar) -> [u32; 2] {
    let words = [uar.read32::<AT>(), uar.read32::<LOW>()];
    uar.write64::<AT>(0);
    words
}

/// A QP from both sides.
struct Qp {
    sq: Poster,
    rq: KBox<dyn RecvRing>,
    sends: Slots,
    recvs: Slots,
    records: Records,
    parts: QpParts,
}

impl Qp {
    /// Each queue is given as its depth and its segments.
    fn new(mode: Kind, qp_type: QpType, queues: [(u32, u32); 2]) -> Result<Self> {
        let layout = QpLayout::new(&LIMITS, &spec(qp_type, queues))?;
        let parts = QpParts {
            memory: QueueMemory::without_card(layout.memory_len())?,
            layout,
            number: Qpn::from_low_bits(QPN),
            dma_lkey: KEY,
            special: special(qp_type)?,
            uar: testing::uar()?,
        };
        let records = Records::new()?;
        let [send, recv] = &records.claims;
        let address = 0x2_e600_0020u64.to_ne_bytes();
        let vector: [u8; 32] = core::array::from_fn(|index| index as u8);
        let (rings, av) = match mode {
            Kind::Tavor => (tavor::queues::qp_rings(&parts)?, &address[..]),
            Kind::MemFree => (memfree::queues::qp_rings(&parts, send, recv)?, &vector[..]),
        };
        Ok(Self {
            sq: Poster::new(rings.send, av)?,
            rq: rings.recv.ok_or(EINVAL)?,
            sends: Slots::new(&parts.memory, parts.layout.send)?,
            recvs: Slots::new(&parts.memory, parts.layout.recv)?,
            records,
            parts,
        })
    }

    /// Receives of 64 bytes from address 0, and sends of 128 from 0x100.
    fn small(mode: Kind) -> Result<Self> {
        Self::new(mode, QpType::Ud, [(4, 2), (4, 2)])
    }

    /// Posts sends without a payload, and rings no doorbell.
    fn send(&mut self, count: u32) -> Result {
        self.sq.post_empty(count)
    }

    /// Posts receives of one segment, and rings no doorbell.
    fn receive(&mut self, count: u32) {
        (0..count).for_each(|_| testing::post_receives(&mut *self.rq, &[&[testing::sge(1)]]));
    }

    fn send_doorbell(&self) -> [u32; 2] {
        take_doorbell::<0x10, 0x14>(&self.parts.uar)
    }

    fn recv_doorbell(&self) -> [u32; 2] {
        take_doorbell::<0x18, 0x1c>(&self.parts.uar)
    }

    /// The counters of sends and of receives, in mem-free mode.
    fn counters(&self) -> [u32; 2] {
        [0, 1].map(|record| self.records.words.word(record, 0))
    }
}
