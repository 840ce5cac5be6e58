// SPDX-License-Identifier: GPL-2.0

//! Communication management: how two QPs are connected, and how a datagram service is found.
//!
//! A [`Message`] is what travels, and a [`Machine`] is one end of the conversation.

use crate::{sa::IbPathRecord, AckTimeout, Guid, Pkey, Psn, Qkey, Qpn, Retries};

mod ip;
mod layout;
mod machine;

pub use ip::IpHeader;
pub use layout::{Fault, Kind};
pub use machine::{Effects, Event, Machine, OutOfTurn, State, Timer};

/// The version of the class.
pub const CLASS_VERSION: u8 = 2;

/// A message from one end to the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The transaction, which an answer repeats.
    pub tid: u64,
    /// The sender's number for the conversation. A look-up's answer has none.
    pub sender: u32,
    /// The receiver's. A request and a look-up have none.
    pub receiver: u32,
    /// What it says.
    pub body: Body,
}

/// What a [`Message`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// REQ: asks for a connection.
    Request(Request),
    /// MRA: a message has come, and its answer will take up to this code of time.
    Receipt(Topic, u8),
    /// REJ: refuses a message, or gives up.
    Reject(Rejection),
    /// REP: accepts a request.
    Reply(Reply),
    /// RTU: confirms a reply.
    Ready,
    /// DREQ: ends the connection of the receiver's QP.
    Disconnect(Qpn),
    /// DREP: confirms that.
    Disconnected,
    /// SIDR_REQ: asks where a datagram service is.
    Lookup(Lookup),
    /// SIDR_REP: tells.
    Answer(Answer),
    /// LAP: offers an alternate path for a connection.
    LoadPath,
    /// APR: answers that.
    PathResponse(PathStatus),
}

/// What has become of an offer of an alternate path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathStatus(pub u8);

impl PathStatus {
    /// The sender has no such connection.
    pub const NO_CONNECTION: Self = Self(1);
    /// It does not load alternate paths.
    pub const UNSUPPORTED: Self = Self(2);
}

/// Bytes that the users at the two ends tell each other. Their length does not travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Private<const LEN: usize>(pub [u8; LEN]);

impl<const LEN: usize> Private<LEN> {
    /// Zeros.
    pub const NONE: Self = Self([0; LEN]);

    /// Joins `parts` and pads them with zeros, if they fit.
    pub fn join(parts: &[&[u8]]) -> Option<Self> {
        let (mut this, mut start) = (Self::NONE, 0);
        for part in parts {
            this.0
                .get_mut(start..)?
                .get_mut(..part.len())?
                .copy_from_slice(part);
            start += part.len();
        }
        Some(this)
    }
}

/// The kind of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// RC.
    Reliable,
    /// UC.
    Unreliable,
    /// XRC, whose initiator asks for the connection.
    Xrc,
}

/// Enhanced connection establishment: what the two users agree on for their cards' vendor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ece {
    /// The vendor's number, of which 24 bits travel.
    pub vendor_id: u32,
    /// Its options.
    pub attr_mod: u32,
}

/// What each end says of its QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    /// Its number.
    pub qpn: Qpn,
    /// How many reads and atomic operations it answers at once.
    pub max_peer_reads: u8,
    /// How many it has under way.
    pub max_reads: u8,
    /// Whether it tells the other end how many receives it has.
    pub has_flow_control: bool,
    /// How often the other end is to send again when it has none.
    pub rnr_retries: Retries,
    /// Whether it receives from an SRQ.
    pub has_srq: bool,
    /// Its vendor's options.
    pub ece: Ece,
}

/// How the two ends wait for each other. A code of time stands for 4.096 µs times two to its power.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    /// The code of how long the requester waits for an answer.
    pub requester: u8,
    /// The code of how long the other end does.
    pub responder: u8,
    /// How often either sends a message again, up to 15.
    pub retries: u8,
}

impl Patience {
    /// Four seconds, sixteen times.
    pub const USUAL: Self = Self {
        requester: 20,
        responder: 20,
        retries: 15,
    };
}

/// Asks for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// What it is to be with.
    pub service_id: u64,
    /// The requester's node.
    pub adapter: Guid,
    /// Its kind.
    pub transport: Transport,
    /// The requester's QP.
    pub offer: Offer,
    /// The sequence number that this QP expects first.
    pub first_psn: Psn,
    /// How often either QP sends again for want of an ACK.
    pub retries: Retries,
    /// How long the other end's QP is to wait for one. It stands in for the path's lifetime.
    pub ack_timeout: AckTimeout,
    /// How the ends wait for each other's messages.
    pub patience: Patience,
    /// The way from the requester.
    pub path: IbPathRecord,
    /// Whether a second one has come with it. None is ever sent.
    pub has_alternate_path: bool,
    /// For the service.
    pub private: Private<92>,
}

