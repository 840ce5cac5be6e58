// SPDX-License-Identifier: MIT OR Apache-2.0

//! The connected transports: RC, UC and XRC.
//!
//! [`requester`] and [`responder`] keep the sequence numbers of the two ends of a connection.
//! [`transmit`] feeds them to the port, [`arrival`] sorts what comes from it, and [`execute`]
//! carries out the requests that are due. [`migration`] moves them to another path. [`keys`] has
//! the requests that stay on the card.

mod arrival;
mod entry;
mod execute;
mod keys;
mod migration;
mod parameters;
mod requester;
mod responder;
mod transmit;
mod work;

use std::time::Instant;

pub use self::{
    migration::Alternate,
    parameters::{PathFormat, take_parameters},
};
use self::{
    parameters::{Parameters, RECEIVE_PSN},
    requester::Requester,
    responder::Responder,
};
use super::{
    Host,
    hca::Hca,
    qp::{Context, SEND_PSN},
    qp_state::{QpState, Transition},
    receive_queue::Taken,
};
use crate::{
    fields::{Fields, MASK_24},
    link::connected::{Header, Transport},
    rules::Checked,
};

/// A packet, less what is the same in all those of its connection.
struct Outgoing {
    header: Header,
    psn: u32,
    solicited: bool,
    wants_ack: bool,
    payload: Vec<u8>,
}

pub struct Connection {
    parameters: Parameters,
    requester: Requester,
    responder: Responder,
}

impl Connection {
    /// Follows a QP through a transition, given its context after that.
    pub fn update(
        connection: &mut Option<Self>,
        format: &impl PathFormat,
        transport: Transport,
        transition: Transition,
        context: &Context,
    ) -> Checked {
        if transition.to == QpState::Init {
            return Ok(());
        }
        let parameters = Parameters::parse(format, transport, context)?;
        let Some(connection) = connection else {
            *connection = Some(Self {
                parameters,
                requester: Requester::new(0),
                responder: Responder::new(context.low24(RECEIVE_PSN)),
            });
            return Ok(());
        };
        connection.parameters = parameters;
        if transition.from == Some(QpState::ReadyToReceive) {
            connection.requester = Requester::new(context.low24(SEND_PSN));
        }
        Ok(())
    }

    /// Puts the next sequence number of each direction in a context.
    pub fn show_psns(&self, host: &Host, context: &mut Context) {
        context.put32(SEND_PSN, self.requester.next_psn());
        if !host.ailments.freezes_psn {
            let timer = context.be32(RECEIVE_PSN) & !MASK_24;
            context.put32(RECEIVE_PSN, timer | self.responder.expected());
        }
    }

    pub fn is_sending(&self) -> bool {
        !self.requester.is_idle()
    }

    pub fn due(&self) -> Option<Instant> {
        self.requester.due()
    }

    /// Gives up on the message that is arriving, and returns the receive request that it had.
    pub fn abandon_message(&mut self) -> Option<Taken> {
        self.responder.message = None;
        self.responder.taken.take()
    }

    /// Lets go of a receive request whose SRQ is destroyed.
    pub fn forget_srq(&mut self, srqn: u32) {
        let taken = self.responder.taken.as_ref();
        if taken.is_some_and(|taken| taken.xrc_srq == Some(srqn)) {
            self.abandon_message();
        }
    }

    /// Drops the responses that have not been sent.
    pub fn fall_silent(&mut self) {
        self.responder.replies.clear();
    }
}

impl Hca {
    fn connection(&mut self, index: u32) -> &mut Connection {
        let connection = self.qp(index).connection.as_mut();
        connection.expect("the caller has seen the connection")
    }
}
