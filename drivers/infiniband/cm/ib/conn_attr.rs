// SPDX-License-Identifier: GPL-2.0

//! What a REQ and a REP agree on, and the QP attributes that follow from it.

use ib_core::{
    device::Port,
    sa::{IbPathRecord, PathRecord},
    verbs::{AhAttr, LinkAddress, QpAttr, QpState, QpType, RemoteAccess},
};
use ib_wire::{
    cm::{ack_timeout, QpParam, Rep, Req, TransportType},
    AckTimeout, Lid, PortNum, Psn, Retries, RnrTimer,
};
use kernel::prelude::*;
use kernel_ext::random;

/// A connection as one of its ends sees it.
#[derive(Clone, Copy)]
pub(crate) struct ConnAttr {
    pub(crate) qp_type: QpType,
    pub(crate) port: PortNum,
    pub(crate) path: IbPathRecord,
    /// The PSN that this end expects first.
    pub(crate) starting_psn: Psn,
    pub(crate) responder_resources: u8,
    pub(crate) initiator_depth: u8,
    /// Whether the peer has offered an alternate path, which is not loaded.
    pub(crate) has_alternate_path: bool,
    retry_count: Retries,
    ack_timeout: AckTimeout,
    /// The other QP, and the PSN that it expects first.
    peer: Option<(QpParam, Psn)>,
}

pub(crate) fn random_psn() -> Psn {
    Psn::from_low_bits(random::word())
}

impl ConnAttr {
    fn new(port: PortNum, req: &Req, xrc: QpType) -> Self {
        Self {
            qp_type: match req.transport {
                TransportType::Rc => QpType::Rc,
                TransportType::Uc => QpType::Uc,
                TransportType::Xrc => xrc,
            },
            port,
            path: req.path,
            starting_psn: req.starting_psn,
            responder_resources: req.qp_param.responder_resources,
            initiator_depth: req.qp_param.initiator_depth,
            has_alternate_path: req.has_alternate_path,
            retry_count: req.retry_count,
            ack_timeout: req.ack_timeout,
            peer: None,
        }
    }

    pub(crate) fn active(port: PortNum, req: &Req) -> Self {
        Self::new(port, req, QpType::XrcIni)
    }

    /// `from` is the way back to the REQ's sender, or to the router that it came through.
    pub(crate) fn passive(port: &Port, req: &Req, from: &AhAttr) -> Self {
        let LinkAddress::InfiniBand {
            dlid,
            src_path_bits,
        } = from.link;
        let mut path = IbPathRecord {
            dlid,
            ..req.path.reversed()
        };
        if path.slid == Lid::PERMISSIVE {
            // A REQ that has crossed a router has no usable LIDs or SL, so its packet's are taken.
            path.slid = Lid(port.attr().lid.0 | u16::from(src_path_bits.get()));
            path.sl = from.sl;
        }
        let mut this = Self {
            path,
            starting_psn: random_psn(),
            ..Self::new(port.number(), req, QpType::XrcTgt)
        };
        this.set_remote(req.qp_param, req.starting_psn);
        this
    }

    fn set_remote(&mut self, peer: QpParam, starting_psn: Psn) {
        // Each end answers as many reads as the other starts.
        self.responder_resources = peer.initiator_depth;
        self.initiator_depth = peer.responder_resources;
        self.peer = Some((peer, starting_psn));
    }

    pub(crate) fn on_rep(&mut self, rep: &Rep) {
        self.set_remote(rep.qp_param, rep.starting_psn);
        self.ack_timeout = ack_timeout(rep.ack_delay, self.path.packet_lifetime);
    }

    #[doc(alias("cm_init_qp_init_attr", "cm_init_qp_rtr_attr", "cm_init_qp_rts_attr"))]
    pub(crate) fn init_qp_attr(&self, port: &Port, state: QpState) -> Result<QpAttr> {
        let is_requester = matches!(self.qp_type, QpType::Rc | QpType::XrcIni);
        let is_responder = matches!(self.qp_type, QpType::Rc | QpType::XrcTgt);
        let allows_reads = self.responder_resources > 0;
        Ok(match (state, self.peer) {
            (QpState::Init, _) => QpAttr {
                port: Some(self.port),
                pkey_index: Some(port.find_pkey(self.path.pkey)?),
                access: Some(RemoteAccess {
                    write: true,
                    read: allows_reads,
                    atomic: allows_reads,
                }),
                ..QpAttr::to(state)
            },
            (QpState::Rtr, Some((peer, _))) => QpAttr {
                ah_attr: Some(PathRecord::InfiniBand(self.path).to_ah_attr(port)?),
                path_mtu: Some(self.path.mtu),
                dest_qpn: Some(peer.qpn),
                rq_psn: Some(self.starting_psn),
                max_dest_rd_atomic: is_responder.then_some(self.responder_resources),
                min_rnr_timer: is_responder.then_some(RnrTimer::default()),
                ..QpAttr::to(state)
            },
            (QpState::Rts, Some((peer, starting_psn))) => QpAttr {
                sq_psn: Some(starting_psn),
                ack_timeout: self.qp_type.is_reliable().then_some(self.ack_timeout),
                retry_cnt: is_requester.then_some(self.retry_count),
                rnr_retry: is_requester.then_some(peer.rnr_retry_count),
                max_rd_atomic: is_requester.then_some(self.initiator_depth),
                ..QpAttr::to(state)
            },
            _ => return Err(EINVAL),
        })
    }
}
