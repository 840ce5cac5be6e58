// SPDX-License-Identifier: GPL-2.0

//! MCMemberRecord: a port's membership of a multicast group.

use super::{record_of, request, response_record, SaError, WithSelector, DATA_LEN};
use crate::{
    mad::{Mad, Method},
    FlowLabel, Gid, Lid, Mtu, Pkey, Qkey, Rate, ServiceLevel,
};
use zerocopy::{
    byteorder::big_endian::{U16, U32},
    transmute, transmute_ref, FromZeros as _,
};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes, KnownLayout};

const ATTRIBUTE: u16 = 0x38;

const MGID: u64 = 1 << 0;
const PORT_GID: u64 = 1 << 1;
const QKEY: u64 = 1 << 2;
const SELECTED_MTU: u64 = 0b11 << 4;
const TRAFFIC_CLASS: u64 = 1 << 6;
const PKEY: u64 = 1 << 7;
const SELECTED_RATE: u64 = 0b11 << 8;
const SL: u64 = 1 << 12;
const FLOW_LABEL: u64 = 1 << 13;
const HOP_LIMIT: u64 = 1 << 14;
const JOIN_STATE: u64 = 1 << 16;

const MEMBERSHIP: u64 = MGID | PORT_GID | JOIN_STATE;
const GROUP_PARAMS: u64 = QKEY | TRAFFIC_CLASS | SL | FLOW_LABEL | MTU_RATE_HOPS;
const MTU_RATE_HOPS: u64 = SELECTED_MTU | SELECTED_RATE | HOP_LIMIT;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Layout {
    mgid: [u8; 16],
    port_gid: [u8; 16],
    qkey: U32,
    mlid: U16,
    mtu: WithSelector,
    traffic_class: u8,
    pkey: U16,
    rate: WithSelector,
    packet_lifetime: WithSelector,
    sl_flow_label_and_hop_limit: U32,
    scope_and_join_state: u8,
    rest: [u8; DATA_LEN - 49],
}

impl Layout {
    fn membership(mgid: Gid, port_gid: Gid, kind: JoinKind) -> Self {
        Self {
            mgid: mgid.0,
            port_gid: port_gid.0,
            scope_and_join_state: kind as u8,
            ..Self::new_zeroed()
        }
    }
}

/// One bit of a JoinState: a way to be a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum JoinKind {
    /// Sends and receives, and keeps the group in being.
    #[doc(alias = "FULLMEMBER_JOIN")]
    Full = 1,
    /// Sends to a group that others keep in being.
    #[doc(alias = "SENDONLY_NONMEBER_JOIN")]
    SendOnly = 4,
    /// Sends, and keeps the group in being.
    #[doc(alias = "SENDONLY_FULLMEMBER_JOIN")]
    SendOnlyFull = 8,
}

impl JoinKind {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Full, Self::SendOnly, Self::SendOnlyFull];

    /// The datagram with which `port_gid` gives up this kind of membership of `mgid`.
    pub fn leave(self, mgid: Gid, port_gid: Gid) -> Mad {
        let record = Layout::membership(mgid, port_gid, self);
        request(Method::DELETE, ATTRIBUTE, MEMBERSHIP, transmute!(record))
    }
}

/// A set of ways to be a member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JoinState(u8);

impl JoinState {
    /// Whether `kind` is in the set.
    #[inline]
    pub fn contains(self, kind: JoinKind) -> bool {
        self.0 & kind as u8 != 0
    }

    /// Whether the set is empty.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Adds `kind`.
    #[inline]
    pub fn insert(&mut self, kind: JoinKind) {
        self.0 |= kind as u8;
    }

    /// Removes `kind`.
    #[inline]
    pub fn remove(&mut self, kind: JoinKind) {
        self.0 &= !(kind as u8);
    }
}

impl From<JoinKind> for JoinState {
    #[inline]
    fn from(kind: JoinKind) -> Self {
        Self(kind as u8)
    }
}

/// What all members of a group share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupParams {
    /// The group's Q_Key.
    pub qkey: Qkey,
    /// The MTU that every member can take.
    pub mtu: Mtu,
    /// The rate that every member can take.
    pub rate: Rate,
    /// The service level of the group's packets.
    pub sl: ServiceLevel,
    /// The traffic class of the group's packets.
    pub traffic_class: u8,
    /// The flow label of the group's packets.
    pub flow_label: FlowLabel,
    /// How many routers the group's packets may cross.
    pub hop_limit: u8,
}

