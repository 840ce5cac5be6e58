// SPDX-License-Identifier: GPL-2.0

//! One end of a conversation, from its first message to the end of its time-wait.

use super::*;
use crate::mad::{Mad, MAD_LEN};

/// The code of time that a receipt promises an answer within: about a minute.
const RECEIPT_TIME: u8 = 24;

/// The most that a request can make this end wait at a time: about 16 seconds.
const LONGEST_TIME: u8 = 22;

/// Where a conversation stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It waits for a reply.
    RequestSent,
    /// It waits for its user to accept.
    RequestReceived,
    /// It waits for the confirmation.
    ReplySent,
    /// It waits for its user to confirm.
    ReplyReceived,
    /// The QPs are connected.
    Established,
    /// It waits for the other end to let go.
    DisconnectSent,
    /// It waits for its user to let go.
    DisconnectReceived,
    /// It waits until the connection's packets have left the subnet.
    TimeWait,
    /// It waits for an answer.
    LookupSent,
    /// It waits for its user to answer.
    LookupReceived,
    /// It is over.
    Closed,
}

/// What the user of an end is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The request has been accepted. The user confirms that, once its QP is ready.
    Replied(Reply),
    /// The reply has been confirmed.
    Established,
    /// The other end refuses.
    Rejected(Rejection),
    /// It has not answered the request, the reply or the look-up.
    TimedOut,
    /// It has let go. If it was first, the user stops its QP and disconnects too.
    Disconnected,
    /// It has not answered the request to disconnect.
    Abandoned,
    /// The QP can be used for another connection.
    TimeWaitOver,
    /// The look-up has been answered.
    Answered(Answer),
}

/// When [`Machine::on_timeout`] is to be called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timer {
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
    /// What to tell the user.
    pub event: Option<Event>,
    /// What to do with the timer.
    pub timer: Timer,
    /// Whether the step was taken for a message that had come before, or had gone unanswered.
    pub is_repeat: bool,
}

impl Effects {
    fn telling(self, event: Event) -> Self {
        Self {
            event: Some(event),
            ..self
        }
    }
}

/// The user has asked for something that the state does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfTurn;

/// One end of a conversation.
#[derive(Clone, Debug)]
pub struct Machine {
    state: State,
    tid: u64,
    own_id: u32,
    /// The other end's number, once it is known.
    peer_id: Option<u32>,
    adapter: Guid,
    own_qpn: Qpn,
    peer_qpn: Qpn,
    service_id: u64,
    /// Whether its QP is an XRC target, which serves on when its user has gone.
    is_xrc_target: bool,
    /// How long an answer may take, and how often a message is sent again.
    patience_ms: u32,
    retries: u8,
    time_wait_ms: u32,
    /// The message that waits for an answer, and what is left of its tries.
    last: Mad,
    wait_ms: u32,
    retries_left: u8,
}

fn millis(code: u8) -> u32 {
    1 << code.min(31).saturating_sub(8)
}

impl Machine {
    fn new(state: State, own_id: u32, adapter: Guid, service_id: u64) -> Self {
        Self {
            state,
            tid: own_id.into(),
            own_id,
            peer_id: None,
            adapter,
            own_qpn: Qpn::default(),
            peer_qpn: Qpn::default(),
            service_id,
            is_xrc_target: false,
            patience_ms: millis(Patience::USUAL.requester),
            retries: Patience::USUAL.retries,
            time_wait_ms: 0,
            last: [0; MAD_LEN],
            wait_ms: 0,
            retries_left: 0,
        }
    }

    /// Sends `request`, from the end with the number `own_id`.
    pub fn request(own_id: u32, request: &Request) -> (Self, Effects) {
        let lifetime = millis(request.path.packet_lifetime.min(LONGEST_TIME));
        let mut this = Self {
            own_qpn: request.offer.qpn,
            patience_ms: millis(request.patience.requester) + 2 * lifetime,
            retries: request.patience.retries,
            time_wait_ms: millis(request.ack_timeout.get().min(LONGEST_TIME)),
            ..Self::new(State::Closed, own_id, request.adapter, request.service_id)
        };
        let effects = this.ask(State::RequestSent, Body::Request(*request));
        (this, effects)
    }

