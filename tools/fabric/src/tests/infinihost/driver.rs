// SPDX-License-Identifier: MIT OR Apache-2.0

//! From reset to an open HCA, and its event and completion queues.

use std::time::Duration;

pub use crate::tests::rig::{CHUNK, DDR_BAR, Fields, MPT, PAGE, PD, RESET, Rig, Ring};
use crate::{
    agent::{attribute, class},
    engine::opcode::*,
    tests::rig::{mad, port_info, region},
};

// The tables, by the offset of their base in the parameters of INIT_HCA.
pub const QPC: usize = 0x30;
pub const MTT: usize = 0x100;
const TABLES: [usize; 10] = [QPC, 0x48, 0x50, 0x60, 0x80, 0x90, 0xc0, 0xf0, MTT, 0x130];
const RECORDS: u64 = 1 << 30;
/// The offset of the first MTT entry that no seed reserves.
pub const FIRST_MTT: u64 = 256 * 64;

pub const SPECIAL_QPS: u32 = 0x400;
pub const EQN: u32 = 5;
pub const UAR: u32 = 8;
pub const LID: u16 = 7;
pub const SEND_DOORBELL: u64 = 0x10;
pub const RECEIVE_DOORBELL: u64 = 0x18;
pub const CQ_DOORBELL: u64 = 0x20;
pub const EQ_DOORBELL: u64 = 0x28;

pub struct Driver {
    pub rig: Rig,
    pub mem_free: bool,
    /// Where the tables' addresses count from: the start of the DDR, or 0 in ICM.
    pub origin: u64,
    /// The page of doorbell records, and how many are taken at its bottom and at its top.
    pub records: u64,
    taken: [u32; 2],
}

impl AsMut<Rig> for Driver {
    fn as_mut(&mut self) -> &mut Rig {
        &mut self.rig
    }
}

pub fn doorbell(high: u32, low: u32) -> u64 {
    (u64::from(high) << 32) | u64::from(low)
}

impl Driver {
    pub fn reset(card: &str, seed: u64) -> Self {
        let mut rig = Rig::cold(card, seed);
        rig.write(RESET, 1);
        rig.wait(Duration::from_secs(1));
        rig.restore_config();
        Self {
            rig,
            mem_free: !card.starts_with("tavor"),
            origin: 0,
            records: 0,
            taken: [0; 2],
        }
    }

    pub fn table(&self, table: usize) -> u64 {
        self.origin + table as u64 * CHUNK
    }

    /// Does all that comes before INIT_HCA, and returns its parameters.
    pub fn prepare_hca(&mut self) -> [u8; 512] {
        let rig = &mut self.rig;
        if self.mem_free {
            rig.firmware = rig.query(QUERY_FW, 0);
            rig.lend(MAP_FA, rig.firmware.be16(0).into());
            rig.command(RUN_FW, 0, 0);
            let auxiliary_pages = rig.command(SET_ICM_SIZE, 0, RECORDS);
            rig.lend(MAP_ICM_AUX, auxiliary_pages.into());
            TABLES
                .iter()
                .for_each(|&table| rig.map_chunk(table as u64 * CHUNK));
            rig.map_chunk(RECORDS);
            // The reserved QPs fill the first.
            rig.map_chunk((QPC as u64 + 1) * CHUNK);
            self.records = rig.chunks[TABLES.len()].1 + u64::from(UAR) * PAGE;
        } else {
            rig.command(SYS_EN, 0, 0);
            rig.firmware = rig.query(QUERY_FW, 0);
            self.origin = rig.query::<8>(QUERY_DDR, 0).be64(0);
        }
        rig.capabilities = rig.query(QUERY_DEV_CAP, 0);
        rig.adapter = rig.query(QUERY_ADAPTER, 0);
        let mut parameters = [0; 512];
        TABLES
            .iter()
            .for_each(|&table| parameters.put64(table, self.table(table)));
        parameters.put64(0x138, RECORDS);
        let has_checksums = crate::fields::bit(self.rig.capabilities[0x47], 7);
        parameters[0x17] = if has_checksums { 0x39 } else { 0x01 };
        for (offset, value) in [
            (0x37, 11),
            (0x4f, 8),
            (0x57, 11),
            (0x87, 5),
            (0xd3, 7),
            (0xd7, 32),
            (0xdb, 6),
            (0xfb, 9),
            (0x12a, 4),
        ] {
            parameters[offset] = value;
        }
        parameters
    }

