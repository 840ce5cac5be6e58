// SPDX-License-Identifier: GPL-2.0

//! The entries of a CQ.

#![allow(unsafe_code)]

use crate::{
    eq::ring::{EntrySize, CONS_INDEX_MASK, OWNER},
    qp::XRC_TARGET,
};
use ib_core::{
    driver::{CqRing, Successor},
    verbs::{Notify, WorkCompletion, WorkQueue},
};
use ib_mellanox::{
    cells,
    cq::{close_gaps, status, CqEvents, DOORBELL},
    flag,
    ring::{Be16, Be32, Byte, QueueMemory, Record, Ring},
    Uar,
};
use ib_wire::{Lid, PathBits, Qpn, ServiceLevel};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::{read_barrier, write_barrier};

const IS_SEND: u8 = 0x40;
const OPCODE_MASK: u8 = 0x1f;
const OPCODE_WRITE: u8 = 0x00;
const OPCODE_RECEIVE: u8 = 0x01;
const OPCODE_WITH_IMMEDIATE: u8 = 0x02;
/// The last entry of a ring that has been replaced.
const OPCODE_RESIZED: u8 = 0x16;
const OPCODE_ERROR: u8 = 0x1e;

const HAS_GRH: u32 = 1 << 31;
const PKEY_INDEX_MASK: u32 = 0x7f;

const TRANSPORT_CHECKSUM_OK: u32 = 1 << 2;
const IS_TCP_OR_UDP: u32 = 3 << 26;
const IP_CHECKSUM_OK: u32 = 1 << 28;
static_assert!(IS_TCP_OR_UDP < IP_CHECKSUM_OK);

cells! {
    struct Cqe[32] {
        qpn: Be32,
        immediate_or_pkey_index: Be32,
        grh_path_and_source_qpn: Be32,
        sl_and_source_lid: Be32,
        packet_flags: Be32,
        len: Be32,
        slot: Be16,
        /// For a failure: the vendor's code, then the standard one.
        checksum_or_syndromes: Be16,
        _reserved: [Byte; 3],
        owner_and_opcode: Byte,
    }

    struct Counters[8] {
        consumed: Be32,
        armed: Be32,
    }
}

impl Cqe {
    #[inline]
    fn qpn(&self) -> Qpn {
        Qpn::from_low_bits(self.qpn.get())
    }

    /// Decodes a plain receive or a send that has succeeded, and returns whether it is either.
    /// If not, `work` is left with nonsense.
    #[inline(always)]
    fn decode_common(&self, opcode: u8, work: &mut WorkCompletion) -> bool {
        let (qpn, kind) = (self.qpn(), opcode & (IS_SEND | OPCODE_MASK));
        if kind == OPCODE_RECEIVE {
            *work = self.receive(qpn);
            return qpn.get() & XRC_TARGET == 0;
        }
        *work = self.send(qpn);
        (IS_SEND..IS_SEND | OPCODE_RESIZED).contains(&kind)
    }

