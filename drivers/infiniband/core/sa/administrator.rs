// SPDX-License-Identifier: GPL-2.0

//! Putting a question to the subnet administrator, and reading its answer.

use crate::{
    device::Device,
    mad::{
        message_of, Agent, AgentConfig, Destination, Handler, Interface, Outcome, Outgoing, Party,
        Rmpp, SendId,
    },
    verbs::AhAttr,
};
use ib_wire::{
    mad::{padded, Header, Mad},
    sa::Refusal,
    Gid, Pkey, PortNum, PortState, Qpn,
};
use kernel::{prelude::*, sync::Arc, time::Delta};

/// How long a question is tried for.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    try_ms: u32,
    retries: u32,
}

impl Patience {
    pub(super) const USUAL: Self = Self {
        try_ms: 1_000,
        retries: 2,
    };

    const RETRIES: u32 = 10;

    /// A question that is out holds others back, so a lost one must not wait long for its retry.
    const LONGEST_TRY_MS: u32 = 5_000;

    /// Spreads the retries over `timeout`. The last one is waited for beyond that.
    pub(super) fn spread_over(timeout: Delta) -> Self {
        let total_ms = u32::try_from(timeout.as_millis().max(0)).unwrap_or(u32::MAX);
        let try_ms = (total_ms / Self::RETRIES).clamp(1, Self::LONGEST_TRY_MS);
        Self {
            try_ms,
            // objtool does not know that the panic of a plain division never returns.
            retries: total_ms.checked_div(try_ms).unwrap_or(0),
        }
    }
}

/// A question that is out.
#[derive(Clone, Copy)]
pub(super) struct Question {
    /// Comes back as the send's context, and is never used twice.
    pub(super) number: u64,
    send: SendId,
}

/// A port's way to the administrator. Dropping it waits for a call of its handler.
pub(super) struct Administrator {
    agent: Agent,
    device: Arc<Device>,
    port: PortNum,
    asked: u64,
}

impl Administrator {
    pub(super) fn new(
        device: &Arc<Device>,
        port: PortNum,
        handler: Arc<dyn Handler>,
    ) -> Result<Self> {
        let config = AgentConfig {
            port,
            interface: Interface::General,
            filter: None,
            rmpp: Rmpp::Kernel,
        };
        Ok(Self {
            agent: Agent::new(device, &config, handler)?,
            device: device.clone(),
            port,
            asked: 0,
        })
    }

    /// Fails with `EAGAIN` unless the port is active and knows its subnet manager.
    fn locate(&self) -> Result<Destination> {
        let port = self.device.port(self.port)?;
        let attr = port.attr();
        let is_active = matches!(attr.state, PortState::Active | PortState::ActiveDefer);
        if !is_active || !attr.sm_lid.is_unicast() {
            return Err(EAGAIN);
        }
        Ok(Destination {
            address: AhAttr::local(self.port, attr.sm_lid, attr.sm_sl),
            qpn: Qpn::GSI,
            pkey_index: port.find_pkey(Pkey::DEFAULT).unwrap_or(0),
        })
    }

    pub(super) fn is_reachable(&self) -> bool {
        self.locate().is_ok()
    }

    /// The GID by which the administrator knows this port.
    pub(super) fn own_gid(&self) -> Result<Gid> {
        self.device.port(self.port)?.gid(0)
    }

    /// A number that no other question has.
    pub(super) fn next_number(&mut self) -> u64 {
        self.asked += 1;
        self.asked
    }

    pub(super) fn ask_for(&mut self, party: Party, request: Mad) -> Result<Question> {
        let number = self.next_number();
        self.ask_as(number, party, request, Patience::USUAL)
    }

    pub(super) fn ask_as(
        &self,
        number: u64,
        party: Party,
        mut request: Mad,
        patience: Patience,
    ) -> Result<Question> {
        Header::of_mut(&mut request).tid.set(number);
        let outgoing = Outgoing {
            to: self.locate()?,
            bytes: message_of(&request)?,
            timeout_ms: patience.try_ms,
            retries: patience.retries,
            context: number,
        };
        let send = self.agent.send_for(party, outgoing)?;
        Ok(Question { number, send })
    }

    /// The handler may still hear of it, if it had just finished.
    pub(super) fn withdraw(&self, question: Question) {
        self.agent.cancel(question.send);
    }
}

/// The record that a question was answered with.
pub(super) fn read_answer<T>(
    outcome: Outcome,
    read: impl FnOnce(&Mad) -> Result<T, Refusal>,
) -> Result<T> {
    read(&padded(&message_in(outcome)?)).map_err(errno_of)
}

/// The whole answer to a question.
pub(super) fn message_in(outcome: Outcome) -> Result<KVVec<u8>> {
    match outcome {
        Outcome::Answered(answer) => Ok(answer.bytes),
        Outcome::Sent | Outcome::TimedOut => Err(ETIMEDOUT),
        Outcome::Failed(error) => Err(error),
    }
}

pub(super) fn errno_of(refusal: Refusal) -> Error {
    match refusal {
        Refusal::NoRecord => ENOENT,
        Refusal::Busy => EBUSY,
        Refusal::Rejected => EINVAL,
        Refusal::Malformed => EIO,
    }
}
