// SPDX-License-Identifier: MIT OR Apache-2.0

//! A host's place in the default partition's broadcast group, without which no ARP would reach it.

use std::time::{Duration, Instant};

use crate::{
    agent::{Mad, class, method},
    fields::Fields,
    link::{Datagram, Packet, Port},
};

const BROADCAST_GROUP: u128 = 0xff12_401b_ffff_0000_0000_0000_ffff_ffff;
const DEFAULT_PKEY: u16 = 0xffff;
const MANAGEMENT_QKEY: u32 = 0x8001_0000;
const FULL_MEMBER: u8 = 1;

const CLASS_VERSION: u8 = 2;
const MEMBER_RECORD: u16 = 0x38;
const COMPONENT_MASK: usize = 48;
const RECORD: usize = 56;

// The fields of the record.
const MGID: usize = RECORD;
const PORT_GID: usize = RECORD + 16;
const QKEY: usize = RECORD + 32;
const PKEY: usize = RECORD + 40;
const JOIN_STATE: usize = RECORD + 48;
/// The MGID, the port's GID, the P_Key and the join state.
const GIVEN: u64 = 1 | (1 << 1) | (1 << 7) | (1 << 16);

/// All hosts ask at once, and the administrator may run on an emulated CPU.
const RETRY_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub enum Membership {
    #[default]
    Unasked,
    Asked {
        retry_at: Instant,
    },
    Joined {
        qkey: u32,
    },
}

impl Membership {
    /// The group's, once it has been joined.
    pub fn qkey(&self) -> Option<u32> {
        match *self {
            Self::Joined { qkey } => Some(qkey),
            _ => None,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match *self {
            Self::Asked { retry_at } => Some(retry_at),
            _ => None,
        }
    }

    pub fn forget(&mut self) {
        *self = Self::Unasked;
    }

    /// Returns the request that an active port has to send now, if any.
    pub fn ask_if_due(&mut self, port: &Port, now: Instant) -> Option<Packet> {
        if self.qkey().is_some() || self.deadline().is_some_and(|due| now < due) {
            return None;
        }
        *self = Self::Asked {
            retry_at: now + RETRY_AFTER,
        };
        let mut mad = [0; 256];
        mad.put(0, &[1, class::ADMINISTRATION, CLASS_VERSION, method::SET]);
        mad.put64(8, port.info.lid().into());
        mad.put16(16, MEMBER_RECORD);
        mad.put64(COMPONENT_MASK, GIVEN);
        mad.put(MGID, &BROADCAST_GROUP.to_be_bytes());
        mad.put(PORT_GID, &port.gid(0)?);
        mad.put16(PKEY, DEFAULT_PKEY);
        mad[JOIN_STATE] = FULL_MEMBER;
        let route = Datagram {
            sl: port.info.sm_sl(),
            dlid: port.info.sm_lid(),
            slid: port.info.lid(),
            pkey: DEFAULT_PKEY,
            destination_qp: 1,
            source_qp: 1,
            qkey: MANAGEMENT_QKEY,
            ..Datagram::default()
        };
        Some(route.packet(&mad))
    }

    /// Ignores all but the acceptance of a request.
    pub fn take_answer(&mut self, mad: &Mad) {
        let kind = (mad.class(), mad.method(), mad.attribute());
        let is_answer = kind == (class::ADMINISTRATION, method::GET_RESPONSE, MEMBER_RECORD);
        if is_answer && mad.0.be16(4) == 0 && self.deadline().is_some() {
            *self = Self::Joined {
                qkey: mad.0.be32(QKEY),
            };
        }
    }
}
