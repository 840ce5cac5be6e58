// SPDX-License-Identifier: MIT OR Apache-2.0

//! The doorbell records of mem-free mode: eight bytes each, in the ICM of a UAR.

use crate::{
    engine::{
        Host,
        buffer::{Footprint, Tag},
        hca::Hca,
        hcr::Command,
        icm,
        tables::Table,
    },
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
fn grows_upwards(tag: Tag) -> bool {
    [Purpose::CqArming as u32, Purpose::Send as u32].contains(&(tag.value & 7))
}

/// It has an entry for each UAR.
#[derive(Clone, Copy)]
pub struct RecordArea(pub Table);

impl RecordArea {
    /// Whether a MAP_ICM only repeats the loan of a page of records. The C driver does that when a
    /// program creates a queue in a page whose other queues have all gone.
    pub fn has_already(self, host: &Host, command: &Command) -> bool {
        let loans = icm::read_loans(host, command);
        let Ok([loan]) = loans.as_deref() else {
            return false;
        };
        let mapped = host.icm.translate(loan.icm_address);
        self.0.whole().contains(&loan.icm_address) && mapped.is_ok_and(|at| at == loan.bus_address)
    }
}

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
        let tag = Tag {
            place,
            value: (self.number << 3) | purpose as u32,
        };
        // A program learns the number of a CQ or SRQ only after this, and tags its records then.
        // They are checked when a QP comes to use the queue.
        if matches!(purpose, Purpose::Send | Purpose::Receive) || tag.read(host)? != 0 {
            tag.check(host)?;
        }
        let footprints = hca
            .objects()
            .map(|(.., footprint)| footprint)
            .chain([&*self.footprint]);
        let others = footprints.flat_map(|footprint| &footprint.tags);
        for &other in others.filter(|other| own.contains(&other.place)) {
            require!(
                grows_upwards(tag) == grows_upwards(other)
                    || grows_upwards(tag) == (place < other.place),
                DoorbellRecord,
                "record {index}, for {purpose:?}, is on the wrong side of record {}",
                (other.place - own.start) / RECORD
            );
        }
        self.footprint.icm.push(place..place + RECORD);
        self.footprint.tags.push(tag);
        host.icm.translate(place)
    }
}
