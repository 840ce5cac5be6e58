// SPDX-License-Identifier: MIT OR Apache-2.0

//! What one card says about itself: the values of real cards, and the seed's where those vary.

use fastrand::Rng;

use super::blueflame::REGISTER;
use crate::{
    CardKind, Chip, PortType,
    engine::{
        Bus, PciLayout,
        device::{Spec, UAR_PAGE},
        qp::LOG_MAX_MESSAGE,
        tables::{MTT_ENTRY, TableFormat},
    },
    fields::Fields,
    link::{GUIDS, SDR_TO_FDR},
};

pub const UAR_PAGES: u32 = 1024;
/// The first pages hold the doorbells of the event queues.
pub const EQ_UAR_PAGES: u32 = 128;
pub const VECTORS: u16 = 128;
pub const LOG_MAX_ENTRIES: u8 = 22;
pub const LOG_MAX_WQES: u8 = 14;
pub const LOG_MAX_EQS: u8 = 9;
/// The EQs of all functions of a ConnectX-3, and where those of this function end.
pub const SYSTEM_EQS: u16 = 1024;
pub const FUNCTION_EQS: u16 = 128;
pub const FLOW_COUNTERS: usize = 128;
pub const PKEYS: usize = 128;
const FIRMWARE_KIB: u16 = 6168;
const MAX_ICM: u64 = 1 << 40;
/// A bit for each code of 2.5, 10, 5, 20 and 40 Gb/s.
pub const STATIC_RATES: u16 = (1 << 7) | (1 << 8) | (1 << 10) | (1 << 11) | (1 << 12);

/// The types of a port.
pub const INFINIBAND: u8 = 1;
pub const ETHERNET: u8 = 2;

mod flag {
    pub const RC_UC_UD_AND_XRC: u64 = 0xf;
    pub const SRQ: u64 = 1 << 6;
    pub const IPOIB_CHECKSUM: u64 = 1 << 7;
    pub const KEY_VIOLATION_COUNTERS: u64 = 3 << 8;
    pub const MIXED_PORT_TYPES: u64 = 1 << 12;
    pub const LONG_LSO_HEADERS: u64 = 1 << 15;
    pub const MEMORY_WINDOWS: u64 = 1 << 16;
    pub const PATH_MIGRATION: u64 = 1 << 17;
    pub const ATOMICS: u64 = 1 << 18;
    pub const AV_PORT_CHECK: u64 = 1 << 20;
    pub const UD_MULTICAST: u64 = 1 << 21;
    pub const B0_STEERING: u64 = 3 << 41;
    pub const FLOW_COUNTERS: u64 = 1 << 48;
    pub const PORT_SENSING: u64 = 1 << 55;
    pub const PORT_MANAGEMENT_EVENTS: u64 = 1 << 59;
    pub const LARGE_EQES_AND_CQES: u64 = 3 << 61;
}

/// The base memory management extensions.
mod bmme {
    pub const TYPE_2B_WINDOWS: u32 = (1 << 1) | (1 << 9);
    pub const LOCAL_AND_REMOTE_INVALIDATION: u32 = 3 << 6;
    pub const RESERVED_LKEY: u32 = 1 << 10;
    pub const FAST_REGISTRATION: u32 = 1 << 11;
}

pub struct Profile {
    pub spec: Spec,
    pub qps: TableFormat,
    pub cqs: TableFormat,
    pub srqs: TableFormat,
    pub eqs: TableFormat,
    pub mpts: TableFormat,
    pub reserved_mtts: u32,
    pub reserved_pds: u32,
    pub reserved_xrc_domains: u16,
    pub auxc_size: u16,
    pub altc_size: u16,
    pub rdmarc_size: u16,
    pub cmpt_size: u16,
    /// ConnectX-2 offers none, so that drivers are also tried on a region of their own.
    pub reserved_lkey: Option<u32>,
    pub reserved_uars: u8,
    /// The first EQ that QUERY_FUNC offers, which need not be the first that is not reserved.
    pub first_function_eq: u16,
}

