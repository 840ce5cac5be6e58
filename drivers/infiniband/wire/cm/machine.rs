// SPDX-License-Identifier: GPL-2.0

//! The CM protocol at one end, from its first message to the end of timewait.

use super::*;
use crate::mad::{Mad, MAD_LEN};

/// The service timeout that an MRA promises a response within: about a minute.
#[doc(alias = "CM_MRA_SETTING")]
const MRA_SERVICE_TIMEOUT: u8 = 24;

/// The most that a REQ can make this end wait at a time: about 16 seconds.
const MAX_TIMEOUT: u8 = 22;

/// The state of a connection or a SIDR exchange. An MRA only lengthens a wait, and has no state.
#[doc(alias = "ib_cm_state")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Waits for a REP.
    #[doc(alias = "IB_CM_REQ_SENT")]
    ReqSent,
    /// Waits for the consumer to accept.
    #[doc(alias = "IB_CM_REQ_RCVD")]
    ReqRcvd,
    /// Waits for the RTU.
    #[doc(alias = "IB_CM_REP_SENT")]
    RepSent,
    /// Waits for the consumer to send the RTU.
    #[doc(alias = "IB_CM_REP_RCVD")]
    RepRcvd,
    /// The QPs are connected.
    #[doc(alias = "IB_CM_ESTABLISHED")]
    Established,
    /// Waits for a DREP.
    #[doc(alias = "IB_CM_DREQ_SENT")]
    DreqSent,
    /// Waits for the consumer to disconnect too.
    #[doc(alias = "IB_CM_DREQ_RCVD")]
    DreqRcvd,
    /// Waits until the connection's packets have left the subnet.
    #[doc(alias = "IB_CM_TIMEWAIT")]
    TimeWait,
    /// Waits for a SIDR_REP.
    #[doc(alias = "IB_CM_SIDR_REQ_SENT")]
    SidrReqSent,
    /// Waits for the consumer to send the SIDR_REP.
    #[doc(alias = "IB_CM_SIDR_REQ_RCVD")]
    SidrReqRcvd,
    /// Nothing more will happen.
    #[doc(alias = "IB_CM_IDLE")]
    Closed,
}

/// What the consumer is told.
#[doc(alias = "ib_cm_event")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The REQ has been accepted. The consumer sends the RTU once its QP is ready.
    #[doc(alias = "IB_CM_REP_RECEIVED")]
    RepReceived(Rep),
    /// The RTU has come, or the consumer has reported a packet in its place.
    #[doc(alias("IB_CM_RTU_RECEIVED", "IB_CM_USER_ESTABLISHED"))]
    Established,
    /// The other end refuses.
    #[doc(alias = "IB_CM_REJ_RECEIVED")]
    RejReceived(Rej),
    /// The REQ, the REP or the SIDR_REQ has gone unanswered.
    #[doc(alias("IB_CM_REQ_ERROR", "IB_CM_REP_ERROR", "IB_CM_SIDR_REQ_ERROR"))]
    TimedOut,
    /// A DREQ or a DREP has come. After a DREQ, the consumer stops its QP and disconnects too.
    #[doc(alias("IB_CM_DREQ_RECEIVED", "IB_CM_DREP_RECEIVED"))]
    Disconnected,
    /// The DREQ has gone unanswered.
    #[doc(alias = "IB_CM_DREQ_ERROR")]
    DreqTimedOut,
    /// The QP can be used for another connection.
    #[doc(alias = "IB_CM_TIMEWAIT_EXIT")]
    TimeWaitExit,
    /// The SIDR_REQ has been answered.
    #[doc(alias = "IB_CM_SIDR_REP_RECEIVED")]
    SidrRepReceived(SidrRep),
}

/// When [`StateMachine::on_timeout`] is to be called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimerAction {
    /// As before.
    #[default]
    Keep,
    /// Never.
    Stop,
    /// After so many milliseconds.
    Start(u32),
}

