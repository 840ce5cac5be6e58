// SPDX-License-Identifier: GPL-2.0

//! The messages as they are on the wire. The tables are those of IBTA volume 1, chapter 12.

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

/// A REP's "Failover Accepted" field, and its code for "not supported".
const FAILOVER_MASK: u8 = 3 << 1;
const NO_FAILOVER: u8 = 1 << 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct CmMad {
    header: Header,
    data: Data,
}

/// Table 106.
#[doc(alias = "cm_req_msg")]
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ReqLayout {
    local_comm_id: U32,
    vendor: U32,
    service_id: U64,
    ca_guid: U64,
    qkey: U64,
    qpn_and_responder_resources: U32,
    initiator_depth: U32,
    reserved: [u8; 3],
    remote_cm_timeout_transport_and_flow_control: u8,
    psn_local_cm_timeout_and_retry_count: U32,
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
    sl_and_subnet_local: u8,
    ack_timeout: u8,
    alternate_slid: U16,
    rest_of_alternate_path: [u8; 42],
    private_data: [u8; 92],
}

/// Table 110.
#[doc(alias = "cm_rep_msg")]
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RepLayout {
    local_comm_id: U32,
    remote_comm_id: U32,
    qkey: U32,
    qpn: U32,
    local_eecn: U32,
    psn: U32,
    responder_resources: u8,
    initiator_depth: u8,
    ack_delay_failover_and_flow_control: u8,
    rnr_retries_and_srq: u8,
    ca_guid: U64,
    private_data: [u8; 196],
}

/// Table 108. An MRA (table 107) has the same start, with its service timeout in place of
/// `reject_info_len`, and so has an APR (table 116), with its status there.
#[doc(alias("cm_rej_msg", "cm_mra_msg", "cm_apr_msg"))]
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RejLayout {
    local_comm_id: U32,
    remote_comm_id: U32,
    responds_to: u8,
    reject_info_len: u8,
    reason: U16,
    ca_guid: U64,
    rest_of_ari: [u8; 64],
    private_data: [u8; 148],
}

/// Table 112. With a zero `qpn` it is also an RTU or a DREP (tables 111 and 113).
#[doc(alias("cm_dreq_msg", "cm_rtu_msg", "cm_drep_msg"))]
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct DreqLayout {
    local_comm_id: U32,
    remote_comm_id: U32,
    qpn: U32,
    private_data: [u8; 220],
}

/// Table 119.
#[doc(alias = "cm_sidr_req_msg")]
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct SidrReqLayout {
    request_id: U32,
    pkey: U16,
    reserved: U16,
    service_id: U64,
    private_data: [u8; 216],
}

/// Table 120.
#[doc(alias = "cm_sidr_rep_msg")]
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct SidrRepLayout {
    request_id: U32,
    status: u8,
    reserved: [u8; 3],
    qpn: U32,
    service_id: U64,
    qkey: U32,
    additional_info: [u8; 72],
    private_data: [u8; 136],
}

/// The attribute ID of a CM MAD, which is the message's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttrId(u16);

impl AttrId {
    const REQ: Self = Self(0x10);
    const MRA: Self = Self(0x11);
    const REJ: Self = Self(0x12);
    const REP: Self = Self(0x13);
    const RTU: Self = Self(0x14);
    const DREQ: Self = Self(0x15);
    const DREP: Self = Self(0x16);
    const SIDR_REQ: Self = Self(0x17);
    const SIDR_REP: Self = Self(0x18);
    const LAP: Self = Self(0x19);
    const APR: Self = Self(0x1a);

    /// The specification's names for all types, in the order of their attribute IDs.
    pub const NAMES: [&str; 11] = [
        "req", "mra", "rej", "rep", "rtu", "dreq", "drep", "sidr_req", "sidr_rep", "lap", "apr",
    ];

    /// The attribute ID of `mad`.
    pub fn of(mad: &Mad) -> Self {
        Self(Header::of(mad).attribute.get())
    }

    /// The index in [`Self::NAMES`], which is past the end for an unknown attribute.
    pub fn index(self) -> usize {
        self.0
            .checked_sub(Self::REQ.0)
            .map_or(usize::MAX, usize::from)
    }
}

/// Why a MAD is no [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    /// The attribute ID is none of the CM's.
    UnknownAttrId,
    /// A REQ has a field with an impossible value.
    InvalidReq(RejReason),
}

