// SPDX-License-Identifier: GPL-2.0

//! Creating SRQs, as far as that is the same in both modes.

use crate::{
    hca::Hca,
    mode::Object,
    mr::Region,
    qp::{geometry::MIN_STRIDE, link::RECV_LINK_TAG},
};
use ib_core::driver::{NewSrq, SrqSpec};
use ib_mellanox::{
    icm::Entries,
    ids::Id,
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

/// Where the card finds an SRQ.
pub(crate) struct SrqPlacement {
    pub(crate) number: u32,
    pub(crate) shape: Shape,
    pub(crate) pd: u32,
    /// That of the region that it lies in.
    pub(crate) key: u32,
    pub(crate) uar: u32,
    /// The index of its doorbell record.
    pub(crate) record: u32,
    pub(crate) async_eq: u32,
}

/// What an SRQ of the kernel's is made from.
pub(crate) struct SrqParts<'a> {
    spec: &'a SrqSpec,
    pub(crate) shape: Shape,
    region: Region,
    entries: Entries,
    pub(crate) number: Id,
    memory: Arc<QueueMemory>,
    hca: &'a Hca,
}

impl SrqParts<'_> {
    /// Gives the card the SRQ, and keeps `lease` until it has given that back.
    pub(crate) fn finish(
        self,
        announcer: impl Announcer,
        record: u32,
        lease: impl Send + 'static,
    ) -> Result<NewSrq> {
        let (hca, shape, key) = (self.hca, self.shape, self.spec.local_key);
        let place = SrqPlacement {
            number: self.number.get(),
            shape,
            pd: self.spec.pd,
            key: self.region.key,
            uar: hca.mode.basics().uar_number,
            record,
            async_eq: hca.async_eq(),
        };
        let ring = SharedRing::new(
            &self.memory,
            shape,
            naming(shape),
            key,
            announcer,
            self.number,
        )?;
        let ring = KBox::new(ring, GFP_KERNEL)?;
        let lease = KBox::new((lease, self.region, self.entries), GFP_KERNEL)?;
        Ok(NewSrq {
            ops: hca.mode.start_srq(&hca.commands, &place, lease)?,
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
        entries: hca.mode.back(Object::Srq, number.get())?,
        region: hca
            .regions
            .of_queue(spec.pd, &memory, READABLE | WRITABLE)?,
        number,
        memory,
        hca,
    })
}
