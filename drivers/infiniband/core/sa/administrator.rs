// SPDX-License-Identifier: GPL-2.0

//! Putting a question to the subnet administrator, and reading its answer.

use crate::{
    device::Device,
    mad::{
        message_of, Agent, AgentConfig, Destination, Handler, Interface, Outcome, Outgoing, Rmpp,
        SendId,
    },
    verbs::AhAttr,
};
use ib_wire::{
    mad::{padded, Header, Mad},
    sa::Refusal,
    Gid, Pkey, PortNum, PortState, Qpn,
};
use kernel::{prelude::*, sync::Arc};

const TIMEOUT_MS: u32 = 1_000;
const RETRIES: u32 = 2;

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
            rmpp: Rmpp::Off,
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

    pub(super) fn ask(&mut self, mut request: Mad) -> Result<Question> {
        self.asked += 1;
        let number = self.asked;
        Header::of_mut(&mut request).tid.set(number);
        let send = self.agent.send(Outgoing {
            to: self.locate()?,
            bytes: message_of(&request)?,
            timeout_ms: TIMEOUT_MS,
            retries: RETRIES,
            context: number,
        })?;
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
    match outcome {
        Outcome::Answered(answer) => read(&padded(&answer.bytes)).map_err(|why| match why {
            Refusal::NoRecord => ENOENT,
            Refusal::Busy => EBUSY,
            Refusal::Rejected => EINVAL,
            Refusal::Malformed => EIO,
        }),
        Outcome::Sent | Outcome::TimedOut => Err(ETIMEDOUT),
        Outcome::Failed(error) => Err(error),
    }
}
