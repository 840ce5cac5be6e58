// SPDX-License-Identifier: GPL-2.0

//! Creating SRQs, as far as that is the same in both modes.

use crate::{
    eq::FOR_FAULTS,
    hca::Hca,
    mode::Object,
    mr::Region,
    qp::{geometry::MIN_STRIDE, link::RECV_LINK_TAG},
};
use ib_core::driver::{NewSrq, SrqSpec};
use ib_mellanox::{
    command::Commands,
    icm::Entries,
    ids::Id,
    layout::Encode,
    objects::region::{READABLE, WRITABLE},
    ring::{QueueMemory, Shape},
    srq::{self, Announcer, Naming, SharedRing},
};
use kernel::{prelude::*, sync::Arc};

/// A slot is named by its address.
pub(crate) fn naming(shape: Shape) -> Naming {
    Naming {
        shift: shape.stride.trailing_zeros(),
        tag: RECV_LINK_TAG,
    }
}

/// What an SRQ is made from.
pub(crate) struct SrqParts<'a> {
    pub(crate) spec: &'a SrqSpec,
    pub(crate) shape: Shape,
    pub(crate) fault_eq: u32,
    pub(crate) region: Region,
    entries: Entries,
    pub(crate) number: Id,
    memory: Arc<QueueMemory>,
    commands: &'a Arc<Commands>,
}

impl SrqParts<'_> {
    /// Gives the card `context`, and keeps `lease` until it has given that back.
    pub(crate) fn finish(
        self,
        announcer: impl Announcer,
        context: &dyn Encode,
        limit_offset: usize,
        lease: impl Send + 'static,
    ) -> Result<NewSrq> {
        let (shape, key, number) = (self.shape, self.spec.local_key, self.number.get());
        let ring = SharedRing::new(
            &self.memory,
            shape,
            naming(shape),
            key,
            announcer,
            self.number,
        )?;
        let ring = KBox::new(ring, GFP_KERNEL)?;
        let held = (lease, self.region, self.entries);
        Ok(NewSrq {
            ops: srq::create(self.commands, number, context, limit_offset, held)?,
            ring,
            slots: shape.entries,
        })
    }
}

pub(crate) fn create(hca: &Hca, spec: &SrqSpec) -> Result<NewSrq> {
    let shape = srq::shape(spec.size, MIN_STRIDE)?;
    let number = hca.srq_numbers.take()?;
    let memory = QueueMemory::new(hca.commands.function(), shape.end())?;
    hca.mode.create_srq(SrqParts {
        spec,
        shape,
        fault_eq: hca.interrupts.eqs()[FOR_FAULTS].number(),
        entries: hca.mode.back(Object::Srq, number.get())?,
        region: hca
            .regions
            .of_queue(spec.pd, &memory, READABLE | WRITABLE)?,
        number,
        memory,
        commands: &hca.commands,
    })
}
