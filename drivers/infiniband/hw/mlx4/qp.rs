// SPDX-License-Identifier: GPL-2.0

//! Creating QPs, and moving them between states.

#![allow(unsafe_code)]

use crate::{context::Entries, hca::Hca};
use ib_core::{
    driver::{NewQp, QpOps, QpSpec, SendRing},
    verbs::{QpChange, QpKind, QpState},
};
use ib_mellanox::{ids::Id, mtt::Translation, multicast::Member, ring::QueueMemory};
use ib_wire::{Gid, Lid, PortNum, Qpn};
use kernel::{prelude::*, sync::Arc};

mod context;
pub(crate) mod datagram;
pub(crate) mod geometry;
mod numbers;
pub(crate) mod recv;
pub(crate) mod send;
pub(crate) mod special;

use context::{Fixed, Reset};
use datagram::DatagramRing;
use geometry::Geometry;
pub(crate) use numbers::Numbers;
use recv::ReceiveRing;
use send::SendQueue;
use special::{HeaderFields, SpecialRing};

struct Qp {
    fixed: Fixed,
    is_reset: bool,
    port: Option<PortNum>,
    /// For QP0, whose readiness to receive is what keeps the link up.
    has_opened_port: bool,
    /// For QP0 and QP1.
    header_fields: Option<Arc<HeaderFields>>,
    blocks_loopback: bool,
    _translation: Translation,
    _memory: Arc<QueueMemory>,
    _entries: Entries,
    _number: Id,
    hca: Arc<Hca>,
}

pub(crate) fn create(hca: &Arc<Hca>, spec: &QpSpec) -> Result<NewQp> {
    let geometry = Geometry::new(&hca.caps, spec)?;
    let id = hca.qp_numbers.take(spec.kind)?;
    let number = Qpn::from_low_bits(id.get());
    let entries = hca.context.icm.qps.back(id.get())?;
    let memory = QueueMemory::new(hca.commands.function(), geometry.memory_len())?;
    let translation = hca.context.icm.mtt.translate(&memory)?;

    let recv = ReceiveRing::new(&memory, &geometry, spec.local_key)?;
    let queue = SendQueue::new(&memory, &geometry, number, spec.local_key, &hca.uar)?;
    let port = spec.kind.special_port();
    let header_fields = port.map(|_| Arc::new(HeaderFields::default(), GFP_KERNEL));
    let header_fields = header_fields.transpose()?;
    let send: KBox<dyn SendRing> = match &header_fields {
        Some(fields) => {
            let ring = SpecialRing::new(queue, spec.kind, fields, &hca.lanes);
            KBox::new(ring, GFP_KERNEL)?
        }
        None => KBox::new(DatagramRing(queue), GFP_KERNEL)?,
    };

    let record = recv.record_address();
    let qp = Qp {
        fixed: Fixed::new(&hca.caps, spec, number, &geometry, &translation, record),
        is_reset: true,
        port,
        has_opened_port: false,
        header_fields,
        blocks_loopback: spec.options.block_multicast_loopback,
        _translation: translation,
        _memory: memory,
        _entries: entries,
        _number: id,
        hca: hca.clone(),
    };
    Ok(NewQp {
        ops: KBox::new(qp, GFP_KERNEL)?,
        send,
        recv: KBox::new(recv, GFP_KERNEL)?,
        send_slots: geometry.send.entries,
    })
}

impl Qp {
    fn reset(&mut self) {
        if !core::mem::replace(&mut self.is_reset, true) {
            let number = self.fixed.number;
            self.hca.commands.revoke(&Reset { number });
        }
        self.close_port();
    }

    fn open_port(&mut self, port: PortNum) -> Result {
        let hca = &self.hca;
        hca.ports.get(port)?.open(&hca.commands, &hca.caps)?;
        self.has_opened_port = true;
        Ok(())
    }

    fn close_port(&mut self) {
        let port = self.port.and_then(|port| self.hca.ports.get(port).ok());
        if let (true, Some(port)) = (core::mem::take(&mut self.has_opened_port), port) {
            // A link that stays up is only a nuisance to its peer, and the failure is logged.
            let _ = port.close(&self.hca.commands);
        }
    }
}

// SAFETY: A reset goes through `Commands::revoke`, after which the card has either let go of the
// QP or been cut off from memory.
unsafe impl QpOps for Qp {
    fn number(&self) -> Qpn {
        self.fixed.number
    }

    fn modify(&mut self, from: QpState, change: &QpChange) -> Result {
        if change.state == QpState::Reset {
            self.reset();
            return Ok(());
        }
        let (hca, port) = (&self.hca, change.port.or(self.port).ok_or(EINVAL)?);
        (self.fixed).transition(&hca.commands, &hca.caps, port, from, change)?;
        (self.is_reset, self.port) = (false, Some(port));
        if let Some(fields) = &self.header_fields {
            fields.update(change);
        }

        match (self.fixed.kind, change.state) {
            (QpKind::SubnetManagement(_), QpState::ReadyToReceive) => self.open_port(port)?,
            (_, QpState::Error) => self.close_port(),
            _ => {}
        }
        Ok(())
    }

    fn attach_multicast(&mut self, group: Gid, _lid: Lid) -> Result {
        let member = Member {
            qpn: self.fixed.number,
            blocks_loopback: self.blocks_loopback,
        };
        self.hca.multicast.attach(group, member)
    }

    fn detach_multicast(&mut self, group: Gid, _lid: Lid) -> Result {
        self.hca.multicast.detach(group, self.fixed.number)
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        self.reset();
    }
}
