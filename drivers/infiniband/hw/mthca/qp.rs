// SPDX-License-Identifier: GPL-2.0

//! Creating QPs.

use crate::{
    hca::Hca,
    mode::{Lease, Object},
    port,
};
use ib_core::{
    driver::{NewQp, QpOps, QpSpec, RecvRing, SendRing},
    verbs::{QpChange, QpKind, QpState},
};
use ib_mellanox::{
    icm::Entries,
    ids::Id,
    objects::region::READABLE,
    qp::{special::Special, Move, Qp, Resources, Standing},
    ring::{QueueMemory, Shape},
    Uar,
};
use ib_wire::{PortNum, Qpn};
use kernel::{prelude::*, sync::Arc};

pub(crate) mod context;
pub(crate) mod directory;
pub(crate) mod geometry;
pub(crate) mod link;
pub(crate) mod send;

use context::{Fixed, KERNEL_SCHEDULE};

use geometry::Geometry;

/// What a QP's rings are made from.
pub(crate) struct QpParts {
    pub(crate) memory: Arc<QueueMemory>,
    pub(crate) geometry: Geometry,
    pub(crate) kind: QpKind,
    pub(crate) number: Qpn,
    /// The key of all of its segments.
    pub(crate) key: u32,
    pub(crate) special: Option<Arc<Special>>,
    pub(crate) uar: Arc<Uar>,
}

impl QpParts {
    /// The second word of a doorbell, without its low byte.
    pub(crate) fn qp_word(&self) -> u32 {
        self.number.get() << 8
    }
}

pub(crate) struct Rings {
    pub(crate) send: KBox<dyn SendRing>,
    pub(crate) recv: Option<KBox<dyn RecvRing>>,
}

/// Where the card finds a QP's queues, and how it works them.
pub(crate) struct QpPlacement {
    /// That of the region that they lie in.
    pub(crate) key: u32,
    pub(crate) send: Shape,
    pub(crate) recv: Shape,
    /// The indices of their doorbell records.
    pub(crate) records: [u32; 2],
    pub(crate) uar: u32,
    pub(crate) schedule: u8,
    pub(crate) signals_all: bool,
}

struct Held {
    fixed: Fixed,
    _lease: Lease,
    _entries: Entries,
    _number: Id,
    hca: Arc<Hca>,
}

impl Resources for Held {
    fn complete(
        &self,
        to: &mut Move,
        standing: &Standing,
        _: QpState,
        change: &QpChange,
    ) -> Result {
        let rate = |attr: &_| self.hca.throttle(attr).code;
        self.fixed.complete(to, standing.port, change, rate);
        Ok(())
    }

    fn open_port(&self, port: PortNum) -> Result {
        port::open(&self.hca.commands, &self.hca.mode.basics().limits, port)
    }
}

pub(crate) fn create(hca: &Arc<Hca>, spec: &QpSpec) -> Result<NewQp> {
    let basics = hca.mode.basics();
    let geometry = Geometry::new(&basics.limits, spec)?;
    let id = hca.qp_numbers.take(spec.kind)?;

    let parts = QpParts {
        memory: QueueMemory::new(hca.commands.function(), geometry.memory_len())?,
        geometry,
        kind: spec.kind,
        number: Qpn::from_low_bits(id.get()),
        key: spec.local_key,
        special: Special::of(spec.kind)?,
        uar: basics.uar.clone(),
    };
    let region = hca.regions.of_queue(spec.pd, &parts.memory, READABLE)?;
    let (Rings { send, recv }, records, lease) = hca.mode.prepare_qp(&parts)?;
    let place = QpPlacement {
        key: region.key,
        send: parts.geometry.send,
        recv: parts.geometry.recv,
        records,
        uar: basics.uar_number,
        schedule: KERNEL_SCHEDULE,
        signals_all: false,
    };
    let lease = KBox::new((hca.directory.list(&parts)?, lease, region), GFP_KERNEL)?;
    Ok(NewQp {
        ops: assemble(hca, spec, &place, (lease, id), parts.special)?,
        send,
        recv,
        send_slots: place.send.entries,
    })
}

/// Makes the op table of a QP whose queues are ready. The lease ends before the number is free.
pub(crate) fn assemble(
    hca: &Arc<Hca>,
    spec: &QpSpec,
    place: &QpPlacement,
    held: (Lease, Id),
    special: Option<Arc<Special>>,
) -> Result<KBox<dyn QpOps>> {
    let number = held.1.get();
    let mut fixed = Fixed::new(hca.mode.basics(), spec, Qpn::from_low_bits(number), place);
    hca.mode.place_qp(place, &mut fixed)?;
    let (context, entries) = (fixed.common, hca.mode.back(Object::Qp, number)?);
    let held = Held {
        fixed,
        _lease: held.0,
        _entries: entries,
        _number: held.1,
        hca: hca.clone(),
    };
    let held = KBox::new(held, GFP_KERNEL)?;
    let qp = Qp::new(&hca.commands, &hca.multicast, spec, context, special, held);
    Ok(KBox::new(qp, GFP_KERNEL)?)
}
