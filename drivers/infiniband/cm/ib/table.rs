// SPDX-License-Identifier: GPL-2.0

//! A device's conversations and services, and carrying out what each step leads to.

use ib_core::{
    device::{cm::Counters, Device},
    mad::{message_of, Agent, Destination, Outgoing, SendId, Tenant},
    verbs::LinkAddress,
};
use ib_wire::{
    cm::{Effects, Event, Kind, Machine, OutOfTurn, State, Timer},
    mad::Mad,
    PortNum,
};
use kernel::{prelude::*, rbtree::RBTree, sync::Arc};
use kernel_ext::{random, workqueue::Trigger};

mod agenda;
mod reception;
mod services;

use agenda::{Agenda, Alarm};
use reception::Claim;
pub(crate) use services::Arrival;
use services::Services;

/// The most conversations that go on without a user. One more says its farewell only once, and has
/// no time-wait. The others are bounded by their users, so nobody is refused for another's sake.
const MAX_ORPHANS: usize = 131_072;

/// The most events of one conversation: its outcome, its end, and that of its time-wait.
const MAX_EVENTS: usize = 3;

/// How long an unanswered message keeps others back, so that a dead peer holds nobody up for long.
const LONGEST_TURN_MS: u32 = 1_000;

/// Farewells wait in a line of their own, and not in front of their user's new requests.
const ORPHANS: Tenant = Tenant(u64::MAX);

/// A peer, which is none of the parties that users are.
fn tenant_of(peer: &Destination) -> Tenant {
    let LinkAddress::InfiniBand { dlid, .. } = peer.address.link;
    Tenant((1 << 63) | (u64::from(peer.address.port.get()) << 16) | u64::from(dlid.0))
}

/// Whoever holds an end.
struct User {
    notify: Option<Trigger>,
    /// It has room for all that can come.
    events: KVec<Event>,
}

/// A message that asks for an answer, while it is held back or counts among those that are out.
struct Turn {
    send: SendId,
    /// The conversation's number, below one that tells its messages apart.
    context: u64,
    /// What is left of the wait for the answer once the turn is over.
    rest_ms: u32,
}

/// One end of a conversation. It stays until it is closed and has no user.
struct End {
    machine: Machine,
    peer: Destination,
    tenant: Tenant,
    /// The alarm does not run during a turn.
    turn: Option<Turn>,
    alarm: Alarm,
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
    orphans: usize,
    claims: RBTree<Claim, u32>,
    /// Numbers are given out in turn, from one that a peer cannot remember from before a reload.
    last_id: u32,
    turns: u32,
    agenda: Agenda,
}

impl Unpin for Table {}

impl Table {
    /// `timer` must lead to [`Self::expire`].
    pub(crate) fn new(device: Arc<Device>, timer: Trigger) -> Self {
        Self {
            device,
            agents: KVec::new(),
            services: Services::default(),
            ends: RBTree::new(),
            orphans: 0,
            claims: RBTree::new(),
            last_id: random::word(),
            turns: 0,
            agenda: Agenda::new(timer),
        }
    }

    fn count(&self, peer: &Destination, count: impl FnOnce(&Counters)) {
        if let Ok(port) = self.device.port(peer.address.port) {
            count(port.cm_counters());
        }
    }

    fn agent_for(&self, peer: &Destination) -> Option<&Agent> {
        let mut agents = self.agents.iter();
        agents.find_map(|(port, agent)| (*port == peer.address.port).then_some(agent))
    }

    /// A message that cannot be queued is as good as lost, which the protocol allows for.
    fn send(&self, mad: &Mad, to: &Destination) {
        if self
            .agent_for(to)
            .is_some_and(|agent| agent.send_once(mad, to).is_ok())
        {
            self.count(to, |counters| counters.sent.count(Kind::of(mad)));
        }
    }

    /// Sends a message of conversation `id` in its turn, and waits `wait_ms` from then on.
    fn ask(&mut self, id: u32, mad: &Mad, wait_ms: u32) {
        self.turns = self.turns.wrapping_add(1);
        let context = (u64::from(self.turns) << u32::BITS) | u64::from(id);
        let timeout_ms = wait_ms.min(LONGEST_TURN_MS);
        let send = self.ends.get(&id).and_then(|end| {
            let outgoing = Outgoing {
                to: end.peer,
                bytes: message_of(mad).ok()?,
                timeout_ms,
                retries: 0,
                context,
            };
            let send = self
                .agent_for(&end.peer)?
                .send_paced(end.tenant, outgoing)
                .ok()?;
            self.count(&end.peer, |counters| counters.sent.count(Kind::of(mad)));
            Some(send)
        });
        let Some(end) = self.ends.get_mut(&id) else {
            return;
        };
        end.turn = send.map(|send| Turn {
            send,
            context,
            rest_ms: wait_ms - timeout_ms,
        });
        match send {
            Some(_) => self.agenda.stop(&mut end.alarm),
            None => self.agenda.start(&mut end.alarm, wait_ms),
        }
    }

    /// The turn of the message with `context` has ended without an answer.
    pub(crate) fn on_turn_over(&mut self, context: u64) {
        let Some(end) = self.ends.get_mut(&(context as u32)) else {
            return;
        };
        if let Some(turn) = end.turn.take_if(|turn| turn.context == context) {
            self.agenda.start(&mut end.alarm, turn.rest_ms);
        }
    }

    /// Adds the end that `start` makes, given its number. The caller is its user.
    pub(crate) fn open(
        &mut self,
        tenant: Tenant,
        peer: Destination,
        start: impl FnOnce(u32) -> Option<(Machine, Effects)>,
    ) -> Result<u32> {
        if self.agents.is_empty() {
            return Err(ENODEV);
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
            tenant,
            turn: None,
            alarm: Alarm::new(id)?,
            claims: [None; 2],
            user,
        };
        self.ends.try_create_and_insert(id, end, GFP_KERNEL)?;
        self.last_id = id;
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
            (end.user, end.tenant) = (None, ORPHANS);
            self.orphans += 1;
            let mut effects = end.machine.close();
            if self.orphans > MAX_ORPHANS {
                effects.timer = end.machine.forget().timer;
            }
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
        let ended_turn = end.turn.take_if(|_| effects.timer != Timer::Keep);
        let mut wait_ms = None;
        match effects.timer {
            Timer::Keep => {}
            Timer::Stop => self.agenda.stop(&mut end.alarm),
            Timer::Start(millis) if effects.send.is_some() && end.machine.is_asking() => {
                wait_ms = Some(millis)
            }
            Timer::Start(millis) => self.agenda.start(&mut end.alarm, millis),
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
            self.orphans -= 1;
        }
        if let Some((turn, agent)) = ended_turn.zip(self.agent_for(&peer)) {
            agent.cancel(turn.send);
        }
        match (&effects.send, wait_ms) {
            (Some(mad), Some(wait_ms)) => self.ask(id, mad, wait_ms),
            (Some(mad), None) => self.send(mad, &peer),
            (None, _) => {}
        }
    }

    /// Acts on the timers that have run out.
    pub(crate) fn expire(&mut self) {
        while let Some(id) = self.agenda.first_due() {
            let Some(end) = self.ends.get_mut(&id) else {
                return;
            };
            self.agenda.stop(&mut end.alarm);
            let (effects, peer) = (end.machine.on_timeout(), end.peer);
            if let Some(mad) = effects.send.as_ref().filter(|_| effects.is_repeat) {
                self.count(&peer, |counters| counters.resent.count(Kind::of(mad)));
            }
            self.apply(id, &effects);
        }
    }
}
