// SPDX-License-Identifier: MIT OR Apache-2.0

//! A queue pair, and the part of its context that both families lay out alike.

use std::time::Instant;

use super::{
    Host,
    buffer::Footprint,
    connected::{self, Alternate, Connection, PathFormat},
    hca::Hca,
    hcr::{Outcome, Status},
    qp_state::{QpState, Transition},
    queues::{ReceiveQueue, SendQueue},
    regions::Domain,
};
use crate::{
    fields::{Fields, bit},
    link::connected::Transport,
    rules::{Checked, Fault, fault, require},
};

pub const CONTEXT_SIZE: usize = 248;
pub type Context = [u8; CONTEXT_SIZE];

/// The largest message of a datagram QP, which only LSO comes near.
pub const LOG_MAX_MESSAGE: u8 = 17;

// Offsets in the context.
const SERVICE: usize = 1;
pub const MTU_AND_MESSAGE_SIZE: usize = 8;
pub const DOORBELL_PAGE: usize = 12;
pub const SEND_PSN: usize = 120;
const SEND_CQ: usize = 124;
/// On a card that has XRC.
const XRC_DOMAIN: usize = 154;
const RECEIVE_CQ: usize = 156;
const QKEY: usize = 168;
const SRQ: usize = 172;
const COUNTERS: usize = 180;

// Bits of the mask of optional parameters.
const NEW_PKEY_INDEX: u32 = 4;
const NEW_QKEY: u32 = 5;
const NEW_COUNTER: u32 = 20;

const SERVICE_RC: u8 = 0;
const SERVICE_UC: u8 = 1;
const SERVICE_UD: u8 = 3;
const SERVICE_XRC: u8 = 6;
const SERVICE_MLX: u8 = 7;

/// The state that a query shows until a drained send queue has finished what it had begun.
const DRAINING: u8 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Datagram,
    /// QP0 or QP1, for which the driver builds the headers.
    Special(u32),
    Connected(Transport),
}

/// What a family makes of a new QP's context.
pub struct Queues {
    pub domain: Domain,
    pub send: Box<dyn SendQueue>,
    /// `None` if it has an SRQ, or is for XRC.
    pub receive: Option<Box<dyn ReceiveQueue>>,
    pub footprint: Footprint,
}

/// The rest of a family's QP context.
pub trait QpFormat: PathFormat {
    /// The offsets of the bytes with the P_Key index and the port.
    const PKEY_INDEX: usize;
    const PORT: usize;
    const PKEYS: usize;
    const HAS_XRC: bool;
    /// The offset of the byte that names a flow counter, if the family has those.
    const COUNTER_INDEX: Option<usize> = None;

    fn migrates_paths(&self) -> bool {
        false
    }

    fn queues(
        &self,
        host: &mut Host,
        hca: &Hca,
        qpn: u32,
        service: Service,
        context: &Context,
    ) -> Checked<Queues>;

    /// The port that a transition puts the QP on, if it names one.
    fn port(&self, transition: Transition, optional: u32, context: &Context)
    -> Checked<Option<u8>>;
}

pub struct Qp {
    pub qpn: u32,
    pub state: QpState,
    /// Whether the card moved it to an error state, which the driver may not know yet.
    pub faulted: bool,
    /// Whether it has been told to leave its sends where they are.
    pub is_stalled: bool,
    pub service: Service,
    pub port: u8,
    pub domain: Domain,
    pub doorbell_page: u32,
    pub send_cq: u32,
    pub receive_cq: u32,
    pub srq: Option<u32>,
    pub pkey_index: usize,
    pub qkey: u32,
    pub psn: u32,
    pub max_message: usize,
    pub send: Box<dyn SendQueue>,
    pub receive: Option<Box<dyn ReceiveQueue>>,
    pub footprint: Footprint,
    /// The counts of WQEs taken from each queue.
    pub sent: u16,
    pub received: u16,
    /// Whether it has let a packet wait in vain, and has posted nothing since.
    pub starved: bool,
    /// Whether the driver waits for an event at the end of draining.
    pub announces_drain: bool,
    /// A connected QP has it from RTR on.
    pub connection: Option<Connection>,
    /// What it becomes if its path migrates, while it is armed or being armed.
    pub alternate: Option<Box<Alternate>>,
    pub counter: Option<u8>,
    pub(super) context: Context,
}

pub fn srq_number(context: &Context) -> Option<u32> {
    bit(context[SRQ], 0).then(|| context.low24(SRQ))
}

/// The domain of an XRC QP that receives. One that sends has none.
pub fn xrc_domain(service: Service, context: &Context) -> Option<u16> {
    Some(context.be16(XRC_DOMAIN))
        .filter(|&domain| domain != 0 && service == Service::Connected(Transport::Extended))
}

/// The QP that a doorbell names, given the one that has its table index.
pub fn rung(qp: Option<&mut Qp>, page: u32, qpn: u32) -> Checked<&mut Qp> {
    let qp = qp
        .filter(|qp| qp.qpn == qpn)
        .ok_or_else(|| fault!(DoorbellTarget, "QP {qpn:#x} does not exist"))?;
    require!(
        page == qp.doorbell_page,
        DoorbellPage,
        "QP {qpn:#x} was rung through UAR {page}"
    );
    Ok(qp)
}

