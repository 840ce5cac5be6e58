// SPDX-License-Identifier: GPL-2.0

//! Creating and resizing CQs. The card cannot moderate them.

use crate::{
    eq::{ring::EventRing, FOR_COMPLETIONS, FOR_FAULTS, IN_REGION},
    hca::Hca,
    mode::Object,
    mr::Region,
};
use ib_core::{
    driver::{CqOps, NewCq, Successor},
    verbs::CompletionHandler,
};
use ib_mellanox::{
    cq::{entries_for, resize, CqEvents},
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
use ring::{CqParts, CqRings};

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
    region: Region,
    parts: CqParts,
    rings: KBox<dyn CqRings>,
    _entries: Entries,
    number: Id,
    hca: Arc<Hca>,
}

fn allocate(hca: &Hca, capacity: u32) -> Result<(Arc<QueueMemory>, Shape, Region)> {
    let shape = Shape::new(entries_for(capacity), size_of::<Cqe>());
    let memory = QueueMemory::new(hca.commands.function(), shape.end())?;
    let region = (hca.regions).of_queue(hca.own_pd.get(), &memory, READABLE | WRITABLE)?;
    Ok((memory, shape, region))
}

pub(crate) fn create(
    hca: &Arc<Hca>,
    capacity: u32,
    handler: Arc<dyn CompletionHandler>,
) -> Result<NewCq> {
    let (basics, eqs) = (hca.mode.basics(), hca.interrupts.eqs());
    let id = hca.cq_numbers.take()?;
    let number = id.get();
    let entries = hca.mode.back(Object::Cq, number)?;
    let (memory, shape, region) = allocate(hca, capacity)?;

    let mut context = CqContext {
        flags: IN_REGION,
        log_entries_and_uar: (shape.entries.trailing_zeros() << 24) | basics.uar_number,
        fault_eq: eqs[FOR_FAULTS].number(),
        completion_eq: eqs[FOR_COMPLETIONS].number(),
        pd: hca.own_pd.get(),
        key: region.key,
        number,
        ..CqContext::ZERO
    };
    let parts = CqParts {
        memory,
        shape,
        number,
        has_checksums: basics.limits.has_checksums(),
        events: CqEvents::new(handler)?,
        directory: hca.directory.clone(),
        uar: basics.uar.clone(),
    };
    let rings = hca.mode.prepare_cq(&mut context)?;
    let ring = rings.first(parts.clone())?;
    let cq = Cq {
        _listening: eqs[FOR_COMPLETIONS].listen(number, parts.events.clone())?,
        _live: LiveCq::new(&hca.commands, number, &context)?,
        region,
        parts,
        rings,
        _entries: entries,
        number: id,
        hca: hca.clone(),
    };
    let ops = KBox::new(cq, GFP_KERNEL)?;
    Ok(NewCq { ops, ring })
}

impl CqOps for Cq {
    fn number(&self) -> u32 {
        self.number.get()
    }

    fn resize(&mut self, capacity: u32) -> Result<Option<KBox<dyn Successor>>> {
        if entries_for(capacity) == self.parts.shape.entries {
            return Ok(None);
        }
        let (memory, shape, region) = allocate(&self.hca, capacity)?;
        let parts = CqParts {
            memory,
            shape,
            ..self.parts.clone()
        };
        let successor = self.rings.next(parts.clone(), &self.parts)?;
        let context = CqContext {
            log_entries_and_uar: shape.entries.trailing_zeros() << 24,
            key: region.key,
            ..CqContext::ZERO
        };
        resize(&self.hca.commands, self.number.get(), &context)?;
        (self.region, self.parts) = (region, parts);
        Ok(Some(successor))
    }
}
