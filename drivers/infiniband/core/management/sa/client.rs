// SPDX-License-Identifier: GPL-2.0

//! Sending a request to the subnet administrator (SA), and parsing its response.

use crate::{
    device::Device,
    mad::{
        message_of, Agent, AgentConfig, Destination, Handler, Outcome, Outgoing, Rmpp, SendId,
        SpecialQp, Tenant,
    },
    verbs::AhAttr,
};
use ib_wire::{
    mad::{padded, Header, Mad},
    sa::SaError,
    Gid, Pkey, PortNum, PortState, Qpn,
};
use kernel::{prelude::*, sync::Arc, time::Delta};

/// How long a request is tried for.
#[derive(Clone, Copy)]
pub(super) struct RetryPolicy {
    timeout_ms: u32,
    retries: u32,
}

impl RetryPolicy {
    pub(super) const DEFAULT: Self = Self {
        timeout_ms: 1_000,
        retries: 2,
    };

    const RETRIES: u32 = 10;

    /// A request that is out holds others back, so a lost one must not wait long for its retry.
    const MAX_TIMEOUT_MS: u32 = 5_000;

    /// Spreads the retries over `timeout`. The last one is waited for beyond that.
    pub(super) fn spread_over(timeout: Delta) -> Self {
        let total_ms = u32::try_from(timeout.as_millis().max(0)).unwrap_or(u32::MAX);
        let timeout_ms = (total_ms / Self::RETRIES).clamp(1, Self::MAX_TIMEOUT_MS);
        Self {
            timeout_ms,
            // objtool does not know that the panic of a plain division never returns.
            retries: total_ms.checked_div(timeout_ms).unwrap_or(0),
        }
    }
}

/// A request that is out.
#[derive(Clone, Copy)]
pub(super) struct SaRequest {
    /// Comes back as the send's context, and is never used twice.
    pub(super) tid: u64,
    send: SendId,
}

/// A port's MAD agent for the SA. Dropping it waits for a call of its handler.
pub(super) struct SaClient {
    agent: Agent,
    device: Arc<Device>,
    port: PortNum,
    last_tid: u64,
}

impl SaClient {
    pub(super) fn new(
        device: &Arc<Device>,
        port: PortNum,
        handler: Arc<dyn Handler>,
    ) -> Result<Self> {
        let config = AgentConfig {
            port,
            qp_type: SpecialQp::Gsi,
            filter: None,
            rmpp: Rmpp::Kernel,
        };
        Ok(Self {
            agent: Agent::new(device, &config, handler)?,
            device: device.clone(),
            port,
            last_tid: 0,
        })
    }

    /// Fails with `EAGAIN` unless the port is active and knows its subnet manager.
    fn sa_address(&self) -> Result<Destination> {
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
        self.sa_address().is_ok()
    }

    /// The GID by which the SA knows this port.
    pub(super) fn port_gid(&self) -> Result<Gid> {
        self.device.port(self.port)?.gid(0)
    }

    /// A transaction id that no other request has.
    pub(super) fn next_tid(&mut self) -> u64 {
        self.last_tid += 1;
        self.last_tid
    }

    pub(super) fn send(&mut self, tenant: Tenant, request: Mad) -> Result<SaRequest> {
        let tid = self.next_tid();
        self.send_with_tid(tid, tenant, request, RetryPolicy::DEFAULT)
    }

    pub(super) fn send_with_tid(
        &self,
        tid: u64,
        tenant: Tenant,
        mut request: Mad,
        retry: RetryPolicy,
    ) -> Result<SaRequest> {
        Header::of_mut(&mut request).tid.set(tid);
        let outgoing = Outgoing {
            to: self.sa_address()?,
            bytes: message_of(&request)?,
            timeout_ms: retry.timeout_ms,
            retries: retry.retries,
            context: tid,
        };
        let send = self.agent.send_for(tenant, outgoing)?;
        Ok(SaRequest { tid, send })
    }

    /// The handler may still hear of it, if it had just finished.
    pub(super) fn cancel(&self, sent: SaRequest) {
        self.agent.cancel(sent.send);
    }
}

/// The record that a request was answered with.
pub(super) fn parse_response<T>(
    outcome: Outcome,
    read: impl FnOnce(&Mad) -> Result<T, SaError>,
) -> Result<T> {
    read(&padded(&response_of(outcome)?)).map_err(errno_of)
}

/// The whole response to a request.
pub(super) fn response_of(outcome: Outcome) -> Result<KVVec<u8>> {
    match outcome {
        Outcome::Answered(answer) => Ok(answer.bytes),
        Outcome::Sent | Outcome::TimedOut => Err(ETIMEDOUT),
        Outcome::Failed(error) => Err(error),
    }
}

pub(super) fn errno_of(error: SaError) -> Error {
    match error {
        SaError::NoRecord => ENOENT,
        SaError::Busy => EBUSY,
        SaError::Rejected => EINVAL,
        SaError::Malformed => EIO,
    }
}
