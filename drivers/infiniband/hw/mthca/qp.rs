// SPDX-License-Identifier: GPL-2.0

//! Creating QPs.

use crate::{
    hca::Hca,
    mode::{KeepAlive, Object},
    port, user,
};
use ib_core::{
    driver::{NewQp, QpRings, QpSpec, QueueSpec, UserRequest},
    verbs::{QpAttr, QpCap, QpState},
};
use ib_mellanox::{
    icm::Entries,
    ids::Id,
    objects::region::READABLE,
    qp::{special::SpecialQp, Qp, Resources, SavedAttr, Transition},
    ring::{QueueMemory, Shape},
    Uar,
};
use ib_wire::{PortNum, Qpn};
use kernel::{prelude::*, sync::Arc};
use rdma_uapi::mthca as abi;

pub(crate) mod context;
pub(crate) mod layout;
pub(crate) mod send;
pub(crate) mod table;
pub(crate) mod wqe;

use context::{Fixed, KERNEL_SCHEDULE, USER_SCHEDULE};
use layout::QpLayout;

/// What a QP's rings are made from.
pub(crate) struct QpParts {
    pub(crate) memory: Arc<QueueMemory>,
    pub(crate) layout: QpLayout,
    pub(crate) number: Qpn,
    /// Its domain's key for DMA addresses, through which the card reads headers and vectors.
    pub(crate) dma_lkey: u32,
    pub(crate) special: Option<Arc<SpecialQp>>,
    pub(crate) uar: Arc<Uar>,
}

impl QpParts {
    /// The second word of a doorbell, without its low byte.
    pub(crate) fn qp_word(&self) -> u32 {
        self.number.get() << 8
    }
}

/// Where the card finds a QP's queues, and how it works them.
pub(crate) struct QpPlacement {
    /// The key of the region that the WQEs lie in.
    pub(crate) key: u32,
    pub(crate) send: Shape,
    pub(crate) recv: Shape,
    /// The indices of their doorbell records.
    pub(crate) records: [u32; 2],
    pub(crate) uar: u32,
    pub(crate) schedule: u8,
}

struct Held {
    fixed: Fixed,
    _memory: KeepAlive,
    _entries: Entries,
    _number: Id,
    hca: Arc<Hca>,
}

impl Resources for Held {
    fn complete(
        &self,
        to: &mut Transition,
        saved: &SavedAttr,
        _: QpState,
        attr: &QpAttr,
    ) -> Result {
        let rate = |path: &_| self.hca.static_rate(path).code;
        self.fixed.complete(to, saved.port, attr, rate);
        Ok(())
    }

    fn open_port(&self, port: PortNum) -> Result {
        port::open(&self.hca.commands, &self.hca.mode.basics().limits, port)
    }
}

/// A QP's queues, in the kernel's memory or in a program's.
struct Queues {
    place: QpPlacement,
    memory: KeepAlive,
    cap: QpCap,
    rings: Option<QpRings>,
}

impl Queues {
    fn of_kernel(
        hca: &Hca,
        spec: &QpSpec,
        number: Qpn,
        special: Option<Arc<SpecialQp>>,
    ) -> Result<Self> {
        let basics = hca.mode.basics();
        let layout = QpLayout::new(&basics.limits, spec)?;
        let parts = QpParts {
            memory: QueueMemory::new(hca.commands.function(), layout.memory_len())?,
            layout,
            number,
            dma_lkey: spec.local_dma_lkey.ok_or(EINVAL)?,
            special,
            uar: basics.uar.clone(),
        };
        let region = hca.regions.of_queue(spec.pd, &parts.memory, READABLE)?;
        let (rings, records, held) = hca.mode.prepare_qp(&parts)?;
        Ok(Self {
            place: QpPlacement {
                key: region.key,
                send: parts.layout.send,
                recv: parts.layout.recv,
                records,
                uar: basics.uar_number,
                schedule: KERNEL_SCHEDULE,
            },
            memory: KBox::new((hca.qp_table.list(&parts)?, held, region), GFP_KERNEL)?,
            cap: spec.init.cap,
            rings: Some(rings),
        })
    }

    fn of_program(hca: &Hca, spec: &QpSpec, mut user: UserRequest<'_>) -> Result<Self> {
        let owner = user::of(&user)?;
        let abi::CreateQp { lkey, .. } = user.udata.read()?;
        let round = |depth| hca.mode.round_depth(depth);
        let ([send, recv], cap) = user::layout::qp(&hca.mode.basics().limits, &spec.init, round)?;
        let region = owner.regions.of_queue(lkey, spec.pd, send.end())?;
        Ok(Self {
            place: QpPlacement {
                key: lkey,
                send,
                recv,
                records: owner
                    .records
                    .map(&hca.commands, QueueSpec::Qp(spec), &mut user)?,
                uar: owner.uar.get(),
                schedule: USER_SCHEDULE,
            },
            memory: KBox::new(region, GFP_KERNEL)?,
            cap,
            rings: None,
        })
    }
}

pub(crate) fn create(
    hca: &Arc<Hca>,
    spec: &QpSpec,
    user: Option<UserRequest<'_>>,
) -> Result<NewQp> {
    let id = hca.qp_numbers.take(spec.init.qp_type)?;
    let number = Qpn::from_low_bits(id.get());
    let special = SpecialQp::of(spec.init.qp_type)?;
    let queues = match user {
        None => Queues::of_kernel(hca, spec, number, special.clone())?,
        Some(user) => Queues::of_program(hca, spec, user)?,
    };

    let mut fixed = Fixed::new(hca.mode.basics(), spec, number, &queues.place);
    hca.mode.place_qp(&queues.place, &mut fixed)?;
    let context = fixed.common;
    let held = Held {
        fixed,
        _memory: queues.memory,
        _entries: hca.mode.back(Object::Qp, id.get())?,
        _number: id,
        hca: hca.clone(),
    };
    let held = KBox::new(held, GFP_KERNEL)?;
    let qp = Qp::new(&hca.commands, &hca.multicast, spec, context, special, held);
    Ok(NewQp {
        ops: KBox::new(qp, GFP_KERNEL)?,
        cap: queues.cap,
        rings: queues.rings,
    })
}
