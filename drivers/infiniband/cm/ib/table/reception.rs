// SPDX-License-Identifier: GPL-2.0

//! Which conversation or service a message from the wire is for.

use super::{tenant_of, Arrival, Table};
use ib_core::{
    mad::{Destination, DropReason},
    verbs::LinkAddress,
};
use ib_wire::{
    cm::{Body, Effects, Kind, Machine, Message, Reason, State},
    mad::Mad,
    Guid, Lid, PortNum, Qpn,
};
use kernel::{prelude::*, rbtree::RBTreeNodeReservation};

/// Something of a peer's that only one conversation can be about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Claim {
    /// Its number for a connection, by which a repeated request is known.
    Number(Guid, u32),
    /// A QP, until its connection ends.
    Qp(Guid, Qpn),
    /// Its number for a look-up.
    Lookup(PortNum, Lid, u32),
}

impl Claim {
    /// What `message` makes its conversation about.
    fn all_of(message: &Message, from: &Destination) -> [Option<Self>; 2] {
        let connection = |adapter, qpn| {
            [
                Some(Self::Number(adapter, message.sender)),
                Some(Self::Qp(adapter, qpn)),
            ]
        };
        let LinkAddress::InfiniBand { dlid, .. } = from.address.link;
        match &message.body {
            Body::Request(request) => connection(request.adapter, request.offer.qpn),
            Body::Reply(reply) => connection(reply.adapter, reply.offer.qpn),
            Body::Lookup(_) => [
                Some(Self::Lookup(from.address.port, dlid, message.sender)),
                None,
            ],
            _ => [None; 2],
        }
    }
}

/// What became of a message that was not refused.
enum Uptake {
    New,
    Repeat,
    /// There is no room for it. Without an answer the peer sends it again.
    PutOff,
}

impl Table {
    fn send_rebuff(&self, rebuff: Option<Message>, to: &Destination) {
        if let Some(rebuff) = rebuff {
            self.send(&rebuff.to_mad(), to);
        }
    }

    /// Takes a datagram from the wire.
    pub(crate) fn receive(&mut self, mad: &Mad, from: &Destination) -> Result<(), DropReason> {
        self.count(from, |counters| counters.received.count(Kind::of(mad)));
        let message = Message::parse(mad).map_err(|fault| {
            self.send_rebuff(fault.rebuff(mad), from);
            DropReason::Malformed
        })?;
        let outcome = match (self.addressee(&message, from), &message.body) {
            (Some(id), _) => self.deliver(id, &message, from),
            (None, Body::Request(_) | Body::Lookup(_)) => self.admit(&message, from),
            (None, _) => Err(Reason::STALE),
        };
        match outcome {
            Ok(Uptake::New) => Ok(()),
            Ok(Uptake::Repeat) => {
                self.count(from, |counters| counters.duplicates.count(Kind::of(mad)));
                Ok(())
            }
            Ok(Uptake::PutOff) => Err(DropReason::NoRoom),
            Err(reason) => {
                self.send_rebuff(message.rebuff(reason), from);
                Err(match reason {
                    Reason::NO_SERVICE => DropReason::Unclaimed,
                    Reason::NO_RESOURCES => DropReason::NoRoom,
                    _ => DropReason::Unexpected,
                })
            }
        }
    }

    fn addressee(&self, message: &Message, from: &Destination) -> Option<u32> {
        let holder = |claim| self.claims.get(&claim).copied();
        let id = match &message.body {
            Body::Request(_) | Body::Lookup(_) => holder(Claim::all_of(message, from)[0]?)?,
            Body::Reject(why) if message.receiver == 0 => {
                holder(Claim::Number(why.adapter, message.sender))?
            }
            _ => message.receiver,
        };
        self.machine(id)?.is_from_peer(message).then_some(id)
    }

    fn deliver(
        &mut self,
        id: u32,
        message: &Message,
        from: &Destination,
    ) -> Result<Uptake, Reason> {
        let state = self.machine(id).map(Machine::state);
        let is_new_reply =
            state == Some(State::RequestSent) && matches!(message.body, Body::Reply(_));
        if is_new_reply {
            match self.claim(id, Claim::all_of(message, from)) {
                Ok(()) => {}
                Err(Reason::NO_RESOURCES) => return Ok(Uptake::PutOff),
                Err(reason) => {
                    let _ = self.step(id, |machine| Ok(machine.on_refused_reply(reason)));
                    return Err(reason);
                }
            }
        }
        let Some(end) = self.ends.get_mut(&id) else {
            return Ok(Uptake::New);
        };
        let effects = end.machine.on_message(message);
        self.apply(id, &effects);
        Ok(if effects.is_repeat {
            Uptake::Repeat
        } else {
            Uptake::New
        })
    }

    /// Makes `claims` those of an end.
    ///
    /// A peer that uses a QP again has forgotten its old connection, which is therefore ended.
    fn claim(&mut self, id: u32, claims: [Option<Claim>; 2]) -> Result<(), Reason> {
        if let Some(&old) = claims
            .iter()
            .flatten()
            .find_map(|claim| self.claims.get(claim))
        {
            let _ = self.step(old, Machine::disconnect);
            return Err(Reason::STALE);
        }
        let reserve = || RBTreeNodeReservation::new(GFP_KERNEL).map_err(|_| Reason::NO_RESOURCES);
        let (nodes, end) = ([reserve()?, reserve()?], self.ends.get_mut(&id));
        end.ok_or(Reason::STALE)?.claims = claims;
        for (node, claim) in nodes.into_iter().zip(claims.into_iter().flatten()) {
            self.claims.insert(node.into_node(claim, id));
        }
        Ok(())
    }

    /// Starts a conversation for the service that `message` asks for.
    fn admit(&mut self, message: &Message, from: &Destination) -> Result<Uptake, Reason> {
        let port = self
            .device
            .port(from.address.port)
            .map_err(|_| Reason::BAD_GID)?;
        let service_id = match &message.body {
            Body::Request(request) => {
                let path = &request.path;
                let indices = port.find_gid(path.dgid).and(port.find_pkey(path.pkey));
                indices.map_err(|_| Reason::BAD_GID)?;
                if path.mtu.code() > port.attr().max_mtu.code() {
                    return Err(Reason::BAD_MTU);
                }
                request.service_id
            }
            Body::Lookup(lookup) => lookup.service_id,
            _ => return Err(Reason::NO_SERVICE),
        };
        let room = self
            .services
            .make_room(service_id, from)
            .ok_or(Reason::NO_SERVICE)?;
        let Ok(room) = room else {
            return Ok(Uptake::PutOff);
        };

        let adapter = self.device.attr().node_guid;
        let start = |id| Some((Machine::receive(id, adapter, message)?, Effects::default()));
        let id = self
            .open(tenant_of(from), *from, start)
            .map_err(|_| Reason::NO_RESOURCES)?;
        if let Err(reason) = self.claim(id, Claim::all_of(message, from)) {
            let _ = self.step(id, |machine| Ok(machine.forget()));
            self.release(id);
            return Err(reason);
        }
        let (message, from) = (*message, *from);
        self.services
            .push(service_id, room, Arrival { id, message, from });
        Ok(Uptake::New)
    }
}
