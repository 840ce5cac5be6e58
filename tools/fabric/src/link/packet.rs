// SPDX-License-Identifier: MIT OR Apache-2.0

//! InfiniBand packets as they are on the wire, from the LRH to the VCRC.

use crc::{Algorithm, Crc, Table};

use crate::fields::{Fields, MASK_24, bit};

pub type Gid = [u8; 16];

pub const PERMISSIVE_LID: u16 = 0xffff;
pub const FIRST_MULTICAST_LID: u16 = 0xc000;
pub const MULTICAST_QPN: u32 = MASK_24;
pub const MANAGEMENT_VL: u8 = 15;
pub const GRH_SIZE: usize = 40;

const LRH_SIZE: usize = 8;
const BTH_SIZE: usize = 12;
const ICRC_SIZE: usize = 4;
const VCRC_SIZE: usize = 2;
/// The LRH's length field has 11 bits.
const MAX_SIZE: usize = 0x7ff * 4 + VCRC_SIZE;
const NEXT_IS_BTH: u8 = 2;
const NEXT_IS_GRH: u8 = 3;
const GRH_NEXT_IS_BTH: u8 = 0x1b;

static VCRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&Algorithm {
    width: 16,
    poly: 0x100b,
    init: 0xffff,
    refin: true,
    refout: true,
    xorout: 0xffff,
    check: 0,
    residue: 0,
});

pub fn is_multicast(lid: u16) -> bool {
    (FIRST_MULTICAST_LID..PERMISSIVE_LID).contains(&lid)
}

/// The global route header, less what follows from the rest of the packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grh {
    /// The traffic class above the 20-bit flow label.
    pub class_and_flow: u32,
    pub hop_limit: u8,
    pub source: Gid,
    pub destination: Gid,
}

/// The headers that every packet has, up to the BTH.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Base {
    pub vl: u8,
    pub sl: u8,
    pub dlid: u16,
    pub slid: u16,
    pub grh: Option<Grh>,
    pub opcode: u8,
    pub solicited: bool,
    /// MigReq: the sender's QP is in the migrated state.
    pub migrated: bool,
    pub pkey: u16,
    pub destination_qp: u32,
    pub wants_ack: bool,
    pub psn: u32,
}

impl Base {
    /// Splits the bytes from the LRH to the ICRC into these headers and the body: further headers,
    /// and the payload. It checks the length fields, but no CRC.
    pub fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (lrh, mut rest) = bytes.split_at_checked(LRH_SIZE)?;
        if usize::from(lrh.be16(4) & 0x7ff) * 4 != bytes.len() {
            return None;
        }
        let grh = match lrh[1] & 3 {
            NEXT_IS_BTH => None,
            NEXT_IS_GRH => {
                let grh;
                (grh, rest) = rest.split_at_checked(GRH_SIZE)?;
                if grh[0] >> 4 != 6
                    || usize::from(grh.be16(4)) != rest.len()
                    || grh[6] != GRH_NEXT_IS_BTH
                {
                    return None;
                }
                Some(Grh {
                    class_and_flow: grh.be32(0) & 0xfff_ffff,
                    hop_limit: grh[7],
                    source: grh.array(8),
                    destination: grh.array(24),
                })
            }
            _ => return None,
        };
        let (bth, rest) = rest.split_at_checked(BTH_SIZE)?;
        let pad = usize::from((bth[1] >> 4) & 3);
        let headers = Self {
            vl: lrh[0] >> 4,
            sl: lrh[1] >> 4,
            dlid: lrh.be16(2),
            slid: lrh.be16(6),
            grh,
            opcode: bth[0],
            solicited: bit(bth[1], 7),
            migrated: bit(bth[1], 6),
            pkey: bth.be16(2),
            destination_qp: bth.low24(4),
            wants_ack: bit(bth[8], 7),
            psn: bth.low24(8),
        };
        Some((headers, &rest[..rest.len().checked_sub(pad + ICRC_SIZE)?]))
    }

    /// Makes the packet that has further `headers`, and a `payload` of at most 4096 bytes.
    pub fn packet(&self, headers: &[u8], payload: &[u8]) -> Packet {
        let padded = payload.len().next_multiple_of(4);
        let bth = LRH_SIZE + self.grh.map_or(0, |_| GRH_SIZE);
        let body = bth + BTH_SIZE + headers.len();
        let icrc = body + padded;
        let length = icrc + ICRC_SIZE;

        let mut bytes = vec![0; length + VCRC_SIZE];
        bytes[0] = self.vl << 4;
        bytes[1] = (self.sl << 4) | self.grh.map_or(NEXT_IS_BTH, |_| NEXT_IS_GRH);
        bytes.put16(2, self.dlid);
        bytes.put16(4, (length / 4) as u16);
        bytes.put16(6, self.slid);
        if let Some(grh) = &self.grh {
            bytes.put32(LRH_SIZE, (6 << 28) | grh.class_and_flow);
            bytes.put16(LRH_SIZE + 4, (length - bth) as u16);
            bytes.put(LRH_SIZE + 6, &[GRH_NEXT_IS_BTH, grh.hop_limit]);
            bytes.put(LRH_SIZE + 8, &grh.source);
            bytes.put(LRH_SIZE + 24, &grh.destination);
        }
        bytes[bth] = self.opcode;
        bytes[bth + 1] = (u8::from(self.solicited) << 7)
            | (u8::from(self.migrated) << 6)
            | (((padded - payload.len()) as u8) << 4);
        bytes.put16(bth + 2, self.pkey);
        bytes.put32(bth + 4, self.destination_qp);
        bytes.put32(
            bth + 8,
            (u32::from(self.wants_ack) << 31) | self.psn & MASK_24,
        );
        bytes.put(bth + BTH_SIZE, headers);
        bytes.put(body, payload);
        let invariant = invariant_crc(&bytes[..icrc]);
        bytes.put(icrc, &invariant);
        let variant = VCRC.checksum(&bytes[..length]);
        bytes.put(length, &variant.to_le_bytes());
        Packet {
            bytes,
            travelled: false,
        }
    }
}

