// SPDX-License-Identifier: MIT OR Apache-2.0

//! What one card says about itself: the values of real cards, and the seed's where those vary or
//! are not known.

use fastrand::Rng;

use crate::{
    CardKind, Chip,
    engine::{
        Bus, Host, PciLayout,
        device::{Spec, UAR_PAGE},
        icm::PAGE,
        tables::{MTT_ENTRY, TableFormat},
    },
    fields::Fields,
    link::{GUIDS, PKEYS},
};

pub const VECTORS: u16 = 32;
pub const UAR_PAGES: u32 = 2048;
pub const EQS: u32 = 64;
pub const RESERVED_UARS: u32 = 1;
pub const LOG_MAX_CQES: u8 = 17;
pub const LOG_MAX_WQES: u8 = 14;
pub const MTU_2048: u8 = 4;
pub const LANES: u8 = 8;
pub const DDR_SIZE: u64 = 128 << 20;

const FIRMWARE_KIB: u16 = 5136;
const SDR: u8 = 0b01;
const SDR_AND_DDR: u8 = 0b11;

mod flag {
    pub const RC_UC_AND_UD: u32 = 7;
    pub const SRQ: u32 = 1 << 6;
    pub const IPOIB_CHECKSUM: u32 = 1 << 7;
    pub const KEY_VIOLATION_COUNTERS: u32 = 3 << 8;
    pub const ATOMICS: u32 = 1 << 18;
    pub const AV_PORT_CHECK: u32 = 1 << 20;
    pub const UD_MULTICAST: u32 = 1 << 21;
}

#[derive(Clone, Copy)]
pub enum Mode {
    Tavor {
        /// Where the card has its DDR if no BAR shows it.
        hidden_at: Option<u64>,
    },
    MemFree {
        /// Offsets in BAR 0.
        eq_arm: u64,
        eq_consumers: u64,
        /// Whether there is DDR all the same, which Linux enables and does not use.
        has_ddr: bool,
    },
}

pub struct Profile {
    pub spec: Spec,
    pub mode: Mode,
    pub qps: TableFormat,
    pub cqs: TableFormat,
    pub srqs: TableFormat,
    pub eqs: TableFormat,
    pub mpts: TableFormat,
    pub eqpc_size: u16,
    pub scratch_size: u16,
    /// Segments in Tavor mode, entries in mem-free mode.
    pub reserved_mtts: u32,
    pub reserved_pds: u32,
}

fn spec(kind: CardKind, guid: u64, mode: Mode, random: &mut Rng) -> Spec {
    let (device, revision, version, description, board) = match kind.chip() {
        Chip::TavorHidden => (
            0x5a44,
            0xa1,
            [3, 5, 0],
            "Ironband InfiniHost model",
            "IRONBAND_TAVOR",
        ),
        Chip::Tavor => (
            0x6278,
            0xa0,
            [4, 8, 200],
            "Ironband InfiniHost III Ex model, Tavor mode",
            "IRONBAND_COMPAT",
        ),
        Chip::Arbel => (
            0x6282,
            0xa0,
            [5, 3, 0],
            "Ironband InfiniHost III Ex model",
            "IRONBAND_ARBEL",
        ),
        _ => (
            0x6274,
            0x20,
            [1, 2, 0],
            "Ironband InfiniHost III Lx model",
            "IRONBAND_SINAI",
        ),
    };
    let (bus, speeds) = match kind.chip() {
        Chip::TavorHidden => (Bus::PciX, SDR),
        _ => (Bus::Express1, SDR_AND_DDR),
    };
    let (ddr_bar, clear_register) = match mode {
        Mode::Tavor { hidden_at } => (hidden_at.map_or(DDR_SIZE, |_| 0), 0xf00d8),
        Mode::MemFree { .. } => (0, 0xf0040 + 8 * random.u64(..16)),
    };
    Spec {
        kind,
        guid,
        pci: PciLayout {
            device,
            chip_id: match kind.chip() {
                Chip::TavorHidden => device,
                Chip::Sinai => 0x5e8c,
                _ => 0x6278,
            },
            revision,
            class: 0x0c06,
            bus,
            bars: [1 << 20, u64::from(UAR_PAGES) * UAR_PAGE, ddr_bar],
            vectors: VECTORS,
            msix_table: 0x82000,
            msix_pending: 0x82200,
        },
        description,
        board,
        speeds,
        pkeys: PKEYS,
        version,
        firmware_pages: FIRMWARE_KIB / 4,
        max_icm: 1 << 32,
        log_max_commands: random.u8(3..=5),
        interrupt_pin: random.u8(..64),
        clear_bar: 0,
        clear_register,
        error_buffer: 0x1f000 + 0x40 * random.u64(..32),
    }
}