/// What is to be done after a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Effects {
    /// What to send.
    pub send: Option<Mad>,
    /// What to tell the consumer.
    pub event: Option<Event>,
    /// What to do with the timer.
    pub timer: TimerAction,
    /// Whether the step was taken for a message that had come before, or had gone unanswered.
    pub is_duplicate: bool,
}

impl Effects {
    fn with_event(self, event: Event) -> Self {
        Self {
            event: Some(event),
            ..self
        }
    }
}

/// The consumer has asked for something that the state does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InvalidState;

/// The CM protocol at one end.
#[derive(Clone, Debug)]
pub struct StateMachine {
    state: State,
    tid: u64,
    local_id: u32,
    /// The other end's communication ID, once it is known.
    remote_id: Option<u32>,
    ca_guid: Guid,
    local_qpn: Qpn,
    remote_qpn: Qpn,
    service_id: u64,
    /// Whether the QP is an XRC target, which serves on when its consumer has gone.
    is_xrc_target: bool,
    /// How long an answer may take, and how often a message is sent again.
    timeout_ms: u32,
    max_cm_retries: u8,
    timewait_ms: u32,
    /// The message that waits for an answer, and what is left of its tries.
    last_sent: Mad,
    wait_ms: u32,
    retries_left: u8,
}

#[doc(alias = "cm_convert_to_ms")]
fn timeout_to_ms(code: u8) -> u32 {
    1 << code.min(31).saturating_sub(8)
}

impl StateMachine {
    fn new(state: State, local_id: u32, ca_guid: Guid, service_id: u64) -> Self {
        Self {
            state,
            tid: local_id.into(),
            local_id,
            remote_id: None,
            ca_guid,
            local_qpn: Qpn::default(),
            remote_qpn: Qpn::default(),
            service_id,
            is_xrc_target: false,
            timeout_ms: timeout_to_ms(CmTimeouts::DEFAULT.remote_cm_response),
            max_cm_retries: CmTimeouts::DEFAULT.max_cm_retries,
            timewait_ms: 0,
            last_sent: [0; MAD_LEN],
            wait_ms: 0,
            retries_left: 0,
        }
    }

    /// Starts the active side, whose communication ID is `local_id`, by sending `req`.
    pub fn send_req(local_id: u32, req: &Req) -> (Self, Effects) {
        let lifetime = timeout_to_ms(req.path.packet_lifetime.min(MAX_TIMEOUT));
        let mut this = Self {
            local_qpn: req.qp_param.qpn,
            timeout_ms: timeout_to_ms(req.cm_timeouts.remote_cm_response) + 2 * lifetime,
            max_cm_retries: req.cm_timeouts.max_cm_retries,
            timewait_ms: timeout_to_ms(req.ack_timeout.get().min(MAX_TIMEOUT)),
            ..Self::new(State::Closed, local_id, req.ca_guid, req.service_id)
        };
        let effects = this.send_with_retries(State::ReqSent, Body::Req(*req));
        (this, effects)
    }

    /// Starts a SIDR exchange by sending `sidr_req`.
    pub fn send_sidr_req(local_id: u32, sidr_req: &SidrReq) -> (Self, Effects) {
        let mut this = Self::new(State::Closed, local_id, Guid(0), sidr_req.service_id);
        let effects = this.send_with_retries(State::SidrReqSent, Body::SidrReq(*sidr_req));
        (this, effects)
    }

