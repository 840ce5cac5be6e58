// SPDX-License-Identifier: GPL-2.0

//! Creating QPs.

use crate::{context::pages_word, hca::Hca};
use ib_core::{
    driver::{NewQp, QpOps, QpSpec, RecvRing, SendRing},
    verbs::{QpChange, QpKind, QpState},
};
use ib_mellanox::{
    flag,
    icm::Entries,
    ids::Id,
    mtt::Translation,
    qp::{recv::ReceiveRing, special::Special, Move, Qp, Resources, Standing},
    ring::{Be32, QueueMemory, Record, Ring, Shape},
    user::Place,
};
use ib_wire::{PortNum, Qpn};
use kernel::{prelude::*, sync::Arc};

pub(crate) mod connected;
pub(crate) mod context;
pub(crate) mod datagram;
pub(crate) mod geometry;
pub(crate) mod send;
pub(crate) mod special;

use connected::ConnectedRing;
use context::{Fixed, Poster};
use datagram::DatagramRing;
use geometry::Geometry;
use send::SendQueue;
use special::SpecialRing;

/// A bit in the number of an XRC target, by which a CQ knows that its receives name their SRQ.
pub(crate) const XRC_TARGET: u32 = 1 << 23;

/// Where the card finds a QP's queues.
pub(crate) struct Placement {
    pub(crate) poster: Poster,
    /// The send queue, and the receive queue.
    pub(crate) shapes: [Shape; 2],
    pub(crate) translation: Translation,
    /// The receive queue's doorbell record, or 0.
    pub(crate) record: u64,
    /// What keeps that record mapped, if `translation` does not.
    pub(crate) _record_page: Option<Place>,
}

struct Held {
    fixed: Fixed,
    _placement: Placement,
    _entries: Entries,
    _number: Id,
    hca: Arc<Hca>,
}

impl Resources for Held {
    fn complete(
        &self,
        to: &mut Move,
        standing: &Standing,
        from: QpState,
        change: &QpChange,
    ) -> Result {
        self.fixed
            .complete(to, &self.hca.caps, standing, from, change)
    }

    fn open_port(&self, port: PortNum) -> Result {
        let hca = &self.hca;
        hca.ports.get(port)?.open(&hca.commands, &hca.caps)
    }
}

pub(crate) fn create(hca: &Arc<Hca>, spec: &QpSpec) -> Result<NewQp> {
    let geometry = Geometry::new(&hca.caps, spec)?;
    let id = hca.qp_numbers.take(spec.kind)?;
    let number = number_of(&id, spec);
    let memory = QueueMemory::new(hca.commands.function(), geometry.memory_len())?;

    let record = Record::<Be32>::new(&memory, geometry.record)?;
    let placement = Placement {
        poster: Poster::Kernel,
        shapes: [geometry.send, geometry.recv],
        translation: hca.context.icm.mtt.translate(&memory)?,
        record: flag(geometry.recv.entries > 0, record.address()),
        _record_page: None,
    };

    let mut recv: Option<KBox<dyn RecvRing>> = None;
    if geometry.recv.entries > 0 {
        let ring = Ring::new(&memory, geometry.recv, 0..geometry.recv.stride)?;
        recv = Some(KBox::new(
            ReceiveRing::new(ring, record, spec.local_key),
            GFP_KERNEL,
        )?);
    }
    let queue = SendQueue::new(&memory, &geometry, number, spec.local_key, &hca.uar)?;
    let special = Special::of(spec.kind)?;
    let send: KBox<dyn SendRing> = match &special {
        Some(special) => KBox::new(SpecialRing::new(queue, special, &hca.sl2vl), GFP_KERNEL)?,
        None if spec.kind.is_connected() => KBox::new(ConnectedRing(queue), GFP_KERNEL)?,
        None => KBox::new(DatagramRing(queue), GFP_KERNEL)?,
    };

    Ok(NewQp {
        ops: assemble(hca, spec, id, placement, special)?,
        send,
        recv,
        send_slots: geometry.send.entries,
    })
}

fn number_of(id: &Id, spec: &QpSpec) -> Qpn {
    Qpn::from_low_bits(id.get() | flag(spec.kind == QpKind::XrcTarget, XRC_TARGET))
}

/// Makes the op table of a QP whose queues are ready.
pub(crate) fn assemble(
    hca: &Arc<Hca>,
    spec: &QpSpec,
    id: Id,
    placement: Placement,
    special: Option<Arc<Special>>,
) -> Result<KBox<dyn QpOps>> {
    let (number, poster) = (number_of(&id, spec), placement.poster);
    let context = context::common(&hca.caps, spec, number, poster, placement.shapes);
    let held = Held {
        fixed: Fixed {
            kind: spec.kind,
            poster,
            pd: spec.pd,
            xrc_domain: spec.xrc_domain.unwrap_or(0),
            record: placement.record,
            pages: pages_word(&placement.translation),
        },
        _placement: placement,
        _entries: hca.context.icm.qps.back(id.get())?,
        _number: id,
        hca: hca.clone(),
    };
    let held = KBox::new(held, GFP_KERNEL)?;
    let qp = Qp::new(&hca.commands, &hca.multicast, spec, context, special, held);
    Ok(KBox::new(qp, GFP_KERNEL)?)
}
