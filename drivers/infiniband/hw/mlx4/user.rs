// SPDX-License-Identifier: GPL-2.0

//! A program's share of the card: a page of doorbells, and queues in the program's memory.

use crate::{
    caps::Feature,
    cq::{Live, Signalling},
    hca::{self, Hca, UARS_PER_PAGE},
    mr::UserMr,
    profile,
    qp::{self, context::Poster, geometry},
    srq,
};
use ib_core::{
    device::{CqModeration, UserAttr},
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
    cq::{entries_for, CqEvents},
    flag,
    ids::Id,
    management::Node,
    mtt::Translation,
    user::{self, Place},
    UAR_BAR,
};
use kernel::{
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::Arc,
};
use kernel_ext::mm::{Caching, IoPage, Pinned, PinnedMapping};
use rdma_uapi::{mlx4 as abi, user_verbs::ability};

pub(crate) mod layout;

/// A read must fit in 512 bytes.
const MAX_READ_SEGMENTS: u32 = 30;

pub(crate) fn attr(hca: &Hca, node: &Node) -> UserAttr {
    let caps = &hca.caps;
    let common = user::attr(caps, hca.context.multicast, &hca.firmware.info, node);
    UserAttr {
        driver_id: abi::DRIVER_ID,
        abi_version: match caps.has(Feature::Cqe64) {
            true => abi::ABI_VERSION,
            false => abi::PLAIN_ABI_VERSION,
        },
        part_id: hca.commands.function().pci().device_id().into(),
        abilities: common.abilities | flag(caps.has(Feature::Xrc), ability::XRC),
        max_pds: profile::PDS - caps.reserved_pds(),
        max_mrs: profile::MPTS - caps.reserved_mpts(),
        max_ahs: i32::MAX as u32,
        max_cqs: profile::CQS - caps.reserved_cqs(),
        max_qps: profile::QPS - hca::first_qp(caps),
        max_srqs: profile::SRQS - caps.reserved_srqs(),
        max_queue_depth: geometry::max_depth(caps),
        max_read_segments: MAX_READ_SEGMENTS,
        max_srq: QueueSize {
            depth: caps.max_srq_depth(),
            segments: caps.max_rq_sg.saturating_sub(1).into(),
        },
        max_message: 1 << caps.log_message(),
        ..common
    }
}

struct Context {
    uar: Id,
    hca: Arc<Hca>,
}

pub(crate) fn open(hca: &Arc<Hca>) -> Result<NewContext> {
    let (caps, uar) = (&hca.caps, hca.user_uars.take()?);
    let page = |start: u64, caching| {
        let offset = start + u64::from(uar.get()) * PAGE_SIZE as u64;
        IoPage::new(hca.commands.function(), UAR_BAR, offset, caching)
    };
    // The BlueFlame pages lie behind the doorbells, as far as the BAR goes.
    let blueflame = caps
        .blueflame()
        .and_then(|_| page(caps.uar_bytes(), Caching::WriteCombining).ok());
    let (bf_reg_size, bf_regs_per_page) =
        flag(blueflame.is_some(), caps.blueflame().unwrap_or_default());
    let plain = abi::PlainContext {
        qp_tab_size: profile::QPS,
        bf_reg_size,
        bf_regs_per_page,
    };
    let reply = match caps.has(Feature::Cqe64) {
        true => Private::of(abi::Context {
            dev_caps: abi::LARGE_CQE,
            plain,
            cqe_size: layout::cq(caps, 1).stride as u32,
        }),
        false => Private::of(plain),
    };
    let pages = [Some(page(0, Caching::Uncached)?), blueflame];
    let ops = KBox::new(
        Context {
            uar,
            hca: hca.clone(),
        },
        GFP_KERNEL,
    )?;
    Ok(NewContext { ops, pages, reply })
}

