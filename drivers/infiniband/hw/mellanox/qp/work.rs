// SPDX-License-Identifier: GPL-2.0

//! The parts of work requests that both families have.

#![allow(unsafe_code)]

use crate::{
    cells, flag,
    ring::{view, Be32, Be64},
};
use ib_core::verbs::{Offload, Operation, QpKind, Transfer, UdSend};
use kernel_ext::dma::Segment;

const OPCODE_WRITE: u32 = 0x08;
const OPCODE_SEND: u32 = 0x0a;
const OPCODE_READ: u32 = 0x10;
const OPCODE_COMPARE_AND_SWAP: u32 = 0x11;
const OPCODE_FETCH_AND_ADD: u32 = 0x12;
/// Beside the opcode of a send or a write.
const WITH_IMMEDIATE: u32 = 1;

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

    /// A place in the peer's memory.
    struct Remote[16] {
        address: Be64,
        key: Be32,
        _reserved: Be32,
    }

    struct Operands[16] {
        new_or_amount: Be64,
        expected: Be64,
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

/// Writes a receive's `segments` into `units`, and ends the list if it is shorter than they are.
#[inline]
pub fn write_list(units: &[Unit], key: u32, segments: &[Segment]) {
    if let ([unit], &[segment]) = (units, segments) {
        return unit.write(key, segment);
    }
    for (unit, &segment) in units.iter().zip(segments) {
        unit.write(key, segment);
    }
    if let Some(unit) = units.get(segments.len()) {
        unit.write(END_OF_LIST, Segment::default());
    }
}

/// The most bytes between the first unit and the segments, in a request of a connected QP.
pub fn transfer_overhead(kind: QpKind) -> usize {
    size_of::<Remote>() + flag(kind.is_reliable(), size_of::<Operands>())
}

/// Writes what a transfer has before its `segments` at the start of `body`. Returns its head, and
/// the units for the segments. `None` means that it does not fit, and that nothing was written.
#[inline(always)]
pub fn write_transfer<'a>(
    body: &'a [Unit],
    transfer: &Transfer,
    segments: usize,
) -> Option<(Head, &'a [Unit])> {
    let head = |opcode, immediate: Option<[u8; 4]>, units: usize| Head {
        opcode: opcode | flag(immediate.is_some(), WITH_IMMEDIATE),
        flags: flag(transfer.solicited, SOLICITED) | (transfer.remote_srq.unwrap_or(0) << 8),
        operand: immediate.map_or(0, u32::from_be_bytes),
        size: (units as u32).wrapping_add(1) | flag(transfer.fenced, FENCE),
    };
    let (opcode, immediate, remote, operands) = match transfer.operation {
        Operation::Send { immediate } => {
            return Some((
                head(OPCODE_SEND, immediate, segments),
                body.get(..segments)?,
            ));
        }
        Operation::Write { to, immediate } => (OPCODE_WRITE, immediate, to, None),
        Operation::Read { from } => (OPCODE_READ, None, from, None),
        Operation::CompareAndSwap { at, expected, new } => {
            (OPCODE_COMPARE_AND_SWAP, None, at, Some((new, expected)))
        }
        Operation::FetchAndAdd { at, amount } => {
            (OPCODE_FETCH_AND_ADD, None, at, Some((amount, 0)))
        }
    };
    let before = 1 + usize::from(operands.is_some());
    let body = body.get(..before + segments)?;
    let place: &Remote = view(body.first()?);
    place.address.set(remote.address);
    place.key.set(remote.key);
    place._reserved.set(0);
    if let Some(((new_or_amount, expected), unit)) = operands.zip(body.get(1)) {
        let operands: &Operands = view(unit);
        operands.new_or_amount.set(new_or_amount);
        operands.expected.set(expected);
    }
    Some((head(opcode, immediate, body.len()), body.get(before..)?))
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
            Some(bytes) => (OPCODE_SEND | WITH_IMMEDIATE, u32::from_be_bytes(bytes)),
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
