// SPDX-License-Identifier: GPL-2.0

//! The host command register (HCR).

use super::{Failure, Status};
use crate::{flag, Family};
use kernel::{io::poll::read_poll_timeout, prelude::*, sync::Arc, time::Delta};
use kernel_ext::pci::{Function, Mmio};

const BASE: u64 = 0x8_0680;

const IN_PARAM_HIGH: usize = 0x00;
const IN_PARAM_LOW: usize = 0x04;
const IN_MODIFIER: usize = 0x08;
const OUT_PARAM_HIGH: usize = 0x0c;
const OUT_PARAM_LOW: usize = 0x10;
const TOKEN: usize = 0x14;
const CONTROL: usize = 0x18;

const GO: u32 = 1 << 23;
const RAISE_EVENT: u32 = 1 << 22;
const TOGGLE: u32 = 1 << 21;

const POLLED_TOKEN: u16 = 0xffff;
const POLL_INTERVAL: Delta = Delta::from_micros(100);

/// How long the card may take to fetch the previous command.
const FETCH_TIMEOUT: Delta = Delta::from_secs(10);
/// Every other command waits meanwhile, so this is short, but long enough to sleep.
const FETCH_INTERVAL: Delta = Delta::from_micros(20);

/// A command as the register takes it.
pub(super) struct Posting {
    pub(super) opcode: u16,
    pub(super) op_modifier: u8,
    pub(super) in_modifier: u32,
    pub(super) in_param: u64,
    pub(super) out_param: Option<u64>,
    /// What the event that ends it carries. Without one, it is polled for.
    pub(super) token: Option<u16>,
}

/// How a command ended.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub(super) status: Status,
    pub(super) immediate: u64,
}

pub(super) struct Hcr {
    words: Mmio<0x1c>,
    /// [`TOGGLE`] if the card has that bit.
    toggle_mask: u32,
    /// That bit of the last command.
    toggle: u32,
    /// Set at a timeout, so that those who are queued for the register do not each wait as long.
    is_stuck: bool,
}

impl Hcr {
    /// Maps the register of a card that has just been reset.
    pub(super) fn new(function: &Arc<Function>, family: Family) -> Result<Self> {
        Ok(Self {
            words: Mmio::map(function, 0, BASE)?,
            toggle_mask: flag(family.toggles_commands(), TOGGLE),
            toggle: 0,
            is_stuck: false,
        })
    }

    fn wait_until_idle(&mut self, interval: Delta, timeout: Delta) -> Result<u32, Failure> {
        if self.is_stuck {
            return Err(Failure::TimedOut);
        }
        let read = || Ok(self.words.read32::<CONTROL>());
        let is_idle = |control: &u32| control & (GO | self.toggle_mask) == self.toggle;
        // The last look comes after the deadline, in case this task was kept off the CPU.
        let control = read_poll_timeout(read, is_idle, interval, timeout)
            .ok()
            .or_else(|| read().ok().filter(is_idle));
        self.is_stuck = control.is_none();
        control.ok_or(Failure::TimedOut)
    }

    pub(super) fn post(&mut self, posting: &Posting) -> Result<(), Failure> {
        self.wait_until_idle(FETCH_INTERVAL, FETCH_TIMEOUT)?;
        self.toggle ^= self.toggle_mask;

        let out_param = posting.out_param.unwrap_or(0);
        let words = &self.words;
        words.write32::<IN_PARAM_HIGH>((posting.in_param >> 32) as u32);
        words.write32::<IN_PARAM_LOW>(posting.in_param as u32);
        words.write32::<IN_MODIFIER>(posting.in_modifier);
        words.write32::<OUT_PARAM_HIGH>((out_param >> 32) as u32);
        words.write32::<OUT_PARAM_LOW>(out_param as u32);
        words.write32::<TOKEN>(u32::from(posting.token.unwrap_or(POLLED_TOKEN)) << 16);

        let event = posting.token.map_or(0, |_| RAISE_EVENT);
        let operation = (u32::from(posting.op_modifier) << 12) | u32::from(posting.opcode);
        words.write32::<CONTROL>(GO | event | self.toggle | operation);
        Ok(())
    }

    /// Waits for a command that was posted without a token.
    pub(super) fn poll(&mut self, timeout: Delta) -> Result<Outcome, Failure> {
        let control = self.wait_until_idle(POLL_INTERVAL, timeout)?;
        let high = u64::from(self.words.read32::<OUT_PARAM_HIGH>());
        Ok(Outcome {
            status: Status((control >> 24) as u8),
            immediate: (high << 32) | u64::from(self.words.read32::<OUT_PARAM_LOW>()),
        })
    }
}
