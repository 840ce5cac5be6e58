// SPDX-License-Identifier: GPL-2.0

//! The host command register.

use super::{Failure, Status};
use crate::{flag, Family};
use kernel::{io::poll::read_poll_timeout, prelude::*, sync::Arc, time::Delta};
use kernel_ext::pci::{Function, Mmio};

const BASE: u64 = 0x8_0680;

const INPUT_HIGH: usize = 0x00;
const INPUT_LOW: usize = 0x04;
const IN_MODIFIER: usize = 0x08;
const OUTPUT_HIGH: usize = 0x0c;
const OUTPUT_LOW: usize = 0x10;
const TOKEN: usize = 0x14;
const CONTROL: usize = 0x18;

const GO: u32 = 1 << 23;
const RAISE_EVENT: u32 = 1 << 22;
const TOGGLE: u32 = 1 << 21;

const POLLED_TOKEN: u16 = 0xffff;
const POLL_INTERVAL: Delta = Delta::from_micros(100);

/// How long the card may take to fetch the previous command.
const FETCH_TIMEOUT: Delta = Delta::from_secs(10);

/// A command as the register takes it.
pub(super) struct Posting {
    pub(super) opcode: u16,
    pub(super) op_modifier: u8,
    pub(super) in_modifier: u32,
    pub(super) input: u64,
    pub(super) output: u64,
    /// What the event that ends it carries. Without one, it is polled for.
    pub(super) token: Option<u16>,
}

/// How a command ended.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub(super) status: Status,
    pub(super) immediate: u64,
}

pub(super) struct Register {
    words: Mmio<0x1c>,
    /// [`TOGGLE`] if the card has that bit.
    toggle_mask: u32,
    /// That bit of the last command.
    toggle: u32,
}

impl Register {
    /// Maps the register of a card that has just been reset.
    pub(super) fn new(function: &Arc<Function>, family: Family) -> Result<Self> {
        Ok(Self {
            words: Mmio::map(function, 0, BASE)?,
            toggle_mask: flag(family.toggles_commands(), TOGGLE),
            toggle: 0,
        })
    }

    fn wait_until_idle(&self, timeout: Delta) -> Result<u32, Failure> {
        let read = || Ok(self.words.read32::<CONTROL>());
        let is_idle = |control: &u32| control & (GO | self.toggle_mask) == self.toggle;
        // The last look comes after the deadline, in case this task was kept off the CPU.
        read_poll_timeout(read, is_idle, POLL_INTERVAL, timeout)
            .ok()
            .or_else(|| read().ok().filter(is_idle))
            .ok_or(Failure::TimedOut)
    }

    pub(super) fn post(&mut self, posting: &Posting) -> Result<(), Failure> {
        self.wait_until_idle(FETCH_TIMEOUT)?;
        self.toggle ^= self.toggle_mask;

        let words = &self.words;
        words.write32::<INPUT_HIGH>((posting.input >> 32) as u32);
        words.write32::<INPUT_LOW>(posting.input as u32);
        words.write32::<IN_MODIFIER>(posting.in_modifier);
        words.write32::<OUTPUT_HIGH>((posting.output >> 32) as u32);
        words.write32::<OUTPUT_LOW>(posting.output as u32);
        words.write32::<TOKEN>(u32::from(posting.token.unwrap_or(POLLED_TOKEN)) << 16);

        let event = posting.token.map_or(0, |_| RAISE_EVENT);
        let operation = (u32::from(posting.op_modifier) << 12) | u32::from(posting.opcode);
        words.write32::<CONTROL>(GO | event | self.toggle | operation);
        Ok(())
    }

    /// Waits for a command that was posted without a token.
    pub(super) fn poll(&self, timeout: Delta) -> Result<Outcome, Failure> {
        let control = self.wait_until_idle(timeout)?;
        let high = u64::from(self.words.read32::<OUTPUT_HIGH>());
        Ok(Outcome {
            status: Status((control >> 24) as u8),
            immediate: (high << 32) | u64::from(self.words.read32::<OUTPUT_LOW>()),
        })
    }
}
