// SPDX-License-Identifier: GPL-2.0

//! The messages as they are on the wire.

use super::*;
use crate::{
    mad::{Class, Header, Mad, Method, HEADER_LEN, MAD_LEN},
    FlowLabel, Gid, Lid, Mtu, Rate, ServiceLevel,
};
use zerocopy::{
    byteorder::big_endian::{U16, U32, U64},
    transmute, FromZeros as _,
};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

type Data = [u8; MAD_LEN - HEADER_LEN];

const VENDOR_MASK: u32 = 0x00ff_ffff;

/// A reply's "Failover Accepted" field, and its code for "not supported".
const FAILOVER_MASK: u8 = 3 << 1;
const NO_FAILOVER: u8 = 1 << 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Datagram {
    header: Header,
    data: Data,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RequestLayout {
    sender: U32,
    vendor: U32,
    service_id: U64,
    adapter: U64,
    qkey: U64,
    qpn_and_peer_reads: U32,
    max_reads: U32,
    reserved: [u8; 3],
    patience_transport_and_flow_control: u8,
    psn_patience_and_retries: U32,
    pkey: U16,
    mtu_and_rnr_retries: u8,
    cm_retries_srq_and_extension: u8,
    slid: U16,
    dlid: U16,
    sgid: [u8; 16],
    dgid: [u8; 16],
    flow_label_and_rate: U32,
    traffic_class: u8,
    hop_limit: u8,
    sl_and_locality: u8,
    ack_timeout: u8,
    alternate_slid: U16,
    rest_of_alternate_path: [u8; 42],
    private: [u8; 92],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ReplyLayout {
    sender: U32,
    receiver: U32,
    qkey: U32,
    qpn: U32,
    xrc_qpn: U32,
    psn: U32,
    max_peer_reads: u8,
    max_reads: u8,
    ack_delay_failover_and_flow_control: u8,
    rnr_retries_and_srq: u8,
    adapter: U64,
    private: [u8; 196],
}

/// A receipt has the same start, with a code of time in place of the length, and so has a path
/// response, with its status there.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RejectLayout {
    sender: U32,
    receiver: U32,
    topic: u8,
    details_len: u8,
    reason: U16,
    adapter: U64,
    more_details: [u8; 64],
    private: [u8; 148],
}

/// Of the messages that say no more than this.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct BriefLayout {
    sender: U32,
    receiver: U32,
    qpn: U32,
    private: [u8; 220],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct LookupLayout {
    sender: U32,
    pkey: U16,
    reserved: U16,
    service_id: U64,
    private: [u8; 216],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct AnswerLayout {
    receiver: U32,
    status: u8,
    reserved: [u8; 3],
    qpn: U32,
    service_id: U64,
    qkey: U32,
    details: [u8; 72],
    private: [u8; 136],
}

/// The attribute of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(u16);

impl Kind {
    const REQUEST: Self = Self(0x10);
    const RECEIPT: Self = Self(0x11);
    const REJECT: Self = Self(0x12);
    const REPLY: Self = Self(0x13);
    const READY: Self = Self(0x14);
    const DISCONNECT: Self = Self(0x15);
    const DISCONNECTED: Self = Self(0x16);
    const LOOKUP: Self = Self(0x17);
    const ANSWER: Self = Self(0x18);
    const LOAD_PATH: Self = Self(0x19);
    const PATH_RESPONSE: Self = Self(0x1a);

    /// The specification's names for all kinds, in the order of their attributes.
    pub const NAMES: [&str; 11] = [
        "req", "mra", "rej", "rep", "rtu", "dreq", "drep", "sidr_req", "sidr_rep", "lap", "apr",
    ];

    /// That of `mad`.
    pub fn of(mad: &Mad) -> Self {
        Self(Header::of(mad).attribute.get())
    }

    /// Its place in [`Self::NAMES`], which is past the end for an unknown kind.
    pub fn index(self) -> usize {
        self.0.wrapping_sub(Self::REQUEST.0).into()
    }
}

/// Why a datagram is no [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It is of an unknown kind.
    Unknown,
    /// It is a request for what cannot be.
    Impossible(Reason),
}

impl Fault {
    /// The answer to `mad`, which has this fault.
    pub fn rebuff(self, mad: &Mad) -> Option<Message> {
        let (Self::Impossible(reason), Datagram { header, data }) = (self, transmute!(*mad)) else {
            return None;
        };
        let BriefLayout { sender, .. } = transmute!(data);
        let (topic, adapter, private) = (Topic::Request, Guid(0), Private::NONE);
        Some(Message {
            tid: header.tid.get(),
            sender: 0,
            receiver: sender.get(),
            body: Body::Reject(Rejection {
                topic,
                reason,
                adapter,
                private,
            }),
        })
    }
}

/// A word of a 24-bit number and a byte.
fn pack(high: u32, low: u8) -> U32 {
    U32::new((high << 8) | u32::from(low))
}

fn unpack(word: U32) -> (u32, u8) {
    (word.get() >> 8, word.get() as u8)
}

fn qpn_in(word: U32) -> Qpn {
    Qpn::from_low_bits(unpack(word).0)
}

impl Topic {
    fn from_byte(byte: u8) -> Self {
        match byte >> 6 {
            0 => Self::Request,
            1 => Self::Reply,
            _ => Self::Other,
        }
    }

    fn to_byte(self) -> u8 {
        (self as u8) << 6
    }
}

impl Transport {
    /// Its code, and the extension of that.
    fn codes(self) -> (u8, u8) {
        match self {
            Self::Reliable => (0, 0),
            Self::Unreliable => (1, 0),
            Self::Xrc => (3, 1),
        }
    }
}

impl RequestLayout {
    fn new(sender: U32, request: &Request) -> Self {
        let Request {
            offer,
            patience,
            path,
            ..
        } = request;
        let ((transport, extension), is_local) = (request.transport.codes(), path.hop_limit <= 1);
        // The LIDs of one subnet mean nothing in another.
        let lid = |lid: Lid| U16::new(if is_local { lid } else { Lid::PERMISSIVE }.0);
        Self {
            sender,
            vendor: (offer.ece.vendor_id & VENDOR_MASK).into(),
            service_id: request.service_id.into(),
            adapter: request.adapter.0.into(),
            qpn_and_peer_reads: pack(offer.qpn.get(), offer.max_peer_reads),
            max_reads: pack(0, offer.max_reads),
            patience_transport_and_flow_control: (patience.requester << 3)
                | (transport << 1)
                | u8::from(offer.has_flow_control),
            psn_patience_and_retries: pack(
                request.first_psn.get(),
                (patience.responder << 3) | request.retries.get(),
            ),
            pkey: path.pkey.0.into(),
            mtu_and_rnr_retries: (path.mtu.code() << 4) | offer.rnr_retries.get(),
            cm_retries_srq_and_extension: (patience.retries << 4)
                | (u8::from(offer.has_srq) << 3)
                | extension,
            slid: lid(path.slid),
            dlid: lid(path.dlid),
            sgid: path.sgid.0,
            dgid: path.dgid.0,
            flow_label_and_rate: pack(path.flow_label.get() << 4, path.rate.code()),
            traffic_class: path.traffic_class,
            hop_limit: path.hop_limit,
            sl_and_locality: (path.sl.get() << 4) | (u8::from(is_local) << 3),
            ack_timeout: request.ack_timeout.get() << 3,
            private: request.private.0,
            ..Self::new_zeroed()
        }
    }

    fn read(&self, attr_mod: u32) -> Result<Request, Reason> {
        let (first, last) = (
            self.patience_transport_and_flow_control,
            self.cm_retries_srq_and_extension,
        );
        let (first_psn, second) = unpack(self.psn_patience_and_retries);
        let (flow_label, rate) = unpack(self.flow_label_and_rate);
        let ack_timeout = AckTimeout::from_low_bits(self.ack_timeout >> 3);
        Ok(Request {
            service_id: self.service_id.get(),
            adapter: Guid(self.adapter.get()),
            transport: match ((first >> 1) & 3, last & 7) {
                (0, _) => Transport::Reliable,
                (1, _) => Transport::Unreliable,
                (3, 1) => Transport::Xrc,
                _ => return Err(Reason::BAD_TRANSPORT),
            },
            offer: Offer {
                qpn: qpn_in(self.qpn_and_peer_reads),
                max_peer_reads: unpack(self.qpn_and_peer_reads).1,
                max_reads: unpack(self.max_reads).1,
                has_flow_control: first & 1 != 0,
                rnr_retries: Retries::from_low_bits(self.mtu_and_rnr_retries),
                has_srq: last & 8 != 0,
                ece: Ece {
                    vendor_id: self.vendor.get() & VENDOR_MASK,
                    attr_mod,
                },
            },
            first_psn: Psn::from_low_bits(first_psn),
            retries: Retries::from_low_bits(second),
            ack_timeout,
            patience: Patience {
                requester: first >> 3,
                responder: second >> 3,
                retries: last >> 4,
            },
            path: IbPathRecord {
                dgid: Gid(self.dgid),
                sgid: Gid(self.sgid),
                dlid: Lid(self.dlid.get()),
                slid: Lid(self.slid.get()),
                flow_label: FlowLabel::from_low_bits(flow_label >> 4),
                hop_limit: self.hop_limit,
                traffic_class: self.traffic_class,
                reversible: true,
                pkey: Pkey(self.pkey.get()),
                sl: ServiceLevel::from_low_bits(self.sl_and_locality >> 4),
                mtu: Mtu::from_code(self.mtu_and_rnr_retries >> 4).ok_or(Reason::BAD_MTU)?,
                rate: Rate::from_code(rate & 0x3f).unwrap_or(Rate::PORT),
                packet_lifetime: ack_timeout.get().saturating_sub(1),
            },
            has_alternate_path: self.alternate_slid.get() != 0,
            private: Private(self.private),
        })
    }
}

impl ReplyLayout {
    fn new(sender: U32, receiver: U32, reply: &Reply) -> Self {
        let (offer, qpn) = (&reply.offer, reply.offer.qpn.get());
        let (qpn, xrc_qpn) = if reply.is_xrc { (0, qpn) } else { (qpn, 0) };
        // The vendor's number is spread over three bytes that were once reserved.
        let [_, high, middle, low] = offer.ece.vendor_id.to_be_bytes();
        let failover = if reply.lacks_failover { NO_FAILOVER } else { 0 };
        Self {
            sender,
            receiver,
            qkey: U32::ZERO,
            qpn: pack(qpn, high),
            xrc_qpn: pack(xrc_qpn, middle),
            psn: pack(reply.first_psn.get(), low),
            max_peer_reads: offer.max_peer_reads,
            max_reads: offer.max_reads,
            ack_delay_failover_and_flow_control: (reply.ack_delay << 3)
                | failover
                | u8::from(offer.has_flow_control),
            rnr_retries_and_srq: (offer.rnr_retries.get() << 5) | (u8::from(offer.has_srq) << 4),
            adapter: reply.adapter.0.into(),
            private: reply.private.0,
        }
    }

    fn read(&self, attr_mod: u32) -> Reply {
        let vendor_id = [U32::ZERO, self.qpn, self.xrc_qpn, self.psn].map(|word| unpack(word).1);
        let is_xrc = qpn_in(self.qpn).get() == 0 && qpn_in(self.xrc_qpn).get() != 0;
        Reply {
            adapter: Guid(self.adapter.get()),
            offer: Offer {
                qpn: qpn_in(if is_xrc { self.xrc_qpn } else { self.qpn }),
                max_peer_reads: self.max_peer_reads,
                max_reads: self.max_reads,
                has_flow_control: self.ack_delay_failover_and_flow_control & 1 != 0,
                rnr_retries: Retries::from_low_bits(self.rnr_retries_and_srq >> 5),
                has_srq: self.rnr_retries_and_srq & 0x10 != 0,
                ece: Ece {
                    vendor_id: u32::from_be_bytes(vendor_id),
                    attr_mod,
                },
            },
            is_xrc,
            first_psn: Psn::from_low_bits(unpack(self.psn).0),
            ack_delay: self.ack_delay_failover_and_flow_control >> 3,
            lacks_failover: self.ack_delay_failover_and_flow_control & FAILOVER_MASK != 0,
            private: Private(self.private),
        }
    }
}

impl Message {
    /// Reads a datagram of the class.
    pub fn parse(mad: &Mad) -> Result<Self, Fault> {
        let Datagram { header, data } = transmute!(*mad);
        let start: RejectLayout = transmute!(data);
        let (mut sender, mut receiver) = (start.sender.get(), start.receiver.get());
        let attr_mod = header.modifier.get();
        let body = match Kind::of(mad) {
            Kind::REQUEST => {
                let layout: RequestLayout = transmute!(data);
                receiver = 0;
                Body::Request(layout.read(attr_mod).map_err(Fault::Impossible)?)
            }
            Kind::RECEIPT => Body::Receipt(Topic::from_byte(start.topic), start.details_len >> 3),
            Kind::REJECT => Body::Reject(Rejection {
                topic: Topic::from_byte(start.topic),
                reason: Reason(start.reason.get()),
                adapter: Guid(start.adapter.get()),
                private: Private(start.private),
            }),
            Kind::REPLY => Body::Reply(ReplyLayout::read(&transmute!(data), attr_mod)),
            Kind::READY => Body::Ready,
            Kind::DISCONNECT => {
                let BriefLayout { qpn, .. } = transmute!(data);
                Body::Disconnect(qpn_in(qpn))
            }
            Kind::DISCONNECTED => Body::Disconnected,
            Kind::LOOKUP => {
                let layout: LookupLayout = transmute!(data);
                receiver = 0;
                Body::Lookup(Lookup {
                    service_id: layout.service_id.get(),
                    pkey: Pkey(layout.pkey.get()),
                    private: Private(layout.private),
                })
            }
            Kind::ANSWER => {
                let layout: AnswerLayout = transmute!(data);
                (sender, receiver) = (0, layout.receiver.get());
                Body::Answer(Answer {
                    service_id: layout.service_id.get(),
                    place: match layout.status {
                        0 => Ok((qpn_in(layout.qpn), Qkey(layout.qkey.get()))),
                        status => Err(Denial(status)),
                    },
                    private: Private(layout.private),
                })
            }
            Kind::LOAD_PATH => Body::LoadPath,
            Kind::PATH_RESPONSE => Body::PathResponse(PathStatus(start.details_len)),
            _ => return Err(Fault::Unknown),
        };
        Ok(Self {
            tid: header.tid.get(),
            sender,
            receiver,
            body,
        })
    }

    /// The datagram that carries it.
    pub fn to_mad(&self) -> Mad {
        let (sender, receiver) = (U32::new(self.sender), U32::new(self.receiver));
        let brief = |qpn: Qpn| -> Data {
            transmute!(BriefLayout {
                sender,
                receiver,
                qpn: pack(qpn.get(), 0),
                private: [0; 220]
            })
        };
        let about = |topic: Topic, details_len| RejectLayout {
            sender,
            receiver,
            topic: topic.to_byte(),
            details_len,
            ..RejectLayout::new_zeroed()
        };
        let (kind, data): (_, Data) = match &self.body {
            Body::Request(it) => (Kind::REQUEST, transmute!(RequestLayout::new(sender, it))),
            Body::Receipt(topic, time) => (Kind::RECEIPT, transmute!(about(*topic, time << 3))),
            Body::Reject(it) => {
                let details_len = if it.adapter.0 == 0 {
                    0
                } else {
                    size_of::<Guid>() as u8
                };
                let layout = RejectLayout {
                    reason: it.reason.0.into(),
                    adapter: it.adapter.0.into(),
                    private: it.private.0,
                    ..about(it.topic, details_len << 1)
                };
                (Kind::REJECT, transmute!(layout))
            }
            Body::Reply(it) => (
                Kind::REPLY,
                transmute!(ReplyLayout::new(sender, receiver, it)),
            ),
            Body::Ready => (Kind::READY, brief(Qpn::default())),
            Body::Disconnect(qpn) => (Kind::DISCONNECT, brief(*qpn)),
            Body::Disconnected => (Kind::DISCONNECTED, brief(Qpn::default())),
            Body::Lookup(it) => {
                let layout = LookupLayout {
                    sender,
                    pkey: it.pkey.0.into(),
                    reserved: U16::ZERO,
                    service_id: it.service_id.into(),
                    private: it.private.0,
                };
                (Kind::LOOKUP, transmute!(layout))
            }
            Body::Answer(it) => {
                let (qpn, qkey) = it.place.unwrap_or_default();
                let layout = AnswerLayout {
                    receiver,
                    status: it.place.err().map_or(0, |denial| denial.0),
                    qpn: pack(qpn.get(), 0),
                    service_id: it.service_id.into(),
                    qkey: qkey.0.into(),
                    private: it.private.0,
                    ..AnswerLayout::new_zeroed()
                };
                (Kind::ANSWER, transmute!(layout))
            }
            Body::LoadPath => (Kind::LOAD_PATH, brief(Qpn::default())),
            Body::PathResponse(status) => {
                let layout = RejectLayout {
                    sender,
                    receiver,
                    details_len: status.0,
                    ..RejectLayout::new_zeroed()
                };
                (Kind::PATH_RESPONSE, transmute!(layout))
            }
        };
        let mut header = Header::new(Class::CM, CLASS_VERSION, Method::SEND, kind.0);
        header.tid.set(self.tid);
        if let Body::Request(Request { offer, .. }) | Body::Reply(Reply { offer, .. }) = &self.body
        {
            header.modifier.set(offer.ece.attr_mod);
        }
        transmute!(Datagram { header, data })
    }
}