/// The CRC of a well-formed packet, with ones in the fields that switches and routers may change.
fn invariant_crc(bytes: &[u8]) -> [u8; ICRC_SIZE] {
    let global = bytes[1] & 3 == NEXT_IS_GRH;
    let bth = if global {
        LRH_SIZE + GRH_SIZE
    } else {
        LRH_SIZE
    };
    let (headers, rest) = bytes.split_at(bth + BTH_SIZE);
    let mut masked = [0; LRH_SIZE + GRH_SIZE + BTH_SIZE];
    masked.put(0, headers);
    if global {
        masked[..LRH_SIZE].fill(0xff);
        masked.put32(LRH_SIZE, headers.be32(LRH_SIZE) | 0xfff_ffff);
        masked[LRH_SIZE + 7] = 0xff;
    } else {
        masked[0] |= 0xf0;
    }
    masked[bth + 4] = 0xff;
    let mut crc = crc32fast::Hasher::new();
    crc.update(&masked[..headers.len()]);
    crc.update(rest);
    crc.finalize().to_le_bytes()
}

/// A whole packet.
#[derive(Clone, Debug)]
pub struct Packet {
    bytes: Vec<u8>,
    /// Whether it has crossed a cable, as opposed to being new or looped back inside a card.
    pub travelled: bool,
}

impl Packet {
    /// Takes bytes from another link, whatever they say, if a link can carry so many.
    pub fn from_wire(bytes: Vec<u8>) -> Option<Self> {
        (LRH_SIZE + VCRC_SIZE..=MAX_SIZE)
            .contains(&bytes.len())
            .then_some(Self {
                bytes,
                travelled: true,
            })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_management(&self) -> bool {
        self.bytes[0] >> 4 == MANAGEMENT_VL
    }

    pub fn dlid(&self) -> u16 {
        self.bytes.be16(2)
    }

    /// The length in the unit of the port counters: 4-byte words up to the VCRC.
    pub fn words(&self) -> u64 {
        (self.bytes.len() / 4) as u64
    }

    /// Where the GRH is, if the packet has one.
    pub fn grh_bytes(&self) -> &[u8] {
        &self.bytes[LRH_SIZE..LRH_SIZE + GRH_SIZE]
    }

    /// It checks no CRC.
    pub fn opcode(&self) -> Option<u8> {
        Base::parse(&self.bytes[..self.bytes.len() - VCRC_SIZE]).map(|(base, _)| base.opcode)
    }

    /// The base headers and the body, if the ICRC is good.
    pub fn open(&self) -> Option<(Base, &[u8])> {
        let bytes = &self.bytes[..self.bytes.len() - VCRC_SIZE];
        let parsed = Base::parse(bytes)?;
        let (covered, icrc) = bytes.split_at(bytes.len() - ICRC_SIZE);
        (invariant_crc(covered) == icrc).then_some(parsed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::Datagram;

    fn global() -> Datagram {
        let grh = Grh {
            class_and_flow: 0x123_4567,
            hop_limit: 9,
            source: [1; 16],
            destination: [2; 16],
        };
        Datagram {
            grh: Some(grh),
            immediate: Some(7),
            qkey: 0xb1b,
            psn: 5,
            ..Datagram::smp(1, 2)
        }
    }

    #[test]
    fn packets_parse_back_at_every_padding() {
        for headers in [Datagram::smp(1, 2), global()] {
            for length in 0..8 {
                let payload = vec![0xab; length];
                assert_eq!(
                    headers.packet(&payload).datagram(),
                    Some((headers, &payload[..]))
                );
            }
        }
    }

    #[test]
    fn the_icrc_covers_the_payload_but_not_the_variant_fields() {
        let mut packet = global().packet(b"payload");
        packet.bytes[0] = 0x30;
        packet.bytes[LRH_SIZE + 7] -= 1;
        assert!(packet.datagram().is_some());
        packet.bytes[74] ^= 1;
        assert!(packet.datagram().is_none());
    }

    #[test]
    fn a_truncated_packet_does_not_parse() {
        let packet = global().packet(b"payload");
        for length in 0..packet.bytes.len() - VCRC_SIZE {
            assert!(Datagram::parse(&packet.bytes[..length]).is_none());
        }
    }
}
