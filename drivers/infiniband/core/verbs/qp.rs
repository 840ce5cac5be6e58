// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use super::{pd::Child, Cq, Mr, Posted};
use crate::{
    device::{objects::Listed, Device, DeviceAttr},
    driver::QpSpec,
};
use ib_wire::{Gid, Lid, PortNum, Psn, Qkey, Qpn};
use kernel::{prelude::*, sync::Arc};

mod chain;
mod control;
mod post;
mod state;

pub(crate) use chain::{RecvChain, SendChain};
use control::Shared;
pub use post::{Doorbell, Offload, Rejected, UdSend};
pub use state::{QpChange, QpState};

/// The service that a QP gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpKind {
    /// Unreliable datagrams.
    Datagram,
    /// A port's QP0.
    SubnetManagement(PortNum),
    /// A port's QP1.
    GeneralServices(PortNum),
}

impl QpKind {
    /// The port of QP0 or QP1.
    #[inline]
    pub fn special_port(self) -> Option<PortNum> {
        match self {
            Self::Datagram => None,
            Self::SubnetManagement(port) | Self::GeneralServices(port) => Some(port),
        }
    }
}

/// The size of one of a QP's queues.
#[derive(Clone, Copy, Debug)]
pub struct QueueSize {
    /// How many requests may be outstanding.
    pub depth: u32,
    /// How many segments each may have.
    pub segments: u32,
}

/// What a datagram QP may ask of a device that has the feature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpOptions {
    /// Allows [`Offload::Segment`].
    pub segmentation_offload: bool,
    /// Keeps the QP from receiving its own multicast.
    pub block_multicast_loopback: bool,
}

/// What a QP is to be.
pub struct QpConfig<'a, S: Posted, R: Posted> {
    /// Its service.
    pub kind: QpKind,
    /// The region for its buffers, which also gives it its protection domain.
    pub mr: &'a Mr,
    /// Where sends complete.
    pub send_cq: &'a Cq<S>,
    /// Where receives complete, which may be the same CQ.
    pub recv_cq: &'a Cq<R>,
    /// The send queue's size.
    pub send: QueueSize,
    /// The receive queue's size.
    pub recv: QueueSize,
    /// What it is to offer.
    pub options: QpOptions,
}

/// A queue pair that sends payloads of type `S` and receives into payloads of type `R`.
///
/// Posting works in any context, and every other verb sleeps. Dropping it resets it and drops the
/// payloads that were still posted. If the reset fails, they are leaked.
pub struct Qp<S: Posted, R: Posted> {
    shared: Listed<Shared<S, R>>,
    spec: QpSpec,
    _mr: Mr,
    parent: Child,
}

impl QpSpec {
    fn check(&self, attr: &DeviceAttr) -> Result {
        let fits = |size: QueueSize, max_segments| {
            (1..=attr.max_queue_depth).contains(&size.depth)
                && (1..=max_segments).contains(&size.segments)
        };
        if !fits(self.send, attr.max_send_segments)
            || !fits(self.recv, attr.max_recv_segments)
            || (self.kind != QpKind::Datagram && self.options != QpOptions::default())
        {
            return Err(EINVAL);
        }
        let (wanted, features) = (self.options, attr.features);
        if (wanted.segmentation_offload && !features.segmentation_offload)
            || (wanted.block_multicast_loopback && !features.block_multicast_loopback)
        {
            return Err(EOPNOTSUPP);
        }
        Ok(())
    }
}

impl<S: Posted, R: Posted> Qp<S, R> {
    /// Creates a QP in the reset state.
    ///
    /// Fails with `EINVAL` beyond the device's limits, and with `EOPNOTSUPP` for an option that it
    /// lacks.
    pub fn new(config: QpConfig<'_, S, R>) -> Result<Self> {
        let parent = config.mr.parent().sibling();
        let device = parent.device();
        let spec = QpSpec {
            kind: config.kind,
            pd: parent.pd_number(),
            local_key: config.mr.local_key(),
            send_cq: config.send_cq.number(),
            recv_cq: config.recv_cq.number(),
            send: config.send,
            recv: config.recv,
            options: config.options,
        };
        spec.check(device.attr())?;
        if let Some(port) = spec.kind.special_port() {
            device.port(port)?;
        }
        if !Arc::ptr_eq(device, config.send_cq.device())
            || !Arc::ptr_eq(device, config.recv_cq.device())
        {
            return Err(EINVAL);
        }

        let registered = device.ops()?;
        let shared = Shared::new(&**registered, &spec, config.send_cq, config.recv_cq);
        let shared = Listed::new(device, shared)?;
        drop(registered);
        Ok(Self {
            shared,
            spec,
            _mr: config.mr.clone(),
            parent,
        })
    }

    /// The number that its completions carry, and that peers send to unless it is QP0 or QP1.
    #[inline]
    pub fn number(&self) -> Qpn {
        self.shared.number
    }

    /// The device that it belongs to.
    #[inline]
    pub fn device(&self) -> &Arc<Device> {
        self.shared.device()
    }

    /// The state, as far as verbs and polled completions have shown it.
    pub fn state(&self) -> QpState {
        self.shared.state()
    }

    /// Moves to another state, or changes attributes. A move to reset drops the posted payloads.
    ///
    /// Fails with `EINVAL` for a move that does not exist, or with the wrong attributes.
    pub fn modify(&self, change: &QpChange) -> Result {
        self.shared.modify(self.device(), change)
    }

    /// Takes a QP that is in the reset state through to sending.
    pub fn make_ready(&self, port: PortNum, pkey_index: u16, qkey: Qkey) -> Result {
        self.modify(&QpChange {
            port: (self.spec.kind.special_port() != Some(port)).then_some(port),
            pkey_index: Some(pkey_index),
            qkey: Some(qkey),
            ..QpChange::to(QpState::Init)
        })?;
        self.modify(&QpChange::to(QpState::ReadyToReceive))?;
        self.modify(&QpChange {
            send_psn: Some(Psn::default()),
            ..QpChange::to(QpState::ReadyToSend)
        })
    }

    /// Moves to the reset state, and hands back every payload that has not been polled.
    ///
    /// The closures must not use this QP's verbs that sleep.
    pub fn reset(&self, unsent: impl FnMut(S), unfilled: impl FnMut(R)) -> Result {
        self.shared.reset(unsent, unfilled)
    }

    /// Receives a multicast group until it is detached or the QP is dropped. Attaching twice is
    /// the same as once.
    pub fn attach_multicast(&self, group: Gid, lid: Lid) -> Result {
        if self.spec.kind != QpKind::Datagram || !group.is_multicast() || !lid.is_multicast() {
            return Err(EINVAL);
        }
        self.shared.attach_multicast(group, lid)
    }

    /// Stops receiving a multicast group, or fails with `EINVAL` if it is not attached.
    pub fn detach_multicast(&self, group: Gid) -> Result {
        self.shared.detach_multicast(group)
    }
}
