// SPDX-License-Identifier: GPL-2.0

//! A device's conversations and services: whom a message is for, and carrying out what follows.

use ib_core::{
    device::{cm::Counters, Device},
    mad::{Agent, Destination, Loss},
    verbs::LinkAddress,
};
use ib_wire::{
    cm::{Body, Effects, Event, Kind, Machine, Message, OutOfTurn, Reason, State, Timer},
    mad::Mad,
    Guid, Lid, PortNum, Qpn,
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::Arc,
    time::{Delta, Instant, Monotonic},
};
use kernel_ext::{random, workqueue::Trigger};

mod services;

pub(crate) use services::Arrival;
use services::Services;

/// The most conversations of a device, with those in time-wait.
const MAX_ENDS: usize = 131_072;

/// The most events of one conversation: its outcome, its end, and that of its time-wait.
const MAX_EVENTS: usize = 3;

/// The least time between two looks at all timers.
const TICK: Delta = Delta::from_millis(50);

/// Something of a peer's that only one conversation can be about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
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

/// Whoever holds an end.
struct User {
    notify: Option<Trigger>,
    /// It has room for all that can come.
    events: KVec<Event>,
}

/// One end of a conversation. It stays until it is closed and has no user.
struct End {
    machine: Machine,
    peer: Destination,
    deadline: Option<Delta>,
    /// Of the peer's number, and of its QP.
    claims: [Option<Claim>; 2],
    user: Option<User>,
}

pub(crate) struct Table {
    device: Arc<Device>,
    /// Empty once the device has gone.
    pub(crate) agents: KVec<(PortNum, Agent)>,
    pub(crate) services: Services,
    ends: RBTree<u32, End>,
    len: usize,
    claims: RBTree<Claim, u32>,
    /// Numbers are given out in turn, from one that a peer cannot remember from before a reload.
    last_id: u32,
    timer: Trigger,
    started: Instant<Monotonic>,
}

impl Unpin for Table {}

/// What became of a message that was not refused.
enum Uptake {
    New,
    Repeat,
    /// There is no room for it. Without an answer the peer sends it again.
    PutOff,
}

impl Table {
    /// `timer` must lead to [`Self::expire`].
    pub(crate) fn new(device: Arc<Device>, timer: Trigger) -> Self {
        Self {
            device,
            agents: KVec::new(),
            services: Services::default(),
            ends: RBTree::new(),
            len: 0,
            claims: RBTree::new(),
            last_id: random::word(),
            timer,
            started: Instant::now(),
        }
    }

    fn count(&self, peer: &Destination, count: impl FnOnce(&Counters)) {
        if let Ok(port) = self.device.port(peer.address.port) {
            count(port.cm_counters());
        }
    }

    /// A message that cannot be queued is as good as lost, which the protocol allows for.
    fn send(&self, mad: &Mad, to: &Destination) {
        let agent = self
            .agents
            .iter()
            .find(|(port, _)| *port == to.address.port);
        if agent.is_some_and(|(_, agent)| agent.send_once(mad, to).is_ok()) {
            self.count(to, |counters| counters.sent.count(Kind::of(mad)));
        }
    }

    fn send_rebuff(&self, rebuff: Option<Message>, to: &Destination) {
        if let Some(rebuff) = rebuff {
            self.send(&rebuff.to_mad(), to);
        }
    }

    /// Adds the end that `start` makes, given its number. The caller is its user.
    ///
    /// Fails with `ENOMEM` past the limit.
    pub(crate) fn open(
        &mut self,
        peer: Destination,
        start: impl FnOnce(u32) -> Option<(Machine, Effects)>,
    ) -> Result<u32> {
        if self.agents.is_empty() {
            return Err(ENODEV);
        }
        if self.len >= MAX_ENDS {
            return Err(ENOMEM);
        }
        let mut id = self.last_id;
        while id == self.last_id || id == 0 || self.ends.get(&id).is_some() {
            id = id.wrapping_add(1);
        }
        let (machine, effects) = start(id).ok_or(EINVAL)?;
        let user = Some(User {
            notify: None,
            events: KVec::with_capacity(MAX_EVENTS, GFP_KERNEL)?,
        });
        let end = End {
            machine,
            peer,
            deadline: None,
            claims: [None; 2],
            user,
        };
        self.ends.try_create_and_insert(id, end, GFP_KERNEL)?;
        (self.last_id, self.len) = (id, self.len + 1);
        self.apply(id, &effects);
        Ok(id)
    }

    /// Takes a step for a user, or fails with `EINVAL` if the state does not allow it.
    pub(crate) fn step(
        &mut self,
        id: u32,
        step: impl FnOnce(&mut Machine) -> Result<Effects, OutOfTurn>,
    ) -> Result {
        if self.agents.is_empty() {
            return Err(ENODEV);
        }
        let end = self.ends.get_mut(&id).ok_or(EINVAL)?;
        let effects = step(&mut end.machine).map_err(|OutOfTurn| EINVAL)?;
        self.apply(id, &effects);
        Ok(())
    }

