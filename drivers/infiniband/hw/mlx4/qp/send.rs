// SPDX-License-Identifier: GPL-2.0

//! The slots of a send queue, whatever kind of request goes into them.
//!
//! The card reads ahead, in chunks, and may keep any chunk whose first word is not the stamp. So
//! the slots that it may be reading are stamped, and the first word of each chunk is written last.
//! In a request's first chunk that word holds the mark of the lap, which starts the request.

#![allow(unsafe_code)]

use super::geometry::{headroom, Geometry, PREFETCH_CHUNK};
use ib_mellanox::{
    cells, flag,
    qp::work::{Head, Unit, FENCE},
    ring::{copy_into, view, Be32, QueueMemory, Ring},
    Uar,
};
use ib_wire::Qpn;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::{write_barrier, Segment};

const SIGNALLED: u32 = 3 << 2;

const ODD_LAP: u32 = 1 << 31;
const STAMP: u32 = u32::MAX;
pub(super) const UNITS_PER_CHUNK: usize = PREFETCH_CHUNK / size_of::<Unit>();
const DOORBELL: usize = 0x14;

cells! {
    struct Control[16] {
        lap_and_opcode: Be32,
        size: Be32,
        flags: Be32,
        operand: Be32,
    }
}

pub(crate) struct SendQueue {
    ring: Ring<Unit>,
    posted: u32,
    headroom: u32,
    key: u32,
    doorbell: u32,
    uar: Arc<Uar>,
}

impl SendQueue {
    pub(crate) fn new(
        memory: &Arc<QueueMemory>,
        geometry: &Geometry,
        number: Qpn,
        key: u32,
        uar: &Arc<Uar>,
    ) -> Result<Self> {
        let mut this = Self {
            ring: Ring::new(memory, geometry.send, 0..geometry.send_len)?,
            posted: 0,
            headroom: headroom(geometry.send.stride),
            key,
            doorbell: number.get() << 8,
            uar: uar.clone(),
        };
        this.reset();
        Ok(this)
    }

    /// Makes every slot look as if the lap before the first had filled it.
    pub(super) fn reset(&mut self) {
        self.posted = 0;
        for slot in 0..self.ring.entries() {
            let control = self.control(slot);
            control.lap_and_opcode.set(ODD_LAP);
            control.size.set(self.ring.units(slot).len() as u32);
            self.stamp(slot);
        }
    }

    #[inline]
    fn control(&self, slot: u32) -> &Control {
        view(self.ring.first(slot))
    }

    /// Stamps the chunks that the last request in a slot has used.
    #[inline]
    fn stamp(&self, slot: u32) {
        let units = self.ring.units(slot);
        let used = self.control(slot).size.get() & !FENCE;
        let (mut chunk, end) = (UNITS_PER_CHUNK, units.len().min(used as usize));
        while chunk < end {
            units[chunk].len.set(STAMP);
            chunk += UNITS_PER_CHUNK;
        }
    }

    /// The units of the next slot behind the first.
    #[inline]
    pub(super) fn body(&self) -> &[Unit] {
        self.ring.rest(self.posted)
    }

    /// Writes `segments` into as many `units`, from the back.
    #[inline]
    pub(super) fn write_segments(&self, units: &[Unit], segments: &[Segment]) {
        let key = self.key;
        for (unit, segment) in units.iter().zip(segments).rev() {
            unit.key.set(key);
            unit.address.set(segment.address);
            write_barrier();
            unit.len.set(segment.len);
        }
    }

    /// Hands the next slot to the card, once its body has been written.
    #[inline(always)]
    pub(super) fn publish(&mut self, head: Head, is_signalled: bool) {
        self.publish_with(head, is_signalled, |_| Some(()));
    }

    /// The same, with a body that `finish` completes. If that fails, the slot stays free.
    #[inline(always)]
    pub(super) fn publish_with(
        &mut self,
        head: Head,
        is_signalled: bool,
        finish: impl FnOnce(&Self) -> Option<()>,
    ) -> Option<()> {
        let control = self.control(self.posted);
        control.size.set(head.size);
        (control.flags).set(head.flags | flag(is_signalled, SIGNALLED));
        control.operand.set(head.operand);
        self.stamp(self.posted.wrapping_add(self.headroom));
        let start = flag(self.ring.is_odd_lap(self.posted), ODD_LAP) | head.opcode;
        finish(self)?;
        write_barrier();
        control.lap_and_opcode.set(start);
        self.posted = self.posted.wrapping_add(1);
        Some(())
    }

    #[inline]
    pub(super) fn ring_doorbell(&self) {
        self.uar.write32::<DOORBELL>(self.doorbell);
    }
}

/// How many units `len` bytes take behind the word that describes them.
#[inline]
pub(super) const fn units_for_inline(len: usize) -> usize {
    len.wrapping_add(size_of::<u32>() + size_of::<Unit>() - 1) / size_of::<Unit>()
}

/// Writes `bytes`, and then `first_word` before them. `None` means that they do not fit.
#[inline]
pub(super) fn write_inline(units: &[Unit], first_word: u32, bytes: &[u8]) -> Option<()> {
    copy_into(units, size_of::<u32>(), bytes)?;
    write_barrier();
    units.first()?.len.set(first_word);
    Some(())
}