/// The flow counter that a transition gives its QP, if it names one.
pub fn counter_index<F: QpFormat>(optional: u32, context: &Context) -> Option<u8> {
    let offset = F::COUNTER_INDEX.filter(|_| bit(optional, NEW_COUNTER))?;
    Some(context[offset])
}

pub(super) fn pkey_index<F: QpFormat>(context: &Context) -> Checked<usize> {
    let index = usize::from(context[F::PKEY_INDEX]);
    require!(index < F::PKEYS, CommandParameter, "P_Key index {index}");
    Ok(index)
}

impl Qp {
    pub fn new<F: QpFormat>(
        host: &mut Host,
        hca: &Hca,
        format: &F,
        qpn: u32,
        context: Context,
    ) -> Outcome<Self> {
        let (service, port) = match (context[SERVICE], hca.special_role(qpn)) {
            (SERVICE_RC, None) => (Service::Connected(Transport::Reliable), 1),
            (SERVICE_UC, None) => (Service::Connected(Transport::Unreliable), 1),
            (SERVICE_XRC, None) if F::HAS_XRC => (Service::Connected(Transport::Extended), 1),
            (SERVICE_UD, None) => (Service::Datagram, 1),
            (SERVICE_MLX, Some((number, port))) => (Service::Special(number), port),
            (SERVICE_MLX, None) | (_, Some(_)) => {
                return Err(fault!(
                    CommandParameter,
                    "the MLX transport is for the special QPs, and they for it"
                )
                .into());
            }
            (other, None) => {
                log::warn!(
                    "{}: service type {other} is not modelled",
                    host.ledger.node()
                );
                return Err(Status::BadParameter.into());
            }
        };
        let Queues {
            domain,
            send,
            receive,
            footprint,
        } = format.queues(host, hca, qpn, service, &context)?;
        Ok(Self {
            qpn,
            state: QpState::Init,
            faulted: false,
            is_stalled: false,
            service,
            port,
            domain,
            doorbell_page: context.low24(DOORBELL_PAGE),
            send_cq: context.low24(SEND_CQ),
            receive_cq: context.low24(RECEIVE_CQ),
            srq: srq_number(&context),
            pkey_index: pkey_index::<F>(&context)?,
            qkey: context.be32(QKEY),
            psn: 0,
            max_message: 0,
            send,
            receive,
            footprint,
            sent: 0,
            received: 0,
            starved: false,
            announces_drain: false,
            connection: None,
            alternate: None,
            counter: None,
            context,
        })
    }

    /// Takes from `context` what a legal transition sets.
    pub fn modify<F: QpFormat>(
        &mut self,
        host: &Host,
        format: &F,
        transition: Transition,
        optional: u32,
        context: &Context,
    ) -> Checked {
        let mut kept = self.context;
        if let Some(port) = format.port(transition, optional, context)? {
            require!(
                !matches!(self.service, Service::Special(_)) || port == self.port,
                CommandParameter,
                "a special QP of port {} is scheduled on {port}",
                self.port
            );
            self.port = port;
            kept[F::PORT] = context[F::PORT];
        }
        if transition.to == QpState::ReadyToReceive {
            self.send.check_prepared(host)?;
            self.max_message = 1 << (context[MTU_AND_MESSAGE_SIZE] & 0x1f).min(LOG_MAX_MESSAGE);
            kept[MTU_AND_MESSAGE_SIZE] = context[MTU_AND_MESSAGE_SIZE];
        }
        if transition.from == Some(QpState::ReadyToReceive) {
            self.psn = context.low24(SEND_PSN);
            kept.put32(SEND_PSN, self.psn);
        }
        if bit(optional, NEW_PKEY_INDEX) {
            self.pkey_index = pkey_index::<F>(context)?;
        }
        if bit(optional, NEW_QKEY) {
            self.qkey = context.be32(QKEY);
        }
        if let Service::Connected(transport) = self.service {
            connected::take_parameters::<F>(&mut kept, context, transition, optional);
            Connection::update(&mut self.connection, format, transport, transition, &kept)?;
            if format.migrates_paths() && self.connection.is_some() {
                self.alternate = Alternate::after(format, transport, &self.context, &kept)?;
            }
        }
        self.context = kept;
        Ok(())
    }

    pub fn xrc_domain(&self) -> Option<u16> {
        xrc_domain(self.service, &self.context)
    }

    pub fn is_xrc_target(&self) -> bool {
        self.xrc_domain().is_some()
    }

    pub fn is_draining(&self) -> bool {
        self.state == QpState::SendDrained
            && self.connection.as_ref().is_some_and(Connection::is_sending)
    }

    /// When it next has to act, if it waits for the clock.
    pub fn due(&self) -> Option<Instant> {
        self.connection
            .as_ref()
            .map_or_else(|| self.send.due(), Connection::due)
    }

    pub fn query<F: QpFormat>(&self, host: &Host) -> Context {
        let mut context = self.context;
        let state = if self.is_draining() {
            DRAINING
        } else {
            self.state as u8
        };
        context[0] = state << 4;
        context[F::PKEY_INDEX] = self.pkey_index as u8;
        context.put32(SEND_PSN, self.psn);
        context.put32(QKEY, self.qkey);
        context.put16(COUNTERS, self.received);
        context.put16(COUNTERS + 2, self.sent);
        if let Some(connection) = &self.connection {
            connection.show_psns(host, &mut context);
        }
        context
    }

    pub fn blame(&self, fault: Fault) -> Fault {
        fault.during(format_args!("QP {:#x}", self.qpn))
    }
}