fn spec(kind: CardKind, guid: u64, random: &mut Rng) -> Spec {
    let (device, chip_id, revision, class, version, description, board) = match kind.chip() {
        Chip::Cx3 => (
            0x1003,
            0x1f5,
            0x01,
            0x0207,
            [2, 42, 5000],
            "Ironband ConnectX-3 model",
            "IRONBAND_CX3",
        ),
        _ => (
            0x673c,
            0x190,
            0xb0,
            0x0c06,
            [2, 9, 1000],
            "Ironband ConnectX-2 model",
            "IRONBAND_CX2",
        ),
    };
    let (speeds, clear_bar, clear_register) = match kind.chip() {
        // It is in the second doorbell page, which is always reserved.
        Chip::Cx3 => (SDR_TO_FDR, 2, UAR_PAGE),
        _ => (SDR_TO_FDR >> 1, 0, 0xf0040),
    };
    Spec {
        kind,
        guid,
        pci: PciLayout {
            device,
            chip_id,
            revision,
            class,
            bus: Bus::Express2,
            // Each doorbell page has a BlueFlame page in the second half.
            bars: [1 << 20, 2 * u64::from(UAR_PAGES) * UAR_PAGE, 0],
            vectors: VECTORS,
            msix_table: 0x7c000,
            msix_pending: 0x7d000,
        },
        description,
        board,
        speeds,
        pkeys: PKEYS,
        version,
        max_icm: MAX_ICM,
        firmware_pages: FIRMWARE_KIB / 4,
        interrupt_pin: random.u8(..64),
        clear_bar,
        clear_register: clear_register + 8 * random.u64(..16),
        error_buffer: 0x1f000 + 0x40 * random.u64(..32),
        log_max_commands: random.u8(3..=5),
    }
}

impl Profile {
    pub fn new(kind: CardKind, guid: u64, random: &mut Rng) -> Self {
        let is_cx3 = kind.chip() == Chip::Cx3;
        let table = |entry_size, reserved| TableFormat {
            entry_size,
            reserved,
        };
        let (reserved_eqs, reserved_mpts, log_reserved_mtts, reserved_uars) = if is_cx3 {
            // Real cards reserve up to 7 UARs, but iPXE's eight EQs would all be on those pages.
            (8, 256, random.u8(5..=6), random.u8(2..=3))
        } else {
            (4 << random.u8(0..=1), 16, 4, random.u8(1..=7))
        };
        Self {
            qps: table(256, 64),
            cqs: table(128, 128),
            srqs: table(128, 64),
            eqs: table(128, reserved_eqs),
            mpts: table(64 << random.u8(0..=1), reserved_mpts),
            reserved_mtts: 1 << log_reserved_mtts,
            reserved_pds: 4,
            auxc_size: 1,
            altc_size: 64,
            rdmarc_size: 32,
            cmpt_size: 64,
            reserved_lkey: is_cx3.then(|| random.u32(2..16) << 8),
            spec: spec(kind, guid, random),
            reserved_uars,
            first_function_eq: 4 * random.u16(4..=7),
            reserved_xrc_domains: random.u16(..4),
        }
    }

    pub fn is_cx3(&self) -> bool {
        self.spec.kind.chip() == Chip::Cx3
    }

    /// On ConnectX-3 the driver has the last word, whatever the firmware suggests.
    pub fn can_do_infiniband(&self, port: u8) -> bool {
        self.is_cx3() || self.spec.kind.port_type(port) != PortType::Ethernet
    }

    /// That of the smallest page of a region.
    pub fn min_page_shift(&self) -> u32 {
        if self.is_cx3() { 9 } else { 12 }
    }

    /// A reserved doorbell page takes its four event queues with it.
    pub fn first_free_eq(&self) -> u32 {
        self.eqs.reserved.max(u32::from(self.reserved_uars) * 4)
    }

    pub fn query_firmware(&self) -> [u8; 256] {
        const COMMAND_INTERFACE: u16 = 3;
        let mut out = self.spec.query_firmware(0);
        out.put16(0x00, self.spec.firmware_pages);
        out.put16(0x0a, COMMAND_INTERFACE);
        out.put64(0x20, self.spec.clear_register);
        out[0x28] = (self.spec.clear_bar as u8 / 2) << 6;
        out
    }

    pub fn query_port(&self, port: u8) -> [u8; 256] {
        const SUGGEST_ETHERNET: u8 = 1 << 3;
        const SENSE_BY_DEFAULT: u8 = 1 << 4;
        let mut out = [0; 256];
        // Firmware has two ways to say what a port is set to; each chip shows one.
        out[0x00] = match (self.is_cx3(), self.spec.kind.port_type(port)) {
            (true, PortType::InfiniBand) => INFINIBAND | ETHERNET,
            (true, PortType::Ethernet) => INFINIBAND | ETHERNET | SUGGEST_ETHERNET,
            (_, PortType::Auto) => INFINIBAND | ETHERNET | SUGGEST_ETHERNET | SENSE_BY_DEFAULT,
            (false, PortType::InfiniBand) => INFINIBAND,
            (false, PortType::Ethernet) => ETHERNET,
        };
        out[0x01] = 5; // an MTU of 4096
        out.put16(0x02, 9600); // Ethernet's MTU
        out[0x06] = 3; // 1x and 4x
        out[0x07] = ((GUIDS.ilog2() << 4) | PKEYS.ilog2()) as u8;
        out[0x0a] = 0x77; // 128 VLANs and MACs
        out[0x0b] = 8; // VLs
        out.put64(
            0x10,
            0x0002_c900_0000 | self.spec.port_guid(port) & 0xff_ffff,
        );
        out
    }

