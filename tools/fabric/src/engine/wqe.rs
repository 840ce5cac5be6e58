// SPDX-License-Identifier: MIT OR Apache-2.0

//! The segments of work requests, which both families lay out alike.

use super::{offload::Checksums, regions::Segment, registration::Registration, windows::Bind};
use crate::{
    fields::{Fields, bit},
    link::{Gid, Grh, Port},
    rules::{Checked, fault, require},
};

/// The key that ends a scatter list.
pub const END_OF_LIST: u32 = 0x100;

pub const OPCODE_NOP: u8 = 0x00;
pub const OPCODE_SEND_WITH_INVALIDATE: u8 = 0x01;
pub const OPCODE_WRITE: u8 = 0x08;
pub const OPCODE_WRITE_WITH_IMMEDIATE: u8 = 0x09;
pub const OPCODE_SEND: u8 = 0x0a;
pub const OPCODE_SEND_WITH_IMMEDIATE: u8 = 0x0b;
pub const OPCODE_LSO: u8 = 0x0e;
pub const OPCODE_READ: u8 = 0x10;
pub const OPCODE_COMPARE_AND_SWAP: u8 = 0x11;
pub const OPCODE_FETCH_AND_ADD: u8 = 0x12;

pub const UNIT: usize = 16;
const CHUNK: usize = 64;
pub const DATAGRAM_SEGMENT: usize = 48;

pub struct ReceiveRequest {
    /// What its completion calls it.
    pub id: u32,
    pub segments: Checked<Vec<Segment>>,
}

/// The card reads on until the terminator or the end of the slot.
pub fn scatter_list(entries: &[u8]) -> Checked<Vec<Segment>> {
    let mut segments = Vec::new();
    for segment in entries.chunks(UNIT).map(Segment::parse) {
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

pub struct AddressVector {
    pub force_loopback: bool,
    pub port: u8,
    pub pd: u32,
    pub path_bits: u8,
    pub dlid: u16,
    pub sl: u8,
    pub global: Option<GlobalRoute>,
    pub max_message: usize,
}

impl AddressVector {
    /// Reads the fields that mean the same on every card, also in the path of a QP.
    pub fn parse(vector: &[u8]) -> Self {
        Self {
            force_loopback: false,
            port: vector[0] & 3,
            pd: vector.low24(0),
            path_bits: vector[5] & 0x7f,
            dlid: vector.be16(6),
            sl: vector[12] >> 4,
            global: bit(vector[5], 7).then(|| GlobalRoute {
                gid_index: vector[9],
                hop_limit: vector[11],
                class_and_flow: vector.be32(12) & 0xfff_ffff,
                gid: vector.array(16),
            }),
            max_message: usize::MAX,
        }
    }

    /// The GRH of a packet that leaves `port` this way, if it needs one.
    pub fn grh(&self, port: &Port) -> Checked<Option<Grh>> {
        let Some(route) = &self.global else {
            return Ok(None);
        };
        let source = port
            .gid(route.gid_index.into())
            .ok_or_else(|| fault!(AddressVector, "GID index {}", route.gid_index))?;
        Ok(Some(Grh {
            class_and_flow: route.class_and_flow,
            hop_limit: route.hop_limit,
            source,
            destination: route.gid,
        }))
    }
}

pub struct GlobalRoute {
    pub gid_index: u8,
    pub hop_limit: u8,
    pub class_and_flow: u32,
    pub gid: Gid,
}

pub enum Piece {
    Inline(Vec<u8>),
    Gather(Segment),
}

impl Piece {
    pub fn length(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Gather(segment) => segment.length as usize,
        }
    }
}

/// What a request does to a memory key of its own card.
#[derive(Clone, Copy)]
pub enum KeyChange {
    Register(Registration),
    Bind(Bind),
    Invalidate(u32),
}

/// A send WQE, read from its control segment onwards.
pub struct SendRequest {
    wqe: Vec<u8>,
    cursor: usize,
    pub opcode: u8,
    pub signalled: bool,
    pub fenced: bool,
    pub force_loopback: bool,
    /// Whether the card reads it in chunks, which no inline segment may cross.
    pub chunked: bool,
    /// These two come only from a family that has such requests. The second is a key of the peer.
    pub key_change: Option<KeyChange>,
    pub invalidate: Option<u32>,
}

impl SendRequest {
    /// `wqe` holds at least the control segment.
    pub fn new(wqe: Vec<u8>, opcode: u8) -> Self {
        Self {
            wqe,
            cursor: UNIT,
            opcode,
            signalled: false,
            fenced: false,
            force_loopback: false,
            chunked: false,
            key_change: None,
            invalidate: None,
        }
    }

    pub fn flag(&self, number: u32) -> bool {
        bit(self.wqe.be32(8), number)
    }

    pub fn solicited(&self) -> bool {
        self.flag(1)
    }

    pub fn checksums(&self) -> Checksums {
        Checksums {
            ip: self.flag(4),
            transport: self.flag(5),
        }
    }

    pub fn immediate(&self) -> Option<u32> {
        let carries = [OPCODE_SEND_WITH_IMMEDIATE, OPCODE_WRITE_WITH_IMMEDIATE];
        carries.contains(&self.opcode).then(|| self.wqe.be32(12))
    }

    /// On an XRC QP.
    pub fn remote_srq(&self) -> u32 {
        self.wqe.be32(8) >> 8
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

    fn peek(&self, length: usize) -> Checked<&[u8]> {
        let bytes = self.wqe.get(self.cursor..self.cursor + length);
        bytes.ok_or_else(|| {
            fault!(
                WqeFormat,
                "a segment runs past the WQE's {} bytes",
                self.wqe.len()
            )
        })
    }

    pub fn take(&mut self, length: usize) -> Checked<&[u8]> {
        self.peek(length)?;
        let start = self.cursor;
        self.cursor += length.next_multiple_of(UNIT);
        Ok(&self.wqe[start..start + length])
    }

    /// The headers and segment size of an LSO send.
    pub fn lso(&mut self) -> Checked<(Vec<u8>, usize)> {
        let sizes: [u8; 4] = self.peek(4)?.array(0);
        let length = 4 + usize::from(sizes.be16(2));
        let flagged = bit(self.wqe[3], 6);
        require!(
            flagged == (length > CHUNK),
            LsoHeader,
            "the long-header flag is {flagged} for a segment of {length} bytes"
        );
        Ok((self.take(length)?[4..].to_vec(), sizes.be16(0).into()))
    }

    pub fn next_piece(&mut self) -> Checked<Option<Piece>> {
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
            !self.chunked || self.cursor % CHUNK + length <= CHUNK,
            InlineBoundary,
            "an inline segment of {length} bytes at byte {}",
            self.cursor
        );
        Ok(Some(Piece::Inline(self.take(length)?[4..].to_vec())))
    }
}
