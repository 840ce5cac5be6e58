// SPDX-License-Identifier: GPL-2.0

//! A device's CM IDs and listeners, and carrying out what each step of the protocol leads to.

use ib_core::{
    cm_counters::Counters,
    device::Device,
    mad::{message_of, Agent, Destination, Outgoing, SendId, Tenant},
    verbs::LinkAddress,
};
use ib_wire::{
    cm::{AttrId, Effects, Event, InvalidState, State, StateMachine, TimerAction},
    mad::Mad,
    PortNum,
};
use kernel::{prelude::*, rbtree::RBTree, sync::Arc};
use kernel_ext::{id_map::IdMap, random, workqueue::Trigger};

mod events;
mod recv;
mod services;
mod timers;

use events::{EventQueue, Room};
use recv::RemoteId;
pub(crate) use services::PendingReq;
use services::Services;
use timers::{IdTimer, TimerQueue};

/// The most IDs that go on without a consumer. One more sends its last message only once, and has
/// no timewait. The others are bounded by their consumers, so nobody is refused for another's sake.
const MAX_ORPHANS: usize = 131_072;

/// How long an unanswered message keeps others back, so that a dead peer holds nobody up for long.
const MAX_PACED_MS: u32 = 1_000;

/// The last messages of dropped IDs queue apart, and not in front of their consumer's new requests.
const ORPHANS: Tenant = Tenant(u64::MAX);

/// A peer, which is none of the tenants that consumers are.
fn tenant_of(peer: &Destination) -> Tenant {
    let LinkAddress::InfiniBand { dlid, .. } = peer.address.link;
    Tenant((1 << 63) | (u64::from(peer.address.port.get()) << 16) | u64::from(dlid.0))
}

/// Whoever holds a [`crate::CmId`].
#[derive(Default)]
struct Consumer {
    notify: Option<Trigger>,
    events: EventQueue,
}

/// A message that needs a response, while it is held back or counts among those that are out.
struct PacedSend {
    send: SendId,
    /// The local communication ID, below a number that tells its messages apart.
    context: u64,
    /// What is left of the wait for the response once the message has stopped counting.
    rest_ms: u32,
}

/// The state behind a [`crate::CmId`]. It stays until it is closed and has no consumer.
#[doc(alias = "cm_id_private")]
struct CmIdPrivate {
    machine: StateMachine,
    peer: Destination,
    tenant: Tenant,
    /// The timer does not run while there is one.
    paced: Option<PacedSend>,
    timer: IdTimer,
    /// The peer's communication ID, and its QP.
    remote_ids: [Option<RemoteId>; 2],
    /// Apart, so that the rest fits in 512 bytes.
    consumer: Option<KBox<Consumer>>,
}

pub(crate) struct Table {
    device: Arc<Device>,
    /// Empty once the device has gone.
    pub(crate) agents: KVec<(PortNum, Agent)>,
    pub(crate) services: Services,
    /// By local communication ID. Those start at one that a peer cannot remember from before a
    /// reload.
    #[doc(alias = "local_id_table")]
    ids: IdMap<KBox<CmIdPrivate>>,
    orphans: usize,
    #[doc(alias("remote_id_table", "remote_qp_table", "remote_sidr_table"))]
    remote_ids: RBTree<RemoteId, u32>,
    event_room: Room,
    paced_sends: u32,
    timers: TimerQueue,
}

impl Unpin for Table {}

impl Table {
    /// `timer` must lead to [`Self::expire`].
    pub(crate) fn new(device: Arc<Device>, timer: Trigger) -> Self {
        Self {
            device,
            agents: KVec::new(),
            services: Services::default(),
            ids: IdMap::after(random::word()),
            orphans: 0,
            remote_ids: RBTree::new(),
            event_room: None,
            paced_sends: 0,
            timers: TimerQueue::new(timer),
        }
    }

    fn count(&self, peer: &Destination, count: impl FnOnce(&Counters)) {
        let port = self.device.port(peer.address.port);
        if let Ok(counters) = port.and_then(|port| port.attached()) {
            count(&counters);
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
            self.count(to, |counters| counters.sent.count(AttrId::of(mad)));
        }
    }

    /// Sends a message of `id` when pacing allows, and waits `wait_ms` from then on.
    fn send_paced(&mut self, id: u32, mad: &Mad, wait_ms: u32) {
        self.paced_sends = self.paced_sends.wrapping_add(1);
        let context = (u64::from(self.paced_sends) << u32::BITS) | u64::from(id);
        let timeout_ms = wait_ms.min(MAX_PACED_MS);
        let send = self.ids.get(id).and_then(|entry| {
            let outgoing = Outgoing {
                to: entry.peer,
                bytes: message_of(mad).ok()?,
                timeout_ms,
                retries: 0,
                context,
            };
            let send = self
                .agent_for(&entry.peer)?
                .send_paced(entry.tenant, outgoing)
                .ok()?;
            self.count(&entry.peer, |counters| counters.sent.count(AttrId::of(mad)));
            Some(send)
        });
        let Some(entry) = self.ids.get_mut(id) else {
            return;
        };
        entry.paced = send.map(|send| PacedSend {
            send,
            context,
            rest_ms: wait_ms - timeout_ms,
        });
        match send {
            Some(_) => self.timers.stop(&mut entry.timer),
            None => self.timers.start(&mut entry.timer, wait_ms),
        }
    }