/// Asks for membership of a group.
#[derive(Clone, Copy, Debug)]
pub struct JoinRequest {
    /// The group, or zero for a new one that the SA is to name.
    pub mgid: Gid,
    /// The group's partition.
    pub pkey: Pkey,
    /// The kind of membership.
    pub kind: JoinKind,
    /// What the group must be like. Only with these is a missing group created.
    pub params: Option<GroupParams>,
    /// Whether any MTU, rate and hop limit will do, whatever `params` says.
    pub any_mtu_rate_hops: bool,
}

impl JoinRequest {
    /// The Set with which `port_gid` joins.
    pub fn to_mad(&self, port_gid: Gid) -> Mad {
        let mut record = Layout::membership(self.mgid, port_gid, self.kind);
        let mut comp_mask = MEMBERSHIP | PKEY;
        record.pkey.set(self.pkey.0);
        if let Some(params) = self.params {
            comp_mask |= GROUP_PARAMS;
            record.qkey.set(params.qkey.0);
            record.mtu = WithSelector::exactly(params.mtu.code());
            record.traffic_class = params.traffic_class;
            record.sl_flow_label_and_hop_limit.set(
                (u32::from(params.sl.get()) << 28)
                    | (params.flow_label.get() << 8)
                    | u32::from(params.hop_limit),
            );
            match params.rate {
                // Records have no code for this, so the SA chooses.
                Rate::PORT => comp_mask &= !SELECTED_RATE,
                rate => record.rate = WithSelector::exactly(rate.code()),
            }
        }
        if self.any_mtu_rate_hops {
            comp_mask &= !MTU_RATE_HOPS;
        }
        request(Method::SET, ATTRIBUTE, comp_mask, transmute!(record))
    }

    /// Whether `group` is as this request wants it.
    pub fn accepts(&self, group: &McMemberRecord) -> bool {
        let mut wanted = self.params;
        if let Some(wanted) = wanted.as_mut().filter(|_| self.any_mtu_rate_hops) {
            wanted.mtu = group.params.mtu;
            wanted.rate = group.params.rate;
            wanted.hop_limit = group.params.hop_limit;
        }
        self.mgid == group.mgid
            && self.pkey.partition() == group.pkey.partition()
            && wanted.is_none_or(|params| params == group.params)
    }
}

/// A port's membership of a group.
#[doc(alias = "ib_sa_mcmember_rec")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct McMemberRecord {
    /// The group.
    pub mgid: Gid,
    /// The member.
    pub port_gid: Gid,
    /// The group's LID, which is a multicast one.
    pub mlid: Lid,
    /// The partition that the group lies in.
    pub pkey: Pkey,
    /// What the group is like.
    pub params: GroupParams,
    /// A packet reaches every member within 4.096 µs times two to this power.
    pub packet_lifetime: u8,
    /// How far the group extends, coded as in its GID.
    pub scope: u8,
    /// In which ways the port is a member.
    pub join_state: JoinState,
}

impl McMemberRecord {
    /// The group that a join, a leave or a response to either is about.
    pub fn mgid_in(mad: &Mad) -> Gid {
        let record: &Layout = transmute_ref!(record_of(mad));
        Gid(record.mgid)
    }

    /// Reads the response to a [`JoinRequest`] for the MGID `requested`.
    pub fn from_response(mad: &Mad, requested: Gid) -> Result<Self, SaError> {
        let record: &Layout = transmute_ref!(response_record(mad, ATTRIBUTE)?);
        let mgid = Gid(record.mgid);
        let mlid = Lid(record.mlid.get());
        // A zero MGID asks the SA to choose one.
        let is_as_requested = if requested == Gid::default() {
            mgid.is_multicast()
        } else {
            mgid == requested
        };
        if !is_as_requested || !mlid.is_multicast() {
            return Err(SaError::Malformed);
        }
        let route = record.sl_flow_label_and_hop_limit.get();
        Ok(Self {
            mgid,
            port_gid: Gid(record.port_gid),
            mlid,
            pkey: Pkey(record.pkey.get()),
            params: GroupParams {
                qkey: Qkey(record.qkey.get()),
                mtu: record.mtu.mtu()?,
                rate: record.rate.rate(),
                sl: ServiceLevel::from_low_bits((route >> 28) as u8),
                traffic_class: record.traffic_class,
                flow_label: FlowLabel::from_low_bits(route >> 8),
                hop_limit: route as u8,
            },
            packet_lifetime: record.packet_lifetime.value(),
            scope: record.scope_and_join_state >> 4,
            join_state: JoinState(record.scope_and_join_state & 0x0f),
        })
    }
}
