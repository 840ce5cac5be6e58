// SPDX-License-Identifier: GPL-2.0

//! Which CM ID or listener a message from the wire is for.

use super::{tenant_of, PendingReq, Table};
use ib_core::{
    mad::{Destination, DropReason},
    verbs::LinkAddress,
};
use ib_wire::{
    cm::{AttrId, Body, Effects, Message, RejReason, State, StateMachine},
    mad::Mad,
    Guid, Lid, PortNum, Qpn,
};
use kernel::{prelude::*, rbtree::RBTreeNodeReservation};

/// Something of a peer's that only one CM ID can be connected to.
#[doc(alias = "cm_timewait_info")]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RemoteId {
    /// The peer's communication ID, by which a duplicate REQ is known.
    CommId(Guid, u32),
    /// A QP, until its connection ends.
    Qp(Guid, Qpn),
    /// The request ID of the peer's SIDR_REQ.
    SidrRequestId(PortNum, Lid, u32),
}

impl RemoteId {
    /// What `message` names of its sender.
    fn all_of(message: &Message, from: &Destination) -> [Option<Self>; 2] {
        let connection = |ca_guid, qpn| {
            [
                Some(Self::CommId(ca_guid, message.local_comm_id)),
                Some(Self::Qp(ca_guid, qpn)),
            ]
        };
        let LinkAddress::InfiniBand { dlid, .. } = from.address.link;
        match &message.body {
            Body::Req(req) => connection(req.ca_guid, req.qp_param.qpn),
            Body::Rep(rep) => connection(rep.ca_guid, rep.qp_param.qpn),
            Body::SidrReq(_) => [
                Some(Self::SidrRequestId(
                    from.address.port,
                    dlid,
                    message.local_comm_id,
                )),
                None,
            ],
            _ => [None; 2],
        }
    }
}

/// What became of a message that was not refused.
enum Disposition {
    New,
    Duplicate,
    /// Without an answer the peer sends the message again.
    NoRoom,
}

impl Table {
    fn send_stateless_reply(&self, message: Option<Message>, to: &Destination) {
        if let Some(message) = message {
            self.send(&message.to_mad(), to);
        }
    }

    /// Takes a MAD from the wire.
    #[doc(alias = "cm_recv_handler")]
    pub(crate) fn receive(&mut self, mad: &Mad, from: &Destination) -> Result<(), DropReason> {
        self.count(from, |counters| counters.received.count(AttrId::of(mad)));
        let message = Message::parse(mad).map_err(|error| {
            self.send_stateless_reply(error.stateless_reply(mad), from);
            DropReason::Malformed
        })?;
        let outcome = match (self.find_id(&message, from), &message.body) {
            (Some(id), _) => self.deliver(id, &message, from),
            (None, Body::Req(_) | Body::SidrReq(_)) => self.match_listener(&message, from),
            (None, _) => Err(RejReason::STALE_CONN),
        };
        match outcome {
            Ok(Disposition::New) => Ok(()),
            Ok(Disposition::Duplicate) => {
                self.count(from, |counters| counters.duplicates.count(AttrId::of(mad)));
                Ok(())
            }
            Ok(Disposition::NoRoom) => Err(DropReason::NoRoom),
            Err(reason) => {
                self.send_stateless_reply(message.stateless_reply(reason), from);
                Err(match reason {
                    RejReason::INVALID_SERVICE_ID => DropReason::Unclaimed,
                    RejReason::NO_RESOURCES => DropReason::NoRoom,
                    _ => DropReason::Unexpected,
                })
            }
        }
    }

    #[doc(alias("cm_acquire_id", "cm_find_remote_id"))]
    fn find_id(&self, message: &Message, from: &Destination) -> Option<u32> {
        let holder = |remote_id| self.remote_ids.get(&remote_id).copied();
        let id = match &message.body {
            Body::Req(_) | Body::SidrReq(_) => holder(RemoteId::all_of(message, from)[0]?)?,
            Body::Rej(rej) if message.remote_comm_id == 0 => {
                holder(RemoteId::CommId(rej.ca_guid, message.local_comm_id))?
            }
            _ => message.remote_comm_id,
        };
        self.machine(id)?.is_from_peer(message).then_some(id)
    }

