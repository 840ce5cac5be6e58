// SPDX-License-Identifier: MIT OR Apache-2.0

//! From reset to an open HCA.

use std::{ops::Range, time::Duration};

use super::*;

pub const OWNERSHIP: u64 = 0x8069c;
pub const RESET_LOCK: u64 = 0xf03fc;
pub const RESET: u64 = 0xf0010;
/// Where BAR 4 is, on the card that has one.
pub const DDR_BAR: u64 = 0xe000_0000;

/// What is mapped of each table.
pub const CHUNK: u64 = 256 << 10;
/// The offset of the first MTT entry that no seed reserves.
pub const FIRST_MTT: u64 = 256 * 8;

// The tables, by the offset of their base in the parameters of INIT_HCA.
pub const QPC: usize = 0x30;
pub const CQC: usize = 0x50;
pub const DMPT: usize = 0xf0;
pub const MTT: usize = 0x100;
const TABLES: [usize; 10] = [QPC, 0x48, CQC, 0x60, 0x70, 0x80, 0x90, 0xc0, DMPT, MTT];
const ICM_SIZE: u64 = 6 << 30;

pub const GROUP_BUCKETS: u32 = 32;
pub const EQN: u32 = 32;
pub const PD: u32 = 9;
pub const UAR: u32 = 128;
/// The index of the region that covers all memory, and its key.
pub const MPT: u32 = 0x180;
pub const KEY: u32 = MPT << 8;
pub const SPECIAL_QPS: u32 = 0x100;

/// Behind the cMPT table, which is at 0.
pub fn icm_base(table: usize) -> u64 {
    (4 << 30) + ((table as u64) << 22)
}

/// The entry of a physical region that may be written.
pub fn region(index: u32) -> [u8; 64] {
    let mut entry = [0; 64];
    entry.put32(0, 0xf002_0f00);
    entry.put32(8, index);
    entry.put32(12, PD);
    entry.put64(24, u64::MAX);
    entry
}

impl Rig {
    pub fn restore_config(&mut self) {
        self.write_config(0x10, 0xfe00_0000);
        self.write_config(0x18, 0xfd00_0000);
        self.write_config(0x20, DDR_BAR as u32);
        self.write_config(0x04, 0x6);
    }

    pub fn start_reset(&mut self) {
        assert_eq!((self.read(OWNERSHIP), self.read(RESET_LOCK)), (0, 0));
        self.write(RESET, 1);
        self.toggle = 0;
    }

    pub fn reset(&mut self) {
        self.start_reset();
        self.wait(Duration::from_secs(1));
        self.restore_config();
    }

    /// Lends single pages, and returns the bus address of the first.
    pub fn lend(&mut self, opcode: u16, pages: u64) -> u64 {
        let first = self.allocate(pages * PAGE);
        let entries: Vec<u8> = (0..pages)
            .flat_map(|page| u128::from(first + page * PAGE).to_be_bytes())
            .collect();
        for mailbox in entries.chunks(PAGE as usize) {
            self.command_with(opcode, mailbox.len() as u32 / 16, mailbox);
        }
        first
    }

    /// Returns the bus address of the firmware area.
    pub fn start_firmware(&mut self) -> u64 {
        self.reset();
        self.firmware = self.query(QUERY_FW, 0);
        let area = self.lend(MAP_FA, self.firmware.be16(0).into());
        self.command(RUN_FW, 0, 0);
        self.capabilities = self.query(QUERY_DEV_CAP, 0);
        self.adapter = self.query(QUERY_ADAPTER, 0);
        area
    }

    pub fn map_chunk(&mut self, icm_address: u64) {
        let chunk = self.allocate(CHUNK);
        let entry =
            (u128::from(icm_address) << 64) | u128::from(chunk | u64::from((CHUNK / PAGE).ilog2()));
        self.command_with(MAP_ICM, 1, &entry.to_be_bytes());
        self.chunks.push((icm_address, chunk));
    }

    /// Where a table starts in memory.
    pub fn table(&self, table: usize) -> u64 {
        self.chunks
            .iter()
            .find(|(icm_address, _)| *icm_address == icm_base(table))
            .unwrap()
            .1
    }

    pub fn entry_size(&self) -> u64 {
        if crate::fields::bit(self.capabilities.be64(0x40), 62) {
            64
        } else {
            32
        }
    }

    /// Does all that comes before INIT_HCA, and returns its parameters.
    pub fn prepare_hca(&mut self) -> [u8; 512] {
        self.start_firmware();
        let auxiliary_pages = self.command(SET_ICM_SIZE, 0, ICM_SIZE);
        self.lend(MAP_ICM_AUX, auxiliary_pages.into());
        for kind in 0..4 {
            self.map_chunk((kind * u64::from(self.capabilities.be16(0x8e))) << 24);
        }
        let mut parameters = [0; 512];
        for table in TABLES {
            self.map_chunk(icm_base(table));
            parameters.put64(table, icm_base(table));
        }
        parameters[0] = 2;
        parameters.put32(0x14, 0x9);
        parameters.put32(0x58, if self.entry_size() == 64 { 3 << 29 } else { 0 });
        // Memory windows, if they are offered.
        parameters[0xf8] = self.capabilities[0x45] << 7;
        for (offset, log) in [
            (0x37, 11),
            (0x4f, 10),
            (0x57, 10),
            (0x87, 7),
            (0xd3, 7),
            (0xd7, 5),
            (0xdb, 6),
            (0xfb, 10),
            (0x12a, 10),
        ] {
            parameters[offset] = log;
        }
        parameters
    }

    /// Brings up the HCA with an EQ for all events, a region, and the special QPs' numbers.
    pub fn open(&mut self) {
        let parameters = self.prepare_hca();
        self.open_with(parameters);
    }

    /// The same with what Linux asks of a ConnectX-3. Returns the EQs of the function.
    pub fn open_as_linux(&mut self) -> Range<u32> {
        let mut parameters = self.prepare_hca();
        parameters[0x17] |= 0x10;
        parameters[0x87] = 0x1f;
        parameters.put16(0x8a, self.capabilities.be16(0x26));
        parameters[0xd8] = 8;
        self.open_with(parameters);
        let function: [u8; 8] = self.query(QUERY_FUNC, 0);
        function.be16(4).into()..function.be16(6).into()
    }

    fn open_with(&mut self, parameters: [u8; 512]) {
        self.command_with(INIT_HCA, 0, &parameters);
        self.eq = self.create_eq(EQN, 8);
        self.command(MAP_EQ, EQN, u64::MAX);
        self.command_with(SW2HW_MPT, MPT, &region(MPT));
        self.command(CONF_SPECIAL_QP, SPECIAL_QPS, 0);
    }

    /// A buffer, and the eight bytes with which a context points at it.
    pub fn buffer(&mut self, size: u64) -> (u64, [u8; 8]) {
        let pages = size.div_ceil(PAGE);
        let (address, first) = (self.allocate(pages * PAGE), self.next_mtt);
        for page in 0..pages {
            self.poke(
                self.table(MTT) + self.next_mtt,
                &((address + page * PAGE) | 1).to_be_bytes(),
            );
            self.next_mtt += 8;
        }
        (address, first.to_be_bytes())
    }
}
