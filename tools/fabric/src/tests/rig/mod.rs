// SPDX-License-Identifier: MIT OR Apache-2.0

//! A minimal driver whose every step a test can replace with a wrong one.
//!
//! It drives one card, whose two ports reach each other through the switch.

mod boot;
mod connection;
mod keys;
mod management;
mod queues;

use std::time::{Duration, Instant};

use vm_memory::MmapRegion;

pub use self::{boot::*, connection::*, keys::*, management::*, queues::*};
use crate::{
    control::Stats,
    engine::{Access, Card},
    fabric::Fabric,
};
pub use crate::{engine::opcode::*, fields::Fields};

/// Above 4 GiB, so that no address survives being cut to 32 bits.
const RAM: u64 = 1 << 32;
const RAM_SIZE: usize = 128 << 20;
pub const PAGE: u64 = 4096;
pub const HCR: u64 = 0x80680;
pub const GO: u32 = 1 << 23;
pub const EVENT: u32 = 1 << 22;
pub const TOGGLE: u32 = 1 << 21;

pub struct Rig {
    pub fabric: Fabric,
    pub now: Instant,
    /// What QUERY_FW, QUERY_DEV_CAP and QUERY_ADAPTER returned.
    pub firmware: [u8; 256],
    pub capabilities: [u8; 256],
    pub adapter: [u8; 256],
    pub inbox: u64,
    pub outbox: u64,
    /// The bus address of the first chunk of each table that is mapped, by ICM address.
    pub chunks: Vec<(u64, u64)>,
    pub eq: Ring,
    next_free: u64,
    next_mtt: u64,
    toggle: u32,
}

impl Rig {
    /// A card that the machine's firmware has given its addresses, and no more.
    pub fn cold(card: &str, seed: u64) -> Self {
        let now = Instant::now();
        let nodes = [format!("a={card}").parse().unwrap()];
        let mut rig = Self {
            fabric: Fabric::new(&nodes, 0, seed, now).unwrap(),
            now,
            firmware: [0; 256],
            capabilities: [0; 256],
            adapter: [0; 256],
            inbox: RAM,
            outbox: RAM + PAGE,
            chunks: Vec::new(),
            eq: Ring::default(),
            next_free: RAM + 2 * PAGE,
            next_mtt: FIRST_MTT,
            toggle: 0,
        };
        rig.card()
            .host()
            .memory
            .insert(RAM, MmapRegion::new(RAM_SIZE).unwrap(), Access::ReadWrite);
        rig.restore_config();
        rig
    }

    pub fn card(&mut self) -> &mut dyn Card {
        self.fabric.card(0, self.now)
    }

    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        while self.fabric.settle(self.now) == Some(self.now) {}
    }

    /// As [`Self::wait`], but it stops at every timer on the way.
    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(due) = self.fabric.settle(self.now).filter(|&due| due < end) {
            self.now = self.now.max(due);
        }
        self.wait(end - self.now);
    }

    pub fn settle(&mut self) {
        self.wait(Duration::ZERO);
    }

    pub fn stats(&mut self) -> Stats {
        self.fabric.stats("a").unwrap()
    }

    #[track_caller]
    pub fn assert_no_rule_broken(&mut self) {
        assert_eq!(self.fabric.violations(), []);
    }

    /// Zeroed memory that is aligned to its size.
    pub fn allocate(&mut self, size: u64) -> u64 {
        let address = self.next_free.next_multiple_of(size.next_power_of_two());
        self.next_free = address + size;
        address
    }

    pub fn poke(&mut self, address: u64, bytes: &[u8]) {
        self.card().host().memory.write(address, bytes).unwrap();
    }

    pub fn poke32(&mut self, address: u64, value: u32) {
        self.poke(address, &value.to_be_bytes());
    }

    pub fn peek<const N: usize>(&mut self, address: u64) -> [u8; N] {
        self.card().host().memory.array(address).unwrap()
    }

    pub fn peek_bytes(&mut self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.card().host().memory.read(address, &mut bytes).unwrap();
        bytes
    }

    pub fn write_config(&mut self, offset: usize, value: u32) {
        self.card()
            .host()
            .write_config(offset, &value.to_le_bytes());
    }

    pub fn read(&mut self, offset: u64) -> u32 {
        let mut word = [0; 4];
        self.card().read(0, offset, &mut word);
        word.be32(0)
    }

    pub fn write(&mut self, offset: u64, value: u32) {
        self.card().write(0, offset, &value.to_be_bytes());
    }

    pub fn doorbell(&mut self, page: u32, register: u64, bytes: &[u8]) {
        self.card()
            .write(2, u64::from(page) * PAGE + register, bytes);
        self.settle();
    }

    /// Writes a command to the register, and gives the card no time to run it.
    pub fn post(&mut self, control: u32, modifier: u32, input: u64, token: u16) {
        let output = self.outbox;
        let words = [
            (input >> 32) as u32,
            input as u32,
            modifier,
            (output >> 32) as u32,
            output as u32,
            u32::from(token) << 16,
        ];
        for (offset, word) in (HCR..).step_by(4).zip(words) {
            self.write(offset, word);
        }
        self.toggle ^= TOGGLE;
        self.write(HCR + 24, control ^ GO ^ self.toggle);
    }

    /// Runs a polled command and returns its status.
    pub fn attempt(&mut self, opcode: u16, op_modifier: u32, modifier: u32, input: u64) -> u8 {
        self.post(
            (op_modifier << 12) | u32::from(opcode),
            modifier,
            input,
            0xffff,
        );
        self.wait(Duration::from_millis(1));
        (self.read(HCR + 24) >> 24) as u8
    }

    pub fn attempt_with(
        &mut self,
        opcode: u16,
        op_modifier: u32,
        modifier: u32,
        mailbox: &[u8],
    ) -> u8 {
        self.poke(self.inbox, &[0; PAGE as usize]);
        self.poke(self.inbox, mailbox);
        self.attempt(opcode, op_modifier, modifier, self.inbox)
    }

    /// Runs a command that has to succeed, and returns its immediate output.
    #[track_caller]
    pub fn command(&mut self, opcode: u16, modifier: u32, input: u64) -> u32 {
        let status = self.attempt(opcode, 0, modifier, input);
        assert_eq!(
            status,
            0,
            "command {opcode:#x}: {:?}",
            self.fabric.violations()
        );
        self.read(HCR + 16)
    }

    #[track_caller]
    pub fn command_with(&mut self, opcode: u16, modifier: u32, mailbox: &[u8]) -> u32 {
        let status = self.attempt_with(opcode, 0, modifier, mailbox);
        assert_eq!(
            status,
            0,
            "command {opcode:#x}: {:?}",
            self.fabric.violations()
        );
        self.read(HCR + 16)
    }

    #[track_caller]
    pub fn query<const N: usize>(&mut self, opcode: u16, modifier: u32) -> [u8; N] {
        self.command(opcode, modifier, 0);
        self.peek(self.outbox)
    }
}
