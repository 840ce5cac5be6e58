// SPDX-License-Identifier: GPL-2.0

//! What the MAD layer's KUnit suites share.

use super::*;
use crate::{
    testing::{Faults, Options, Sent, TestDevice},
    verbs::WorkCompletion,
};
use ib_wire::{
    mad::{padded, Class, Header, Method, STATUS_UNSUPPORTED},
    Lid, ServiceLevel,
};
use kernel::{
    new_mutex,
    sync::{Arc, Mutex},
};
use kernel_ext::kunit::eventually;

mod agents;
mod sends;
mod smp;
mod transfers;

pub(crate) const PORT: PortNum = PortNum::FIRST;

/// A port that is not on the test card, so a test speaks for it.
const PEER: Lid = Lid(9);

/// A timeout that never ends within a test.
const PATIENT: u32 = 600_000;

/// A class without RMPP or pacing.
const PLAIN: Class = Class(0x09);

/// Port 1 of a test device, as the subnet sees it.
pub(crate) struct Subnet {
    pub(crate) card: TestDevice,
}

impl Subnet {
    pub(crate) fn new() -> Result<Self> {
        Self::with(Options::default())
    }

    fn with(options: Options) -> Result<Self> {
        TestDevice::new(options).map(|card| Self { card })
    }

    pub(crate) fn deliver(&self, source_lid: Lid, mad: &Mad) -> Result {
        self.deliver_on(SpecialQp::of(Header::of(mad).class), source_lid, mad)
    }

    fn deliver_on(&self, qp_type: SpecialQp, source_lid: Lid, bytes: &[u8]) -> Result {
        let from = WorkCompletion {
            src_qp: qp_type.qpn(),
            slid: source_lid,
            ..WorkCompletion::default()
        };
        let is_taken = eventually(|| self.card.deliver(PORT, qp_type.qpn(), from, bytes));
        is_taken.then_some(()).ok_or(ETIMEDOUT)
    }

    pub(crate) fn next_sent(&self) -> Result<Sent> {
        wait_for(|| self.card.take_sent())
    }

    fn next_mad(&self) -> Result<Mad> {
        Ok(padded(&self.next_sent()?.bytes))
    }

    /// Whether the port sends nothing more for what has happened on QP1 so far.
    fn is_quiet(&self) -> Result<bool> {
        Ok(self.probe(PLAIN)? == self.next_mad()?)
    }

    fn drops(&self, reason: DropReason) -> Result<u64> {
        let port = self.card.device().port(PORT)?;
        Ok(port.attached::<MadPort>()?.drops.get(reason))
    }

    /// Asks what no agent takes, and returns the refusal, which queues behind all else on its QP.
    pub(crate) fn probe(&self, class: Class) -> Result<Mad> {
        let request = Header::new(class, 0x7f, Method::GET, 0).to_mad();
        self.deliver(PEER, &request)?;
        ib_wire::mad::unsupported_response(&request).ok_or(EINVAL)
    }

    fn agent(&self, config: AgentConfig) -> Result<(Agent, Arc<Inbox>)> {
        let inbox = pin_init!(Inbox {
            received <- new_mutex!(KVec::new()),
            finished <- new_mutex!(KVec::new()),
        });
        let inbox = Arc::pin_init(inbox, GFP_KERNEL)?;
        let agent = Agent::new(self.card.device(), &config, inbox.clone())?;
        Ok((agent, inbox))
    }
}

pub(crate) fn wait_for<T>(mut look: impl FnMut() -> Option<T>) -> Result<T> {
    let mut found = None;
    eventually(|| {
        found = found.take().or_else(&mut look);
        found.is_some()
    });
    found.ok_or(ETIMEDOUT)
}

/// Keeps what an agent is told.
#[pin_data]
struct Inbox {
    #[pin]
    received: Mutex<KVec<Received>>,
    #[pin]
    finished: Mutex<KVec<(Outgoing, Outcome)>>,
}

impl Handler for Inbox {
    fn on_receive(&self, mad: Received) -> Result<(), DropReason> {
        let mut received = self.received.lock();
        received
            .push(mad, GFP_KERNEL)
            .map_err(|_| DropReason::NoRoom)
    }

    // A test that loses news for lack of memory fails.
    fn on_finish(&self, send: Outgoing, outcome: Outcome) {
        let _ = self.finished.lock().push((send, outcome), GFP_KERNEL);
    }
}

impl Inbox {
    fn next_received(&self) -> Result<Received> {
        wait_for(|| self.received.lock().remove(0).ok())
    }

    fn next_finished(&self) -> Result<(Outgoing, Outcome)> {
        wait_for(|| self.finished.lock().remove(0).ok())
    }

    fn next_outcome(&self) -> Result<Outcome> {
        Ok(self.next_finished()?.1)
    }

    fn next_answer(&self) -> Result<Received> {
        match self.next_outcome()? {
            Outcome::Answered(answer) => Ok(answer),
            _ => Err(ENOMSG),
        }
    }

    fn is_empty(&self) -> bool {
        self.received.lock().is_empty() && self.finished.lock().is_empty()
    }
}

/// An agent that only asks.
fn client(qp_type: SpecialQp) -> AgentConfig {
    AgentConfig {
        port: PORT,
        qp_type,
        filter: None,
        rmpp: Rmpp::Off,
    }
}

/// An agent that takes one method of version 1 of a class.
fn server(class: Class, method: Method) -> AgentConfig {
    AgentConfig {
        filter: Some(Filter {
            class,
            class_version: 1,
            methods: method.bit(),
            oui: [0; 3],
        }),
        ..client(SpecialQp::of(class))
    }
}

fn datagram(class: Class, method: Method, tid: u64) -> Mad {
    let mut header = Header::new(class, 1, method, 0x10);
    header.tid.set(tid);
    header.to_mad()
}

pub(crate) fn response_to(request: &Mad) -> Mad {
    let mut response = *request;
    Header::of_mut(&mut response).method = Method::GET_RESPONSE;
    response
}

fn tid_of(bytes: &[u8]) -> u64 {
    Header::of(&padded(bytes)).tid.get()
}

/// A send to `lid` that is tried once.
fn outgoing(lid: Lid, bytes: &[u8], timeout_ms: u32) -> Result<Outgoing> {
    let mut send = Outgoing {
        to: Destination {
            address: AhAttr::local(PORT, lid, ServiceLevel::default()),
            qpn: SpecialQp::of(Header::of(&padded(bytes)).class).qpn(),
            pkey_index: 0,
        },
        bytes: KVVec::new(),
        timeout_ms,
        retries: 0,
        context: 0,
    };
    send.bytes.extend_from_slice(bytes, GFP_KERNEL)?;
    Ok(send)
}

fn get(tid: u64, timeout_ms: u32) -> Result<Outgoing> {
    outgoing(PEER, &datagram(PLAIN, Method::GET, tid), timeout_ms)
}