    /// The message with `context` has stopped counting for pacing, and has no response yet.
    pub(crate) fn on_paced_send_done(&mut self, context: u64) {
        let Some(entry) = self.ids.get_mut(context as u32) else {
            return;
        };
        if let Some(paced) = entry.paced.take_if(|paced| paced.context == context) {
            self.timers.start(&mut entry.timer, paced.rest_ms);
        }
    }

    /// Adds the state machine that `start` makes, given its local ID. The caller is its consumer.
    #[doc(alias = "ib_create_cm_id")]
    pub(crate) fn open(
        &mut self,
        tenant: Tenant,
        peer: Destination,
        start: impl FnOnce(u32) -> Option<(StateMachine, Effects)>,
    ) -> Result<u32> {
        if self.agents.is_empty() {
            return Err(ENODEV);
        }
        let mut effects = Effects::default();
        let make = |id| {
            let machine;
            (machine, effects) = start(id).ok_or(EINVAL)?;
            let entry = CmIdPrivate {
                machine,
                peer,
                tenant,
                paced: None,
                timer: IdTimer::new(id)?,
                remote_ids: [None; 2],
                consumer: Some(KBox::new(Consumer::default(), GFP_KERNEL)?),
            };
            Ok(KBox::new(entry, GFP_KERNEL)?)
        };
        let id = self.ids.insert_with(make, GFP_KERNEL)?;
        self.apply(id, &effects);
        Ok(id)
    }

    /// Takes a step for a consumer, or fails with `EINVAL` if the state does not allow it.
    pub(crate) fn step(
        &mut self,
        id: u32,
        step: impl FnOnce(&mut StateMachine) -> Result<Effects, InvalidState>,
    ) -> Result {
        if self.agents.is_empty() {
            return Err(ENODEV);
        }
        let entry = self.ids.get_mut(id).ok_or(EINVAL)?;
        let effects = step(&mut entry.machine).map_err(|InvalidState| EINVAL)?;
        self.apply(id, &effects);
        Ok(())
    }

    /// The consumer lets go. The ID stays for as long as the protocol needs it.
    #[doc(alias = "ib_destroy_cm_id")]
    pub(crate) fn release(&mut self, id: u32) {
        if let Some(entry) = self.ids.get_mut(id) {
            entry.consumer = None;
            entry.tenant = ORPHANS;
            self.orphans += 1;
            let mut effects = entry.machine.close();
            if self.orphans > MAX_ORPHANS {
                effects.timer = entry.machine.forget().timer;
            }
            self.apply(id, &effects);
        }
    }

    fn consumer(&mut self, id: u32) -> Option<&mut Consumer> {
        self.ids.get_mut(id)?.consumer.as_deref_mut()
    }

    pub(crate) fn watch(&mut self, id: u32, notify: Trigger) {
        if let Some(consumer) = self.consumer(id) {
            if !consumer.events.is_empty() {
                notify.schedule();
            }
            consumer.notify = Some(notify);
        }
    }

    pub(crate) fn next_event(&mut self, id: u32) -> Option<Event> {
        self.consumer(id)?.events.pop()
    }

    pub(crate) fn machine(&self, id: u32) -> Option<&StateMachine> {
        self.ids.get(id).map(|entry| &entry.machine)
    }

    fn apply(&mut self, id: u32, effects: &Effects) {
        let Some(entry) = self.ids.get_mut(id) else {
            return;
        };
        let ended_send = entry.paced.take_if(|_| effects.timer != TimerAction::Keep);
        let mut wait_ms = None;
        match effects.timer {
            TimerAction::Keep => {}
            TimerAction::Stop => self.timers.stop(&mut entry.timer),
            TimerAction::Start(millis)
                if effects.send.is_some() && entry.machine.awaits_response() =>
            {
                wait_ms = Some(millis)
            }
            TimerAction::Start(millis) => self.timers.start(&mut entry.timer, millis),
        }
        if let (Some(event), Some(consumer)) = (&effects.event, &mut entry.consumer) {
            consumer.events.push(event, &mut self.event_room);
            consumer.notify.iter().for_each(Trigger::schedule);
        }

        let is_closed = entry.machine.state() == State::Closed;
        let peer = entry.peer;
        let has_ended = [is_closed, !entry.machine.is_live()];
        for (remote_id, has_ended) in entry.remote_ids.iter_mut().zip(has_ended) {
            if let Some(remote_id) = remote_id.take_if(|_| has_ended) {
                self.remote_ids.remove(&remote_id);
            }
        }
        if is_closed && entry.consumer.is_none() {
            self.ids.remove(id);
            self.orphans -= 1;
        }
        if let Some((paced, agent)) = ended_send.zip(self.agent_for(&peer)) {
            agent.cancel(paced.send);
        }
        match (&effects.send, wait_ms) {
            (Some(mad), Some(wait_ms)) => self.send_paced(id, mad, wait_ms),
            (Some(mad), None) => self.send(mad, &peer),
            (None, _) => {}
        }
    }

    /// Acts on the timers that have run out.
    pub(crate) fn expire(&mut self) {
        while let Some(id) = self.timers.first_due() {
            let Some(entry) = self.ids.get_mut(id) else {
                return;
            };
            self.timers.stop(&mut entry.timer);
            let effects = entry.machine.on_timeout();
            let peer = entry.peer;
            if let Some(mad) = effects.send.as_ref().filter(|_| effects.is_duplicate) {
                self.count(&peer, |counters| counters.resent.count(AttrId::of(mad)));
            }
            self.apply(id, &effects);
        }
    }
}
