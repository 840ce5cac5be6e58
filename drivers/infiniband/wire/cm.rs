// SPDX-License-Identifier: GPL-2.0

//! Communication management (IBTA volume 1, chapter 12): how two QPs are connected, and how the
//! service ID of a datagram service is resolved (SIDR).
//!
//! A [`Message`] is what travels, and a [`StateMachine`] is the protocol at one end. The active
//! side sends a REQ, the passive side a REP, and the active side an RTU. Either ends the connection
//! with a DREQ, which the other answers with a DREP.

use crate::{sa::IbPathRecord, AckTimeout, Guid, Pkey, Psn, Qkey, Qpn, Retries};

mod ip;
mod layout;
mod machine;

pub use ip::IpHeader;
pub use layout::{AttrId, ParseError};
pub use machine::{Effects, Event, InvalidState, State, StateMachine, TimerAction};

/// The version of the class.
pub const CLASS_VERSION: u8 = 2;

/// A CM message. Local and remote are as its sender sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The transaction ID, which a response repeats.
    pub tid: u64,
    /// The sender's communication ID, or a SIDR_REQ's request ID. A SIDR_REP has none.
    pub local_comm_id: u32,
    /// The receiver's communication ID, or a SIDR_REP's request ID. A REQ and a SIDR_REQ have none.
    pub remote_comm_id: u32,
    /// The message's type and contents.
    pub body: Body,
}

/// The type and contents of a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// REQ: asks for a connection.
    Req(Req),
    /// MRA: a message has come, and its response will take up to this service timeout.
    Mra(MsgResponse, u8),
    /// REJ: refuses a message, or gives up.
    Rej(Rej),
    /// REP: accepts a REQ.
    Rep(Rep),
    /// RTU: confirms a REP.
    Rtu,
    /// DREQ: ends the connection of the receiver's QP.
    Dreq(Qpn),
    /// DREP: confirms a DREQ.
    Drep,
    /// SIDR_REQ: asks for the QP of a datagram service.
    SidrReq(SidrReq),
    /// SIDR_REP: answers a SIDR_REQ.
    SidrRep(SidrRep),
    /// LAP: offers an alternate path for a connection.
    Lap,
    /// APR: answers a LAP.
    Apr(AprStatus),
}

/// The status of an APR: what has become of a LAP's alternate path.
#[doc(alias = "ib_cm_apr_status")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AprStatus(pub u8);

impl AprStatus {
    /// The sender has no such connection.
    pub const INVALID_COMM_ID: Self = Self(1);
    /// The sender does not load alternate paths.
    pub const UNSUPPORTED: Self = Self(2);
}

/// Bytes that the consumers at the two ends tell each other. Their length does not travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrivateData<const LEN: usize>(pub [u8; LEN]);

impl<const LEN: usize> PrivateData<LEN> {
    /// Zeros.
    pub const NONE: Self = Self([0; LEN]);

    /// Joins `parts` and pads them with zeros, if they fit.
    pub fn join(parts: &[&[u8]]) -> Option<Self> {
        let mut this = Self::NONE;
        let mut start = 0;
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

/// The transport service type of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransportType {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// XRC, whose initiator asks for the connection.
    Xrc,
}

/// Enhanced connection establishment: what two consumers agree on for their cards' vendor.
#[doc(alias = "rdma_ucm_ece")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ece {
    /// The vendor's number, of which 24 bits travel.
    pub vendor_id: u32,
    /// The vendor's options, which travel as the attribute modifier.
    pub attr_mod: u32,
}

/// What a REQ or a REP says of its sender's QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpParam {
    /// The QP's number.
    #[doc(alias = "qp_num")]
    pub qpn: Qpn,
    /// How many RDMA reads and atomic operations the QP answers at once.
    pub responder_resources: u8,
    /// How many RDMA reads and atomic operations the QP has under way.
    pub initiator_depth: u8,
    /// Whether the QP tells the other end how many receives it has (end-to-end flow control).
    pub flow_control: bool,
    /// How often the other end is to send again after an RNR NAK.
    pub rnr_retry_count: Retries,
    /// Whether the QP receives from an SRQ.
    pub srq: bool,
    /// The vendor's options for the QP.
    pub ece: Ece,
}

/// How the two CMs wait for each other. A timeout stands for 4.096 µs times two to its power.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CmTimeouts {
    /// How long the active side waits for the passive side.
    #[doc(alias = "remote_cm_response_timeout")]
    pub remote_cm_response: u8,
    /// How long the passive side waits for the active side.
    #[doc(alias = "local_cm_response_timeout")]
    pub local_cm_response: u8,
    /// How often either sends a message again, up to 15.
    pub max_cm_retries: u8,
}

impl CmTimeouts {
    /// Four seconds, sixteen times.
    #[doc(alias("CMA_CM_RESPONSE_TIMEOUT", "CMA_MAX_CM_RETRIES"))]
    pub const DEFAULT: Self = Self {
        remote_cm_response: 20,
        local_cm_response: 20,
        max_cm_retries: 15,
    };
}

/// REQ: asks for a connection.
#[doc(alias = "ib_cm_req_event_param")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Req {
    /// The service to connect to.
    pub service_id: u64,
    /// The active side's node GUID.
    pub ca_guid: Guid,
    /// The connection's transport service type.
    pub transport: TransportType,
    /// The active side's QP.
    pub qp_param: QpParam,
    /// The PSN that the active side's QP expects first.
    pub starting_psn: Psn,
    /// How often either QP sends again for want of an ACK.
    pub retry_count: Retries,
    /// How long the passive side's QP is to wait for an ACK. It stands in for the path's lifetime.
    #[doc(alias = "local_ack_timeout")]
    pub ack_timeout: AckTimeout,
    /// How the ends wait for each other's messages.
    pub cm_timeouts: CmTimeouts,
    /// The primary path, from the active side.
    #[doc(alias = "primary_path")]
    pub path: IbPathRecord,
    /// Whether an alternate path has come too. None is ever sent.
    pub has_alternate_path: bool,
    /// For the service.
    pub private_data: PrivateData<92>,
}

