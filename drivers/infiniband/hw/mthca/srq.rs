// SPDX-License-Identifier: GPL-2.0

//! Creating SRQs, as far as that is the same in both modes.

use crate::{
    hca::Hca,
    mode::{KeepAlive, Object},
    qp::{layout::MIN_STRIDE, wqe::RECV_LINK_TAG},
    user,
};
use ib_core::{
    driver::{NewSrq, QueueSpec, SrqRing, SrqSpec, UserRequest},
    verbs::SrqAttr,
};
use ib_mellanox::{
    ids::Id,
    objects::region::{READABLE, WRITABLE},
    ring::{QueueMemory, Shape},
    srq::{self, SharedRing, SrqDoorbell, WqeNaming},
    user::reply_number,
};
use kernel::{prelude::*, sync::Arc};
use rdma_uapi::mthca as abi;

/// Where the card finds an SRQ.
pub(crate) struct SrqPlacement {
    pub(crate) number: u32,
    pub(crate) shape: Shape,
    pub(crate) pd: u32,
    /// The key of the region that the WQEs lie in.
    pub(crate) key: u32,
    pub(crate) uar: u32,
    /// The index of its doorbell record.
    pub(crate) record: u32,
    pub(crate) async_eq: u32,
}

/// What the ring of a kernel SRQ is made from.
pub(crate) struct SrqParts<'a> {
    pub(crate) shape: Shape,
    pub(crate) number: &'a Arc<Id>,
    memory: &'a Arc<QueueMemory>,
}

impl SrqParts<'_> {
    pub(crate) fn ring(&self, doorbell: impl SrqDoorbell) -> Result<KBox<dyn SrqRing>> {
        // A WQE is named by its address.
        let naming = WqeNaming {
            shift: self.shape.stride.trailing_zeros(),
            tag: RECV_LINK_TAG,
        };
        let ring = SharedRing::new(self.memory, self.shape, naming, doorbell, self.number)?;
        Ok(KBox::new(ring, GFP_KERNEL)?)
    }
}

pub(crate) fn create(
    hca: &Hca,
    spec: &SrqSpec,
    mut user: Option<UserRequest<'_>>,
) -> Result<NewSrq> {
    let id = Arc::new(hca.srq_numbers.take()?, GFP_KERNEL)?;
    reply_number(user.as_mut(), id.get())?;
    let placement = |shape, key, uar, record| SrqPlacement {
        number: id.get(),
        shape,
        pd: spec.pd,
        key,
        uar,
        record,
        async_eq: hca.async_eq(),
    };

    let mut attr = spec.attr;
    let mut ring = None;
    let (place, held): (_, KeepAlive) = match user {
        None => {
            let shape = srq::shape(attr, MIN_STRIDE)?;
            let memory = QueueMemory::new(hca.commands.function(), shape.end())?;
            let region = hca
                .regions
                .of_queue(spec.pd, &memory, READABLE | WRITABLE)?;
            let parts = SrqParts {
                shape,
                number: &id,
                memory: &memory,
            };
            let (wqes, record, held) = hca.mode.prepare_srq(&parts)?;
            ring = Some(wqes);
            let place = placement(shape, region.key, hca.mode.basics().uar_number, record);
            (place, KBox::new((held, region), GFP_KERNEL)?)
        }
        Some(mut user) => {
            let owner = user::of(&user)?;
            let abi::CreateSrq { lkey, .. } = user.udata.read()?;
            let shape = user::layout::srq(attr, |depth| hca.mode.round_depth(depth));
            let region = owner.regions.of_queue(lkey, spec.pd, shape.end())?;
            let [record, _] = owner
                .records
                .map(&hca.commands, QueueSpec::Srq(spec), &mut user)?;
            attr = SrqAttr {
                max_wr: shape.entries - 1,
                ..attr
            };
            (
                placement(shape, lkey, owner.uar.get(), record),
                KBox::new(region, GFP_KERNEL)?,
            )
        }
    };

    let held = KBox::new(
        (held, hca.mode.back(Object::Srq, id.get())?, id),
        GFP_KERNEL,
    )?;
    let ops = hca.mode.start_srq(&hca.commands, &place, held)?;
    Ok(NewSrq { ops, attr, ring })
}
