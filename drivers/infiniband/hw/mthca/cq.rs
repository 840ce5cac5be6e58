// SPDX-License-Identifier: GPL-2.0

//! Creating and resizing CQs. The card cannot moderate them.

use crate::{
    eq::{ring::EventRing, FOR_COMPLETIONS, IN_REGION},
    hca::Hca,
    mode::{KeepAlive, Object},
    mr::Region,
    user,
};
use ib_core::driver::{CqOps, CqRing, CqSpec, NewCq, QueueSpec, ResizedCqRing, UserRequest};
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
    user::reply_number,
};
use kernel::{prelude::*, sync::Arc};
use rdma_uapi::mthca as abi;

mod cqe;
pub(crate) mod ring;

use cqe::Cqe;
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

pub(crate) const CQE_LEN: usize = size_of::<Cqe>();

impl CqContext {
    /// The fields for a buffer of `entries` CQEs at the start of the region of `key`.
    fn of_buffer(entries: u32, key: u32) -> Self {
        Self {
            log_entries_and_uar: entries.trailing_zeros() << 24,
            key,
            ..Self::ZERO
        }
    }
}

/// Who polls a CQ.
enum Consumer {
    Kernel {
        parts: CqParts,
        rings: KBox<dyn CqRings>,
    },
    /// The program's buffers are regions of this domain.
    Program { pd: u32 },
}

/// Fields drop in order.
struct Cq {
    _live: LiveCq,
    _listening: Listening<EventRing>,
    _icm: Entries,
    region: KeepAlive,
    entries: u32,
    consumer: Consumer,
    number: Id,
    hca: Arc<Hca>,
}

fn allocate(hca: &Hca, entries: u32) -> Result<(Arc<QueueMemory>, Shape, Region)> {
    let shape = Shape::new(entries, CQE_LEN);
    let memory = QueueMemory::new(hca.commands.function(), shape.end())?;
    let region = hca
        .regions
        .of_queue(hca.driver_pd.get(), &memory, READABLE | WRITABLE)?;
    Ok((memory, shape, region))
}

pub(crate) fn create(
    hca: &Arc<Hca>,
    spec: &CqSpec,
    mut user: Option<UserRequest<'_>>,
) -> Result<NewCq> {
    let basics = hca.mode.basics();
    let number = hca.cq_numbers.take()?;
    reply_number(user.as_mut(), number.get())?;
    let entries = entries_for(spec.cqe);
    let events = CqEvents::new(spec.handler.clone(), user.is_some())?;
    let eq = &hca.interrupts.eqs()[FOR_COMPLETIONS];
    let context_of = |key, pd, uar: u32| {
        let buffer = CqContext::of_buffer(entries, key);
        CqContext {
            flags: IN_REGION,
            log_entries_and_uar: buffer.log_entries_and_uar | uar,
            async_eq: hca.async_eq(),
            completion_eq: eq.number(),
            pd,
            number: number.get(),
            ..buffer
        }
    };

    let mut context;
    let mut ring: Option<KBox<dyn CqRing>> = None;
    let (region, consumer): (KeepAlive, _) = match user {
        None => {
            let (memory, shape, region) = allocate(hca, entries)?;
            context = context_of(region.key, hca.driver_pd.get(), basics.uar_number);
            let parts = CqParts {
                memory,
                shape,
                number: number.get(),
                has_checksums: basics.limits.has_checksums(),
                events: events.clone(),
                qp_table: hca.qp_table.clone(),
                uar: basics.uar.clone(),
            };
            let rings = hca.mode.prepare_cq(&mut context)?;
            ring = Some(rings.first(parts.clone())?);
            (
                KBox::new(region, GFP_KERNEL)?,
                Consumer::Kernel { parts, rings },
            )
        }
        Some(mut user) => {
            let owner = user::of(&user)?;
            let abi::CreateCq { lkey, pdn: pd, .. } = user.udata.read()?;
            let region = owner.regions.of_cq(lkey, pd, entries)?;
            context = context_of(lkey, pd, owner.uar.get());
            [context.arm_record, context.position_record] =
                owner
                    .records
                    .map(&hca.commands, QueueSpec::Cq(spec.cqe), &mut user)?;
            (KBox::new(region, GFP_KERNEL)?, Consumer::Program { pd })
        }
    };

    let icm = hca.mode.back(Object::Cq, number.get())?;
    let cq = Cq {
        _listening: eq.listen(number.get(), events)?,
        _live: LiveCq::new(&hca.commands, number.get(), &context)?,
        _icm: icm,
        region,
        entries,
        consumer,
        number,
        hca: hca.clone(),
    };
    let ops = KBox::new(cq, GFP_KERNEL)?;
    Ok(NewCq { ops, ring })
}

impl CqOps for Cq {
    fn number(&self) -> u32 {
        self.number.get()
    }

    fn cqe(&self) -> u32 {
        self.entries - 1
    }

    fn resize(
        &mut self,
        cqe: u32,
        user: Option<UserRequest<'_>>,
    ) -> Result<Option<KBox<dyn ResizedCqRing>>> {
        let entries = entries_for(cqe);
        if entries == self.entries {
            return Ok(None);
        }
        let mut move_to = |key, region: KeepAlive| -> Result {
            resize(
                &self.hca.commands,
                self.number.get(),
                &CqContext::of_buffer(entries, key),
            )?;
            self.region = region;
            self.entries = entries;
            Ok(())
        };
        match &mut self.consumer {
            Consumer::Kernel { parts, rings } => {
                let (memory, shape, region) = allocate(&self.hca, entries)?;
                let new = CqParts {
                    memory,
                    shape,
                    ..parts.clone()
                };
                let resized = rings.next(new.clone(), parts)?;
                move_to(region.key, KBox::new(region, GFP_KERNEL)?)?;
                *parts = new;
                Ok(Some(resized))
            }
            Consumer::Program { pd } => {
                let user = user.ok_or(EINVAL)?;
                let abi::ResizeCq { lkey, .. } = user.udata.read()?;
                let region = user::of(&user)?.regions.of_cq(lkey, *pd, entries)?;
                move_to(lkey, KBox::new(region, GFP_KERNEL)?).map(|()| None)
            }
        }
    }
}