    /// Sends `lookup`.
    pub fn look_up(own_id: u32, lookup: &Lookup) -> (Self, Effects) {
        let mut this = Self::new(State::Closed, own_id, Guid(0), lookup.service_id);
        let effects = this.ask(State::LookupSent, Body::Lookup(*lookup));
        (this, effects)
    }

    /// The end on `adapter` that has received `first`, if that starts a conversation.
    pub fn receive(own_id: u32, adapter: Guid, first: &Message) -> Option<Self> {
        let this = match &first.body {
            Body::Request(request) => Self {
                peer_qpn: request.offer.qpn,
                is_xrc_target: request.transport == Transport::Xrc,
                patience_ms: millis(request.patience.responder.min(LONGEST_TIME)),
                retries: request.patience.retries,
                time_wait_ms: millis(request.ack_timeout.get().min(LONGEST_TIME)),
                ..Self::new(State::RequestReceived, own_id, adapter, request.service_id)
            },
            Body::Lookup(it) => Self::new(State::LookupReceived, own_id, adapter, it.service_id),
            _ => return None,
        };
        Some(Self {
            tid: first.tid,
            peer_id: Some(first.sender),
            ..this
        })
    }

    /// Where it stands.
    pub fn state(&self) -> State {
        self.state
    }

    /// Whether the QPs are being connected, or are.
    pub fn is_live(&self) -> bool {
        use State::*;
        matches!(
            self.state,
            RequestSent | RequestReceived | ReplySent | ReplyReceived | Established
        )
    }

    /// Whether it waits for an answer from the other end.
    pub fn is_asking(&self) -> bool {
        use State::*;
        matches!(
            self.state,
            RequestSent | ReplySent | DisconnectSent | LookupSent
        )
    }

    fn write(&self, body: Body) -> Mad {
        let receiver = self.peer_id.unwrap_or(0);
        Message {
            tid: self.tid,
            sender: self.own_id,
            receiver,
            body,
        }
        .to_mad()
    }

    fn enter(&mut self, state: State) -> Effects {
        self.state = state;
        let timer = match state {
            State::TimeWait => Timer::Start(self.time_wait_ms),
            _ => Timer::Stop,
        };
        Effects {
            timer,
            ..Effects::default()
        }
    }

    fn tell(&mut self, state: State, body: Body) -> Effects {
        Effects {
            send: Some(self.write(body)),
            ..self.enter(state)
        }
    }

    /// Sends a message until it is answered.
    fn ask(&mut self, state: State, body: Body) -> Effects {
        (self.state, self.last) = (state, self.write(body));
        (self.wait_ms, self.retries_left) = (self.patience_ms, self.retries);
        Effects {
            send: Some(self.last),
            timer: Timer::Start(self.wait_ms),
            ..Effects::default()
        }
    }

    fn repeat(send: Option<Mad>) -> Effects {
        Effects {
            send,
            is_repeat: true,
            ..Effects::default()
        }
    }

    fn expect(&self, state: State) -> Result<(), OutOfTurn> {
        (self.state == state).then_some(()).ok_or(OutOfTurn)
    }

    /// Accepts the request.
    pub fn accept(&mut self, reply: &Reply) -> Result<Effects, OutOfTurn> {
        self.expect(State::RequestReceived)?;
        self.own_qpn = reply.offer.qpn;
        Ok(self.ask(State::ReplySent, Body::Reply(*reply)))
    }

    /// Confirms the reply.
    pub fn confirm(&mut self) -> Result<Effects, OutOfTurn> {
        self.expect(State::ReplyReceived)?;
        Ok(self.tell(State::Established, Body::Ready))
    }

