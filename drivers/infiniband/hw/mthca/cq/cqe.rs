// SPDX-License-Identifier: GPL-2.0

//! Decoding a completion queue entry (CQE).

#![allow(unsafe_code)]

use crate::qp::wqe::Next;
use ib_core::verbs::{WcOpcode, WorkCompletion};
use ib_mellanox::{
    cells,
    cq::{status, FLUSHED},
    ring::{Be32, Byte},
};
use ib_wire::{Lid, PathBits, Qpn, ServiceLevel};

/// The opcodes of failures. Any other is a success.
pub(super) const RECV_FAILED: u8 = 0xfe;
pub(super) const SEND_FAILED: u8 = 0xff;

/// A receive's opcode is that of its packet, of which the top bits are the transport.
const OPERATION_MASK: u8 = 0x1f;
/// A bit for each operation that ends a message with immediate data: two sends, and two writes.
const WITH_IMMEDIATE: u32 = (1 << 0x03) | (1 << 0x05) | (1 << 0x09) | (1 << 0x0b);
const FIRST_WRITE: u8 = 0x06;

const IS_SEND: u8 = 0x80;
const HAS_GRH: u32 = 1 << 23;
const IP_CHECKSUM_OK: u32 = 1 << 24;

cells! {
    #[doc(alias = "mthca_cqe")]
    pub(super) struct Cqe[32] {
        qpn: Be32,
        /// The top byte of this word and of the next are the halves of the packet's sum.
        sum: Be32,
        source_qpn: Be32,
        sl_path_and_source_lid: Be32,
        /// The immediate data, or else the P_Key index in the high half. For a failure: the
        /// standard code, the vendor's, and how many more doorbells the CQE stands for.
        detail: Be32,
        byte_cnt: Be32,
        /// The WQE's address in its QP's memory.
        wqe: Be32,
        opcode: Byte,
        direction: Byte,
        _reserved: Byte,
        owner: Byte,
    }
}

impl Cqe {
    #[inline]
    pub(super) fn qpn(&self) -> Qpn {
        Qpn::from_low_bits(self.qpn.get())
    }

    /// Whether a success is a send's.
    #[inline]
    pub(super) fn is_send(&self) -> bool {
        self.direction.get() & IS_SEND != 0
    }

    #[inline]
    pub(super) fn decode_recv(&self, opcode: u8, has_checksums: bool) -> WorkCompletion {
        let source = self.source_qpn.get();
        let link = self.sl_path_and_source_lid.get();
        let detail = self.detail.get();
        let has_immediate = (WITH_IMMEDIATE >> (opcode & OPERATION_MASK)) & 1 != 0;
        WorkCompletion {
            qpn: self.qpn(),
            wr_id: self.wqe.get().into(),
            byte_len: self.byte_cnt.get(),
            opcode: if opcode & OPERATION_MASK >= FIRST_WRITE {
                WcOpcode::RecvRdmaWithImm
            } else {
                WcOpcode::Recv
            },
            src_qp: Qpn::from_low_bits(source),
            slid: Lid(link as u16),
            sl: ServiceLevel::from_low_bits((link >> 28) as u8),
            dlid_path_bits: PathBits::from_low_bits((link >> 16) as u8),
            has_grh: link & HAS_GRH != 0,
            pkey_index: if has_immediate {
                0
            } else {
                (detail >> 16) as u16
            },
            imm_data: has_immediate.then(|| detail.to_be_bytes()),
            checksum_ok: has_checksums
                && link & IP_CHECKSUM_OK != 0
                && (source & self.sum.get()) >> 24 == 0xff,
            ..WorkCompletion::default()
        }
    }

    /// A failure, as far as it does not depend on the queue.
    pub(super) fn decode_error(&self) -> WorkCompletion {
        let [syndrome, vendor_err, ..] = self.detail.get().to_be_bytes();
        WorkCompletion {
            qpn: self.qpn(),
            status: status(syndrome),
            vendor_err,
            wr_id: self.wqe.get().into(),
            ..WorkCompletion::default()
        }
    }

    /// Turns a failure into the flush of the `next` WQE, if it stands for that one too.
    pub(super) fn move_on_to(&self, next: Next) -> Option<()> {
        let detail = self.detail.get();
        let doorbells = (detail as u16).checked_sub(next.needs_doorbell.into())?;
        self.detail
            .set((u32::from(FLUSHED) << 24) | (detail & 0xff_0000) | u32::from(doorbells));
        self.wqe.set(next.address);
        Some(())
    }

    /// Takes over all of `other`, where both are the driver's.
    pub(super) fn replace_with(&self, other: &Self) {
        self.qpn.set(other.qpn.get());
        self.sum.set(other.sum.get());
        self.source_qpn.set(other.source_qpn.get());
        self.sl_path_and_source_lid
            .set(other.sl_path_and_source_lid.get());
        self.detail.set(other.detail.get());
        self.byte_cnt.set(other.byte_cnt.get());
        self.wqe.set(other.wqe.get());
        self.opcode.set(other.opcode.get());
        self.direction.set(other.direction.get());
    }
}
