// SPDX-License-Identifier: GPL-2.0

//! What a QP is to be, and whether a device can make that.

use crate::{
    device::DeviceAttr,
    driver::QpSpec,
    verbs::{Cq, Mr, Posted, Srq},
};
use ib_wire::PortNum;
use kernel::prelude::*;

/// The service that a QP gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpKind {
    /// Unreliable datagrams.
    Datagram,
    /// A port's QP0.
    SubnetManagement(PortNum),
    /// A port's QP1.
    GeneralServices(PortNum),
    /// A reliable connection (RC).
    Reliable,
    /// An unreliable connection (UC), which has sends and writes alone.
    Unreliable,
    /// The end of an XRC connection that makes requests.
    XrcInitiator,
    /// The end that answers them.
    XrcTarget,
}

impl QpKind {
    /// The port of QP0 or QP1.
    #[inline]
    pub fn special_port(self) -> Option<PortNum> {
        match self {
            Self::SubnetManagement(port) | Self::GeneralServices(port) => Some(port),
            _ => None,
        }
    }

    /// Whether it has one peer.
    pub fn is_connected(self) -> bool {
        self == Self::Unreliable || self.is_reliable()
    }

    /// Whether it is an end of an XRC connection, and so has no receives of its own.
    pub fn is_xrc(self) -> bool {
        matches!(self, Self::XrcInitiator | Self::XrcTarget)
    }

    /// Whether its packets are acknowledged. Any failure then ends the connection.
    pub fn is_reliable(self) -> bool {
        matches!(self, Self::Reliable | Self::XrcInitiator | Self::XrcTarget)
    }
}

/// The size of a work queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueSize {
    /// How many requests may be outstanding.
    pub depth: u32,
    /// How many segments each may have.
    pub segments: u32,
}

impl QueueSize {
    /// That of a queue that does not exist.
    pub const NONE: Self = Self {
        depth: 0,
        segments: 0,
    };

    pub(in crate::verbs) fn is_within(self, depth: u32, segments: u32) -> bool {
        (1..=depth).contains(&self.depth) && (1..=segments).contains(&self.segments)
    }
}

/// Where a QP takes its receives from.
pub enum Receives<'a, R: Posted> {
    /// A queue of its own, of this size.
    Own(QueueSize),
    /// An SRQ that is not for XRC.
    Shared(&'a Srq<R>),
    /// Nowhere, as befits an XRC initiator.
    None,
}

/// What a datagram QP may ask of a device that has the feature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpOptions {
    /// Allows [`Offload::Segment`](super::Offload::Segment).
    pub segmentation_offload: bool,
    /// Keeps the QP from receiving its own multicast.
    pub block_multicast_loopback: bool,
    /// The most bytes for [`Qp::post_inline`](super::Qp::post_inline).
    pub inline_len: u32,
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
    /// Where its receives come from.
    pub recv: Receives<'a, R>,
    /// What it is to offer.
    pub options: QpOptions,
}

impl QpSpec {
    pub(super) fn check(&self, attr: &DeviceAttr) -> Result {
        let is_xrc = self.kind.is_xrc();
        let can_receive = match self.srq {
            None if is_xrc => self.recv == QueueSize::NONE,
            None => self
                .recv
                .is_within(attr.max_queue_depth, attr.max_recv_segments),
            Some(_) => !is_xrc && self.kind.special_port().is_none(),
        };
        if !can_receive
            || !self
                .send
                .is_within(attr.max_queue_depth, attr.max_send_segments)
            || (self.kind != QpKind::Datagram && self.options != QpOptions::default())
            || self.options.inline_len > attr.max_inline_len
            || (self.kind == QpKind::XrcTarget) != self.xrc_domain.is_some()
        {
            return Err(EINVAL);
        }
        self.check_features(attr)
    }

    pub(in crate::verbs) fn check_features(&self, attr: &DeviceAttr) -> Result {
        let (wanted, features) = (self.options, attr.features);
        if (wanted.segmentation_offload && !features.segmentation_offload)
            || (wanted.block_multicast_loopback && !features.block_multicast_loopback)
            || (self.kind.is_connected() && !features.connections)
            || (self.kind.is_xrc() && !features.xrc)
        {
            return Err(EOPNOTSUPP);
        }
        Ok(())
    }
}