    /// Takes a packet that the QP has received for the confirmation, which may have been lost.
    pub fn establish(&mut self) -> Result<Effects, OutOfTurn> {
        self.expect(State::ReplySent)?;
        Ok(self.enter(State::Established).telling(Event::Established))
    }

    /// Refuses a connection that is not established yet.
    pub fn reject(&mut self, reason: Reason, private: Private<148>) -> Result<Effects, OutOfTurn> {
        let (topic, next) = match self.state {
            State::RequestSent => (Topic::Other, State::Closed),
            State::RequestReceived => (Topic::Request, State::Closed),
            State::ReplyReceived => (Topic::Reply, State::Closed),
            State::ReplySent => (Topic::Other, State::TimeWait),
            _ => return Err(OutOfTurn),
        };
        let adapter = if reason == Reason::TIMEOUT {
            self.adapter
        } else {
            Guid(0)
        };
        Ok(self.tell(
            next,
            Body::Reject(Rejection {
                topic,
                reason,
                adapter,
                private,
            }),
        ))
    }

    /// Ends the connection, or agrees to that.
    pub fn disconnect(&mut self) -> Result<Effects, OutOfTurn> {
        match self.state {
            State::Established => {
                self.tid = (1 << 32) | u64::from(self.own_id);
                Ok(self.ask(State::DisconnectSent, Body::Disconnect(self.peer_qpn)))
            }
            State::DisconnectReceived => Ok(self.tell(State::TimeWait, Body::Disconnected)),
            _ => Err(OutOfTurn),
        }
    }

    /// Answers the look-up.
    pub fn answer(
        &mut self,
        place: Result<(Qpn, Qkey), Denial>,
        private: Private<136>,
    ) -> Result<Effects, OutOfTurn> {
        self.expect(State::LookupReceived)?;
        let service_id = self.service_id;
        Ok(self.tell(
            State::Closed,
            Body::Answer(Answer {
                service_id,
                place,
                private,
            }),
        ))
    }

    /// Takes the shortest way to the end that leaves the other end knowing of it. An XRC target's
    /// connection is left standing.
    pub fn close(&mut self) -> Effects {
        let farewell = match self.state {
            State::RequestSent => self.reject(Reason::TIMEOUT, Private::NONE),
            State::Established if self.is_xrc_target => Ok(self.forget()),
            State::Established | State::DisconnectReceived => self.disconnect(),
            State::LookupReceived => self.answer(Err(Denial::REFUSED), Private::NONE),
            State::LookupSent => Ok(self.forget()),
            _ => self.reject(Reason::CONSUMER, Private::NONE),
        };
        farewell.unwrap_or_default()
    }

    /// Ends it without a word, so that the other end tries again.
    pub fn forget(&mut self) -> Effects {
        self.enter(State::Closed)
    }

    /// The timer has run out.
    pub fn on_timeout(&mut self) -> Effects {
        use State::*;
        match self.state {
            _ if self.is_asking() && self.retries_left > 0 => {
                self.retries_left -= 1;
                Effects {
                    timer: Timer::Start(self.wait_ms),
                    ..Self::repeat(Some(self.last))
                }
            }
            RequestSent | ReplySent => {
                let farewell = self.reject(Reason::TIMEOUT, Private::NONE);
                farewell.unwrap_or_default().telling(Event::TimedOut)
            }
            LookupSent => self.enter(Closed).telling(Event::TimedOut),
            DisconnectSent => self.enter(TimeWait).telling(Event::Abandoned),
            TimeWait => self.enter(Closed).telling(Event::TimeWaitOver),
            _ => Effects::default(),
        }
    }