    #[inline(never)]
    fn decode(&self, opcode: u8, work: &mut WorkCompletion) {
        let qpn = self.qpn();
        *work = match (opcode & IS_SEND != 0, opcode & OPCODE_MASK) {
            (true, _) => self.send(qpn),
            (false, OPCODE_ERROR) => WorkCompletion {
                qpn,
                receive: self.slot.get().into(),
                ..WorkCompletion::default()
            },
            (false, _) => self.receive(qpn),
        };
        if opcode & IS_SEND == 0 && qpn.get() & XRC_TARGET != 0 {
            let srq = self.grh_path_and_source_qpn.get() & CONS_INDEX_MASK;
            work.queue = WorkQueue::Xrc { srq };
        }
        match opcode & OPCODE_MASK {
            OPCODE_ERROR => {
                let [vendor_error, syndrome] = self.checksum_or_syndromes.get().to_be_bytes();
                (work.status, work.vendor_error) = (status(syndrome), vendor_error);
            }
            kind @ (OPCODE_WRITE | OPCODE_WITH_IMMEDIATE) => {
                work.immediate = Some(self.immediate_or_pkey_index.get().to_be_bytes());
                (work.pkey_index, work.is_write) = (0, kind == OPCODE_WRITE);
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn send(&self, qpn: Qpn) -> WorkCompletion {
        let slot = self.slot.get();
        WorkCompletion {
            qpn,
            queue: WorkQueue::Send { slot },
            ..WorkCompletion::default()
        }
    }

    /// As if it had no immediate data.
    #[inline(always)]
    fn receive(&self, qpn: Qpn) -> WorkCompletion {
        let checksum_ok = self.has_good_checksums();
        let (source, link) = (
            self.grh_path_and_source_qpn.get(),
            self.sl_and_source_lid.get(),
        );
        WorkCompletion {
            qpn,
            receive: self.slot.get().into(),
            len: self.len.get(),
            source_qpn: Qpn::from_low_bits(source),
            dlid_path_bits: PathBits::from_low_bits((source >> 24) as u8),
            has_grh: source & HAS_GRH != 0,
            source_lid: Lid(link as u16),
            sl: ServiceLevel::from_low_bits((link >> 28) as u8),
            pkey_index: (self.immediate_or_pkey_index.get() & PKEY_INDEX_MASK) as u16,
            checksum_ok,
            ..WorkCompletion::default()
        }
    }

    /// Newer chips give a verdict, and older ones a sum to judge.
    #[inline]
    fn has_good_checksums(&self) -> bool {
        let flags = self.packet_flags.get();
        if flags & TRANSPORT_CHECKSUM_OK != 0 {
            return true;
        }
        let judged = flags & (IP_CHECKSUM_OK | IS_TCP_OR_UDP) > IP_CHECKSUM_OK;
        judged & (self.checksum_or_syndromes.get() == u16::MAX)
    }

    /// Takes over all of `other` but the mark of its lap.
    fn replace_with(&self, other: &Self) {
        self.qpn.set(other.qpn.get());
        (self.immediate_or_pkey_index).set(other.immediate_or_pkey_index.get());
        (self.grh_path_and_source_qpn).set(other.grh_path_and_source_qpn.get());
        self.sl_and_source_lid.set(other.sl_and_source_lid.get());
        self.packet_flags.set(other.packet_flags.get());
        self.len.set(other.len.get());
        self.slot.set(other.slot.get());
        (self.checksum_or_syndromes).set(other.checksum_or_syndromes.get());
        let lap = self.owner_and_opcode.get() & OWNER;
        (self.owner_and_opcode).set(lap | (other.owner_and_opcode.get() & !OWNER));
    }
}

/// What all the rings that a CQ has in its life have in common.
pub(crate) struct Home {
    pub(crate) number: u32,
    pub(crate) width: EntrySize,
    /// It starts with the doorbell record.
    pub(crate) record: Arc<QueueMemory>,
    pub(crate) events: Arc<CqEvents>,
    pub(crate) uar: Arc<Uar>,
}

impl Home {
    pub(crate) const RECORD_LEN: usize = size_of::<Counters>();
}

/// The entry at `position` and its opcode, if the card has written it.
#[inline(always)]
fn marked(ring: &Ring<Cqe>, position: u32) -> Option<(&Cqe, u8)> {
    let cqe = ring.first(position);
    let opcode = cqe.owner_and_opcode.get() ^ flag(ring.is_odd_lap(position), OWNER);
    if opcode & OWNER != 0 {
        return None;
    }
    read_barrier();
    Some((cqe, opcode))
}

/// The same if it is a completion.
#[inline]
fn written(ring: &Ring<Cqe>, position: u32) -> Option<(&Cqe, u8)> {
    marked(ring, position).filter(|(_, opcode)| opcode & OPCODE_MASK != OPCODE_RESIZED)
}

/// How many completions there are from `position` on.
fn count_written(ring: &Ring<Cqe>, position: u32) -> u32 {
    let is_written = |&ahead: &u32| written(ring, position.wrapping_add(ahead)).is_some();
    (0..ring.entries()).take_while(is_written).count() as u32
}

pub(crate) struct CompletionRing {
    ring: Ring<Cqe>,
    consumed: u32,
    record: Record<Counters>,
    number: u32,
    events: Arc<CqEvents>,
    uar: Arc<Uar>,
}

impl CompletionRing {
    pub(crate) fn new(home: &Home, memory: &Arc<QueueMemory>, entries: u32) -> Result<Self> {
        let ring: Ring<Cqe> = home.width.ring(memory, entries)?;
        (0..entries).for_each(|index| ring.first(index).owner_and_opcode.set(OWNER));
        Ok(Self {
            ring,
            consumed: 0,
            record: Record::new(&home.record, 0)?,
            number: home.number,
            events: home.events.clone(),
            uar: home.uar.clone(),
        })
    }

    /// Makes it the ring that follows the one of `entries` in `memory`.
    pub(crate) fn succeeding(
        self,
        home: &Home,
        memory: &Arc<QueueMemory>,
        entries: u32,
    ) -> Result<KBox<dyn Successor>> {
        let heir = Heir {
            old: home.width.ring(memory, entries)?,
            new: Some(KBox::new(self, GFP_KERNEL)?),
        };
        Ok(KBox::new(heir, GFP_KERNEL)?)
    }

    /// Goes on from an uncommon entry, and returns how far it has come.
    #[cold]
    fn poll_rest(
        &self,
        mut position: u32,
        first: &mut WorkCompletion,
        rest: &mut [WorkCompletion],
    ) -> u32 {
        for work in Iterator::chain(core::iter::once(first), rest) {
            let Some((cqe, opcode)) = written(&self.ring, position) else {
                break;
            };
            cqe.decode(opcode, work);
            position = position.wrapping_add(1);
        }
        position
    }

    /// Gives `count` entries back to the card.
    #[inline]
    fn consume(&mut self, count: u32) {
        read_barrier();
        self.consumed = self.consumed.wrapping_add(count);
        self.record.consumed.set(self.consumed & CONS_INDEX_MASK);
    }
}

// SAFETY: Completions come only from `marked`, which has seen the card's mark and then ordered
// all later reads behind that. Each is consumed as it is reported.
unsafe impl CqRing for CompletionRing {
    fn poll(&mut self, into: &mut [WorkCompletion]) -> usize {
        let mut position = self.consumed;
        let mut places = into.iter_mut();
        while let Some(work) = places.next() {
            let Some((cqe, opcode)) = marked(&self.ring, position) else {
                break;
            };
            if !cqe.decode_common(opcode, work) {
                position = self.poll_rest(position, work, places.into_slice());
                break;
            }
            position = position.wrapping_add(1);
        }
        let count = position.wrapping_sub(self.consumed);
        self.consume(count);
        count as usize
    }

    fn arm(&mut self, notify: Notify) {
        let request = self.events.arming(notify).word();
        let position = self.consumed & CONS_INDEX_MASK;
        self.record.armed.set(request | position);
        (self.uar).write_pair::<DOORBELL>(request | self.number, position);
    }

    fn purge(&mut self, is_stale: &mut dyn FnMut(&WorkCompletion) -> bool) {
        let cqe = |ahead| self.ring.first(self.consumed.wrapping_add(ahead));
        let is_stale = |ahead| {
            let mut work = WorkCompletion::default();
            cqe(ahead).decode(cqe(ahead).owner_and_opcode.get(), &mut work);
            is_stale(&work)
        };
        let copy = |from, to| cqe(to).replace_with(cqe(from));
        let removed = close_gaps(count_written(&self.ring, self.consumed), is_stale, copy);
        write_barrier();
        self.consume(removed);
    }

    fn position(&self) -> u32 {
        self.consumed
    }
}

struct Heir {
    old: Ring<Cqe>,
    new: Option<KBox<CompletionRing>>,
}

impl Successor for Heir {
    /// The mark that ends the old ring has taken a position, so each entry moves up by one.
    fn take_over(&mut self, position: u32) -> Option<KBox<dyn CqRing>> {
        let mut new = self.new.take()?;
        for ahead in 0..count_written(&self.old, position).min(new.ring.entries()) {
            let (from, to) = (
                position.wrapping_add(ahead),
                position.wrapping_add(ahead + 1),
            );
            let cqe = new.ring.first(to);
            (cqe.owner_and_opcode).set(u8::from(new.ring.is_odd_lap(to)) * OWNER);
            cqe.replace_with(self.old.first(from));
        }
        new.consumed = position;
        new.consume(1);
        Some(new)
    }
}
