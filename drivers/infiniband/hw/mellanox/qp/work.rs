// SPDX-License-Identifier: GPL-2.0

//! The parts of work requests that both families have.

#![allow(unsafe_code)]

use crate::{
    cells, flag,
    ring::{Be32, Be64},
};
use ib_core::verbs::{Offload, UdSend};
use kernel_ext::dma::Segment;

const OPCODE_SEND: u32 = 0x0a;
const OPCODE_SEND_WITH_IMMEDIATE: u32 = 0x0b;

const SOLICITED: u32 = 1 << 1;
const CHECKSUMS: u32 = 3 << 4;

/// Beside a request's size: it waits for the reads before it.
pub const FENCE: u32 = 1 << 6;

/// In place of a segment's length: so many bytes follow in the request itself.
pub const INLINE: u32 = 1 << 31;

/// The key of the empty segment that ends a list which is shorter than its slot.
pub const END_OF_LIST: u32 = 0x100;

/// A request gives its size in six bits.
pub const MAX_REQUEST_LEN: usize = 63 * size_of::<Unit>();

cells! {
    /// What requests are made of. As it stands, it is one segment of a buffer.
    pub struct Unit[16] {
        /// Its length.
        len: Be32,
        /// The key of its region.
        key: Be32,
        /// Where it starts.
        address: Be64,
    }

    /// Where a datagram goes.
    pub struct Destination[48] {
        /// The address vector, or where to find it.
        vector: [Be64; 4],
        /// The QP.
        qpn: Be32,
        /// Its key.
        qkey: Be32,
        /// Unused on InfiniBand.
        _reserved: [Be32; 2],
    }
}

impl Unit {
    /// Makes it `segment`, in no given order.
    #[inline]
    pub fn write(&self, key: u32, segment: Segment) {
        self.len.set(segment.len);
        self.key.set(key);
        self.address.set(segment.address);
    }
}

impl Destination {
    /// Its size in units.
    pub const UNITS: usize = size_of::<Self>() / size_of::<Unit>();

    /// Writes all but the vector.
    #[inline]
    pub fn write_qp(&self, request: &UdSend<'_>) {
        self.qpn.set(request.remote_qpn.get());
        self.qkey.set(request.qkey.0);
    }
}

/// What a send's first unit says of it, or the unit that links to it.
pub struct Head {
    /// What it is.
    pub opcode: u32,
    /// Its options, but for the one that asks for a completion.
    pub flags: u32,
    /// Its immediate data, or the DLID of QP0 or QP1.
    pub operand: u32,
    /// Its size in units, with the first, and [`FENCE`].
    pub size: u32,
}

impl Head {
    /// The head of a datagram of which `body_units` follow.
    #[inline]
    pub fn new(request: &UdSend<'_>, body_units: usize) -> Self {
        let (opcode, operand) = match request.immediate {
            None => (OPCODE_SEND, 0),
            Some(bytes) => (OPCODE_SEND_WITH_IMMEDIATE, u32::from_be_bytes(bytes)),
        };
        Self {
            opcode,
            flags: flag(request.solicited, SOLICITED)
                | flag(!matches!(request.offload, Offload::None), CHECKSUMS),
            operand,
            size: (body_units as u32).wrapping_add(1) | flag(request.fenced, FENCE),
        }
    }
}
