// SPDX-License-Identifier: GPL-2.0

//! What two ends agree on, and how that sets a QP up.

use ib_core::{
    device::Port,
    sa::{IbPathRecord, PathRecord},
    verbs::{AhAttr, LinkAddress, QpChange, QpKind, QpState, RemoteAccess},
};
use ib_wire::{
    cm::{ack_timeout, Offer, Reply, Request, Transport},
    AckTimeout, Lid, PortNum, Psn, Retries, RnrTimer,
};
use kernel::prelude::*;
use kernel_ext::random;

/// A connection as one of its ends sees it.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) kind: QpKind,
    pub(crate) port: PortNum,
    pub(crate) path: IbPathRecord,
    /// The sequence number that this end expects first.
    pub(crate) first_psn: Psn,
    pub(crate) max_peer_reads: u8,
    pub(crate) max_reads: u8,
    /// Whether the peer has offered an alternate path, which is not loaded.
    pub(crate) has_alternate_path: bool,
    retries: Retries,
    ack_timeout: AckTimeout,
    /// The other QP, and the sequence number that it expects first.
    peer: Option<(Offer, Psn)>,
}

pub(crate) fn random_psn() -> Psn {
    Psn::from_low_bits(random::word())
}

impl Terms {
    fn new(port: PortNum, request: &Request, xrc: QpKind) -> Self {
        Self {
            kind: match request.transport {
                Transport::Reliable => QpKind::Reliable,
                Transport::Unreliable => QpKind::Unreliable,
                Transport::Xrc => xrc,
            },
            port,
            path: request.path,
            first_psn: request.first_psn,
            max_peer_reads: request.offer.max_peer_reads,
            max_reads: request.offer.max_reads,
            has_alternate_path: request.has_alternate_path,
            retries: request.retries,
            ack_timeout: request.ack_timeout,
            peer: None,
        }
    }

    pub(crate) fn of_requester(port: PortNum, request: &Request) -> Self {
        Self::new(port, request, QpKind::XrcInitiator)
    }

    /// `from` is the way back to the request's sender, or to the router that it came through.
    pub(crate) fn of_responder(port: &Port, request: &Request, from: &AhAttr) -> Self {
        let LinkAddress::InfiniBand {
            dlid,
            src_path_bits,
        } = from.link;
        let mut path = IbPathRecord {
            dlid,
            ..request.path.reversed()
        };
        if path.slid == Lid::PERMISSIVE {
            (path.slid, path.sl) = (
                Lid(port.attr().lid.0 | u16::from(src_path_bits.get())),
                from.sl,
            );
        }
        let mut this = Self {
            path,
            first_psn: random_psn(),
            ..Self::new(port.number(), request, QpKind::XrcTarget)
        };
        this.meet(request.offer, request.first_psn);
        this
    }

    fn meet(&mut self, peer: Offer, first_psn: Psn) {
        (self.max_peer_reads, self.max_reads) = (peer.max_reads, peer.max_peer_reads);
        self.peer = Some((peer, first_psn));
    }

    pub(crate) fn on_reply(&mut self, reply: &Reply) {
        self.meet(reply.offer, reply.first_psn);
        self.ack_timeout = ack_timeout(reply.ack_delay, self.path.packet_lifetime);
    }

    pub(crate) fn qp_change(&self, port: &Port, state: QpState) -> Result<QpChange> {
        let requests = matches!(self.kind, QpKind::Reliable | QpKind::XrcInitiator);
        let answers = matches!(self.kind, QpKind::Reliable | QpKind::XrcTarget);
        let is_read = self.max_peer_reads > 0;
        Ok(match (state, self.peer) {
            (QpState::Init, _) => QpChange {
                port: Some(self.port),
                pkey_index: Some(port.find_pkey(self.path.pkey)?),
                access: Some(RemoteAccess {
                    write: true,
                    read: is_read,
                    atomic: is_read,
                }),
                ..QpChange::to(state)
            },
            (QpState::ReadyToReceive, Some((peer, _))) => QpChange {
                path: Some(PathRecord::InfiniBand(self.path).to_ah_attr(port)?),
                mtu: Some(self.path.mtu),
                remote_qpn: Some(peer.qpn),
                recv_psn: Some(self.first_psn),
                max_peer_reads: answers.then_some(self.max_peer_reads),
                rnr_timer: answers.then_some(RnrTimer::default()),
                ..QpChange::to(state)
            },
            (QpState::ReadyToSend, Some((peer, first_psn))) => QpChange {
                send_psn: Some(first_psn),
                ack_timeout: self.kind.is_reliable().then_some(self.ack_timeout),
                retries: requests.then_some(self.retries),
                rnr_retries: requests.then_some(peer.rnr_retries),
                max_reads: requests.then_some(self.max_reads),
                ..QpChange::to(state)
            },
            _ => return Err(EINVAL),
        })
    }
}