impl Profile {
    pub fn new(kind: CardKind, guid: u64, random: &mut Rng) -> Self {
        let mode = match kind.chip() {
            Chip::Tavor => Mode::Tavor { hidden_at: None },
            Chip::TavorHidden => Mode::Tavor {
                hidden_at: Some((1 << 44) + DDR_SIZE * random.u64(..64)),
            },
            chip => Mode::MemFree {
                eq_arm: 0x81000 + 8 * random.u64(..64),
                eq_consumers: 0x84000 + 0x200 * random.u64(..8),
                has_ddr: chip == Chip::Arbel && random.bool(),
            },
        };
        let mem_free = matches!(mode, Mode::MemFree { .. });
        let table = |entry_size, reserved| TableFormat {
            entry_size,
            reserved,
        };
        Self {
            spec: spec(kind, guid, mode, random),
            mode,
            qps: table(256, 1024),
            cqs: table(64, 128),
            srqs: table(32, 64),
            mpts: table(64, 16),
            eqs: table(64, 1),
            eqpc_size: 32 << random.u8(0..=1),
            scratch_size: 32 << random.u8(0..=1),
            reserved_mtts: 16,
            reserved_pds: if mem_free { 4 } else { 0 },
        }
    }

    pub fn is_mem_free(&self) -> bool {
        matches!(self.mode, Mode::MemFree { .. })
    }

    /// Sinai's last firmware has none.
    pub fn has_checksums(&self) -> bool {
        self.spec.kind.chip() == Chip::Arbel
    }

    pub fn log_max_srqs(&self) -> u8 {
        if self.spec.kind.chip() == Chip::Sinai {
            10
        } else {
            13
        }
    }

    /// A bit for each code that an address vector may hold. The first chip has only 4x and 1x.
    pub fn static_rates(&self) -> u16 {
        if self.spec.speeds == SDR { 0x3 } else { 0xf }
    }

    /// The bus address of a Tavor's DDR.
    pub fn ddr_start(&self, host: &Host) -> u64 {
        match self.mode {
            Mode::Tavor {
                hidden_at: Some(address),
            } => address,
            _ => host.config.bar_address(4),
        }
    }

    /// What the firmware leaves of the DDR, at whose end it lives.
    pub fn free_ddr(&self) -> u64 {
        DDR_SIZE - u64::from(self.spec.firmware_pages) * PAGE
    }

    /// Registers are given by bus address, of which Linux uses only the low bits.
    pub fn query_firmware(&self, host: &Host) -> [u8; 256] {
        let registers = host.config.bar_address(0);
        let mut out = self.spec.query_firmware(registers);
        match self.mode {
            Mode::Tavor { .. } => {
                out.put64(0x20, self.ddr_start(host) + self.free_ddr());
                out.put64(0x28, self.ddr_start(host) + (DDR_SIZE - 1));
            }
            Mode::MemFree {
                eq_arm,
                eq_consumers,
                ..
            } => {
                out.put16(0x00, self.spec.firmware_pages);
                out.put64(0x20, registers + self.spec.clear_register);
                out.put64(0x40, registers + eq_arm);
                out.put64(0x48, registers + eq_consumers);
            }
        }
        out
    }

