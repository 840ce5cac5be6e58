// SPDX-License-Identifier: MIT OR Apache-2.0

//! The doorbell records of mem-free mode: eight bytes each, in the ICM of a UAR.

use crate::{
    engine::{Host, buffer::Footprint, hca::Hca, tables::Table},
    rules::{Checked, require},
};

const RECORD: u64 = 8;

/// Numbered as in a record.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    CqConsumer = 1,
    CqArming = 2,
    Send = 3,
    Receive = 4,
    Srq = 5,
}

/// The card scans the records of these two from the bottom, and the others from the top.
fn grows_upwards(tag: u32) -> bool {
    [Purpose::CqArming as u32, Purpose::Send as u32].contains(&((tag >> 5) & 7))
}

/// It has an entry for each UAR.
#[derive(Clone, Copy)]
pub struct RecordArea(pub Table);

/// The records of a queue that is being created.
pub struct Claim<'a> {
    pub area: RecordArea,
    pub page: u32,
    pub number: u32,
    pub footprint: &'a mut Footprint,
}

impl Claim<'_> {
    /// Checks the record at `index`, and returns its bus address.
    pub fn record(&mut self, host: &Host, hca: &Hca, purpose: Purpose, index: u32) -> Checked<u64> {
        let own = self.area.0.span(self.page.into()..u64::from(self.page) + 1);
        let place = own.start + u64::from(index) * RECORD;
        require!(
            place < own.end,
            DoorbellRecord,
            "the UAR has no record {index}"
        );
        let address = host.icm.translate(place)?;
        let tag = host.memory.acquire(address + 4)?;
        require!(
            tag >> 5 == (self.number << 3) | purpose as u32,
            DoorbellRecord,
            "record {index} is tagged {tag:#x}, not as {purpose:?} of {:#x}",
            self.number
        );
        let footprints = hca
            .objects()
            .map(|(.., footprint)| footprint)
            .chain([&*self.footprint]);
        let others = footprints
            .flat_map(|footprint| &footprint.icm)
            .map(|range| range.start);
        for other in others.filter(|other| own.contains(other)) {
            let other_tag = host.memory.acquire(host.icm.translate(other)? + 4)?;
            require!(
                grows_upwards(tag) == grows_upwards(other_tag)
                    || grows_upwards(tag) == (place < other),
                DoorbellRecord,
                "record {index}, for {purpose:?}, is on the wrong side of record {}",
                (other - own.start) / RECORD
            );
        }
        self.footprint.icm.push(place..place + RECORD);
        Ok(address)
    }
}