    fn deliver(
        &mut self,
        id: u32,
        message: &Message,
        from: &Destination,
    ) -> Result<Disposition, RejReason> {
        if self.event_room.is_none() {
            let Ok(room) = KBox::new_uninit(GFP_KERNEL) else {
                return Ok(Disposition::NoRoom);
            };
            self.event_room = Some(room);
        }
        let state = self.machine(id).map(StateMachine::state);
        let is_new_rep = state == Some(State::ReqSent) && matches!(message.body, Body::Rep(_));
        if is_new_rep {
            match self.insert_remote_ids(id, RemoteId::all_of(message, from)) {
                Ok(()) => {}
                Err(RejReason::NO_RESOURCES) => return Ok(Disposition::NoRoom),
                Err(reason) => {
                    let _ = self.step(id, |machine| Ok(machine.on_rep_rejected(reason)));
                    return Err(reason);
                }
            }
        }
        let Some(entry) = self.ids.get_mut(id) else {
            return Ok(Disposition::New);
        };
        let effects = entry.machine.on_message(message);
        self.apply(id, &effects);
        Ok(if effects.is_duplicate {
            Disposition::Duplicate
        } else {
            Disposition::New
        })
    }

    /// Records that `id` is connected to `remote_ids`.
    ///
    /// A peer that uses a QP again has forgotten its old connection, which is therefore ended as
    /// stale.
    #[doc(alias("cm_insert_remote_id", "cm_insert_remote_qpn"))]
    fn insert_remote_ids(
        &mut self,
        id: u32,
        remote_ids: [Option<RemoteId>; 2],
    ) -> Result<(), RejReason> {
        if let Some(&old) = remote_ids
            .iter()
            .flatten()
            .find_map(|remote_id| self.remote_ids.get(remote_id))
        {
            let _ = self.step(old, StateMachine::disconnect);
            return Err(RejReason::STALE_CONN);
        }
        let reserve =
            || RBTreeNodeReservation::new(GFP_KERNEL).map_err(|_| RejReason::NO_RESOURCES);
        let nodes = [reserve()?, reserve()?];
        self.ids
            .get_mut(id)
            .ok_or(RejReason::STALE_CONN)?
            .remote_ids = remote_ids;
        for (node, remote_id) in nodes.into_iter().zip(remote_ids.into_iter().flatten()) {
            self.remote_ids.insert(node.into_node(remote_id, id));
        }
        Ok(())
    }

    /// Makes a passive ID for a new REQ or SIDR_REQ, and queues it for the service's listener.
    #[doc(alias("cm_match_req", "cm_req_handler", "cm_sidr_req_handler"))]
    fn match_listener(
        &mut self,
        message: &Message,
        from: &Destination,
    ) -> Result<Disposition, RejReason> {
        let port = self
            .device
            .port(from.address.port)
            .map_err(|_| RejReason::INVALID_GID)?;
        let service_id = match &message.body {
            Body::Req(req) => {
                let path = &req.path;
                let indices = port.find_gid(path.dgid).and(port.find_pkey(path.pkey));
                indices.map_err(|_| RejReason::INVALID_GID)?;
                if path.mtu.code() > port.attr().max_mtu.code() {
                    return Err(RejReason::INVALID_MTU);
                }
                req.service_id
            }
            Body::SidrReq(sidr_req) => sidr_req.service_id,
            _ => return Err(RejReason::INVALID_SERVICE_ID),
        };
        let reservation = self
            .services
            .reserve(service_id, from)
            .ok_or(RejReason::INVALID_SERVICE_ID)?;
        let Ok(reservation) = reservation else {
            return Ok(Disposition::NoRoom);
        };

        let ca_guid = self.device.attr().node_guid;
        let start = |id| {
            Some((
                StateMachine::receive(id, ca_guid, message)?,
                Effects::default(),
            ))
        };
        let id = self
            .open(tenant_of(from), *from, start)
            .map_err(|_| RejReason::NO_RESOURCES)?;
        if let Err(reason) = self.insert_remote_ids(id, RemoteId::all_of(message, from)) {
            let _ = self.step(id, |machine| Ok(machine.forget()));
            self.release(id);
            return Err(reason);
        }
        let pending = PendingReq {
            id,
            message: *message,
            from: *from,
        };
        self.services.push(service_id, reservation, pending);
        Ok(Disposition::New)
    }
}