impl ParseError {
    /// The REJ for `mad`, which has this error, if one is due.
    pub fn stateless_reply(self, mad: &Mad) -> Option<Message> {
        let Self::InvalidReq(reason) = self else {
            return None;
        };
        let CmMad { header, data } = transmute!(*mad);
        let DreqLayout { local_comm_id, .. } = transmute!(data);

        Some(Message {
            tid: header.tid.get(),
            local_comm_id: 0,
            remote_comm_id: local_comm_id.get(),
            body: Body::Rej(Rej {
                responds_to: MsgResponse::Req,
                reason,
                ca_guid: Guid(0),
                private_data: PrivateData::NONE,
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

impl MsgResponse {
    fn from_byte(byte: u8) -> Self {
        match byte >> 6 {
            0 => Self::Req,
            1 => Self::Rep,
            _ => Self::Other,
        }
    }

    fn to_byte(self) -> u8 {
        (self as u8) << 6
    }
}

impl TransportType {
    /// The transport service type, and the extended transport type.
    fn codes(self) -> (u8, u8) {
        match self {
            Self::Rc => (0, 0),
            Self::Uc => (1, 0),
            Self::Xrc => (3, 1),
        }
    }
}

impl ReqLayout {
    #[doc(alias = "cm_format_req")]
    fn new(local_comm_id: U32, req: &Req) -> Self {
        let Req {
            qp_param,
            cm_timeouts,
            path,
            ..
        } = req;
        let (transport, extension) = req.transport.codes();
        let is_subnet_local = path.hop_limit <= 1;
        // The LIDs of one subnet mean nothing in another.
        let lid = |lid: Lid| {
            U16::new(
                if is_subnet_local {
                    lid
                } else {
                    Lid::PERMISSIVE
                }
                .0,
            )
        };
        Self {
            local_comm_id,
            vendor: (qp_param.ece.vendor_id & VENDOR_MASK).into(),
            service_id: req.service_id.into(),
            ca_guid: req.ca_guid.0.into(),
            qpn_and_responder_resources: pack(qp_param.qpn.get(), qp_param.responder_resources),
            initiator_depth: pack(0, qp_param.initiator_depth),
            remote_cm_timeout_transport_and_flow_control: (cm_timeouts.remote_cm_response << 3)
                | (transport << 1)
                | u8::from(qp_param.flow_control),
            psn_local_cm_timeout_and_retry_count: pack(
                req.starting_psn.get(),
                (cm_timeouts.local_cm_response << 3) | req.retry_count.get(),
            ),
            pkey: path.pkey.0.into(),
            mtu_and_rnr_retries: (path.mtu.code() << 4) | qp_param.rnr_retry_count.get(),
            cm_retries_srq_and_extension: (cm_timeouts.max_cm_retries << 4)
                | (u8::from(qp_param.srq) << 3)
                | extension,
            slid: lid(path.slid),
            dlid: lid(path.dlid),
            sgid: path.sgid.0,
            dgid: path.dgid.0,
            flow_label_and_rate: pack(path.flow_label.get() << 4, path.rate.code()),
            traffic_class: path.traffic_class,
            hop_limit: path.hop_limit,
            sl_and_subnet_local: (path.sl.get() << 4) | (u8::from(is_subnet_local) << 3),
            ack_timeout: req.ack_timeout.get() << 3,
            private_data: req.private_data.0,
            ..Self::new_zeroed()
        }
    }

    fn read(&self, attr_mod: u32) -> Result<Req, RejReason> {
        let timeout_and_transport = self.remote_cm_timeout_transport_and_flow_control;
        let cm_retries_and_srq = self.cm_retries_srq_and_extension;
        let (starting_psn, timeout_and_retry_count) =
            unpack(self.psn_local_cm_timeout_and_retry_count);
        let (flow_label, rate) = unpack(self.flow_label_and_rate);
        let ack_timeout = AckTimeout::from_low_bits(self.ack_timeout >> 3);
        Ok(Req {
            service_id: self.service_id.get(),
            ca_guid: Guid(self.ca_guid.get()),
            transport: match ((timeout_and_transport >> 1) & 3, cm_retries_and_srq & 7) {
                (0, _) => TransportType::Rc,
                (1, _) => TransportType::Uc,
                (3, 1) => TransportType::Xrc,
                _ => return Err(RejReason::INVALID_TRANSPORT_TYPE),
            },
            qp_param: QpParam {
                qpn: qpn_in(self.qpn_and_responder_resources),
                responder_resources: unpack(self.qpn_and_responder_resources).1,
                initiator_depth: unpack(self.initiator_depth).1,
                flow_control: timeout_and_transport & 1 != 0,
                rnr_retry_count: Retries::from_low_bits(self.mtu_and_rnr_retries),
                srq: cm_retries_and_srq & 8 != 0,
                ece: Ece {
                    vendor_id: self.vendor.get() & VENDOR_MASK,
                    attr_mod,
                },
            },
            starting_psn: Psn::from_low_bits(starting_psn),
            retry_count: Retries::from_low_bits(timeout_and_retry_count),
            ack_timeout,
            cm_timeouts: CmTimeouts {
                remote_cm_response: timeout_and_transport >> 3,
                local_cm_response: timeout_and_retry_count >> 3,
                max_cm_retries: cm_retries_and_srq >> 4,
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
                sl: ServiceLevel::from_low_bits(self.sl_and_subnet_local >> 4),
                mtu: Mtu::from_code(self.mtu_and_rnr_retries >> 4).ok_or(RejReason::INVALID_MTU)?,
                rate: Rate::from_code(rate & 0x3f).unwrap_or(Rate::PORT),
                packet_lifetime: ack_timeout.get().saturating_sub(1),
            },
            has_alternate_path: self.alternate_slid.get() != 0,
            private_data: PrivateData(self.private_data),
        })
    }
}

impl RepLayout {
    #[doc(alias = "cm_format_rep")]
    fn new(local_comm_id: U32, remote_comm_id: U32, rep: &Rep) -> Self {
        let qp_param = &rep.qp_param;
        let qpn = qp_param.qpn.get();
        let (qpn, local_eecn) = if rep.is_xrc { (0, qpn) } else { (qpn, 0) };
        // The vendor's number is spread over three bytes that were once reserved.
        let [_, high, middle, low] = qp_param.ece.vendor_id.to_be_bytes();
        let failover = if rep.lacks_failover { NO_FAILOVER } else { 0 };
        Self {
            local_comm_id,
            remote_comm_id,
            qkey: U32::ZERO,
            qpn: pack(qpn, high),
            local_eecn: pack(local_eecn, middle),
            psn: pack(rep.starting_psn.get(), low),
            responder_resources: qp_param.responder_resources,
            initiator_depth: qp_param.initiator_depth,
            ack_delay_failover_and_flow_control: (rep.ack_delay << 3)
                | failover
                | u8::from(qp_param.flow_control),
            rnr_retries_and_srq: (qp_param.rnr_retry_count.get() << 5)
                | (u8::from(qp_param.srq) << 4),
            ca_guid: rep.ca_guid.0.into(),
            private_data: rep.private_data.0,
        }
    }

    fn read(&self, attr_mod: u32) -> Rep {
        let vendor_id = [U32::ZERO, self.qpn, self.local_eecn, self.psn].map(|word| unpack(word).1);
        let is_xrc = qpn_in(self.qpn).get() == 0 && qpn_in(self.local_eecn).get() != 0;
        Rep {
            ca_guid: Guid(self.ca_guid.get()),
            qp_param: QpParam {
                qpn: qpn_in(if is_xrc { self.local_eecn } else { self.qpn }),
                responder_resources: self.responder_resources,
                initiator_depth: self.initiator_depth,
                flow_control: self.ack_delay_failover_and_flow_control & 1 != 0,
                rnr_retry_count: Retries::from_low_bits(self.rnr_retries_and_srq >> 5),
                srq: self.rnr_retries_and_srq & 0x10 != 0,
                ece: Ece {
                    vendor_id: u32::from_be_bytes(vendor_id),
                    attr_mod,
                },
            },
            is_xrc,
            starting_psn: Psn::from_low_bits(unpack(self.psn).0),
            ack_delay: self.ack_delay_failover_and_flow_control >> 3,
            lacks_failover: self.ack_delay_failover_and_flow_control & FAILOVER_MASK != 0,
            private_data: PrivateData(self.private_data),
        }
    }
}

impl Message {
    /// Reads a MAD of the CM class.
    pub fn parse(mad: &Mad) -> Result<Self, ParseError> {
        let CmMad { header, data } = transmute!(*mad);
        let start: RejLayout = transmute!(data);
        let mut local_comm_id = start.local_comm_id.get();
        let mut remote_comm_id = start.remote_comm_id.get();
        let attr_mod = header.modifier.get();
        let body = match AttrId::of(mad) {
            AttrId::REQ => {
                let layout: ReqLayout = transmute!(data);
                remote_comm_id = 0;
                Body::Req(layout.read(attr_mod).map_err(ParseError::InvalidReq)?)
            }
            AttrId::MRA => Body::Mra(
                MsgResponse::from_byte(start.responds_to),
                start.reject_info_len >> 3,
            ),
            AttrId::REJ => Body::Rej(Rej {
                responds_to: MsgResponse::from_byte(start.responds_to),
                reason: RejReason(start.reason.get()),
                ca_guid: Guid(start.ca_guid.get()),
                private_data: PrivateData(start.private_data),
            }),
            AttrId::REP => Body::Rep(RepLayout::read(&transmute!(data), attr_mod)),
            AttrId::RTU => Body::Rtu,
            AttrId::DREQ => {
                let DreqLayout { qpn, .. } = transmute!(data);
                Body::Dreq(qpn_in(qpn))
            }
            AttrId::DREP => Body::Drep,
            AttrId::SIDR_REQ => {
                let layout: SidrReqLayout = transmute!(data);
                remote_comm_id = 0;
                Body::SidrReq(SidrReq {
                    service_id: layout.service_id.get(),
                    pkey: Pkey(layout.pkey.get()),
                    private_data: PrivateData(layout.private_data),
                })
            }
            AttrId::SIDR_REP => {
                let layout: SidrRepLayout = transmute!(data);
                local_comm_id = 0;
                remote_comm_id = layout.request_id.get();
                Body::SidrRep(SidrRep {
                    service_id: layout.service_id.get(),
                    result: match layout.status {
                        0 => Ok((qpn_in(layout.qpn), Qkey(layout.qkey.get()))),
                        status => Err(SidrStatus(status)),
                    },
                    private_data: PrivateData(layout.private_data),
                })
            }
            AttrId::LAP => Body::Lap,
            AttrId::APR => Body::Apr(AprStatus(start.reject_info_len)),
            _ => return Err(ParseError::UnknownAttrId),
        };
        Ok(Self {
            tid: header.tid.get(),
            local_comm_id,
            remote_comm_id,
            body,
        })
    }

    /// The MAD that carries the message.
    pub fn to_mad(&self) -> Mad {
        let local_comm_id = U32::new(self.local_comm_id);
        let remote_comm_id = U32::new(self.remote_comm_id);
        let dreq_layout = |qpn: Qpn| -> Data {
            transmute!(DreqLayout {
                local_comm_id,
                remote_comm_id,
                qpn: pack(qpn.get(), 0),
                private_data: [0; 220]
            })
        };
        let rej_layout = |responds_to: MsgResponse, reject_info_len| RejLayout {
            local_comm_id,
            remote_comm_id,
            responds_to: responds_to.to_byte(),
            reject_info_len,
            ..RejLayout::new_zeroed()
        };
        let (attr_id, data): (_, Data) = match &self.body {
            Body::Req(it) => (AttrId::REQ, transmute!(ReqLayout::new(local_comm_id, it))),
            Body::Mra(responds_to, service_timeout) => (
                AttrId::MRA,
                transmute!(rej_layout(*responds_to, service_timeout << 3)),
            ),
            Body::Rej(it) => {
                let reject_info_len = if it.ca_guid.0 == 0 {
                    0
                } else {
                    size_of::<Guid>() as u8
                };
                let layout = RejLayout {
                    reason: it.reason.0.into(),
                    ca_guid: it.ca_guid.0.into(),
                    private_data: it.private_data.0,
                    ..rej_layout(it.responds_to, reject_info_len << 1)
                };
                (AttrId::REJ, transmute!(layout))
            }
            Body::Rep(it) => (
                AttrId::REP,
                transmute!(RepLayout::new(local_comm_id, remote_comm_id, it)),
            ),
            Body::Rtu => (AttrId::RTU, dreq_layout(Qpn::default())),
            Body::Dreq(qpn) => (AttrId::DREQ, dreq_layout(*qpn)),
            Body::Drep => (AttrId::DREP, dreq_layout(Qpn::default())),
            Body::SidrReq(it) => {
                let layout = SidrReqLayout {
                    request_id: local_comm_id,
                    pkey: it.pkey.0.into(),
                    reserved: U16::ZERO,
                    service_id: it.service_id.into(),
                    private_data: it.private_data.0,
                };
                (AttrId::SIDR_REQ, transmute!(layout))
            }
            Body::SidrRep(it) => {
                let (qpn, qkey) = it.result.unwrap_or_default();
                let layout = SidrRepLayout {
                    request_id: remote_comm_id,
                    status: it.result.err().map_or(0, |status| status.0),
                    qpn: pack(qpn.get(), 0),
                    service_id: it.service_id.into(),
                    qkey: qkey.0.into(),
                    private_data: it.private_data.0,
                    ..SidrRepLayout::new_zeroed()
                };
                (AttrId::SIDR_REP, transmute!(layout))
            }
            Body::Lap => (AttrId::LAP, dreq_layout(Qpn::default())),
            Body::Apr(status) => {
                let layout = RejLayout {
                    local_comm_id,
                    remote_comm_id,
                    reject_info_len: status.0,
                    ..RejLayout::new_zeroed()
                };
                (AttrId::APR, transmute!(layout))
            }
        };
        let mut header = Header::new(Class::CM, CLASS_VERSION, Method::SEND, attr_id.0);
        header.tid.set(self.tid);
        if let Body::Req(Req { qp_param, .. }) | Body::Rep(Rep { qp_param, .. }) = &self.body {
            header.modifier.set(qp_param.ece.attr_mod);
        }
        transmute!(CmMad { header, data })
    }
}
