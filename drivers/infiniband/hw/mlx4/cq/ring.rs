// SPDX-License-Identifier: GPL-2.0

//! The ring of a kernel CQ.

#![allow(unsafe_code)]

use super::cqe::{Cqe, OPCODE_MASK, OPCODE_RESIZE};
use crate::eq::ring::{EntrySize, CONS_INDEX_MASK, OWNER};
use ib_core::{
    driver::{CqRing, ResizedCqRing},
    verbs::{Notify, WorkCompletion},
};
use ib_mellanox::{
    cells,
    cq::{close_gaps, CqEvents, DOORBELL},
    flag,
    ring::{Be32, QueueMemory, Record, Ring},
    Uar,
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::{read_barrier, write_barrier};

cells! {
    struct DbRecord[8] {
        set_ci: Be32,
        arm: Be32,
    }
}

/// What all the rings that a CQ has in its life have in common.
pub(crate) struct CqShared {
    pub(crate) number: u32,
    pub(crate) cqe_size: EntrySize,
    /// It starts with the doorbell record.
    pub(crate) record: Arc<QueueMemory>,
    pub(crate) events: Arc<CqEvents>,
    pub(crate) uar: Arc<Uar>,
}

impl CqShared {
    pub(crate) const RECORD_LEN: usize = size_of::<DbRecord>();
}

/// The CQE at `index` and its last byte, if the card has written a completion there.
#[doc(alias = "get_sw_cqe")]
#[inline]
fn written(ring: &Ring<Cqe>, index: u32) -> Option<(&Cqe, u8)> {
    let cqe = ring.first(index);
    let opcode = cqe.owner_sr_opcode.get() ^ flag(ring.owner_bit(index), OWNER);
    if opcode & OWNER != 0 || opcode & OPCODE_MASK == OPCODE_RESIZE {
        return None;
    }
    read_barrier();
    Some((cqe, opcode))
}

/// How many completions there are from `index` on.
fn count_written(ring: &Ring<Cqe>, index: u32) -> u32 {
    let is_written = |&ahead: &u32| written(ring, index.wrapping_add(ahead)).is_some();
    (0..ring.entries()).take_while(is_written).count() as u32
}

pub(crate) struct CompletionRing {
    ring: Ring<Cqe>,
    cons_index: u32,
    record: Record<DbRecord>,
    number: u32,
    events: Arc<CqEvents>,
    uar: Arc<Uar>,
}

impl CompletionRing {
    pub(crate) fn new(shared: &CqShared, memory: &Arc<QueueMemory>, entries: u32) -> Result<Self> {
        let ring: Ring<Cqe> = shared.cqe_size.ring(memory, entries)?;
        (0..entries).for_each(|index| ring.first(index).owner_sr_opcode.set(OWNER));
        Ok(Self {
            ring,
            cons_index: 0,
            record: Record::new(&shared.record, 0)?,
            number: shared.number,
            events: shared.events.clone(),
            uar: shared.uar.clone(),
        })
    }

    /// Makes it the ring that follows the one of `entries` in `memory`.
    pub(crate) fn succeeding(
        self,
        shared: &CqShared,
        memory: &Arc<QueueMemory>,
        entries: u32,
    ) -> Result<KBox<dyn ResizedCqRing>> {
        let resized = ResizedRing {
            old: shared.cqe_size.ring(memory, entries)?,
            new: Some(KBox::new(self, GFP_KERNEL)?),
        };
        Ok(KBox::new(resized, GFP_KERNEL)?)
    }

    /// Gives `count` CQEs back to the card.
    #[inline]
    fn consume(&mut self, count: u32) {
        read_barrier();
        self.cons_index = self.cons_index.wrapping_add(count);
        self.record.set_ci.set(self.cons_index & CONS_INDEX_MASK);
    }
}

// SAFETY: Completions come only from `written`, which has seen the owner bit and then ordered
// all later reads behind that. Each is consumed as it is reported.
unsafe impl CqRing for CompletionRing {
    fn poll(&mut self, wcs: &mut [WorkCompletion]) -> usize {
        let mut index = self.cons_index;
        for wc in wcs {
            let Some((cqe, opcode)) = written(&self.ring, index) else {
                break;
            };
            cqe.decode(opcode, wc);
            index = index.wrapping_add(1);
        }
        let count = index.wrapping_sub(self.cons_index);
        self.consume(count);
        count as usize
    }

    fn arm(&mut self, notify: Notify) {
        let request = self.events.arming(notify).word();
        let index = self.cons_index & CONS_INDEX_MASK;
        self.record.arm.set(request | index);
        self.uar
            .write_pair::<DOORBELL>(request | self.number, index);
    }

    fn clean(&mut self, is_stale: &mut dyn FnMut(&WorkCompletion) -> bool) {
        let cqe = |ahead| self.ring.first(self.cons_index.wrapping_add(ahead));
        let is_stale = |ahead| {
            let mut wc = WorkCompletion::default();
            cqe(ahead).decode(cqe(ahead).owner_sr_opcode.get(), &mut wc);
            is_stale(&wc)
        };
        let copy = |from, to| cqe(to).replace_with(cqe(from));
        let removed = close_gaps(count_written(&self.ring, self.cons_index), is_stale, copy);
        write_barrier();
        self.consume(removed);
    }

    fn cons_index(&self) -> u32 {
        self.cons_index
    }
}

struct ResizedRing {
    old: Ring<Cqe>,
    new: Option<KBox<CompletionRing>>,
}

impl ResizedCqRing for ResizedRing {
    /// The CQE that ends the old ring has taken an index, so each other one moves up by one.
    fn take_over(&mut self, index: u32) -> Option<KBox<dyn CqRing>> {
        let mut new = self.new.take()?;
        for ahead in 0..count_written(&self.old, index).min(new.ring.entries()) {
            let from = index.wrapping_add(ahead);
            let to = from.wrapping_add(1);
            let cqe = new.ring.first(to);
            cqe.owner_sr_opcode
                .set(u8::from(new.ring.owner_bit(to)) * OWNER);
            cqe.replace_with(self.old.first(from));
        }
        new.cons_index = index;
        new.consume(1);
        Some(new)
    }
}