fn translate(hca: &Hca, given: &Given<'_>) -> Result<Translation> {
    let mapping = PinnedMapping::new(hca.commands.function(), given.queue.as_ref().ok_or(EINVAL)?)?;
    hca.context
        .icm
        .mtt
        .translate_pinned(mapping, PAGE_SHIFT as u32)
}

impl Context {
    /// The card's number for the page on which the program rings.
    fn card_uar(&self) -> u32 {
        self.uar.get() * UARS_PER_PAGE
    }

    fn record(&self, given: &Given<'_>, request: abi::CreateQueue) -> Result<Place> {
        Place::new(
            self.hca.commands.function(),
            given.records[0].as_ref(),
            request.db_addr,
        )
    }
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
            UserMr::new(&self.hca, spec, memory)?,
            GFP_KERNEL,
        )?)
    }

    fn needs(&self, wish: Wish<'_>, request: &Private) -> Result<Needs> {
        layout::needs(&self.hca.caps, wish, request)
    }

    fn create_cq(
        &mut self,
        capacity: u32,
        vector: u32,
        handler: Arc<dyn CompletionHandler>,
        given: Given<'_>,
    ) -> Result<KBox<dyn UserCqOps>> {
        let hca = &self.hca;
        let (translation, entries) = (translate(hca, &given)?, entries_for(capacity));
        let record = self.record(&given, given.request.read()?)?;
        let signalling = Signalling {
            uar: self.card_uar(),
            record: record.address(),
            vector,
            events: CqEvents::of_program(handler)?,
        };
        let cq = Cq {
            live: Live::new(
                hca,
                hca.cq_numbers.take()?,
                (&translation, entries),
                signalling,
            )?,
            translation,
            entries,
            _record: record,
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
        let shapes @ [_, recv] = layout::qp(&hca.caps, &spec.common, &request)?;
        let record_page = (recv.entries > 0)
            .then(|| self.record(&given, request.queue))
            .transpose()?;
        let placement = qp::Placement {
            poster: Poster::Program {
                uar: self.card_uar(),
                prefetches: request.sq_no_prefetch == 0,
            },
            shapes,
            translation: translate(hca, &given)?,
            record: record_page.as_ref().map_or(0, Place::address),
            _record_page: record_page,
        };
        let sizes = QpSizes {
            send: spec.common.send,
            recv: layout::recv_size(recv),
            inline_len: spec.inline_len,
        };
        let id = hca.qp_numbers.take(spec.common.kind)?;
        Ok((qp::assemble(hca, &spec.common, id, placement, None)?, sizes))
    }

    fn create_srq(
        &mut self,
        spec: &SrqSpec,
        given: Given<'_>,
    ) -> Result<(KBox<dyn SrqOps>, QueueSize)> {
        let (hca, shape) = (&self.hca, layout::srq(spec.size)?);
        let (id, record) = (
            hca.srq_numbers.take()?,
            self.record(&given, given.request.read()?)?,
        );
        let placement = srq::Placement {
            number: id.get(),
            shape,
            translation: translate(hca, &given)?,
            record: record.address(),
        };
        let size = QueueSize {
            depth: shape.entries - 1,
            ..spec.size
        };
        Ok((srq::start(hca, spec, placement, (record, id))?, size))
    }
}

struct Cq {
    live: Live,
    translation: Translation,
    entries: u32,
    _record: Place,
    hca: Arc<Hca>,
}

impl UserCqOps for Cq {
    fn number(&self) -> u32 {
        self.live.number()
    }

    fn entries(&self) -> u32 {
        self.entries - 1
    }

    fn moderate(&mut self, moderation: CqModeration) -> Result {
        self.live.moderate(moderation)
    }

    fn resize(&mut self, capacity: u32, given: Given<'_>) -> Result {
        let entries = entries_for(capacity);
        if entries != self.entries {
            let translation = translate(&self.hca, &given)?;
            self.live.resize((&translation, entries))?;
            (self.translation, self.entries) = (translation, entries);
        }
        Ok(())
    }
}
