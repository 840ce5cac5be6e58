// SPDX-License-Identifier: GPL-2.0

//! A user's hold on one end of a conversation.

use crate::{
    manager::Manager,
    terms::{random_psn, Terms},
};
use ib_core::{
    device::Device,
    mad::{Destination, Tenant},
    sa::PathRecord,
    verbs::{QpChange, QpKind, QpState},
};
use ib_wire::{
    cm::{
        ack_timeout, Denial, Effects, Event, Lookup, Machine, Offer, OutOfTurn, Patience, Private,
        Reason, Reply, Request, State, Transport,
    },
    PortNum, Qkey, Qpn, Retries,
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::workqueue::Trigger;

/// The connection that a user wants.
pub struct Proposal {
    /// The service at the other end of the path.
    pub service_id: u64,
    /// The connection's kind.
    pub transport: Transport,
    /// The user's QP.
    pub offer: Offer,
    /// How often either QP is to send again for want of an ACK.
    pub retries: Retries,
    /// For the service.
    pub private: Private<92>,
}

/// One end of a connection, or of a look-up.
///
/// A step that its [`State`] does not allow fails with `EINVAL`. Dropping it tells the peer,
/// whatever the state, and the manager sees that through by itself.
pub struct Endpoint {
    manager: Arc<Manager>,
    id: u32,
    /// A look-up has none.
    pub(crate) terms: Option<Terms>,
}

fn ack_delay(device: &Device) -> u8 {
    device
        .attr()
        .user
        .as_ref()
        .map_or(0, |facts| facts.ack_delay)
}

impl Endpoint {
    pub(crate) fn of(manager: Arc<Manager>, id: u32) -> Self {
        Self {
            manager,
            id,
            terms: None,
        }
    }

    fn open(
        tenant: Tenant,
        device: &Arc<Device>,
        port: PortNum,
        path: &PathRecord,
        notify: Trigger,
        start: impl FnOnce(u32) -> (Machine, Effects),
    ) -> Result<Self> {
        let (manager, port) = (Manager::of(device)?, device.port(port)?);
        let PathRecord::InfiniBand(record) = path;
        let peer = Destination {
            address: path.to_ah_attr(port)?,
            qpn: Qpn::GSI,
            pkey_index: port.find_pkey(record.pkey)?,
        };
        let id = manager
            .table
            .lock()
            .open(tenant, peer, |id| Some(start(id)))?;
        let this = Self::of(manager, id);
        this.watch(notify);
        Ok(this)
    }

    /// Asks for a connection over `path`, and schedules `notify` for each event.
    ///
    /// Fails with `ENOENT` if `port` lacks the path's GID or partition.
    pub fn connect(
        device: &Arc<Device>,
        port: PortNum,
        path: &PathRecord,
        proposal: &Proposal,
        notify: Trigger,
    ) -> Result<Self> {
        Self::connect_for(Tenant::default(), device, port, path, proposal, notify)
    }

    /// The same for a program, whose requests take turns with those of other parties.
    pub fn connect_for(
        tenant: Tenant,
        device: &Arc<Device>,
        port: PortNum,
        path: &PathRecord,
        proposal: &Proposal,
        notify: Trigger,
    ) -> Result<Self> {
        let PathRecord::InfiniBand(record) = *path;
        let request = Request {
            service_id: proposal.service_id,
            adapter: device.attr().node_guid,
            transport: proposal.transport,
            offer: proposal.offer,
            first_psn: random_psn(),
            retries: proposal.retries,
            ack_timeout: ack_timeout(ack_delay(device), record.packet_lifetime),
            patience: Patience::USUAL,
            path: record,
            has_alternate_path: false,
            private: proposal.private,
        };
        let mut this = Self::open(tenant, device, port, path, notify, |id| {
            Machine::request(id, &request)
        })?;
        this.terms = Some(Terms::of_requester(port, &request));
        Ok(this)
    }

    /// Asks where a datagram service is. Otherwise as [`Self::connect_for`].
    pub fn look_up(
        tenant: Tenant,
        device: &Arc<Device>,
        port: PortNum,
        path: &PathRecord,
        lookup: &Lookup,
        notify: Trigger,
    ) -> Result<Self> {
        Self::open(tenant, device, port, path, notify, |id| {
            Machine::look_up(id, lookup)
        })
    }

    /// Schedules `notify` for each event from now on, and for any that waits.
    pub fn watch(&self, notify: Trigger) {
        self.manager.table.lock().watch(self.id, notify);
    }

    /// Takes the oldest event.
    pub fn next_event(&mut self) -> Option<Event> {
        let event = self.manager.table.lock().next_event(self.id)?;
        if let (Event::Replied(reply), Some(terms)) = (&event, &mut self.terms) {
            terms.on_reply(reply);
        }
        Some(event)
    }

    /// Where it stands, which may be further than the events that have been taken.
    pub fn state(&self) -> State {
        self.manager
            .table
            .lock()
            .machine(self.id)
            .map_or(State::Closed, Machine::state)
    }

    /// A connection's path, from this end.
    pub fn path(&self) -> Option<PathRecord> {
        self.terms.map(|terms| PathRecord::InfiniBand(terms.path))
    }

    /// The kind of QP that a connection needs at this end.
    pub fn qp_kind(&self) -> QpKind {
        self.terms.map_or(QpKind::Datagram, |terms| terms.kind)
    }

    /// The move that takes the connection's QP to `Init`, `ReadyToReceive` or `ReadyToSend`.
    ///
    /// A requester gets the last two once it has taken [`Event::Replied`]. A responder gets what
    /// the peer has asked for until it accepts, and may lower the numbers of reads.
    pub fn qp_change(&self, state: QpState) -> Result<QpChange> {
        let is_live = self
            .manager
            .table
            .lock()
            .machine(self.id)
            .is_some_and(Machine::is_live);
        let terms = self.terms.as_ref().filter(|_| is_live).ok_or(EINVAL)?;
        terms.qp_change(self.manager.device.port(terms.port)?, state)
    }

    fn step(&self, step: impl FnOnce(&mut Machine) -> Result<Effects, OutOfTurn>) -> Result {
        self.manager.table.lock().step(self.id, step)
    }

    /// Accepts a request, for a QP that is ready to receive.
    pub fn accept(&mut self, offer: Offer, private: Private<196>) -> Result {
        let (device, terms) = (&self.manager.device, self.terms.ok_or(EINVAL)?);
        let reply = Reply {
            adapter: device.attr().node_guid,
            offer,
            is_xrc: terms.kind.is_xrc(),
            first_psn: terms.first_psn,
            ack_delay: ack_delay(device),
            lacks_failover: terms.has_alternate_path,
            private,
        };
        self.step(|machine| machine.accept(&reply))?;
        if let Some(terms) = &mut self.terms {
            (terms.max_peer_reads, terms.max_reads) = (offer.max_peer_reads, offer.max_reads);
        }
        Ok(())
    }

    /// Confirms a reply, for a QP that is ready.
    pub fn confirm(&self) -> Result {
        self.step(Machine::confirm)
    }

    /// Counts the reply as confirmed, because the QP has heard from the peer.
    pub fn establish(&self) -> Result {
        self.step(Machine::establish)
    }

    /// Refuses a connection that is not established yet.
    pub fn reject(&self, reason: Reason, private: Private<148>) -> Result {
        self.step(|machine| machine.reject(reason, private))
    }

    /// Ends an established connection, or agrees to that.
    pub fn disconnect(&self) -> Result {
        self.step(Machine::disconnect)
    }

    /// Answers a look-up.
    pub fn answer(&self, place: Result<(Qpn, Qkey), Denial>, private: Private<136>) -> Result {
        self.step(|machine| machine.answer(place, private))
    }

    /// Leaves a request unanswered, so that the peer makes it again in a while.
    pub fn postpone(&self) {
        let _ = self.step(|machine| Ok(machine.forget()));
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.manager.table.lock().release(self.id);
    }
}
