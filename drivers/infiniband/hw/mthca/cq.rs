// SPDX-License-Identifier: GPL-2.0

//! Creating CQs. The card cannot moderate them.

use crate::{
    eq::{ring::EventRing, FOR_COMPLETIONS, FOR_FAULTS, IN_REGION},
    hca::Hca,
    mode::{Lease, Object},
    mr::Region,
};
use ib_core::{
    driver::{CqOps, NewCq},
    verbs::CompletionHandler,
};
use ib_mellanox::{
    cq::{entries_for, CqEvents},
    eq::Listening,
    icm::Entries,
    ids::Id,
    layout,
    layout::Layout,
    objects::{
        region::{READABLE, WRITABLE},
        LiveCq,
    },
    ring::{QueueMemory, Shape},
};
use kernel::{prelude::*, sync::Arc};

mod entry;
pub(crate) mod ring;

use entry::Cqe;
use ring::CqParts;

layout! {
    pub(crate) struct CqContext[0x40] {
        0x00 => flags: u32,
        0x0c => log_entries_and_uar: u32,
        0x10 => fault_eq: u32,
        0x14 => completion_eq: u32,
        0x18 => pd: u32,
        0x1c => key: u32,
        0x30 => number: u32,
        0x34 => position_record: u32,
        0x38 => arm_record: u32,
    }
}

struct Cq {
    _live: LiveCq,
    _listening: Listening<EventRing>,
    _region: Region,
    _lease: Lease,
    _entries: Entries,
    number: Id,
}

pub(crate) fn create(
    hca: &Hca,
    capacity: u32,
    handler: Arc<dyn CompletionHandler>,
) -> Result<NewCq> {
    let (basics, eqs, pd) = (hca.mode.basics(), hca.interrupts.eqs(), hca.own_pd.get());
    let id = hca.cq_numbers.take()?;
    let number = id.get();
    let entries = hca.mode.back(Object::Cq, number)?;
    let shape = Shape::new(entries_for(capacity), size_of::<Cqe>());
    let memory = QueueMemory::new(hca.commands.function(), shape.end())?;
    let region = hca.regions.of_queue(pd, &memory, READABLE | WRITABLE)?;
    let events = CqEvents::new(handler)?;

    let mut context = CqContext {
        flags: IN_REGION,
        log_entries_and_uar: (shape.entries.trailing_zeros() << 24) | basics.uar_number,
        fault_eq: eqs[FOR_FAULTS].number(),
        completion_eq: eqs[FOR_COMPLETIONS].number(),
        pd,
        key: region.key,
        number,
        ..CqContext::ZERO
    };
    let parts = CqParts {
        memory,
        shape,
        number,
        has_checksums: basics.limits.has_checksums(),
        events: events.clone(),
        directory: hca.directory.clone(),
        uar: basics.uar.clone(),
    };
    let (ring, lease) = hca.mode.prepare_cq(parts, &mut context)?;
    let cq = Cq {
        _listening: eqs[FOR_COMPLETIONS].listen(number, events)?,
        _live: LiveCq::new(&hca.commands, number, &context)?,
        _region: region,
        _lease: lease,
        _entries: entries,
        number: id,
    };
    let ops = KBox::new(cq, GFP_KERNEL)?;
    Ok(NewCq { ops, ring })
}

impl CqOps for Cq {
    fn number(&self) -> u32 {
        self.number.get()
    }
}