/// REP: accepts a [`Req`].
#[doc(alias = "ib_cm_rep_event_param")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rep {
    /// The passive side's node GUID.
    pub ca_guid: Guid,
    /// The passive side's QP.
    pub qp_param: QpParam,
    /// Whether that QP is an XRC target, whose number travels in the EECN field.
    pub is_xrc: bool,
    /// The PSN that the passive side's QP expects first.
    pub starting_psn: Psn,
    /// How long the passive side's card may take to acknowledge, coded as a timeout.
    #[doc(alias = "target_ack_delay")]
    pub ack_delay: u8,
    /// Whether the REQ's alternate path is turned down.
    #[doc(alias = "failover_accepted")]
    pub lacks_failover: bool,
    /// For the active side's consumer.
    pub private_data: PrivateData<196>,
}

/// The message that an MRA or a REJ responds to.
#[doc(alias = "cm_msg_response")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MsgResponse {
    /// The REQ.
    Req,
    /// The REP.
    Rep,
    /// Neither.
    Other,
}

/// The reason code of a REJ.
#[doc(alias = "ib_cm_rej_reason")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RejReason(pub u16);

impl RejReason {
    /// The sender is at a limit.
    pub const NO_RESOURCES: Self = Self(3);
    /// The sender has given up waiting.
    pub const TIMEOUT: Self = Self(4);
    /// Nobody listens for the service.
    pub const INVALID_SERVICE_ID: Self = Self(8);
    /// The sender does not know the transport service type.
    pub const INVALID_TRANSPORT_TYPE: Self = Self(9);
    /// The sender has a connection with that QP already.
    pub const STALE_CONN: Self = Self(10);
    /// The path does not end at the sender's port, or in one of its partitions.
    pub const INVALID_GID: Self = Self(12);
    /// The sender does not have the path's MTU.
    pub const INVALID_MTU: Self = Self(26);
    /// The consumer has its own reason.
    pub const CONSUMER_DEFINED: Self = Self(28);
    /// The sender lacks an [`Ece`] option.
    pub const VENDOR_OPTION_NOT_SUPPORTED: Self = Self(35);
}

/// REJ: refuses a message, or gives up.
#[doc(alias = "ib_cm_rej_event_param")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rej {
    /// The message that is rejected.
    pub responds_to: MsgResponse,
    /// Why it is rejected.
    pub reason: RejReason,
    /// The additional reject information of [`RejReason::TIMEOUT`]: the sender's node GUID, since
    /// the sender may not know the receiver's communication ID.
    #[doc(alias = "ari")]
    pub ca_guid: Guid,
    /// For the other end's consumer.
    pub private_data: PrivateData<148>,
}

/// SIDR_REQ: asks for the QP of a datagram service.
#[doc(alias = "ib_cm_sidr_req_event_param")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SidrReq {
    /// The service.
    pub service_id: u64,
    /// The partition in which the service is wanted.
    pub pkey: Pkey,
    /// For the service.
    pub private_data: PrivateData<216>,
}

/// SIDR_REP: answers a [`SidrReq`].
#[doc(alias = "ib_cm_sidr_rep_event_param")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SidrRep {
    /// The service.
    pub service_id: u64,
    /// The service's QP and Q_Key, or why there is none.
    pub result: Result<(Qpn, Qkey), SidrStatus>,
    /// For the consumer that has asked.
    pub private_data: PrivateData<136>,
}

/// The status of a [`SidrRep`] that reports failure. It is not 0.
#[doc(alias = "ib_cm_sidr_status")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SidrStatus(pub u8);

impl SidrStatus {
    /// Nobody listens for the service.
    pub const UNSUPPORTED: Self = Self(1);
    /// The service refuses.
    pub const REJECT: Self = Self(2);
}

impl Message {
    /// The reply of a CM that keeps no state for this message, and rejects it if it can.
    ///
    /// A DREQ gets its DREP, since its connection is gone.
    #[doc(alias("cm_issue_rej", "cm_issue_drep"))]
    pub fn stateless_reply(&self, reason: RejReason) -> Option<Self> {
        let reject = |responds_to| {
            Body::Rej(Rej {
                responds_to,
                reason,
                ca_guid: Guid(0),
                private_data: PrivateData::NONE,
            })
        };
        let body = match self.body {
            Body::Req(_) => reject(MsgResponse::Req),
            Body::Rep(_) => reject(MsgResponse::Rep),
            Body::Dreq(_) => Body::Drep,
            Body::Lap => Body::Apr(AprStatus::INVALID_COMM_ID),
            Body::SidrReq(SidrReq { service_id, .. }) => Body::SidrRep(SidrRep {
                service_id,
                result: Err(match reason {
                    RejReason::INVALID_SERVICE_ID => SidrStatus::UNSUPPORTED,
                    _ => SidrStatus::REJECT,
                }),
                private_data: PrivateData::NONE,
            }),
            _ => return None,
        };
        Some(Self {
            tid: self.tid,
            local_comm_id: self.remote_comm_id,
            remote_comm_id: self.local_comm_id,
            body,
        })
    }
}

/// How long to wait for an ACK from a card with `ack_delay`, over a path with `packet_lifetime`:
/// the power of two that is nearest to the round trip and the delay together.
#[doc(alias = "cm_ack_timeout")]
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