/// Accepts a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The responder's node.
    pub adapter: Guid,
    /// Its QP.
    pub offer: Offer,
    /// Whether that is an XRC target.
    pub is_xrc: bool,
    /// The sequence number that it expects first.
    pub first_psn: Psn,
    /// The code of how long its card may take to acknowledge.
    pub ack_delay: u8,
    /// Whether it turns the request's alternate path down.
    pub lacks_failover: bool,
    /// For the requester.
    pub private: Private<196>,
}

/// The message that another is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// The request.
    Request,
    /// The reply.
    Reply,
    /// Neither.
    Other,
}

/// Why a connection is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(pub u16);

impl Reason {
    /// The sender is at a limit.
    pub const NO_RESOURCES: Self = Self(3);
    /// It has given up waiting.
    pub const TIMEOUT: Self = Self(4);
    /// Nobody listens for the service.
    pub const NO_SERVICE: Self = Self(8);
    /// It does not know the transport.
    pub const BAD_TRANSPORT: Self = Self(9);
    /// It has a connection with that QP already.
    pub const STALE: Self = Self(10);
    /// The path does not end at its port, or in one of its partitions.
    pub const BAD_GID: Self = Self(12);
    /// The path's MTU is none that it has.
    pub const BAD_MTU: Self = Self(26);
    /// The service has its own reason.
    pub const CONSUMER: Self = Self(28);
    /// It lacks a vendor's option.
    pub const VENDOR_OPTION: Self = Self(35);
}

/// Refuses a message, or gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// Which message.
    pub topic: Topic,
    /// Why.
    pub reason: Reason,
    /// With [`Reason::TIMEOUT`], the sender's node, since it may not know the receiver's number.
    pub adapter: Guid,
    /// For the other end's user.
    pub private: Private<148>,
}

/// Asks where a datagram service is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lookup {
    /// The service.
    pub service_id: u64,
    /// The partition in which it is wanted.
    pub pkey: Pkey,
    /// For the service.
    pub private: Private<216>,
}

/// Answers a [`Lookup`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The service.
    pub service_id: u64,
    /// Its QP and that one's key, or why there is none.
    pub place: Result<(Qpn, Qkey), Denial>,
    /// For the asker.
    pub private: Private<136>,
}

/// Why a [`Lookup`] fails. It is not 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denial(pub u8);

impl Denial {
    /// Nobody listens for the service.
    pub const NO_SERVICE: Self = Self(1);
    /// The service refuses.
    pub const REFUSED: Self = Self(2);
}

impl Message {
    /// The answer of an end that keeps no state for this message, and refuses it if it can.
    ///
    /// A request to disconnect is confirmed, since its connection is gone.
    pub fn rebuff(&self, reason: Reason) -> Option<Self> {
        let reject = |topic| {
            Body::Reject(Rejection {
                topic,
                reason,
                adapter: Guid(0),
                private: Private::NONE,
            })
        };
        let body = match self.body {
            Body::Request(_) => reject(Topic::Request),
            Body::Reply(_) => reject(Topic::Reply),
            Body::Disconnect(_) => Body::Disconnected,
            Body::LoadPath => Body::PathResponse(PathStatus::NO_CONNECTION),
            Body::Lookup(Lookup { service_id, .. }) => Body::Answer(Answer {
                service_id,
                place: Err(match reason {
                    Reason::NO_SERVICE => Denial::NO_SERVICE,
                    _ => Denial::REFUSED,
                }),
                private: Private::NONE,
            }),
            _ => return None,
        };
        Some(Self {
            tid: self.tid,
            sender: self.receiver,
            receiver: self.sender,
            body,
        })
    }
}

/// How long to wait for an ACK from a card with `ack_delay`, over a path with `packet_lifetime`:
/// the power of two that is nearest to the round trip and the delay together.
pub fn ack_timeout(ack_delay: u8, packet_lifetime: u8) -> AckTimeout {
    let round_trip = packet_lifetime.saturating_add(1);
    let doubles = round_trip.abs_diff(ack_delay) <= 1;
    AckTimeout::from_low_bits(
        round_trip
            .max(ack_delay)
            .saturating_add(doubles.into())
            .min(31),
    )
}
