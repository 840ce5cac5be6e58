// SPDX-License-Identifier: MIT OR Apache-2.0

//! The formats of work requests.

use super::{profile::STATIC_RATES, regions::Segment};
use crate::{
    engine::offload::Checksums,
    fields::{Fields, bit},
    link::Gid,
    rules::{Checked, fault, require},
};

/// The key that ends a scatter list.
pub const END_OF_LIST: u32 = 0x100;

pub const OPCODE_NOP: u8 = 0x00;
pub const OPCODE_SEND: u8 = 0x0a;
pub const OPCODE_SEND_WITH_IMMEDIATE: u8 = 0x0b;
pub const OPCODE_LSO: u8 = 0x0e;

const UNIT: usize = 16;
const CHUNK: usize = 64;
const DATAGRAM_SEGMENT: usize = 48;

pub struct ReceiveRequest {
    pub index: u16,
    pub scatter_list: Vec<u8>,
}

impl ReceiveRequest {
    /// The card reads on until the terminator or the end of the slot.
    pub fn segments(&self) -> Checked<Vec<Segment>> {
        let mut segments = Vec::new();
        for segment in self.scatter_list.chunks(UNIT).map(Segment::parse) {
            if segment.key == END_OF_LIST {
                require!(
                    segment.length == 0,
                    ScatterList,
                    "the terminator has length {}",
                    segment.length
                );
                break;
            }
            require!(
                segment.key != 0,
                ScatterList,
                "a short scatter list has no terminator"
            );
            segments.push(segment);
        }
        Ok(segments)
    }
}

/// The address vector and destination of a UD send.
pub struct Destination {
    pub force_loopback: bool,
    pub port: u8,
    pub pd: u32,
    pub path_bits: u8,
    pub dlid: u16,
    pub sl: u8,
    pub global: Option<GlobalRoute>,
    pub qpn: u32,
    pub qkey: u32,
}

pub struct GlobalRoute {
    pub gid_index: u8,
    pub hop_limit: u8,
    pub class_and_flow: u32,
    pub gid: Gid,
}

pub enum Piece<'a> {
    Inline(&'a [u8]),
    Gather(Segment),
}

/// A send WQE, read from its control segment onwards.
pub struct SendRequest<'a> {
    wqe: &'a [u8],
    cursor: usize,
}

impl<'a> SendRequest<'a> {
    pub fn new(slot: &'a [u8]) -> Checked<Self> {
        let size = usize::from(slot[7] & 0x3f) * UNIT;
        require!(
            (UNIT..=slot.len()).contains(&size),
            WqeFormat,
            "a WQE of {size} bytes in a slot of {}",
            slot.len()
        );
        Ok(Self {
            wqe: &slot[..size],
            cursor: UNIT,
        })
    }

    pub fn opcode(&self) -> u8 {
        self.wqe[3] & 0x1f
    }

    fn flag(&self, number: u32) -> bool {
        bit(self.wqe.be32(8), number)
    }

    pub fn force_loopback(&self) -> bool {
        self.flag(0)
    }

    pub fn solicited(&self) -> bool {
        self.flag(1)
    }

    pub fn signalled(&self) -> bool {
        self.flag(2) && self.flag(3)
    }

    pub fn checksums(&self) -> Checksums {
        Checksums {
            ip: self.flag(4),
            transport: self.flag(5),
        }
    }

    pub fn immediate(&self) -> Option<u32> {
        (self.opcode() == OPCODE_SEND_WITH_IMMEDIATE).then(|| self.wqe.be32(12))
    }

    /// On a special QP: whether the header's source LID is whole, not just its path bits.
    pub fn keeps_source_lid(&self) -> bool {
        self.flag(16)
    }

    /// On a special QP.
    pub fn uses_vl15(&self) -> bool {
        self.flag(17)
    }

    /// On a special QP.
    pub fn remote_lid(&self) -> u16 {
        self.wqe.be16(12)
    }

    fn peek(&self, length: usize) -> Checked<&'a [u8]> {
        let bytes = self.wqe.get(self.cursor..self.cursor + length);
        bytes.ok_or_else(|| {
            fault!(
                WqeFormat,
                "a segment runs past the WQE's {} bytes",
                self.wqe.len()
            )
        })
    }

    fn take(&mut self, length: usize) -> Checked<&'a [u8]> {
        let bytes = self.peek(length)?;
        self.cursor += length.next_multiple_of(UNIT);
        Ok(bytes)
    }

    pub fn destination(&mut self) -> Checked<Destination> {
        let segment = self.take(DATAGRAM_SEGMENT)?;
        let rate = segment[10];
        require!(
            rate == 0 || rate < 16 && bit(STATIC_RATES, rate.into()),
            AddressVector,
            "static rate code {rate}"
        );
        Ok(Destination {
            force_loopback: bit(segment[0], 7),
            port: segment[0] & 3,
            pd: segment.low24(0),
            path_bits: segment[5] & 0x7f,
            dlid: segment.be16(6),
            sl: segment[12] >> 4,
            global: bit(segment[5], 7).then(|| GlobalRoute {
                gid_index: segment[9],
                hop_limit: segment[11],
                class_and_flow: segment.be32(12) & 0xfff_ffff,
                gid: segment.array(16),
            }),
            qpn: segment.low24(32),
            qkey: segment.be32(36),
        })
    }

    /// The headers and segment size of an LSO send.
    pub fn lso(&mut self) -> Checked<(&'a [u8], usize)> {
        let sizes = self.peek(4)?;
        let length = 4 + usize::from(sizes.be16(2));
        let flagged = bit(self.wqe[3], 6);
        require!(
            flagged == (length > CHUNK),
            LsoHeader,
            "the long-header flag is {flagged} for a segment of {length} bytes"
        );
        Ok((&self.take(length)?[4..], sizes.be16(0).into()))
    }

    pub fn next_piece(&mut self) -> Checked<Option<Piece<'a>>> {
        if self.cursor == self.wqe.len() {
            return Ok(None);
        }
        let count = self.peek(4)?.be32(0);
        if !bit(count, 31) {
            return Ok(Some(Piece::Gather(Segment::parse(self.take(UNIT)?))));
        }
        require!(
            count != u32::MAX,
            WqeFormat,
            "the segment at byte {} is still stamped",
            self.cursor
        );
        let length = 4 + (count & 0x7fff_ffff) as usize;
        require!(
            self.cursor % CHUNK + length <= CHUNK,
            InlineBoundary,
            "an inline segment of {length} bytes at byte {}",
            self.cursor
        );
        Ok(Some(Piece::Inline(&self.take(length)?[4..])))
    }
}
