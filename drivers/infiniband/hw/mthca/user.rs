// SPDX-License-Identifier: GPL-2.0

//! A program's share of the card: a page of doorbells, and queues in regions of the program's.

use crate::{
    cq::{self, CqContext},
    hca::Hca,
    mode::Object,
    profile,
    qp::{self, context::USER_SCHEDULE, geometry, QpPlacement},
    srq::SrqPlacement,
};
use ib_core::{
    device::UserAttr,
    driver::{
        user::{
            ContextOps, Given, MrSpec, Needs, NewContext, Private, QpSizes, UserCqOps, UserMrOps,
            UserQpSpec, Wish,
        },
        QpOps, SrqOps, SrqSpec,
    },
    verbs::{CompletionHandler, QueueSize},
};
use ib_mellanox::{
    cq::{entries_for, resize, CqEvents},
    flag,
    ids::Id,
    management::Node,
    user, UAR_BAR,
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use kernel_ext::mm::{Caching, IoPage, Pinned};
use rdma_uapi::mthca as abi;

pub(crate) mod layout;
mod records;
mod regions;

use records::{Record, Records};
use regions::{Held, Regions};

pub(crate) fn attr(hca: &Hca, node: &Node) -> UserAttr {
    let (mode, basics) = (&hca.mode, hca.mode.basics());
    let (limits, tables) = (&basics.limits, &basics.profile);
    let common = user::attr(limits, tables.multicast, &basics.firmware, node);
    UserAttr {
        driver_id: abi::DRIVER_ID,
        abi_version: abi::ABI_VERSION,
        max_pds: profile::PDS - limits.reserved_pds(),
        max_mrs: tables.mpt.entries - limits.reserved_mpts(),
        max_cqs: basics.cqs(),
        max_qps: tables.qp.entries - limits.reserved_qps(),
        max_srqs: tables.srq.entries.saturating_sub(limits.reserved_srqs()),
        max_queue_depth: mode.usable_depth(limits.max_wqes()),
        max_read_segments: geometry::max_segments(limits),
        max_srq: QueueSize {
            depth: flag(
                limits.has_srqs(),
                mode.usable_depth(limits.max_srq_depth() + 1),
            ),
            segments: layout::max_srq_segments(limits),
        },
        max_message: 1 << 31,
        ..common
    }
}

struct Context {
    regions: Regions,
    records: Records,
    uar: Id,
    hca: Arc<Hca>,
}

pub(crate) fn open(hca: &Arc<Hca>) -> Result<NewContext> {
    let (uar, table) = (hca.user_uars.take()?, hca.mode.basics().profile.records);
    let offset = u64::from(uar.get()) * PAGE_SIZE as u64;
    let page = IoPage::new(hca.commands.function(), UAR_BAR, offset, Caching::Uncached)?;
    let context = Context {
        regions: Regions::new()?,
        records: Records::new(table, uar.get())?,
        uar,
        hca: hca.clone(),
    };
    Ok(NewContext {
        ops: KBox::new(context, GFP_KERNEL)?,
        pages: [Some(page), None],
        reply: Private::of(abi::Context {
            qp_tab_size: hca.mode.basics().profile.qp.entries,
            uarc_size: table.entry_size,
        }),
    })
}

impl ContextOps for Context {
    fn number(&self) -> u32 {
        self.uar.get()
    }

    fn announce(&self, number: u32) -> Private {
        user::announce(number)
    }

    fn create_mr(&mut self, spec: &MrSpec, memory: &Arc<Pinned>) -> Result<KBox<dyn UserMrOps>> {
        Ok(KBox::new(
            self.regions.create(&self.hca, spec, memory)?,
            GFP_KERNEL,
        )?)
    }

    fn needs(&self, wish: Wish<'_>, request: &Private) -> Result<Needs> {
        let records = Record::of(wish, request)?;
        let [first, second] = records.map(|record| self.records.missing_page(record));
        Ok(Needs {
            queue: None,
            records: [first?, second?],
        })
    }

    fn create_cq(
        &mut self,
        capacity: u32,
        _vector: u32,
        handler: Arc<dyn CompletionHandler>,
        given: Given<'_>,
    ) -> Result<KBox<dyn UserCqOps>> {
        let (hca, request) = (&self.hca, given.request.read::<abi::CreateCq>()?);
        let entries = entries_for(capacity);
        let region = self.regions.of_cq(request.lkey, request.pdn, entries)?;
        let number = hca.cq_numbers.take()?;
        let mut context = CqContext::of_ring(entries, request.lkey).complete(
            hca,
            number.get(),
            request.pdn,
            self.uar.get(),
        );
        [context.arm_record, context.position_record] =
            self.records
                .map(&hca.commands, Wish::Cq(capacity), &given)?;
        let cq = Cq {
            _live: cq::Live::new(hca, &context, CqEvents::of_program(handler)?)?,
            region,
            entries,
            pd: request.pdn,
            regions: self.regions.clone(),
            number,
            hca: hca.clone(),
        };
        Ok(KBox::new(cq, GFP_KERNEL)?)
    }

    fn create_qp(
        &mut self,
        spec: &UserQpSpec,
        given: Given<'_>,
    ) -> Result<(KBox<dyn QpOps>, QpSizes)> {
        let (hca, request) = (&self.hca, given.request.read::<abi::CreateQp>()?);
        let round = |depth| hca.mode.round_depth(depth);
        let ([send, recv], sizes) = layout::qp(&hca.mode.basics().limits, spec, round)?;
        let region = self
            .regions
            .of_queue(request.lkey, spec.common.pd, send.end())?;
        let place = QpPlacement {
            key: request.lkey,
            send,
            recv,
            records: self.records.map(&hca.commands, Wish::Qp(spec), &given)?,
            uar: self.uar.get(),
            schedule: USER_SCHEDULE,
            signals_all: spec.signals_all,
        };
        let (lease, id) = (
            KBox::new(region, GFP_KERNEL)?,
            hca.qp_numbers.take(spec.common.kind)?,
        );
        Ok((
            qp::assemble(hca, &spec.common, &place, (lease, id), None)?,
            sizes,
        ))
    }

    fn create_srq(
        &mut self,
        spec: &SrqSpec,
        given: Given<'_>,
    ) -> Result<(KBox<dyn SrqOps>, QueueSize)> {
        let (hca, request) = (&self.hca, given.request.read::<abi::CreateSrq>()?);
        let shape = layout::srq(spec.size, |depth| hca.mode.round_depth(depth));
        let region = self.regions.of_queue(request.lkey, spec.pd, shape.end())?;
        let id = hca.srq_numbers.take()?;
        let place = SrqPlacement {
            number: id.get(),
            shape,
            pd: spec.pd,
            key: request.lkey,
            uar: self.uar.get(),
            record: self.records.map(&hca.commands, Wish::Srq(spec), &given)?[0],
            async_eq: hca.async_eq(),
        };
        let lease = KBox::new(
            (region, hca.mode.back(Object::Srq, id.get())?, id),
            GFP_KERNEL,
        )?;
        let size = QueueSize {
            depth: shape.entries - 1,
            ..spec.size
        };
        Ok((hca.mode.start_srq(&hca.commands, &place, lease)?, size))
    }
}

struct Cq {
    _live: cq::Live,
    region: Held,
    entries: u32,
    pd: u32,
    regions: Regions,
    number: Id,
    hca: Arc<Hca>,
}

impl UserCqOps for Cq {
    fn number(&self) -> u32 {
        self.number.get()
    }

    fn entries(&self) -> u32 {
        self.entries - 1
    }

    fn resize(&mut self, capacity: u32, given: Given<'_>) -> Result {
        let (entries, abi::ResizeCq { lkey, .. }) = (entries_for(capacity), given.request.read()?);
        if entries != self.entries {
            let region = self.regions.of_cq(lkey, self.pd, entries)?;
            resize(
                &self.hca.commands,
                self.number.get(),
                &CqContext::of_ring(entries, lkey),
            )?;
            (self.region, self.entries) = (region, entries);
        }
        Ok(())
    }
}
