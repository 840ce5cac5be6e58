// SPDX-License-Identifier: GPL-2.0

//! Decoding a completion queue entry (CQE).

#![allow(unsafe_code)]

use crate::{eq::ring::OWNER, qp::XRC_TARGET};
use ib_core::verbs::{WcOpcode, WorkCompletion};
use ib_mellanox::{
    cells,
    cq::status,
    ring::{Be16, Be32, Byte},
};
use ib_wire::{Lid, PathBits, Qpn, ServiceLevel};

const IS_SEND: u8 = 0x40;
pub(super) const OPCODE_MASK: u8 = 0x1f;
const OPCODE_RDMA_WRITE_IMM: u8 = 0x00;
const OPCODE_SEND: u8 = 0x01;
const OPCODE_SEND_IMM: u8 = 0x02;
const OPCODE_SEND_INV: u8 = 0x03;
/// The last CQE of a ring that has been replaced.
pub(super) const OPCODE_RESIZE: u8 = 0x16;
const OPCODE_ERROR: u8 = 0x1e;

const HAS_GRH: u32 = 1 << 31;
const SRQN_MASK: u32 = 0xff_ffff;
const PKEY_INDEX_MASK: u32 = 0x7f;

const L4_CHECKSUM_OK: u32 = 1 << 2;
const IS_TCP_OR_UDP: u32 = 3 << 26;
const IP_CHECKSUM_OK: u32 = 1 << 28;

cells! {
    #[doc(alias = "mlx4_cqe")]
    pub(super) struct Cqe[32] {
        qpn: Be32,
        imm_or_pkey_index: Be32,
        /// The GRH bit, the path bits, and the source QP or an XRC target's SRQ.
        g_mlpath_rqpn: Be32,
        sl_rlid: Be32,
        status: Be32,
        byte_cnt: Be32,
        wqe_index: Be16,
        /// For a failure: the vendor's code, then the standard one.
        checksum_or_syndromes: Be16,
        _reserved: [Byte; 3],
        owner_sr_opcode: Byte,
    }
}

impl Cqe {
    /// Decodes a CQE whose last byte is `opcode`.
    #[doc(alias = "mlx4_ib_poll_one")]
    #[inline(always)]
    pub(super) fn decode(&self, opcode: u8, wc: &mut WorkCompletion) {
        let qpn = Qpn::from_low_bits(self.qpn.get());
        let named = WorkCompletion {
            wr_id: self.wqe_index.get().into(),
            qpn,
            ..WorkCompletion::default()
        };
        let is_send = opcode & IS_SEND != 0;
        let opcode = opcode & OPCODE_MASK;
        if is_send {
            *wc = WorkCompletion {
                opcode: WcOpcode::Send,
                ..named
            };
        } else if opcode == OPCODE_ERROR {
            *wc = named;
        } else {
            *wc = self.decode_recv(named);
        }
        if opcode == OPCODE_ERROR {
            self.decode_error(wc);
        }
        if !is_send && (opcode != OPCODE_SEND || qpn.get() & XRC_TARGET != 0) {
            self.decode_rare_recv(opcode, wc);
        }
    }

    /// The fields of a receive that has no immediate data.
    #[inline]
    fn decode_recv(&self, named: WorkCompletion) -> WorkCompletion {
        let source = self.g_mlpath_rqpn.get();
        let link = self.sl_rlid.get();
        WorkCompletion {
            byte_len: self.byte_cnt.get(),
            src_qp: Qpn::from_low_bits(source),
            dlid_path_bits: PathBits::from_low_bits((source >> 24) as u8),
            has_grh: source & HAS_GRH != 0,
            slid: Lid(link as u16),
            sl: ServiceLevel::from_low_bits((link >> 28) as u8),
            pkey_index: (self.imm_or_pkey_index.get() & PKEY_INDEX_MASK) as u16,
            checksum_ok: self.has_good_checksums(),
            ..named
        }
    }

    /// Adds a receive's XRC SRQ, and its immediate data or the key that it has invalidated.
    #[cold]
    fn decode_rare_recv(&self, opcode: u8, wc: &mut WorkCompletion) {
        if wc.qpn.get() & XRC_TARGET != 0 {
            wc.xrc_srqn = Some(self.g_mlpath_rqpn.get() & SRQN_MASK);
        }
        if let OPCODE_RDMA_WRITE_IMM | OPCODE_SEND_IMM = opcode {
            wc.imm_data = Some(self.imm_or_pkey_index.get().to_be_bytes());
            wc.pkey_index = 0;
        }
        if opcode == OPCODE_SEND_INV {
            wc.invalidated_rkey = Some(self.imm_or_pkey_index.get());
            wc.pkey_index = 0;
        }
        if opcode == OPCODE_RDMA_WRITE_IMM {
            wc.opcode = WcOpcode::RecvRdmaWithImm;
        }
    }

    #[cold]
    fn decode_error(&self, wc: &mut WorkCompletion) {
        let [vendor_err, syndrome] = self.checksum_or_syndromes.get().to_be_bytes();
        wc.status = status(syndrome);
        wc.vendor_err = vendor_err;
    }

    /// Newer chips give a verdict, and older ones a sum to judge.
    #[inline]
    fn has_good_checksums(&self) -> bool {
        let flags = self.status.get();
        flags & L4_CHECKSUM_OK != 0
            || (flags & IP_CHECKSUM_OK != 0
                && flags & IS_TCP_OR_UDP != 0
                && self.checksum_or_syndromes.get() == u16::MAX)
    }

    /// Takes over all of `other` but its owner bit.
    pub(super) fn replace_with(&self, other: &Self) {
        self.qpn.set(other.qpn.get());
        self.imm_or_pkey_index.set(other.imm_or_pkey_index.get());
        self.g_mlpath_rqpn.set(other.g_mlpath_rqpn.get());
        self.sl_rlid.set(other.sl_rlid.get());
        self.status.set(other.status.get());
        self.byte_cnt.set(other.byte_cnt.get());
        self.wqe_index.set(other.wqe_index.get());
        self.checksum_or_syndromes
            .set(other.checksum_or_syndromes.get());
        let owner = self.owner_sr_opcode.get() & OWNER;
        self.owner_sr_opcode
            .set(owner | (other.owner_sr_opcode.get() & !OWNER));
    }
}
