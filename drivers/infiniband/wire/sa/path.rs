// SPDX-License-Identifier: GPL-2.0

//! PathRecord: how one port reaches another.

use super::{request, response_record, SaError, WithSelector, DATA_LEN};
use crate::{
    mad::{Mad, Method},
    FlowLabel, Gid, Lid, Mtu, Pkey, Rate, ServiceLevel,
};
use zerocopy::{
    byteorder::big_endian::{U16, U32, U64},
    transmute, transmute_ref, FromZeros as _,
};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes, KnownLayout};

const ATTRIBUTE: u16 = 0x35;

const SERVICE_ID: u64 = 0b11;
const DGID: u64 = 1 << 2;
const SGID: u64 = 1 << 3;
const TRAFFIC_CLASS: u64 = 1 << 10;
const REVERSIBLE: u64 = 1 << 11;
const PATH_COUNT: u64 = 1 << 12;
const PKEY: u64 = 1 << 13;
const QOS_CLASS: u64 = 1 << 14;

/// The size of a record.
pub const PATH_RECORD_LEN: usize = 64;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Layout {
    service_id: U64,
    dgid: [u8; 16],
    sgid: [u8; 16],
    dlid: U16,
    slid: U16,
    flow_label_and_hop_limit: U32,
    traffic_class: u8,
    reversible_and_path_count: u8,
    pkey: U16,
    qos_class_and_sl: U16,
    mtu: WithSelector,
    rate: WithSelector,
    packet_lifetime: WithSelector,
    rest: [u8; PATH_RECORD_LEN - 57],
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Padded {
    record: Layout,
    rest: [u8; DATA_LEN - PATH_RECORD_LEN],
}

/// What a subnet manager's policy chooses a path's quality of service by.
#[derive(Clone, Copy, Debug)]
pub enum Qos {
    /// The traffic class of its packets.
    TrafficClass(u8),
    /// A class of the policy's own.
    QosClass(u8),
}

/// Asks for one path between two ports.
#[derive(Clone, Copy, Debug)]
pub struct PathRequest {
    /// The source port.
    pub sgid: Gid,
    /// The destination port.
    pub dgid: Gid,
    /// The path's partition.
    pub pkey: Pkey,
    /// The quality of service that is wanted.
    pub qos: Qos,
    /// The service ID, if the path is for a connection. The path must then be reversible.
    pub service_id: Option<u64>,
}

impl PathRequest {
    /// The Get that asks for the path.
    pub fn to_mad(&self) -> Mad {
        let mut record = Layout {
            dgid: self.dgid.0,
            sgid: self.sgid.0,
            reversible_and_path_count: 1,
            pkey: U16::new(self.pkey.0),
            ..Layout::new_zeroed()
        };
        let mut comp_mask = DGID | SGID | PATH_COUNT | PKEY;
        match self.qos {
            Qos::TrafficClass(class) => {
                record.traffic_class = class;
                comp_mask |= TRAFFIC_CLASS;
            }
            Qos::QosClass(class) => {
                record.qos_class_and_sl.set(u16::from(class) << 4);
                comp_mask |= QOS_CLASS;
            }
        }
        if let Some(service_id) = self.service_id {
            record.service_id.set(service_id);
            record.reversible_and_path_count |= 0x80;
            comp_mask |= SERVICE_ID | REVERSIBLE;
        }
        let data = Padded {
            record,
            ..Padded::new_zeroed()
        };
        request(Method::GET, ATTRIBUTE, comp_mask, transmute!(data))
    }
}

/// A path over InfiniBand links.
#[doc(alias = "sa_path_rec")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IbPathRecord {
    /// The destination port.
    pub dgid: Gid,
    /// The source port.
    pub sgid: Gid,
    /// The destination, or the router towards it.
    pub dlid: Lid,
    /// Which of the source's LIDs to send from.
    pub slid: Lid,
    /// The flow label of the path's packets.
    pub flow_label: FlowLabel,
    /// Above 0 if packets need a GRH, and above 1 if the path leaves the subnet.
    pub hop_limit: u8,
    /// The traffic class of the path's packets.
    pub traffic_class: u8,
    /// Whether the path also works backwards.
    pub reversible: bool,
    /// The path's partition.
    pub pkey: Pkey,
    /// The service level of the path's packets.
    pub sl: ServiceLevel,
    /// The smallest MTU along the path.
    pub mtu: Mtu,
    /// The lowest rate along the path.
    pub rate: Rate,
    /// A packet crosses the path within 4.096 µs times two to this power.
    #[doc(alias = "packet_life_time")]
    pub packet_lifetime: u8,
}

impl IbPathRecord {
    /// Reads the response to a [`PathRequest`].
    pub fn from_response(mad: &Mad) -> Result<Self, SaError> {
        let Padded { record, .. } = transmute_ref!(response_record(mad, ATTRIBUTE)?);
        Self::from_bytes(transmute_ref!(record))
    }

    /// The same path from its other end.
    pub fn reversed(&self) -> Self {
        Self {
            dgid: self.sgid,
            sgid: self.dgid,
            dlid: self.slid,
            slid: self.dlid,
            ..*self
        }
    }

    /// Writes the path as a record for `service_id`.
    #[doc(alias = "ib_sa_pack_path")]
    pub fn to_bytes(&self, service_id: u64) -> [u8; PATH_RECORD_LEN] {
        let route = (self.flow_label.get() << 8) | u32::from(self.hop_limit);
        transmute!(Layout {
            service_id: service_id.into(),
            dgid: self.dgid.0,
            sgid: self.sgid.0,
            dlid: self.dlid.0.into(),
            slid: self.slid.0.into(),
            flow_label_and_hop_limit: route.into(),
            traffic_class: self.traffic_class,
            reversible_and_path_count: u8::from(self.reversible) << 7,
            pkey: self.pkey.0.into(),
            qos_class_and_sl: U16::new(self.sl.get().into()),
            mtu: WithSelector::exactly(self.mtu.code()),
            rate: WithSelector::exactly(self.rate.code()),
            packet_lifetime: WithSelector::exactly(self.packet_lifetime),
            rest: [0; PATH_RECORD_LEN - 57],
        })
    }

    /// Reads a record.
    #[doc(alias = "ib_sa_unpack_path")]
    pub fn from_bytes(bytes: &[u8; PATH_RECORD_LEN]) -> Result<Self, SaError> {
        let record: &Layout = transmute_ref!(bytes);
        let dlid = Lid(record.dlid.get());
        if !dlid.is_unicast() && !dlid.is_multicast() {
            return Err(SaError::Malformed);
        }
        let route = record.flow_label_and_hop_limit.get();
        Ok(Self {
            dgid: Gid(record.dgid),
            sgid: Gid(record.sgid),
            dlid,
            slid: Lid(record.slid.get()),
            flow_label: FlowLabel::from_low_bits(route >> 8),
            hop_limit: route as u8,
            traffic_class: record.traffic_class,
            reversible: record.reversible_and_path_count & 0x80 != 0,
            pkey: Pkey(record.pkey.get()),
            sl: ServiceLevel::from_low_bits(record.qos_class_and_sl.get() as u8),
            mtu: record.mtu.mtu()?,
            rate: record.rate.rate(),
            packet_lifetime: record.packet_lifetime.value(),
        })
    }
}
