// SPDX-License-Identifier: GPL-2.0

//! Creating QPs.

use crate::{
    hca::Hca,
    mode::{Lease, Object},
    mr::Region,
    port,
};
use ib_core::{
    driver::{NewQp, QpSpec, RecvRing, SendRing},
    verbs::{QpChange, QpKind, QpState},
};
use ib_mellanox::{
    icm::Entries,
    ids::Id,
    objects::region::READABLE,
    qp::{special::Special, Move, Qp, Resources, Standing},
    ring::QueueMemory,
    Uar,
};
use ib_wire::{PortNum, Qpn};
use kernel::{prelude::*, sync::Arc};

pub(crate) mod context;
pub(crate) mod directory;
pub(crate) mod geometry;
pub(crate) mod link;
pub(crate) mod send;

use context::Fixed;
use directory::Listing;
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

struct Held {
    fixed: Fixed,
    _listing: Listing,
    _lease: Lease,
    _region: Region,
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
    let entries = hca.mode.back(Object::Qp, id.get())?;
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
    let mut fixed = Fixed::new(basics, spec, parts.number, region.key);
    let (Rings { send, recv }, lease) = hca.mode.prepare_qp(&parts, &mut fixed)?;

    let context = fixed.common;
    let held = Held {
        fixed,
        _listing: hca.directory.list(&parts)?,
        _lease: lease,
        _region: region,
        _entries: entries,
        _number: id,
        hca: hca.clone(),
    };
    let (held, special) = (KBox::new(held, GFP_KERNEL)?, parts.special);
    let qp = Qp::new(&hca.commands, &hca.multicast, spec, context, special, held);
    Ok(NewQp {
        ops: KBox::new(qp, GFP_KERNEL)?,
        send,
        recv,
        send_slots: parts.geometry.send.entries,
    })
}
