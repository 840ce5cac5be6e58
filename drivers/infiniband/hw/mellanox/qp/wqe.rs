// SPDX-License-Identifier: GPL-2.0

//! The segments of WQEs that both families have. A WQE's size is counted in units of 16 bytes.

#![allow(unsafe_code)]

use crate::{
    cells, flag,
    ring::{copy_into, view, Be32, Be64},
};
use ib_core::verbs::{QpType, SendDest, SendFlag, SendFlags, SendWr, Sge, UdDest, WrOpcode};
use kernel_ext::dma::write_barrier;

const OPCODE_RDMA_WRITE: u32 = 0x08;
const OPCODE_SEND: u32 = 0x0a;
const OPCODE_RDMA_READ: u32 = 0x10;
const OPCODE_COMPARE_AND_SWAP: u32 = 0x11;
const OPCODE_FETCH_AND_ADD: u32 = 0x12;
// Only ConnectX has these four.
const OPCODE_SEND_WITH_INV: u32 = 0x01;
const OPCODE_LSO: u32 = 0x0e;
const OPCODE_REG_MR: u32 = 0x19;
const OPCODE_LOCAL_INV: u32 = 0x1b;
/// Beside the opcode of a send or a write.
const WITH_IMM: u32 = 1;

const SOLICITED: u32 = 1 << 1;
const CHECKSUMS: u32 = 3 << 4;

/// Beside a WQE's size: it waits for the reads before it.
pub const FENCE: u32 = 1 << 6;

/// Beside a segment's byte count: so many bytes follow in the WQE itself.
pub const INLINE: u32 = 1 << 31;

/// The key of the empty segment that ends a scatter list which is shorter than its WQE.
pub const INVALID_LKEY: u32 = 0x100;

/// The size of a unit, and of a data segment.
pub const UNIT: usize = size_of::<DataSeg>();

/// A WQE gives its size in six bits.
pub const MAX_WQE_LEN: usize = 63 * UNIT;

/// What goes before the bytes of an inline segment.
pub const INLINE_HEADER: usize = size_of::<u32>();

cells! {
    /// An SGE as the card reads it. Other segments are laid over one or more of these.
    pub struct DataSeg[16] {
        /// The number of bytes.
        byte_count: Be32,
        /// The key of their region.
        lkey: Be32,
        /// Where they start.
        addr: Be64,
    }

    /// Where a datagram goes.
    pub struct DatagramSeg[48] {
        /// The address vector, or where to find it.
        av: [Be64; 4],
        /// The destination's QP.
        dqpn: Be32,
        /// That QP's key.
        qkey: Be32,
        /// Unused on InfiniBand.
        _reserved: [Be32; 2],
    }

    struct RaddrSeg[16] {
        raddr: Be64,
        rkey: Be32,
        _reserved: Be32,
    }

    struct AtomicSeg[16] {
        swap_add: Be64,
        compare: Be64,
    }
}

impl DataSeg {
    /// Writes `sge`. The byte count comes last, since that is what ends a ConnectX's stamp.
    #[inline]
    pub fn write(&self, sge: &Sge) {
        self.lkey.set(sge.lkey);
        self.addr.set(sge.addr);
        write_barrier();
        self.byte_count.set(sge.length);
    }
}

impl DatagramSeg {
    /// The segment's size in units.
    pub const UNITS: usize = size_of::<Self>() / UNIT;

    /// Writes all but the address vector.
    #[inline]
    pub fn write_qp(&self, dest: &UdDest<'_>) {
        self.dqpn.set(dest.remote_qpn.get());
        self.qkey.set(dest.remote_qkey.0);
    }

    /// Copies in the address vector of `dest`.
    #[inline]
    pub fn copy_av(&self, dest: &UdDest<'_>) -> Option<()> {
        copy_into(&self.av, 0, dest.ah.av().first_chunk::<32>()?)
    }
}

/// Writes a send's `sg_list`, and returns its size in units. `None` means that it does not fit.
#[inline(always)]
pub fn write_gather_list(segs: &[DataSeg], sg_list: &[Sge]) -> Option<usize> {
    for (seg, sge) in segs.get(..sg_list.len())?.iter().zip(sg_list).rev() {
        seg.write(sge);
    }
    Some(sg_list.len())
}

/// Writes a receive's `sg_list`, and ends it if it is shorter than `segs`.
#[inline]
pub fn write_scatter_list(segs: &[DataSeg], sg_list: &[Sge]) {
    for (seg, sge) in segs.iter().zip(sg_list) {
        seg.write(sge);
    }
    if let Some(end) = segs.get(sg_list.len()) {
        end.write(&Sge {
            lkey: INVALID_LKEY,
            ..Sge::default()
        });
    }
}

/// How many units `len` bytes take behind the word that describes them.
#[inline]
pub const fn inline_units(len: usize) -> usize {
    (INLINE_HEADER - 1 + len) / UNIT + 1
}

