// SPDX-License-Identifier: GPL-2.0

//! The entries of a CQ.

#![allow(unsafe_code)]

use crate::eq::ring::{Width, LAP, POSITION_MASK};
use ib_core::{
    driver::CqRing,
    verbs::{Notify, WorkCompletion, WorkQueue},
};
use ib_mellanox::{
    cells,
    cq::{close_gaps, status, CqEvents, DOORBELL},
    ring::{Be16, Be32, Byte, QueueMemory, Record, Ring},
    Uar,
};
use ib_wire::{Lid, PathBits, Qpn, ServiceLevel};
use kernel::{dma::DmaAddress, prelude::*, sync::Arc};
use kernel_ext::dma::{read_barrier, write_barrier};

const IS_SEND: u8 = 0x40;
const OPCODE_MASK: u8 = 0x1f;
const OPCODE_WITH_IMMEDIATE: u8 = 0x02;
const OPCODE_ERROR: u8 = 0x1e;

const HAS_GRH: u32 = 1 << 31;
const PKEY_INDEX_MASK: u32 = 0x7f;

const TRANSPORT_CHECKSUM_OK: u32 = 1 << 2;
const IS_TCP_OR_UDP: u32 = 3 << 26;
const IP_CHECKSUM_OK: u32 = 1 << 28;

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

    #[inline]
    fn decode(&self, opcode: u8) -> WorkCompletion {
        let mut work = WorkCompletion {
            qpn: self.qpn(),
            ..WorkCompletion::default()
        };
        if opcode & IS_SEND != 0 {
            let slot = self.slot.get();
            work.queue = WorkQueue::Send { slot };
        }
        if opcode & OPCODE_MASK == OPCODE_ERROR {
            let [vendor_error, syndrome] = self.checksum_or_syndromes.get().to_be_bytes();
            (work.status, work.vendor_error) = (status(syndrome), vendor_error);
        } else if opcode & IS_SEND == 0 {
            let (source, link) = (
                self.grh_path_and_source_qpn.get(),
                self.sl_and_source_lid.get(),
            );
            work.len = self.len.get();
            work.source_qpn = Qpn::from_low_bits(source);
            work.dlid_path_bits = PathBits::from_low_bits((source >> 24) as u8);
            work.has_grh = source & HAS_GRH != 0;
            work.source_lid = Lid(link as u16);
            work.sl = ServiceLevel::from_low_bits((link >> 28) as u8);
            let word = self.immediate_or_pkey_index.get();
            match opcode & OPCODE_MASK {
                OPCODE_WITH_IMMEDIATE => work.immediate = Some(word.to_be_bytes()),
                _ => work.pkey_index = (word & PKEY_INDEX_MASK) as u16,
            }
            work.checksum_ok = self.has_good_checksums();
        }
        work
    }

    /// Newer chips give a verdict, and older ones a sum to judge.
    #[inline]
    fn has_good_checksums(&self) -> bool {
        let flags = self.packet_flags.get();
        flags & TRANSPORT_CHECKSUM_OK != 0
            || (flags & IP_CHECKSUM_OK != 0
                && flags & IS_TCP_OR_UDP != 0
                && self.checksum_or_syndromes.get() == u16::MAX)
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
        let lap = self.owner_and_opcode.get() & LAP;
        (self.owner_and_opcode).set(lap | (other.owner_and_opcode.get() & !LAP));
    }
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
    /// The room that the entries take, with the record behind them.
    pub(crate) fn memory_len(entries: u32, width: Width) -> usize {
        width.shape(entries).end() + size_of::<Counters>()
    }

    pub(crate) fn new(
        memory: &Arc<QueueMemory>,
        entries: u32,
        width: Width,
        number: u32,
        events: &Arc<CqEvents>,
        uar: &Arc<Uar>,
    ) -> Result<Self> {
        let ring: Ring<Cqe> = width.ring(memory, entries)?;
        (0..entries).for_each(|index| ring.first(index).owner_and_opcode.set(LAP));
        Ok(Self {
            ring,
            consumed: 0,
            record: Record::new(memory, width.shape(entries).end())?,
            number,
            events: events.clone(),
            uar: uar.clone(),
        })
    }

    pub(crate) fn record_address(&self) -> DmaAddress {
        self.record.address()
    }

    /// The entry at `position` and its opcode, if the card has written it.
    #[inline]
    fn written(&self, position: u32) -> Option<(&Cqe, u8)> {
        let cqe = self.ring.first(position);
        let opcode = cqe.owner_and_opcode.get();
        if (opcode & LAP != 0) != self.ring.is_odd_lap(position) {
            return None;
        }
        read_barrier();
        Some((cqe, opcode))
    }

    /// Gives `count` entries back to the card.
    #[inline]
    fn consume(&mut self, count: u32) {
        read_barrier();
        self.consumed = self.consumed.wrapping_add(count);
        self.record.consumed.set(self.consumed & POSITION_MASK);
    }
}

// SAFETY: Completions come only from `written`, which has seen the card's mark and then ordered
// all later reads behind that. Each is consumed as it is reported.
unsafe impl CqRing for CompletionRing {
    fn poll(&mut self, into: &mut [WorkCompletion]) -> usize {
        let mut position = self.consumed;
        for work in into {
            let Some((cqe, opcode)) = self.written(position) else {
                break;
            };
            *work = cqe.decode(opcode);
            position = position.wrapping_add(1);
        }
        let count = position.wrapping_sub(self.consumed);
        self.consume(count);
        count as usize
    }

    fn arm(&mut self, notify: Notify) {
        let request = self.events.arming(notify).word();
        let position = self.consumed & POSITION_MASK;
        self.record.armed.set(request | position);
        (self.uar).write_pair::<DOORBELL>(request | self.number, position);
    }

    fn purge(&mut self, qpn: Qpn) {
        let position = |ahead| self.consumed.wrapping_add(ahead);
        let is_written = |&ahead: &u32| self.written(position(ahead)).is_some();
        let written = (0..self.ring.entries()).take_while(is_written).count() as u32;
        let cqe = |ahead| self.ring.first(position(ahead));
        let copy = |from, to| cqe(to).replace_with(cqe(from));
        let removed = close_gaps(written, |ahead| cqe(ahead).qpn() == qpn, copy);
        write_barrier();
        self.consume(removed);
    }
}