    pub fn query_capabilities(&self) -> [u8; 256] {
        let mut flags = flag::RC_UC_UD_AND_XRC
            | flag::SRQ
            | flag::IPOIB_CHECKSUM
            | flag::KEY_VIOLATION_COUNTERS
            | flag::MIXED_PORT_TYPES
            | flag::LONG_LSO_HEADERS
            | flag::ATOMICS
            | flag::AV_PORT_CHECK
            | flag::UD_MULTICAST;
        let mut extensions = bmme::LOCAL_AND_REMOTE_INVALIDATION | bmme::FAST_REGISTRATION;
        if self.is_cx3() {
            extensions |= bmme::TYPE_2B_WINDOWS;
            flags |= flag::MEMORY_WINDOWS
                | flag::PATH_MIGRATION
                | flag::B0_STEERING
                | flag::FLOW_COUNTERS
                | flag::PORT_SENSING
                | flag::PORT_MANAGEMENT_EVENTS
                | flag::LARGE_EQES_AND_CQES;
        }
        let mut out = [0; 256];
        // Sizes and counts are logarithms, but for the reserved UARs, PDs and XRC domains.
        out.put(0x10, &[LOG_MAX_WQES, LOG_MAX_WQES]); // entries of an SRQ, of a QP
        out.put(0x12, &[self.qps.log_reserved(), 24]);
        out.put(0x14, &[self.srqs.log_reserved() << 4, 23]);
        out.put(0x19, &[LOG_MAX_ENTRIES, self.cqs.log_reserved(), 24]);
        out[0x1d] = 24; // MPTs
        out.put(0x1e, &[self.eqs.log_reserved(), LOG_MAX_EQS]);
        out.put(
            0x20,
            &[
                (self.reserved_mtts.ilog2() as u8) << 4,
                64,
                self.mpts.log_reserved(),
                32,
            ],
        );
        out[0x29] = 7; // RDMA reads that a QP may issue
        out[0x2b] = 7; // and answer
        out[0x2d] = LOG_MAX_MESSAGE;
        out[0x2f] = 26; // RDMA reads in all
        out[0x35] = 15; // ACK delay
        out.put(0x36, &[(5 << 4) | 3, (8 << 4) | self.spec.kind.ports()]); // MTU, width; VLs, ports
        out[0x38] = 30; // bytes of a message
        out[0x3b] = GUIDS.ilog2() as u8;
        out.put16(0x3c, STATIC_RATES);
        out[0x3f] = PKEYS.ilog2() as u8;
        out.put64(0x40, flags);
        out[0x48] = self.reserved_uars << 4;
        out[0x49] = (u64::from(UAR_PAGES) * UAR_PAGE).ilog2() as u8 - 20;
        out[0x4b] = self.min_page_shift() as u8;
        out[0x4c] = 0x80; // BlueFlame
        out[0x4d] = REGISTER.ilog2() as u8;
        out[0x4e] = (UAR_PAGE / REGISTER).ilog2() as u8;
        out[0x51] = 62; // gather entries
        out.put16(0x52, 1008); // bytes of a send WQE
        out[0x55] = 32; // scatter entries
        out.put16(0x56, 512); // bytes of a receive WQE
        out.put(0x61, &[8, 0, 16]); // QPs in a group; reserved groups; groups
        out.put(0x64, &[(self.reserved_pds as u8) << 4, 23]);
        out.put(0x66, &[(self.reserved_xrc_domains as u8) << 4, 16]);
        let entry_sizes = [
            self.rdmarc_size,
            self.qps.entry_size,
            self.auxc_size,
            self.altc_size,
            self.eqs.entry_size,
            self.cqs.entry_size,
            self.srqs.entry_size,
            self.cmpt_size,
            MTT_ENTRY as u16,
            self.mpts.entry_size,
        ];
        for (index, size) in entry_sizes.into_iter().enumerate() {
            out.put16(0x80 + 2 * index, size);
        }
        if let Some(key) = self.reserved_lkey {
            extensions |= bmme::RESERVED_LKEY;
            out.put32(0x98, key);
        }
        out.put32(0x94, extensions);
        out.put64(0xa0, MAX_ICM);
        if self.is_cx3() {
            out.put16(0x26, SYSTEM_EQS);
            out.put32(0x68, FLOW_COUNTERS as u32);
            out.put32(0x9c, 1 << 17); // DIAG_RPRT for each port
            out.put32(0xb0, 1); // MAD_DEMUX
        }
        out
    }
}
