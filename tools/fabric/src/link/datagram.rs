// SPDX-License-Identifier: MIT OR Apache-2.0

//! The packets of the unreliable datagram transport.

use super::{Base, Grh, MANAGEMENT_VL, Packet};
use crate::fields::Fields;

const DETH_SIZE: usize = 8;
const SEND: u8 = 0x64;
const SEND_WITH_IMMEDIATE: u8 = 0x65;

/// The headers of an unreliable datagram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Datagram {
    pub vl: u8,
    pub sl: u8,
    pub dlid: u16,
    pub slid: u16,
    pub grh: Option<Grh>,
    pub solicited: bool,
    pub pkey: u16,
    pub destination_qp: u32,
    pub psn: u32,
    pub qkey: u32,
    pub source_qp: u32,
    pub immediate: Option<u32>,
}

impl Datagram {
    /// The headers of a subnet management packet.
    pub fn smp(slid: u16, dlid: u16) -> Self {
        Self {
            vl: MANAGEMENT_VL,
            slid,
            dlid,
            pkey: 0xffff,
            ..Self::default()
        }
    }

    /// Splits the bytes from the LRH to the ICRC into headers and payload. It checks no CRC.
    pub fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        Base::parse(bytes).and_then(|(base, body)| Self::with_base(base, body))
    }

    pub fn with_base(base: Base, body: &[u8]) -> Option<(Self, &[u8])> {
        let (deth, rest) = body.split_at_checked(DETH_SIZE)?;
        let (immediate, payload) = match base.opcode {
            SEND => (None, rest),
            SEND_WITH_IMMEDIATE => {
                let (immediate, rest) = rest.split_at_checked(4)?;
                (Some(immediate.be32(0)), rest)
            }
            _ => return None,
        };
        let headers = Self {
            vl: base.vl,
            sl: base.sl,
            dlid: base.dlid,
            slid: base.slid,
            grh: base.grh,
            solicited: base.solicited,
            pkey: base.pkey,
            destination_qp: base.destination_qp,
            psn: base.psn,
            qkey: deth.be32(0),
            source_qp: deth.low24(4),
            immediate,
        };
        Some((headers, payload))
    }

    /// The headers of an answer.
    pub fn reversed(&self) -> Self {
        Self {
            dlid: self.slid,
            slid: self.dlid,
            grh: self.grh.map(|grh| Grh {
                source: grh.destination,
                destination: grh.source,
                ..grh
            }),
            destination_qp: self.source_qp,
            source_qp: self.destination_qp,
            ..*self
        }
    }

    pub fn base(&self) -> Base {
        Base {
            vl: self.vl,
            sl: self.sl,
            dlid: self.dlid,
            slid: self.slid,
            grh: self.grh,
            opcode: self.immediate.map_or(SEND, |_| SEND_WITH_IMMEDIATE),
            solicited: self.solicited,
            pkey: self.pkey,
            destination_qp: self.destination_qp,
            migrated: false,
            wants_ack: false,
            psn: self.psn,
        }
    }

    /// Makes the packet that carries `payload`, which is at most 4096 bytes.
    pub fn packet(&self, payload: &[u8]) -> Packet {
        let mut headers = [0; DETH_SIZE + 4];
        headers.put32(0, self.qkey);
        headers.put32(4, self.source_qp);
        headers.put32(DETH_SIZE, self.immediate.unwrap_or(0));
        let length = DETH_SIZE + self.immediate.map_or(0, |_| 4);
        self.base().packet(&headers[..length], payload)
    }
}

impl Packet {
    /// The headers and payload, if this is a datagram with a good ICRC.
    pub fn datagram(&self) -> Option<(Datagram, &[u8])> {
        self.open()
            .and_then(|(base, body)| Datagram::with_base(base, body))
    }
}
