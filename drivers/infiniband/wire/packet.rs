// SPDX-License-Identifier: GPL-2.0

//! The headers of an unreliable datagram, for QPs whose card does not build them.

use crate::{FlowLabel, Gid, Lid, Mtu, Pkey, Psn, Qkey, Qpn, ServiceLevel};

const LRH_LEN: usize = 8;
const GRH_LEN: usize = 40;
const BTH_LEN: usize = 12;
const DETH_LEN: usize = 8;
const IMMEDIATE_LEN: usize = 4;
const ICRC_LEN: usize = 4;

const NEXT_IS_BTH: u32 = 2;
const NEXT_IS_GRH: u32 = 3;
const GRH_VERSION: u32 = 6;
const GRH_NEXT_IS_BTH: u32 = 0x1b;
const UD_SEND_ONLY: u32 = 0x64;
const UD_SEND_ONLY_WITH_IMMEDIATE: u32 = 0x65;

/// The size of a datagram's headers with a global route and immediate data.
pub const MAX_HEADERS_LEN: usize = LRH_LEN + GRH_LEN + BTH_LEN + DETH_LEN + IMMEDIATE_LEN;

/// VL15, the virtual lane of subnet management, which no other packet may take.
pub const MANAGEMENT_LANE: u8 = 15;

/// The fields of a UD packet's LRH, GRH, BTH and DETH.
#[doc(alias = "ib_ud_header")]
#[derive(Clone, Copy, Debug, Default)]
pub struct UdHeader {
    /// The virtual lane of the first link, in the low four bits.
    pub vl: u8,
    /// The service level.
    pub sl: ServiceLevel,
    /// The destination's LID.
    pub dlid: Lid,
    /// The source's LID.
    pub slid: Lid,
    /// The global route header, if any.
    pub global: Option<GrhFields>,
    /// Whether the receiver is asked for an event.
    pub solicited: bool,
    /// The partition.
    pub pkey: Pkey,
    /// The destination's QP.
    pub remote_qpn: Qpn,
    /// The sequence number.
    pub psn: Psn,
    /// The destination QP's key.
    pub qkey: Qkey,
    /// The source's QP.
    pub source_qpn: Qpn,
    /// What the receiver finds in its completion.
    pub immediate: Option<[u8; IMMEDIATE_LEN]>,
}

/// The fields of a GRH that its sender chooses.
#[doc(alias = "ib_unpacked_grh")]
#[derive(Clone, Copy, Debug, Default)]
pub struct GrhFields {
    /// The traffic class.
    pub traffic_class: u8,
    /// The flow label.
    pub flow_label: FlowLabel,
    /// How many routers the packet may cross.
    pub hop_limit: u8,
    /// The source.
    pub sgid: Gid,
    /// The destination.
    pub dgid: Gid,
}

/// Headers as they go on the wire.
pub struct PackedHeader {
    bytes: [u8; MAX_HEADERS_LEN],
    len: usize,
}

impl PackedHeader {
    /// The bytes, a multiple of four.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    fn push(&mut self, bytes: &[u8]) {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    fn push_word(&mut self, word: u32) {
        self.push(&word.to_be_bytes());
    }
}

impl UdHeader {
    /// Builds the headers for a payload of `payload_len` bytes, unless no MTU is that large.
    #[doc(alias = "ib_ud_header_pack")]
    pub fn headers(&self, payload_len: u32) -> Option<PackedHeader> {
        if payload_len > Mtu::Bytes4096.bytes() {
            return None;
        }
        let padding = payload_len.next_multiple_of(4) - payload_len;
        let (opcode, headers_len) = match self.immediate {
            None => (UD_SEND_ONLY, BTH_LEN + DETH_LEN),
            Some(_) => (
                UD_SEND_ONLY_WITH_IMMEDIATE,
                BTH_LEN + DETH_LEN + IMMEDIATE_LEN,
            ),
        };
        let transport_len = (headers_len + ICRC_LEN) as u32 + payload_len + padding;
        let (next, routes_len) = match self.global {
            None => (NEXT_IS_BTH, LRH_LEN),
            Some(_) => (NEXT_IS_GRH, LRH_LEN + GRH_LEN),
        };
        let packet_words = (routes_len as u32 + transport_len) / 4;
        let mut out = PackedHeader {
            bytes: [0; MAX_HEADERS_LEN],
            len: 0,
        };

        // LRH
        let vl = u32::from(self.vl);
        let sl = u32::from(self.sl.get());
        out.push_word((vl << 28) | (sl << 20) | (next << 16) | u32::from(self.dlid.0));
        out.push_word((packet_words << 16) | u32::from(self.slid.0));

        if let Some(global) = &self.global {
            let class = u32::from(global.traffic_class);
            let hops = u32::from(global.hop_limit);
            out.push_word((GRH_VERSION << 28) | (class << 20) | global.flow_label.get());
            out.push_word((transport_len << 16) | (GRH_NEXT_IS_BTH << 8) | hops);
            out.push(&global.sgid.0);
            out.push(&global.dgid.0);
        }

        // BTH
        let solicited = u32::from(self.solicited);
        let pkey = u32::from(self.pkey.0);
        out.push_word((opcode << 24) | (solicited << 23) | (padding << 20) | pkey);
        out.push_word(self.remote_qpn.get());
        out.push_word(self.psn.get());

        // DETH
        out.push_word(self.qkey.0);
        out.push_word(self.source_qpn.get());
        if let Some(immediate) = &self.immediate {
            out.push(immediate);
        }
        Some(out)
    }
}
