// SPDX-License-Identifier: MIT OR Apache-2.0

//! Management datagrams.

use super::Node;
use crate::{fields::Fields, link::Port};

pub mod class {
    pub const LID_ROUTED: u8 = 0x01;
    pub const ADMINISTRATION: u8 = 0x03;
    pub const PERFORMANCE: u8 = 0x04;
    pub const DIRECTED_ROUTE: u8 = 0x81;
}

pub mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const TRAP: u8 = 0x05;
    pub const TRAP_REPRESS: u8 = 0x07;
    pub const GET_RESPONSE: u8 = 0x81;
}

/// The fields of a directed-route SMP.
pub mod directed {
    pub const DIRECTION: usize = 4;
    pub const HOP_POINTER: usize = 6;
    pub const HOP_COUNT: usize = 7;
    pub const DR_SLID: usize = 32;
    pub const DR_DLID: usize = 34;
    pub const INITIAL_PATH: usize = 128;
    pub const RETURN_PATH: usize = 192;
    pub const MAX_HOPS: u8 = 63;
}

/// The attributes of subnet management.
pub mod attribute {
    pub const NOTICE: u16 = 0x02;
    pub const NODE_DESCRIPTION: u16 = 0x10;
    pub const NODE_INFO: u16 = 0x11;
    pub const SWITCH_INFO: u16 = 0x12;
    pub const GUID_INFO: u16 = 0x14;
    pub const PORT_INFO: u16 = 0x15;
    pub const PKEY_TABLE: u16 = 0x16;
    pub const SL_TO_VL: u16 = 0x17;
    pub const VL_ARBITRATION: u16 = 0x18;
    pub const LINEAR_FORWARDING: u16 = 0x19;
    pub const MULTICAST_FORWARDING: u16 = 0x1b;
    pub const SM_INFO: u16 = 0x20;
    pub const MELLANOX_PORT_INFO: u16 = 0xff90;
}

/// Why an agent refuses a request.
#[derive(Clone, Copy, Debug)]
pub enum Status {
    BadVersion = 0x04,
    Unsupported = 0x0c,
    InvalidValue = 0x1c,
}

#[derive(Clone)]
pub struct Mad(pub [u8; 256]);

impl Mad {
    /// Where the attribute starts, in both subnet and performance management.
    pub const DATA: usize = 64;

    pub fn from_payload(payload: &[u8]) -> Option<Self> {
        payload.try_into().ok().map(Self)
    }

    /// A generic trap. `details` is the part of the notice that depends on `number`.
    pub fn trap(issuer: &Node, port: &Port, transaction: u64, number: u16, details: &[u8]) -> Self {
        const GENERIC_URGENT: u8 = 0x81;
        const GENERIC_INFORMATIONAL: u8 = 0x84;
        let mut mad = [0; 256];
        mad.put(0, &[1, class::LID_ROUTED, 1, method::TRAP]);
        mad.put64(8, transaction);
        mad.put16(16, attribute::NOTICE);
        mad.put64(24, port.info.m_key());
        let notice = &mut mad[Self::DATA..];
        notice[0] = if number < 144 {
            GENERIC_URGENT
        } else {
            GENERIC_INFORMATIONAL
        };
        notice[3] = issuer.identity.node_type as u8;
        notice.put16(4, number);
        notice.put16(6, port.info.lid());
        notice.put(10, details);
        Self(mad)
    }

    pub fn class(&self) -> u8 {
        self.0[1]
    }

    pub fn is_smp(&self) -> bool {
        matches!(self.class(), class::LID_ROUTED | class::DIRECTED_ROUTE)
    }

    pub fn method(&self) -> u8 {
        self.0[3]
    }

    pub fn is_request(&self) -> bool {
        matches!(self.method(), method::GET | method::SET)
    }

    pub fn transaction(&self) -> u64 {
        self.0.be64(8)
    }

    pub fn attribute(&self) -> u16 {
        self.0.be16(16)
    }

    pub fn modifier(&self) -> u32 {
        self.0.be32(20)
    }

    pub fn m_key(&self) -> u64 {
        self.0.be64(24)
    }

    /// The attribute that a Set carries; `None` for a Get.
    pub fn new_value(&self) -> Option<[u8; 64]> {
        (self.method() == method::SET).then(|| self.0.array(Self::DATA))
    }

    /// Turns a request into its response, with the attribute that `answer` gives.
    pub fn respond<const N: usize>(
        &mut self,
        answer: impl FnOnce(&Self) -> Result<[u8; N], Status>,
    ) {
        let known_version = self.0[0] == 1 && self.0[2] == 1;
        let outcome = if known_version {
            answer(self)
        } else {
            Err(Status::BadVersion)
        };
        self.0[3] = method::GET_RESPONSE;
        self.0
            .put16(4, outcome.err().map_or(0, |status| status as u16));
        if let Ok(data) = outcome {
            self.0.put(Self::DATA, &data);
        }
    }
}