    /// The user lets go. The end stays for as long as the protocol needs it.
    pub(crate) fn release(&mut self, id: u32) {
        if let Some(end) = self.ends.get_mut(&id) {
            end.user = None;
            let effects = end.machine.close();
            self.apply(id, &effects);
        }
    }

    fn user(&mut self, id: u32) -> Option<&mut User> {
        self.ends.get_mut(&id)?.user.as_mut()
    }

    pub(crate) fn watch(&mut self, id: u32, notify: Trigger) {
        if let Some(user) = self.user(id) {
            if !user.events.is_empty() {
                notify.schedule();
            }
            user.notify = Some(notify);
        }
    }

    pub(crate) fn next_event(&mut self, id: u32) -> Option<Event> {
        self.user(id)?.events.remove(0).ok()
    }

    pub(crate) fn machine(&self, id: u32) -> Option<&Machine> {
        self.ends.get(&id).map(|end| &end.machine)
    }

    fn apply(&mut self, id: u32, effects: &Effects) {
        let Some(end) = self.ends.get_mut(&id) else {
            return;
        };
        match effects.timer {
            Timer::Keep => {}
            Timer::Stop => end.deadline = None,
            Timer::Start(millis) => {
                let delay = Delta::from_millis(millis.into());
                end.deadline = Some(self.started.elapsed() + delay);
                self.timer.schedule_after(delay.max(TICK));
            }
        }
        if let (Some(event), Some(user)) = (effects.event, &mut end.user) {
            let _ = user.events.push_within_capacity(event);
            user.notify.iter().for_each(Trigger::schedule);
        }

        let (is_closed, peer) = (end.machine.state() == State::Closed, end.peer);
        let has_ended = [is_closed, !end.machine.is_live()];
        for (claim, has_ended) in end.claims.iter_mut().zip(has_ended) {
            if let Some(claim) = claim.take_if(|_| has_ended) {
                self.claims.remove(&claim);
            }
        }
        if is_closed && end.user.is_none() {
            self.ends.remove(&id);
            self.len -= 1;
        }
        if let Some(mad) = &effects.send {
            self.send(mad, &peer);
        }
    }

    /// Acts on the timers that have run out.
    pub(crate) fn expire(&mut self) {
        let (now, mut from) = (self.started.elapsed(), Some(0));
        let mut earliest = None;
        while let Some(mut cursor) = from.and_then(|id| self.ends.cursor_lower_bound_mut(&id)) {
            let (&id, end) = cursor.current_mut();
            from = id.checked_add(1);
            match end.deadline {
                Some(deadline) if deadline <= now => {
                    let (effects, peer) = (end.machine.on_timeout(), end.peer);
                    if let Some(mad) = effects.send.as_ref().filter(|_| effects.is_repeat) {
                        self.count(&peer, |counters| counters.resent.count(Kind::of(mad)));
                    }
                    self.apply(id, &effects);
                }
                deadline => earliest = [earliest, deadline].into_iter().flatten().min(),
            }
        }
        if let Some(deadline) = earliest {
            let delay = Delta::from_nanos(deadline.as_nanos() - now.as_nanos());
            self.timer.schedule_after(delay.max(TICK));
        }
    }

    /// Takes a datagram from the wire.
    pub(crate) fn receive(&mut self, mad: &Mad, from: &Destination) -> Result<(), Loss> {
        self.count(from, |counters| counters.received.count(Kind::of(mad)));
        let message = Message::parse(mad).map_err(|fault| {
            self.send_rebuff(fault.rebuff(mad), from);
            Loss::Malformed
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
            Ok(Uptake::PutOff) => Err(Loss::NoRoom),
            Err(reason) => {
                self.send_rebuff(message.rebuff(reason), from);
                Err(match reason {
                    Reason::NO_SERVICE => Loss::Unclaimed,
                    Reason::NO_RESOURCES => Loss::NoRoom,
                    _ => Loss::Unexpected,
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
            .make_room(service_id)
            .ok_or(Reason::NO_SERVICE)?;
        let Ok(room) = room else {
            return Ok(Uptake::PutOff);
        };

        let adapter = self.device.attr().node_guid;
        let start = |id| Some((Machine::receive(id, adapter, message)?, Effects::default()));
        let id = self.open(*from, start).map_err(|_| Reason::NO_RESOURCES)?;
        if let Err(reason) = self.claim(id, Claim::all_of(message, from)) {
            let _ = self.step(id, |machine| Ok(machine.forget()));
            self.release(id);
            return Err(reason);
        }
        let arrival = KBox::write(
            room,
            Arrival {
                id,
                message: *message,
                from: *from,
            },
        );
        self.services.push(service_id, arrival);
        Ok(Uptake::New)
    }
}