/// Writes `bytes`, and then `header` before them. `None` means that they do not fit.
#[inline]
pub fn write_behind(segs: &[DataSeg], header: u32, bytes: &[u8]) -> Option<()> {
    let first = segs.first()?;
    copy_into(segs, INLINE_HEADER, bytes)?;
    write_barrier();
    first.byte_count.set(header);
    Some(())
}

/// The most units between the first one and the data, in a send WQE that has no LSO header.
pub fn transport_units(qp_type: QpType, is_inline: bool) -> usize {
    match qp_type {
        QpType::Ud => DatagramSeg::UNITS,
        QpType::Smi(_) | QpType::Gsi(_) => 0,
        // An atomic operation has a second segment, and no inline data.
        _ => 1 + usize::from(qp_type.is_reliable() && !is_inline),
    }
}

/// Writes the segments that an RDMA or atomic operation has before its data, and returns their size
/// in units. `None` means that they do not fit.
#[inline]
pub fn write_remote_segs(body: &[DataSeg], opcode: &WrOpcode) -> Option<usize> {
    let (remote, operands) = match *opcode {
        WrOpcode::Send { .. } | WrOpcode::SendWithInv { .. } | WrOpcode::Lso { .. } => {
            return Some(0)
        }
        WrOpcode::RegMr(_) | WrOpcode::LocalInv { .. } => return None,
        WrOpcode::RdmaWrite { remote, .. } | WrOpcode::RdmaRead { remote } => (remote, None),
        WrOpcode::CompareAndSwap {
            remote,
            compare,
            swap,
        } => (remote, Some((swap, compare))),
        WrOpcode::FetchAndAdd { remote, add } => (remote, Some((add, 0))),
    };
    let raddr: &RaddrSeg = view(body.first()?);
    raddr.raddr.set(remote.addr);
    raddr.rkey.set(remote.rkey);
    raddr._reserved.set(0);
    let Some((swap_add, compare)) = operands else {
        return Some(1);
    };
    let atomic: &AtomicSeg = view(body.get(1)?);
    atomic.swap_add.set(swap_add);
    atomic.compare.set(compare);
    Some(2)
}

/// What goes into a send WQE's control segment, or on InfiniHost partly into the WQE before it.
pub struct Ctrl {
    /// The operation.
    pub opcode: u32,
    /// The options, but for the one that asks for a CQE.
    pub flags: u32,
    /// The immediate data, the key to invalidate, or the DLID of QP0 or QP1.
    pub imm: u32,
    /// The WQE's size in units, and [`FENCE`].
    pub size: u32,
}

impl Ctrl {
    /// For the WQE of `wr`, which has `body_units` behind its first.
    #[inline(always)]
    pub fn new(wr: &SendWr<'_>, body_units: usize) -> Self {
        let (opcode, imm_data) = match wr.opcode {
            WrOpcode::Send { imm_data } => (OPCODE_SEND, imm_data),
            WrOpcode::Lso { .. } => (OPCODE_LSO, None),
            WrOpcode::RdmaWrite { imm_data, .. } => (OPCODE_RDMA_WRITE, imm_data),
            WrOpcode::RdmaRead { .. } => (OPCODE_RDMA_READ, None),
            WrOpcode::CompareAndSwap { .. } => (OPCODE_COMPARE_AND_SWAP, None),
            WrOpcode::FetchAndAdd { .. } => (OPCODE_FETCH_AND_ADD, None),
            WrOpcode::SendWithInv { .. } => (OPCODE_SEND_WITH_INV, None),
            WrOpcode::RegMr(_) => (OPCODE_REG_MR, None),
            WrOpcode::LocalInv { .. } => (OPCODE_LOCAL_INV, None),
        };
        let srqn = match wr.dest {
            SendDest::XrcSrq(srqn) => srqn,
            _ => 0,
        };
        let has_checksums = wr.flags.contains(SendFlag::IpCsum) || opcode == OPCODE_LSO;
        let plain = Self {
            opcode,
            flags: flag(has_checksums, CHECKSUMS) | (srqn << 8),
            imm: 0,
            size: (1 + body_units) as u32,
        };
        if imm_data.is_none() && !wr.flags.contains_any(SendFlag::Solicited | SendFlag::Fence) {
            return plain;
        }
        plain.with_options(wr.flags, imm_data)
    }

    /// Adds what few requests have.
    #[cold]
    #[inline]
    fn with_options(self, flags: SendFlags, imm_data: Option<[u8; 4]>) -> Self {
        Self {
            opcode: self.opcode | flag(imm_data.is_some(), WITH_IMM),
            flags: self.flags | flag(flags.contains(SendFlag::Solicited), SOLICITED),
            imm: imm_data.map_or(0, u32::from_be_bytes),
            size: self.size | flag(flags.contains(SendFlag::Fence), FENCE),
        }
    }
}