    /// The reply to QUERY_DDR and to ENABLE_LAM.
    pub fn query_ddr(&self, host: &Host) -> [u8; 256] {
        const HIDDEN: u8 = 0x10;
        let mut out = [0; 256];
        out.put64(0x00, self.ddr_start(host));
        out.put64(0x08, self.ddr_start(host) + (DDR_SIZE - 1));
        out[0x13] = if self.spec.pci.bar_size(4) == 0 {
            HIDDEN
        } else {
            0
        };
        out
    }

    pub fn query_adapter(&self) -> [u8; 256] {
        let mut out = self.spec.query_adapter();
        if !self.is_mem_free() {
            out.put32(0x00, 0x15b3);
            out.put32(0x04, self.spec.pci.device.into());
            out.put32(0x08, self.spec.pci.revision.into());
        }
        out
    }

    pub fn query_limits(&self) -> [u8; 256] {
        let mut flags = flag::RC_UC_AND_UD
            | flag::SRQ
            | flag::KEY_VIOLATION_COUNTERS
            | flag::ATOMICS
            | flag::AV_PORT_CHECK
            | flag::UD_MULTICAST;
        let mut out = [0; 256];
        // Sizes and counts are logarithms, but for the reserved UARs, PDs and EQs. (Linux takes
        // the last for one too, and so only leaves more alone.)
        out.put(0x10, &[LOG_MAX_WQES, LOG_MAX_WQES]); // entries of an SRQ, of a QP
        out.put(0x12, &[self.qps.log_reserved(), 24]);
        out.put(0x14, &[self.srqs.log_reserved() << 4, self.log_max_srqs()]);
        out.put(0x19, &[LOG_MAX_CQES, self.cqs.log_reserved(), 24]);
        out.put(0x1d, &[24, self.eqs.reserved as u8, EQS.ilog2() as u8]); // MPTs; EQs
        out.put(0x20, &[(self.reserved_mtts.ilog2() as u8) << 4, 31]); // and a region's bytes
        out.put(0x22, &[self.mpts.log_reserved(), 24]); // and MTT segments
        out[0x29] = 7; // RDMA reads that a QP may issue
        out[0x2b] = 7; // and answer
        out[0x2f] = 24; // RDMA reads in all
        out[0x35] = 15; // ACK delay
        out.put(
            0x36,
            &[(MTU_2048 << 4) | 3, (LANES << 4) | self.spec.kind.ports()],
        ); // and 1x, 4x
        out[0x3b] = GUIDS.ilog2() as u8;
        out.put16(0x3c, self.static_rates());
        out[0x3f] = PKEYS.ilog2() as u8;
        out[0x48] = (RESERVED_UARS as u8) << 4;
        out[0x49] = (u64::from(UAR_PAGES) * UAR_PAGE).ilog2() as u8 - 20;
        out[0x4b] = 12; // the smallest page
        out[0x51] = 59; // gather entries
        out.put16(0x52, 1008); // bytes of a send WQE
        out.put(0x61, &[8, 0, 16]); // QPs in a group; reserved groups; groups
        out.put(0x64, &[(self.reserved_pds as u8) << 4, 24]);
        // End-to-end contexts, for which iPXE makes room, are the size of a QP's.
        let entry_sizes = [
            self.qps.entry_size,
            self.qps.entry_size,
            self.eqpc_size,
            self.eqpc_size,
            self.eqs.entry_size,
            self.cqs.entry_size,
            self.srqs.entry_size,
            self.scratch_size,
        ];
        for (index, size) in entry_sizes.into_iter().enumerate() {
            out.put16(0x80 + 2 * index, size);
        }
        if self.has_checksums() {
            flags |= flag::IPOIB_CHECKSUM;
        }
        if self.is_mem_free() {
            out[0x55] = 31; // scatter entries
            out.put16(0x56, 512); // bytes of a receive WQE
            out.put16(0x90, MTT_ENTRY as u16);
            out.put16(0x92, self.mpts.entry_size);
            out.put64(0xa0, self.spec.max_icm);
        } else {
            out[0x27] = 24; // address vectors
        }
        out.put32(0x44, flags);
        out
    }
}