    /// Starts the passive side on the node `ca_guid`, if `first` is a REQ or a SIDR_REQ.
    pub fn receive(local_id: u32, ca_guid: Guid, first: &Message) -> Option<Self> {
        let this = match &first.body {
            Body::Req(req) => Self {
                remote_qpn: req.qp_param.qpn,
                is_xrc_target: req.transport == TransportType::Xrc,
                timeout_ms: timeout_to_ms(req.cm_timeouts.local_cm_response.min(MAX_TIMEOUT)),
                max_cm_retries: req.cm_timeouts.max_cm_retries,
                timewait_ms: timeout_to_ms(req.ack_timeout.get().min(MAX_TIMEOUT)),
                ..Self::new(State::ReqRcvd, local_id, ca_guid, req.service_id)
            },
            Body::SidrReq(it) => Self::new(State::SidrReqRcvd, local_id, ca_guid, it.service_id),
            _ => return None,
        };
        Some(Self {
            tid: first.tid,
            remote_id: Some(first.local_comm_id),
            ..this
        })
    }

    /// The present state.
    pub fn state(&self) -> State {
        self.state
    }

    /// Whether the QPs are being connected, or are.
    pub fn is_live(&self) -> bool {
        use State::*;
        matches!(
            self.state,
            ReqSent | ReqRcvd | RepSent | RepRcvd | Established
        )
    }

    /// Whether this end waits for a response from the other.
    pub fn awaits_response(&self) -> bool {
        use State::*;
        matches!(self.state, ReqSent | RepSent | DreqSent | SidrReqSent)
    }

    fn format(&self, body: Body) -> Mad {
        Message {
            tid: self.tid,
            local_comm_id: self.local_id,
            remote_comm_id: self.remote_id.unwrap_or(0),
            body,
        }
        .to_mad()
    }

    fn enter(&mut self, state: State) -> Effects {
        self.state = state;
        let timer = match state {
            State::TimeWait => TimerAction::Start(self.timewait_ms),
            _ => TimerAction::Stop,
        };
        Effects {
            timer,
            ..Effects::default()
        }
    }

    fn send(&mut self, state: State, body: Body) -> Effects {
        Effects {
            send: Some(self.format(body)),
            ..self.enter(state)
        }
    }

    /// Sends a message until it is answered.
    fn send_with_retries(&mut self, state: State, body: Body) -> Effects {
        self.state = state;
        self.last_sent = self.format(body);
        self.wait_ms = self.timeout_ms;
        self.retries_left = self.max_cm_retries;
        Effects {
            send: Some(self.last_sent),
            timer: TimerAction::Start(self.wait_ms),
            ..Effects::default()
        }
    }

    fn repeat(send: Option<Mad>) -> Effects {
        Effects {
            send,
            is_duplicate: true,
            ..Effects::default()
        }
    }

    fn expect(&self, state: State) -> Result<(), InvalidState> {
        (self.state == state).then_some(()).ok_or(InvalidState)
    }

    /// Accepts the REQ.
    pub fn send_rep(&mut self, rep: &Rep) -> Result<Effects, InvalidState> {
        self.expect(State::ReqRcvd)?;
        self.local_qpn = rep.qp_param.qpn;
        Ok(self.send_with_retries(State::RepSent, Body::Rep(*rep)))
    }

    /// Confirms the REP.
    pub fn send_rtu(&mut self) -> Result<Effects, InvalidState> {
        self.expect(State::RepRcvd)?;
        Ok(self.send(State::Established, Body::Rtu))
    }

    /// Takes a packet that the QP has received for the RTU, which may have been lost.
    #[doc(alias = "cm_establish")]
    pub fn establish(&mut self) -> Result<Effects, InvalidState> {
        self.expect(State::RepSent)?;
        Ok(self
            .enter(State::Established)
            .with_event(Event::Established))
    }

    /// Refuses a connection that is not established yet.
    pub fn send_rej(
        &mut self,
        reason: RejReason,
        private_data: PrivateData<148>,
    ) -> Result<Effects, InvalidState> {
        let (responds_to, next) = match self.state {
            State::ReqSent => (MsgResponse::Other, State::Closed),
            State::ReqRcvd => (MsgResponse::Req, State::Closed),
            State::RepRcvd => (MsgResponse::Rep, State::Closed),
            State::RepSent => (MsgResponse::Other, State::TimeWait),
            _ => return Err(InvalidState),
        };
        let ca_guid = if reason == RejReason::TIMEOUT {
            self.ca_guid
        } else {
            Guid(0)
        };
        Ok(self.send(
            next,
            Body::Rej(Rej {
                responds_to,
                reason,
                ca_guid,
                private_data,
            }),
        ))
    }

