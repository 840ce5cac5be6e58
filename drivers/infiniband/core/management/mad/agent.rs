// SPDX-License-Identifier: GPL-2.0

//! MAD agents, through which users send and receive on a port's QP0 and QP1.

use super::{
    agent_table::HandlerSlot, dispatch::Dispatcher, qp::REAP_DELAY, Destination, DropReason,
    Filter, MadPort, Outcome, Outgoing, Received, SendId, SpecialQp, Tenant,
};
use crate::device::Device;
use ib_wire::{mad::Mad, PortNum};
use kernel::{prelude::*, sync::Arc};

/// Who cuts an agent's long messages into segments, and puts them together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rmpp {
    /// Nobody: the agent sees each datagram as it is.
    Off,
    /// The core. The agent can then use only classes that have RMPP.
    Kernel,
    /// The agent itself, which needs a filter to hear acknowledgements.
    User,
}

/// What an agent is to be.
#[derive(Clone, Copy, Debug)]
pub struct AgentConfig {
    /// The port that the agent is on.
    pub port: PortNum,
    /// The QP that it sends on.
    pub qp_type: SpecialQp,
    /// The requests that it takes. Responses reach it without one.
    pub filter: Option<Filter>,
    /// Who runs RMPP for it.
    pub rmpp: Rmpp,
}

/// Hears what an agent receives, and how its sends end.
///
/// A handler is called in process context, one call at a time, and holds up the whole port. It
/// may send and cancel, and take a lock that is held around those. It must not drop an agent.
pub trait Handler: Send + Sync {
    /// Takes a request that the filter matches. Unless the core runs RMPP for the agent, it also
    /// takes the segments of a response that no send is waiting for. A drop is counted.
    fn on_receive(&self, mad: Received) -> Result<(), DropReason>;

    /// Takes back a send that was not cancelled, with the transaction id that it was given.
    fn on_finish(&self, send: Outgoing, outcome: Outcome);
}

/// Sends and receives management datagrams on one port.
///
/// Every method sleeps, and none waits for a peer. Dropping it cancels its sends and waits for a
/// call of its handler that has begun, so no lock that the handler takes may be held then.
#[doc(alias = "ib_mad_agent")]
pub struct Agent {
    mad_port: Arc<MadPort>,
    slot: Arc<HandlerSlot>,
    id: u32,
}

impl Agent {
    /// Registers an agent.
    ///
    /// Fails with `EINVAL` if the filter is out of range, does not go with the QP type or with
    /// RMPP, or has a method that is taken, and with `ENOMEM` past the port's limit of agents.
    #[doc(alias = "ib_register_mad_agent")]
    pub fn new(device: &Device, config: &AgentConfig, handler: Arc<dyn Handler>) -> Result<Self> {
        let mad_port = device.port(config.port)?.attached::<MadPort>()?;
        let slot = HandlerSlot::new(handler)?;
        let id = mad_port.lock_dispatcher()?.agents.add(config, &slot)?;
        Ok(Self { mad_port, slot, id })
    }

    /// The upper half of the transaction id of its requests.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Queues a message. Unless it is a response, [`Self::id`] is written into it.
    ///
    /// Fails with `EINVAL` for a bad length, address, P_Key index or directed route, and for a
    /// transaction that the agent has open already. Past a limit it fails with `ENOMEM`.
    #[doc(alias = "ib_post_send_mad")]
    pub fn send(&self, mad: Outgoing) -> Result<SendId> {
        self.send_for(Tenant::default(), mad)
    }

    /// Like [`Self::send`], on behalf of `tenant`.
    ///
    /// Only so many of an agent's SM, SA and CM requests are out at a time. The others are held,
    /// with no timer running, and their tenants take turns. One that has none out is not held.
    pub fn send_for(&self, tenant: Tenant, mad: Outgoing) -> Result<SendId> {
        let to = mad.to;
        self.submit(&to, |dispatcher| dispatcher.send(self.id, tenant, mad))
    }

    /// Queues one datagram as it is, for a protocol that has its own transaction ids and finds its
    /// own answers. It is held like a request of [`Self::send_for`].
    ///
    /// It counts as out until it is cancelled or has timed out. Fails with `EINVAL` if it has no
    /// timeout, and as [`Self::send_once`] does.
    pub fn send_paced(&self, tenant: Tenant, mad: Outgoing) -> Result<SendId> {
        let to = mad.to;
        self.submit(&to, |dispatcher| {
            dispatcher.send_paced(self.id, tenant, mad)
        })
    }

    /// Queues one datagram as it is, for a protocol that has its own transaction ids and timers.
    /// It is never held, and the handler does not hear of it.
    ///
    /// Fails with `EINVAL` for a bad address or P_Key index, and with `ENOMEM` past a limit.
    pub fn send_once(&self, mad: &Mad, to: &Destination) -> Result {
        self.submit(to, |dispatcher| {
            let qp_type = dispatcher.agents.get(self.id).ok_or(ENODEV)?.qp_type;
            dispatcher.sends.backlog.push(qp_type, mad, to, None)
        })
    }

    fn submit<T>(
        &self,
        to: &Destination,
        queue: impl FnOnce(&mut Dispatcher) -> Result<T>,
    ) -> Result<T> {
        self.mad_port.check(to)?;
        self.post(|dispatcher| match dispatcher.is_closed {
            true => Err(ENODEV),
            false => queue(dispatcher),
        })
    }

    fn post<T>(&self, queue: impl FnOnce(&mut Dispatcher) -> T) -> T {
        let outcome = self.mad_port.send_with(queue);
        // That may have started timers, or finished other sends.
        self.mad_port.worker.schedule_after(REAP_DELAY);
        outcome
    }

    /// Forgets a send, though datagrams that are queued still leave.
    ///
    /// Returns `false` if it is too late, and the handler is told of it.
    #[doc(alias = "ib_cancel_mad")]
    pub fn cancel(&self, send: SendId) -> bool {
        // Its place may go to a request that was held back.
        send.agent == self.id && self.post(|dispatcher| dispatcher.sends.cancel(send))
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.mad_port.dispatcher.lock().remove_agent(self.id);
        self.slot.close();
    }
}
