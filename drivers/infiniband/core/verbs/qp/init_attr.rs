// SPDX-License-Identifier: GPL-2.0

//! What a QP is to be, and whether a device can make that.

use super::QpState;
use crate::{
    driver::QpSpec,
    verbs::{require, Pd},
};
use ib_wire::PortNum;
use kernel::prelude::*;

/// A QP's transport service.
#[doc(alias = "ib_qp_type")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpType {
    /// Unreliable datagrams.
    Ud,
    /// A port's QP0, the subnet management interface.
    Smi(PortNum),
    /// A port's QP1, the general services interface.
    Gsi(PortNum),
    /// A reliable connection.
    Rc,
    /// An unreliable connection, which has sends and RDMA writes alone.
    Uc,
    /// The end of an XRC connection that makes requests.
    XrcIni,
    /// The end that answers them.
    XrcTgt,
}

impl QpType {
    /// The port of QP0 or QP1.
    #[inline]
    pub fn special_port(self) -> Option<PortNum> {
        match self {
            Self::Smi(port) | Self::Gsi(port) => Some(port),
            _ => None,
        }
    }

    /// Whether the QP has one peer.
    pub fn is_connected(self) -> bool {
        self == Self::Uc || self.is_reliable()
    }

    /// Whether the QP is an end of an XRC connection, and so has no receives of its own.
    pub fn is_xrc(self) -> bool {
        matches!(self, Self::XrcIni | Self::XrcTgt)
    }

    /// Whether the QP's packets are acknowledged.
    pub fn is_reliable(self) -> bool {
        self == Self::Rc || self.is_xrc()
    }

    /// Where the card takes the QP when a send fails.
    pub(super) fn state_after_failure(self) -> QpState {
        if self.is_reliable() {
            QpState::Error
        } else {
            QpState::Sqe
        }
    }
}

/// The sizes of a QP's queues.
#[doc(alias = "ib_qp_cap")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpCap {
    /// How many sends may be outstanding.
    pub max_send_wr: u32,
    /// How many receives may be, or 0 if the QP has no receive queue of its own.
    pub max_recv_wr: u32,
    /// How many SGEs a send may have.
    pub max_send_sge: u32,
    /// How many a receive may have, or 0 likewise.
    pub max_recv_sge: u32,
    /// How many bytes of [inline data](crate::verbs::SendWr::inline_data) a send may have.
    pub max_inline_data: u32,
}

/// What a QP is to be.
#[doc(alias = "ib_qp_init_attr")]
#[derive(Clone, Copy, Debug)]
pub struct QpInitAttr {
    /// The transport.
    pub qp_type: QpType,
    /// The least that the queues must hold.
    pub cap: QpCap,
    /// Whether every send has a completion, signaled or not.
    pub sq_sig_all: bool,
    /// Allows [`WrOpcode::Lso`](crate::verbs::WrOpcode::Lso) on a UD QP of the kernel's.
    pub ipoib_ud_lso: bool,
    /// Keeps the QP from receiving its own multicast.
    pub block_multicast_loopback: bool,
    /// Comes back in each of the QP's completions.
    pub qp_context: usize,
}

impl QpInitAttr {
    /// A QP with no options.
    pub const fn new(qp_type: QpType, cap: QpCap) -> Self {
        Self {
            qp_type,
            cap,
            sq_sig_all: false,
            ipoib_ud_lso: false,
            block_multicast_loopback: false,
            qp_context: 0,
        }
    }
}

pub(super) fn check(spec: &QpSpec, pd: &Pd) -> Result {
    let device = pd.device();
    let attr = device.attr();
    let features = attr.features;
    let QpInitAttr { qp_type, cap, .. } = spec.init;
    let is_offered = (!spec.init.ipoib_ud_lso || features.segmentation_offload)
        && (!spec.init.block_multicast_loopback || features.block_multicast_loopback)
        && (!qp_type.is_connected() || features.connections)
        && (!qp_type.is_xrc() || features.xrc);
    require(device, is_offered, EOPNOTSUPP, "the device has no such QP")?;

    let expect = |holds, otherwise| require(device, holds, EINVAL, otherwise);
    let user = pd.context().and(attr.user.as_ref());
    let is_plain_ud = qp_type == QpType::Ud && user.is_none();
    expect(
        !spec.init.ipoib_ud_lso || is_plain_ud,
        "LSO is for the kernel's UD QPs",
    )?;
    expect(
        (qp_type == QpType::XrcTgt) == spec.xrcd.is_some(),
        "an XRC target needs its domain",
    )?;
    expect(
        !qp_type.is_xrc() || spec.srq.is_none(),
        "an XRC QP has no SRQ",
    )?;
    if let Some(port) = qp_type.special_port() {
        device.port(port)?;
        let is_plain = user.is_none() && spec.srq.is_none() && cap.max_inline_data == 0;
        expect(
            is_plain,
            "QP0 and QP1 are the kernel's, with no SRQ or inline data",
        )?;
    }

    let max_qp_wr = user.map_or(attr.max_qp_wr, |user| user.max_qp_wr);
    expect(
        cap.max_send_wr.max(cap.max_recv_wr) <= max_qp_wr,
        "too many requests",
    )?;
    expect(
        cap.max_send_sge <= attr.max_send_sge,
        "too many SGEs for a send",
    )?;
    expect(
        cap.max_recv_sge <= attr.max_recv_sge,
        "too many SGEs for a receive",
    )?;
    if user.is_some() {
        // The rest depends on how the provider lays out its queues, which only the driver knows.
        return Ok(());
    }
    let has_rq = spec.srq.is_none() && !qp_type.is_xrc();
    let suits_rq = [cap.max_recv_wr, cap.max_recv_sge].map(|size| size > 0) == [has_rq; 2];
    expect(
        suits_rq,
        "the receive sizes must be 0 just if there is no such queue",
    )?;
    expect(
        cap.max_send_wr > 0 && cap.max_send_sge > 0,
        "the send queue is empty",
    )?;
    expect(
        cap.max_inline_data <= attr.max_inline_data,
        "too much inline data",
    )
}
