// SPDX-License-Identifier: GPL-2.0

//! Management datagrams: QP0 and QP1 of each port, shared among [`Agent`]s.
//!
//! An agent posts its own sends. Each port has one worker for all else, which offers what arrives
//! to the device's own agents first. Otherwise a response goes to the agent whose number is in its
//! transaction id, and a request to the one whose [`Filter`] matches.
//!
//! Lock order: an agent's handler slot, whatever its handler takes, the port's QPs, its dispatcher.

use crate::{
    device::Device,
    driver::{MadOutcome, MadRequest},
    verbs::AhAttr,
};
use ib_wire::{
    mad::{Mad, MAD_LEN},
    PortNum, Qkey, Qpn,
};
use kernel::prelude::*;

mod agent;
mod agent_table;
mod dispatch;
mod drops;
mod params;
mod port;
mod qp;
mod quota;
mod recv;
mod recv_rmpp;
mod recv_snoop;
mod send;
mod send_backlog;
mod send_pacing;
mod send_resources;
mod send_table;
mod spare_node;
#[cfg(ironband_kunit)]
pub(crate) mod tests;
mod worker;

pub use agent::{Agent, AgentConfig, Handler, Rmpp};
pub use agent_table::Filter;
pub use drops::DropReason;
pub(crate) use port::{MadPort, Running};
pub use send_pacing::Tenant;
pub use send_table::SendId;

/// The longest message that is sent or reassembled.
pub const MAX_MESSAGE_LEN: usize = 256 << 20;

/// One of a port's two management QPs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpecialQp {
    /// QP0, for subnet management.
    Smi,
    /// QP1, for every other class.
    Gsi,
}

impl SpecialQp {
    const BOTH: [Self; 2] = [Self::Smi, Self::Gsi];

    /// The QP's number on the wire.
    pub const fn qpn(self) -> Qpn {
        match self {
            Self::Smi => Qpn::SMI,
            Self::Gsi => Qpn::GSI,
        }
    }

    const fn qkey(self) -> Qkey {
        match self {
            Self::Smi => Qkey(0),
            Self::Gsi => Qkey::GSI,
        }
    }

    const fn of(class: ib_wire::mad::Class) -> Self {
        if class.is_subnet_management() {
            Self::Smi
        } else {
            Self::Gsi
        }
    }
}

/// Where a datagram goes. The Q_Key follows from the QP that it is sent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// The port, and the way there.
    pub address: AhAttr,
    /// The QP on that port.
    pub qpn: Qpn,
    /// The entry of the own port's P_Key table to send with.
    pub pkey_index: u16,
}

/// A message to send.
#[doc(alias = "ib_mad_send_buf")]
pub struct Outgoing {
    /// Where it goes.
    pub to: Destination,
    /// The message from its common header on: one datagram, which is padded with zeros.
    ///
    /// If the agent is [`Rmpp::Kernel`] and the RMPP header has the active flag, it is the class's
    /// headers and then up to [`MAX_MESSAGE_LEN`] in all. The rest of that header is filled in.
    pub bytes: KVVec<u8>,
    /// How long each try waits for a response, or 0 if none is expected.
    pub timeout_ms: u32,
    /// How many more tries may follow the first.
    pub retries: u32,
    /// The caller's own.
    pub context: u64,
}

/// A message that has arrived.
#[doc(alias = "ib_mad_recv_wc")]
pub struct Received {
    /// One whole datagram, or the headers of an RMPP transfer's first segment and all its data.
    pub bytes: KVVec<u8>,
    /// The way back to the sender.
    pub from: Destination,
}

/// How a send ended.
#[doc(alias = "ib_mad_send_wc")]
pub enum Outcome {
    /// The MAD expected no response, and has left or, with RMPP, been acknowledged.
    Sent,
    /// The response came.
    Answered(Received),
    /// Every try went unanswered.
    TimedOut,
    /// The card failed it, the peer gave the transfer up, or the device is gone.
    Failed(Error),
}

/// Asks the card's own SMA or PMA, without any key and without the wire. Sleeps.
///
/// Fails with `EINVAL` if they have no answer. The answer's status is the caller's to look at.
pub fn query_local_agent(device: &Device, port: PortNum, request: &Mad) -> Result<Mad> {
    let request = MadRequest {
        port: device.port(port)?.number(),
        mad: request,
        received: None,
        grh: None,
    };
    let mut reply = [0; MAD_LEN];
    match device.ops()?.process_mad(&request, &mut reply)? {
        MadOutcome::Replied => Ok(reply),
        MadOutcome::NotHandled | MadOutcome::Consumed => Err(EINVAL),
    }
}

/// Copies a datagram into the form that messages have.
pub fn message_of(mad: &Mad) -> Result<KVVec<u8>> {
    let mut bytes = KVVec::new();
    bytes.extend_from_slice(mad, GFP_KERNEL)?;
    Ok(bytes)
}