    /// An open HCA with a region, an EQ for all events, the special QPs' numbers, and a LID.
    pub fn open(card: &str, seed: u64) -> Self {
        let mut driver = Self::reset(card, seed);
        let parameters = driver.prepare_hca();
        driver.rig.command_with(INIT_HCA, 0, &parameters);
        driver.rig.command_with(SW2HW_MPT, MPT, &region(MPT));
        let (eq, context) = driver.eq_context(EQN, driver.rig.adapter[0x10]);
        let rig = &mut driver.rig;
        rig.eq = eq;
        rig.command_with(SW2HW_EQ, EQN, &context);
        rig.command(MAP_EQ, EQN, u64::MAX);
        for number in 0..2 {
            assert_eq!(
                rig.attempt(CONF_SPECIAL_QP, number, SPECIAL_QPS + 2 * number, 0),
                0
            );
        }
        rig.command_with(INIT_PORT, 1, &[0, 0, 0x43, 0x10, 0, 0, 0, 32, 0, 0, 0, 64]);
        rig.ask_card(
            1,
            &mad(
                class::LID_ROUTED,
                attribute::PORT_INFO,
                0,
                Some(&port_info(LID, 0)),
            ),
        );
        rig.assert_no_rule_broken();
        driver
    }

    pub fn key(&self, index: u32) -> u32 {
        index.rotate_left(if self.mem_free { 8 } else { 0 })
    }

    pub fn ring(&mut self, register: u64, value: u64) {
        self.rig.doorbell(UAR, register, &value.to_be_bytes());
    }

    /// Lends a page for the UAR's records, and returns the command's status.
    pub fn lend_records(&mut self, page: u64) -> u8 {
        let entry = [RECORDS + u64::from(UAR) * PAGE, page].map(u64::to_be_bytes);
        self.rig.attempt_with(MAP_ICM, 0, 1, entry.as_flattened())
    }

    /// Tags a doorbell record. Returns its index and its address.
    pub fn record(&mut self, purpose: u32, number: u32) -> (u32, u64) {
        let from_top = !matches!(purpose, 2 | 3);
        let taken = &mut self.taken[usize::from(from_top)];
        let index = if from_top { 511 - *taken } else { *taken };
        *taken += 1;
        let address = self.records + 8 * u64::from(index);
        self.rig.poke32(address + 4, (number << 8) | (purpose << 5));
        (index, address)
    }

    /// A ring's memory, and the part of its context that EQs and CQs share.
    pub fn entries(&mut self, number: u32, log_size: u8) -> (Ring, [u8; 64]) {
        let address = self.rig.allocate(32 << log_size);
        self.rig.poke(address, &vec![0x80; 32 << log_size]);
        let mut context = [0; 64];
        context.put32(0, 1 << 18);
        context.put64(4, address);
        context.put32(12, (u32::from(log_size) << 24) | UAR);
        context.put32(24, PD);
        context.put32(28, self.key(MPT));
        (
            Ring {
                number,
                address,
                size: 1 << log_size,
                ..Ring::default()
            },
            context,
        )
    }

    pub fn eq_context(&mut self, eqn: u32, interrupt: u8) -> (Ring, [u8; 64]) {
        let (eq, mut context) = self.entries(eqn, 4);
        context[2] = if self.mem_free { 9 } else { 1 };
        context.put32(16, PD);
        context[23] = interrupt;
        (eq, context)
    }

