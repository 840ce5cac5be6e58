// SPDX-License-Identifier: GPL-2.0

//! Creating QPs.

use crate::{context::pages_word, hca::Hca};
use ib_core::{
    driver::{NewQp, QpSpec, SendRing},
    verbs::{QpChange, QpState},
};
use ib_mellanox::{
    icm::Entries,
    ids::Id,
    mtt::Translation,
    qp::{recv::ReceiveRing, special::Special, Move, Qp, Resources},
    ring::{Be32, QueueMemory, Record, Ring},
};
use ib_wire::{PortNum, Qpn};
use kernel::{prelude::*, sync::Arc};

mod context;
pub(crate) mod datagram;
pub(crate) mod geometry;
pub(crate) mod send;
pub(crate) mod special;

use context::Fixed;
use datagram::DatagramRing;
use geometry::Geometry;
use send::SendQueue;
use special::SpecialRing;

struct Held {
    fixed: Fixed,
    _translation: Translation,
    _entries: Entries,
    _number: Id,
    hca: Arc<Hca>,
}

impl Resources for Held {
    fn complete(&self, to: &mut Move, port: PortNum, from: QpState, change: &QpChange) -> Result {
        self.fixed.complete(to, &self.hca.caps, port, from, change)
    }

    fn open_port(&self, port: PortNum) -> Result {
        let hca = &self.hca;
        hca.ports.get(port)?.open(&hca.commands, &hca.caps)
    }
}

pub(crate) fn create(hca: &Arc<Hca>, spec: &QpSpec) -> Result<NewQp> {
    let geometry = Geometry::new(&hca.caps, spec)?;
    let id = hca.qp_numbers.take(spec.kind)?;
    let number = Qpn::from_low_bits(id.get());
    let entries = hca.context.icm.qps.back(id.get())?;
    let memory = QueueMemory::new(hca.commands.function(), geometry.memory_len())?;
    let translation = hca.context.icm.mtt.translate(&memory)?;

    let record = Record::<Be32>::new(&memory, geometry.record)?;
    let fixed = Fixed {
        kind: spec.kind,
        pd: spec.pd,
        record: record.address(),
        pages: pages_word(&translation),
    };
    let recv = Ring::new(&memory, geometry.recv, 0..geometry.recv.stride)?;
    let recv = ReceiveRing::new(recv, record, spec.local_key);
    let queue = SendQueue::new(&memory, &geometry, number, spec.local_key, &hca.uar)?;
    let special = Special::of(spec.kind)?;
    let send: KBox<dyn SendRing> = match &special {
        Some(special) => KBox::new(SpecialRing::new(queue, special, &hca.lanes), GFP_KERNEL)?,
        None => KBox::new(DatagramRing(queue), GFP_KERNEL)?,
    };

    let held = Held {
        fixed,
        _translation: translation,
        _entries: entries,
        _number: id,
        hca: hca.clone(),
    };
    let held = KBox::new(held, GFP_KERNEL)?;
    let context = context::common(&hca.caps, spec, number, &geometry);
    let qp = Qp::new(&hca.commands, &hca.multicast, spec, context, special, held);
    Ok(NewQp {
        ops: KBox::new(qp, GFP_KERNEL)?,
        send,
        recv: KBox::new(recv, GFP_KERNEL)?,
        send_slots: geometry.send.entries,
    })
}
