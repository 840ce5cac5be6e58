// SPDX-License-Identifier: GPL-2.0

//! Matches what a port receives with its agents and their open sends. It does no I/O.

use super::{
    agent_table::{AgentTable, HandlerSlot},
    message_of,
    recv_rmpp::{Reassembly, RmppKey, RmppRecvTable},
    send::{Action, Transaction},
    send_table::SendTable,
    Destination, DropReason, Outcome, Outgoing, Received, Rmpp, SendId, Tenant,
};
use ib_wire::{
    mad::{Header, Mad},
    rmpp::{self, Packet, Segment},
};
use kernel::{prelude::*, sync::Arc, time::Delta};

/// The most RMPP requests from one peer, or responses to one agent, with complete ones that linger.
const MAX_TRANSFERS: usize = 65_536;

/// The most bytes in one peer's incomplete RMPP requests, which anyone may send.
const MAX_REQUEST_BYTES: usize = 16 << 20;

/// What became of a datagram that has arrived.
pub(super) enum Disposition {
    /// No agent wants it.
    Unclaimed,
    /// The MAD is an agent's, but of no use.
    Dropped(DropReason),
    /// Nothing is left to do, but to report the sends that have finished.
    Consumed,
    /// The MAD is, or completes, a message for this agent's handler.
    Deliver(Arc<HandlerSlot>, Received),
}

pub(super) struct Dispatcher {
    pub(super) agents: AgentTable,
    pub(super) sends: SendTable,
    transfers: RmppRecvTable,
    /// Whether the worker has stopped.
    pub(super) is_closed: bool,
}

impl Dispatcher {
    pub(super) fn new() -> Self {
        Self {
            agents: AgentTable::default(),
            sends: SendTable::new(),
            transfers: RmppRecvTable::new(MAX_TRANSFERS, MAX_REQUEST_BYTES),
            is_closed: false,
        }
    }

    pub(super) fn remove_agent(&mut self, agent: u32) {
        self.agents.remove(agent);
        self.sends.forget_agent(agent);
        self.transfers.forget_agent(agent);
    }

    pub(super) fn send(&mut self, agent: u32, tenant: Tenant, send: Outgoing) -> Result<SendId> {
        let entry = self.agents.get(agent).ok_or(ENODEV)?;
        let transaction = Transaction::new(entry, send, |header, to| {
            let method = header.method.reversed();
            let request = RmppKey::new(agent, &Header { method, ..*header }, to);
            self.transfers.response_window(request)
        })?;
        self.sends.start(agent, tenant, transaction)
    }

    pub(super) fn send_paced(
        &mut self,
        agent: u32,
        tenant: Tenant,
        send: Outgoing,
    ) -> Result<SendId> {
        let entry = self.agents.get(agent).ok_or(ENODEV)?;
        self.sends
            .start(agent, tenant, Transaction::verbatim(entry, send)?)
    }

    /// Takes out a send that has finished. Once it is closed, the others fail with `ENODEV`.
    pub(super) fn take_finished(&mut self) -> Option<(Arc<HandlerSlot>, Outgoing, Outcome)> {
        let (agent, send, outcome) = self.sends.take_finished(self.is_closed)?;
        Some((self.agents.get(agent)?.slot.clone(), send, outcome))
    }

    /// Acts on the timers that have ended, and returns the time until the next.
    pub(super) fn expire(&mut self) -> Option<Delta> {
        let now = self.sends.now();
        let transfers = self.transfers.expire(now, &mut self.sends.backlog);
        [transfers, self.sends.expire()].into_iter().flatten().min()
    }