    /// In mem-free mode, the arming record is the one in the context's word 14.
    pub fn cq_context(&mut self, cqn: u32, log_size: u8) -> (Ring, [u8; 64]) {
        let (mut cq, mut context) = self.entries(cqn, log_size);
        context.put32(16, EQN);
        context.put32(20, EQN);
        context.put32(48, cqn);
        if self.mem_free {
            let (index, record) = self.record(1, cqn);
            cq.record = record;
            context.put32(52, index);
            context.put32(56, self.record(2, cqn).0);
        }
        (cq, context)
    }

    /// Takes the entries that are the driver's and hands them back, but publishes nothing.
    pub fn drain(&mut self, ring: &mut Ring) -> Vec<[u8; 32]> {
        let mut entries = Vec::new();
        loop {
            let address = ring.address + u64::from(ring.consumer % ring.size) * 32;
            let entry: [u8; 32] = self.rig.peek(address);
            if entry[31] >= 0x80 {
                return entries;
            }
            self.rig.poke(address + 31, &[0x80]);
            entries.push(entry);
            ring.consumer += 1;
        }
    }

    pub fn poll(&mut self, cq: &mut Ring) -> Vec<[u8; 32]> {
        let entries = self.drain(cq);
        if self.mem_free {
            self.rig.poke32(cq.record, cq.consumer);
        } else if !entries.is_empty() {
            self.ring(
                CQ_DOORBELL,
                doorbell((1 << 24) | cq.number, entries.len() as u32 - 1),
            );
        }
        entries
    }

    pub fn arm(&mut self, cq: &Ring, sequence: u32, solicited_only: bool) {
        if !self.mem_free {
            let command = 2 + u32::from(solicited_only);
            return self.ring(CQ_DOORBELL, doorbell((command << 24) | cq.number, u32::MAX));
        }
        let command = 2 - u32::from(solicited_only);
        let tag = (cq.number << 8) | (2 << 5);
        let mut words = (0..512).map(|index| self.records + 8 * index + 4);
        let word = words
            .find(|&word| self.rig.peek::<4>(word).be32(0) & !0x1f == tag)
            .unwrap();
        self.rig.poke32(word, tag | (sequence << 3) | command);
        self.ring(
            CQ_DOORBELL,
            doorbell((sequence << 28) | (command << 24) | cq.number, cq.consumer),
        );
    }

    /// Takes the events and publishes the index, but neither disarms a CQ nor arms the EQ.
    pub fn consume_events(&mut self) -> Vec<[u8; 32]> {
        let mut eq = self.rig.eq;
        let events = self.drain(&mut eq);
        self.rig.eq = eq;
        if self.mem_free {
            let register = (self.rig.firmware.be64(0x48) & 0xf_ffff) + 8 * u64::from(EQN);
            self.rig.write(register, eq.consumer);
        } else {
            self.ring(
                EQ_DOORBELL,
                doorbell((4 << 24) | EQN, eq.consumer % eq.size),
            );
        }
        events
    }

    pub fn arm_eq(&mut self) {
        if self.mem_free {
            self.rig
                .write((self.rig.firmware.be64(0x40) & 0xf_ffff) + 4, 1 << EQN);
        } else {
            self.ring(EQ_DOORBELL, doorbell((2 << 24) | EQN, 0));
        }
    }

    pub fn disarm(&mut self, cqn: u32) {
        if !self.mem_free {
            self.ring(EQ_DOORBELL, doorbell((3 << 24) | EQN, cqn));
        }
    }

    /// Does what an interrupt handler would, and returns the kinds of the events.
    pub fn events(&mut self) -> Vec<u8> {
        let events = self.consume_events();
        for event in events.iter().filter(|event| event[1] == 0) {
            self.disarm(event.low24(4));
        }
        self.arm_eq();
        events.iter().map(|event| event[1]).collect()
    }
}