    /// Sends a DREQ, or the DREP for one that has come.
    pub fn disconnect(&mut self) -> Result<Effects, InvalidState> {
        match self.state {
            State::Established => {
                self.tid = (1 << 32) | u64::from(self.local_id);
                Ok(self.send_with_retries(State::DreqSent, Body::Dreq(self.remote_qpn)))
            }
            State::DreqRcvd => Ok(self.send(State::TimeWait, Body::Drep)),
            _ => Err(InvalidState),
        }
    }

    /// Answers the SIDR_REQ.
    pub fn send_sidr_rep(
        &mut self,
        result: Result<(Qpn, Qkey), SidrStatus>,
        private_data: PrivateData<136>,
    ) -> Result<Effects, InvalidState> {
        self.expect(State::SidrReqRcvd)?;
        let service_id = self.service_id;
        Ok(self.send(
            State::Closed,
            Body::SidrRep(SidrRep {
                service_id,
                result,
                private_data,
            }),
        ))
    }

    /// Takes the shortest way to the end that leaves the other end knowing of it. An XRC target's
    /// connection is left standing.
    #[doc(alias = "cm_destroy_id")]
    pub fn close(&mut self) -> Effects {
        let effects = match self.state {
            State::ReqSent => self.send_rej(RejReason::TIMEOUT, PrivateData::NONE),
            State::Established if self.is_xrc_target => Ok(self.forget()),
            State::Established | State::DreqRcvd => self.disconnect(),
            State::SidrReqRcvd => self.send_sidr_rep(Err(SidrStatus::REJECT), PrivateData::NONE),
            State::SidrReqSent => Ok(self.forget()),
            _ => self.send_rej(RejReason::CONSUMER_DEFINED, PrivateData::NONE),
        };
        effects.unwrap_or_default()
    }

    /// Closes without a message, so that the other end tries again.
    pub fn forget(&mut self) -> Effects {
        self.enter(State::Closed)
    }

    /// The timer has run out.
    #[doc(alias("cm_process_send_error", "cm_timewait_handler"))]
    pub fn on_timeout(&mut self) -> Effects {
        use State::*;
        match self.state {
            _ if self.awaits_response() && self.retries_left > 0 => {
                self.retries_left -= 1;
                Effects {
                    timer: TimerAction::Start(self.wait_ms),
                    ..Self::repeat(Some(self.last_sent))
                }
            }
            ReqSent | RepSent => {
                let effects = self.send_rej(RejReason::TIMEOUT, PrivateData::NONE);
                effects.unwrap_or_default().with_event(Event::TimedOut)
            }
            SidrReqSent => self.enter(Closed).with_event(Event::TimedOut),
            DreqSent => self.enter(TimeWait).with_event(Event::DreqTimedOut),
            TimeWait => self.enter(Closed).with_event(Event::TimeWaitExit),
            _ => Effects::default(),
        }
    }

    /// The REP has been rejected for `reason`, before this end could take it.
    pub fn on_rep_rejected(&mut self, reason: RejReason) -> Effects {
        let rej = Rej {
            responds_to: MsgResponse::Rep,
            reason,
            ca_guid: Guid(0),
            private_data: PrivateData::NONE,
        };
        self.enter(State::Closed)
            .with_event(Event::RejReceived(rej))
    }

    /// Whether `message`, which names this end, is from the other.
    pub fn is_from_peer(&self, message: &Message) -> bool {
        match (self.remote_id, &message.body) {
            (None, _) => true,
            (Some(id), Body::Dreq(qpn)) => id == message.local_comm_id && *qpn == self.local_qpn,
            (Some(id), _) => id == message.local_comm_id,
        }
    }