    /// The reply to the request has been refused for `reason`, before this end could take it.
    pub fn on_refused_reply(&mut self, reason: Reason) -> Effects {
        let why = Rejection {
            topic: Topic::Reply,
            reason,
            adapter: Guid(0),
            private: Private::NONE,
        };
        self.enter(State::Closed).telling(Event::Rejected(why))
    }

    /// Whether `message`, which names this end, is from the other.
    pub fn is_from_peer(&self, message: &Message) -> bool {
        match (self.peer_id, &message.body) {
            (None, _) => true,
            (Some(id), Body::Disconnect(qpn)) => id == message.sender && *qpn == self.own_qpn,
            (Some(id), _) => id == message.sender,
        }
    }

    /// Takes a message from the other end. One that has no place in this state is ignored.
    pub fn on_message(&mut self, message: &Message) -> Effects {
        use State::*;
        if !self.is_from_peer(message) {
            return Effects::default();
        }
        let receipt = |topic| Self::repeat(Some(self.write(Body::Receipt(topic, RECEIPT_TIME))));
        match (self.state, message.body) {
            (RequestReceived, Body::Request(_)) => receipt(Topic::Request),
            (ReplySent, Body::Request(_)) => Self::repeat(Some(self.last)),
            (TimeWait, Body::Request(_)) => {
                Self::repeat(message.rebuff(Reason::STALE).map(|it| it.to_mad()))
            }

            (RequestSent, Body::Reply(reply)) => {
                (self.peer_id, self.peer_qpn) = (Some(message.sender), reply.offer.qpn);
                self.enter(ReplyReceived).telling(Event::Replied(reply))
            }
            (ReplyReceived, Body::Reply(_)) => receipt(Topic::Reply),
            (Established, Body::Reply(_)) => Self::repeat(Some(self.write(Body::Ready))),
            (ReplySent, Body::Ready) => self.enter(Established).telling(Event::Established),

            (RequestSent, Body::Receipt(Topic::Request, time))
            | (ReplySent, Body::Receipt(Topic::Reply, time)) => {
                // Only the first counts, so that a peer cannot keep this end waiting for ever.
                if self.wait_ms != self.patience_ms {
                    return Self::repeat(None);
                }
                self.wait_ms += millis(time.min(RECEIPT_TIME));
                Effects {
                    timer: Timer::Start(self.wait_ms),
                    ..Effects::default()
                }
            }

            (RequestSent | RequestReceived | ReplySent, Body::Reject(why)) => {
                self.enter(Closed).telling(Event::Rejected(why))
            }
            (ReplyReceived | Established | DisconnectSent, Body::Reject(why)) => {
                self.enter(TimeWait).telling(Event::Rejected(why))
            }

            (ReplySent | Established, Body::Disconnect(_)) => {
                self.tid = message.tid;
                self.enter(DisconnectReceived).telling(Event::Disconnected)
            }
            (DisconnectSent, Body::Disconnect(_)) => {
                self.tid = message.tid;
                self.tell(TimeWait, Body::Disconnected)
                    .telling(Event::Disconnected)
            }
            (TimeWait | Closed, Body::Disconnect(_)) => {
                Self::repeat(message.rebuff(Reason::STALE).map(|it| it.to_mad()))
            }
            (DisconnectSent, Body::Disconnected) => {
                self.enter(TimeWait).telling(Event::Disconnected)
            }

            (ReplySent | Established, Body::LoadPath) => {
                let refusal = Message {
                    tid: message.tid,
                    sender: self.own_id,
                    receiver: message.sender,
                    body: Body::PathResponse(PathStatus::UNSUPPORTED),
                };
                Effects {
                    send: Some(refusal.to_mad()),
                    ..Effects::default()
                }
            }
            (_, Body::LoadPath) => {
                Self::repeat(message.rebuff(Reason::STALE).map(|it| it.to_mad()))
            }

            (LookupSent, Body::Answer(answer)) => {
                self.enter(Closed).telling(Event::Answered(answer))
            }
            _ => Self::repeat(None),
        }
    }
}