    /// Takes a datagram that the device's own agents have declined.
    #[doc(alias = "ib_mad_complete_recv")]
    pub(super) fn receive(&mut self, mad: &Mad, from: &Destination) -> Disposition {
        let Some(agent) = self.agents.find_for(mad).cloned() else {
            return Disposition::Unclaimed;
        };
        let is_segment = rmpp::is_active(mad);
        let runs_rmpp = agent.rmpp == Rmpp::Kernel;
        let message = if is_segment && runs_rmpp {
            self.run_rmpp(agent.id, mad, from)
        } else {
            message_of(mad).map(Some).map_err(|_| DropReason::NoRoom)
        };
        let bytes = match message {
            Ok(Some(bytes)) => bytes,
            Ok(None) => return Disposition::Consumed,
            Err(reason) => return Disposition::Dropped(reason),
        };
        let received = Received { bytes, from: *from };

        let header = Header::of(mad);
        if let Some(request) = self.pending_request(agent.id, header, from) {
            let answered = Action::Finish(Outcome::Answered(received));
            self.sends.advance(request, |_, _| answered);
            Disposition::Consumed
        } else if !header.is_response() || (is_segment && !runs_rmpp) {
            Disposition::Deliver(agent.slot, received)
        } else {
            Disposition::Dropped(DropReason::Unexpected)
        }
    }

    /// The request that waits for a response with `header`.
    fn pending_request(&self, agent: u32, header: &Header, from: &Destination) -> Option<SendId> {
        if !header.is_response() {
            return None;
        }
        self.sends
            .match_send(agent, header, from, Transaction::awaits_response)
    }

    /// Takes a datagram of a transfer, and returns the message that it completes.
    fn run_rmpp(
        &mut self,
        agent: u32,
        mad: &Mad,
        from: &Destination,
    ) -> Result<Option<KVVec<u8>>, DropReason> {
        let packet = Packet::parse(mad);
        if let Ok(Packet::Data(segment)) = &packet {
            return self.reassemble(agent, mad, segment, from);
        }

        let header = Header::of(mad);
        let incoming = RmppKey::new(agent, header, from);
        let outgoing = self
            .sends
            .match_send(agent, header, from, Transaction::is_transfer);
        match (packet, outgoing) {
            (Ok(Packet::Ack(ack)), Some(id)) => {
                self.sends
                    .advance(id, |send, backlog| send.on_ack(id, backlog, ack, mad));
            }
            (Ok(Packet::Ack(ack)), None) if ack.segment == 0 => {
                self.transfers.grant_response(incoming, ack.window);
            }
            (Ok(Packet::Ack(_)), None) => return Err(DropReason::Unexpected),
            _ => {
                if let Err(fault) = packet {
                    self.sends.backlog.reply(fault.in_reply_to(mad), from);
                }
                if !self.transfers.is_complete(incoming) {
                    self.transfers.remove(incoming);
                }
                if let Some(id) = outgoing {
                    self.sends.advance(id, |send, _| send.on_abort());
                }
                packet.map_err(|_| DropReason::Malformed)?;
            }
        }
        Ok(None)
    }

    fn reassemble(
        &mut self,
        agent: u32,
        mad: &Mad,
        segment: &Segment<'_>,
        from: &Destination,
    ) -> Result<Option<KVVec<u8>>, DropReason> {
        let header = Header::of(mad);
        let key = RmppKey::new(agent, header, from);
        let request = self.pending_request(agent, header, from);
        let is_complete = self.transfers.is_complete(key);
        if request.is_some() && is_complete && segment.number == 1 {
            // The agent has used the transaction id again.
            self.transfers.remove(key);
        } else if request.is_none() && header.is_response() && !is_complete {
            // Nobody waits for it any longer.
            self.transfers.remove(key);
            return Err(DropReason::Unexpected);
        }

        let now = self.sends.now();
        let backlog = &mut self.sends.backlog;
        match self
            .transfers
            .on_segment(key, (mad, segment), from, now, backlog)
        {
            Reassembly::Complete(message) => Ok(Some(message)),
            Reassembly::Partial => {
                // A long response may take longer than its request was willing to wait.
                if let Some(id) = request {
                    self.sends.advance(id, |send, _| send.wait());
                }
                Ok(None)
            }
            Reassembly::Dropped(reason) => Err(reason),
        }
    }
}