    /// Takes a message from the other end. One that has no place in this state is ignored.
    #[doc(alias("cm_rep_handler", "cm_rtu_handler", "cm_mra_handler", "cm_rej_handler"))]
    pub fn on_message(&mut self, message: &Message) -> Effects {
        use State::*;
        if !self.is_from_peer(message) {
            return Effects::default();
        }
        let mra = |responds_to| {
            Self::repeat(Some(
                self.format(Body::Mra(responds_to, MRA_SERVICE_TIMEOUT)),
            ))
        };
        match (self.state, message.body) {
            (ReqRcvd, Body::Req(_)) => mra(MsgResponse::Req),
            (RepSent, Body::Req(_)) => Self::repeat(Some(self.last_sent)),
            (TimeWait, Body::Req(_)) => Self::repeat(
                message
                    .stateless_reply(RejReason::STALE_CONN)
                    .map(|it| it.to_mad()),
            ),

            (ReqSent, Body::Rep(rep)) => {
                self.remote_id = Some(message.local_comm_id);
                self.remote_qpn = rep.qp_param.qpn;
                self.enter(RepRcvd).with_event(Event::RepReceived(rep))
            }
            (RepRcvd, Body::Rep(_)) => mra(MsgResponse::Rep),
            (Established, Body::Rep(_)) => Self::repeat(Some(self.format(Body::Rtu))),
            (RepSent, Body::Rtu) => self.enter(Established).with_event(Event::Established),

            (ReqSent, Body::Mra(MsgResponse::Req, service_timeout))
            | (RepSent, Body::Mra(MsgResponse::Rep, service_timeout)) => {
                // Only the first MRA counts, so that a peer cannot keep this end waiting for ever.
                if self.wait_ms != self.timeout_ms {
                    return Self::repeat(None);
                }
                self.wait_ms += timeout_to_ms(service_timeout.min(MRA_SERVICE_TIMEOUT));
                Effects {
                    timer: TimerAction::Start(self.wait_ms),
                    ..Effects::default()
                }
            }

            (ReqSent | ReqRcvd | RepSent, Body::Rej(rej)) => {
                self.enter(Closed).with_event(Event::RejReceived(rej))
            }
            (RepRcvd | Established | DreqSent, Body::Rej(rej)) => {
                self.enter(TimeWait).with_event(Event::RejReceived(rej))
            }

            (RepSent | Established, Body::Dreq(_)) => {
                self.tid = message.tid;
                self.enter(DreqRcvd).with_event(Event::Disconnected)
            }
            (DreqSent, Body::Dreq(_)) => {
                self.tid = message.tid;
                self.send(TimeWait, Body::Drep)
                    .with_event(Event::Disconnected)
            }
            (TimeWait | Closed, Body::Dreq(_)) => Self::repeat(
                message
                    .stateless_reply(RejReason::STALE_CONN)
                    .map(|it| it.to_mad()),
            ),
            (DreqSent, Body::Drep) => self.enter(TimeWait).with_event(Event::Disconnected),

            (RepSent | Established, Body::Lap) => {
                let apr = Message {
                    tid: message.tid,
                    local_comm_id: self.local_id,
                    remote_comm_id: message.local_comm_id,
                    body: Body::Apr(AprStatus::UNSUPPORTED),
                };
                Effects {
                    send: Some(apr.to_mad()),
                    ..Effects::default()
                }
            }
            (_, Body::Lap) => Self::repeat(
                message
                    .stateless_reply(RejReason::STALE_CONN)
                    .map(|it| it.to_mad()),
            ),

            (SidrReqSent, Body::SidrRep(sidr_rep)) => self
                .enter(Closed)
                .with_event(Event::SidrRepReceived(sidr_rep)),
            _ => Self::repeat(None),
        }
    }
}
