// SPDX-License-Identifier: GPL-2.0

//! Creating and resizing CQs. The card cannot moderate them.

use crate::{
    eq::{ring::EventRing, FOR_COMPLETIONS, IN_REGION},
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
        0x10 => async_eq: u32,
        0x14 => completion_eq: u32,
        0x18 => pd: u32,
        0x1c => key: u32,
        0x30 => number: u32,
        0x34 => position_record: u32,
        0x38 => arm_record: u32,
    }
}

/// The size of an entry.
pub(crate) const ENTRY_LEN: usize = size_of::<Cqe>();

impl CqContext {
    /// The fields for a ring of `entries` at the start of the region of `key`.
    pub(crate) fn of_ring(entries: u32, key: u32) -> Self {
        Self {
            log_entries_and_uar: entries.trailing_zeros() << 24,
            key,
            ..Self::ZERO
        }
    }

    /// Adds the others, but for the records. The region belongs to `pd`.
    pub(crate) fn complete(self, hca: &Hca, number: u32, pd: u32, uar: u32) -> Self {
        Self {
            flags: IN_REGION,
            log_entries_and_uar: self.log_entries_and_uar | uar,
            async_eq: hca.async_eq(),
            completion_eq: hca.interrupts.eqs()[FOR_COMPLETIONS].number(),
            pd,
            number,
            ..self
        }
    }
}

/// Keeps a CQ in the card's hands.
pub(crate) struct Live {
    _live: LiveCq,
    _listening: Listening<EventRing>,
    _entries: Entries,
}

impl Live {
    pub(crate) fn new(hca: &Hca, context: &CqContext, events: Arc<CqEvents>) -> Result<Self> {
        let entries = hca.mode.back(Object::Cq, context.number)?;
        Ok(Self {
            _listening: hca.interrupts.eqs()[FOR_COMPLETIONS].listen(context.number, events)?,
            _live: LiveCq::new(&hca.commands, context.number, context)?,
            _entries: entries,
        })
    }
}

struct Cq {
    _live: Live,
    region: Region,
    parts: CqParts,
    rings: KBox<dyn CqRings>,
    number: Id,
    hca: Arc<Hca>,
}

fn allocate(hca: &Hca, capacity: u32) -> Result<(Arc<QueueMemory>, Shape, Region)> {
    let shape = Shape::new(entries_for(capacity), ENTRY_LEN);
    let memory = QueueMemory::new(hca.commands.function(), shape.end())?;
    let region = (hca.regions).of_queue(hca.driver_pd.get(), &memory, READABLE | WRITABLE)?;
    Ok((memory, shape, region))
}

pub(crate) fn create(
    hca: &Arc<Hca>,
    capacity: u32,
    handler: Arc<dyn CompletionHandler>,
) -> Result<NewCq> {
    let basics = hca.mode.basics();
    let id = hca.cq_numbers.take()?;
    let number = id.get();

    let (memory, shape, region) = allocate(hca, capacity)?;

    let mut context = CqContext::of_ring(shape.entries, region.key).complete(
        hca,
        number,
        hca.driver_pd.get(),
        basics.uar_number,
    );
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
        _live: Live::new(hca, &context, parts.events.clone())?,
        region,
        parts,
        rings,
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
        let context = CqContext::of_ring(shape.entries, region.key);
        resize(&self.hca.commands, self.number.get(), &context)?;
        (self.region, self.parts) = (region, parts);
        Ok(Some(successor))
    }
}
