// SPDX-License-Identifier: MIT OR Apache-2.0

//! The command register, and the commands that wait behind it.

use std::time::{Duration, Instant};

use super::{
    Host,
    opcode::{RST2INIT_QP, SW2HW_MPT},
};
use crate::{
    fields::bit,
    rules::{Checked, Fault, Rule, require},
};

/// Where the register is in BAR 0.
pub const REGISTER: std::ops::Range<u64> = 0x80680..0x8069c;

const OUT_PARAMETER: usize = 3;
const CONTROL: usize = 6;
const GO: u32 = 23;
const EVENT: u32 = 22;
const TOGGLE: u32 = 21;
const MAILBOX_SIZE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    InternalError = 0x01,
    BadOpcode = 0x02,
    BadParameter = 0x03,
    BadSystemState = 0x04,
    BadResource = 0x05,
    ResourceBusy = 0x06,
    DdrError = 0x07,
    BadResourceState = 0x09,
    IcmError = 0x0c,
    BadQpState = 0x10,
    RegionBound = 0x21,
    NoAttachedMemory = 0x22,
    BadPacket = 0x30,
    BadSize = 0x40,
}

/// Why a command fails.
pub enum Refusal {
    /// The driver broke a rule.
    Fault(Fault),
    /// The driver could not have known.
    Blameless(Status),
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self::Blameless(status)
    }
}

impl Refusal {
    pub fn status(&self) -> Status {
        match self {
            Self::Blameless(status) => *status,
            Self::Fault(fault) => match fault.rule {
                Rule::ResetFirst | Rule::CommandState | Rule::FirmwarePages => {
                    Status::BadSystemState
                }
                Rule::ReservedIndex => Status::BadResource,
                Rule::ObjectState => Status::BadResourceState,
                Rule::ObjectInUse | Rule::IcmInUse => Status::ResourceBusy,
                Rule::QpTransition => Status::BadQpState,
                Rule::IcmUnmapped => Status::IcmError,
                _ => Status::BadParameter,
            },
        }
    }
}

pub type Outcome<T = ()> = Result<T, Refusal>;

#[derive(Clone, Copy, Debug)]
pub struct Command {
    pub opcode: u16,
    pub op_modifier: u8,
    pub modifier: u32,
    pub input: u64,
    pub output: u64,
    pub token: u16,
    /// Whether it completes with an event, not in the register.
    pub event: bool,
}

impl Command {
    fn is_held(&self, host: &Host) -> bool {
        host.ailments.holds_creations && matches!(self.opcode, SW2HW_MPT | RST2INIT_QP)
    }

    pub fn read_mailbox<const N: usize>(&self, host: &Host) -> Checked<[u8; N]> {
        host.memory.array(aligned(self.input)?)
    }

    pub fn write_mailbox(&self, host: &Host, data: &[u8]) -> Checked {
        let reply = host.ailments.spoil(data);
        host.memory.write(aligned(self.output)?, &reply)
    }
}

fn aligned(mailbox: u64) -> Checked<u64> {
    require!(
        mailbox != 0 && mailbox % MAILBOX_SIZE as u64 == 0,
        MailboxAlignment,
        "a mailbox at {mailbox:#x}"
    );
    Ok(mailbox)
}

pub struct Hcr {
    words: [u32; 7],
    /// A bit for each word written since the last command.
    written: u8,
    /// Whether successive commands must alternate the toggle bit.
    toggles: bool,
    max_outstanding: usize,
    /// Commands run when they are due, not when they are posted, and so out of order.
    outstanding: Vec<(Instant, Command)>,
}

impl Hcr {
    pub fn new(toggles: bool, max_outstanding: usize) -> Self {
        Self {
            words: [0; 7],
            written: 0,
            toggles,
            max_outstanding,
            outstanding: Vec::new(),
        }
    }

    pub fn read(&self, offset: u64) -> u32 {
        self.words[word_at(offset)]
    }

    pub fn write(&mut self, host: &mut Host, offset: u64, value: u32) -> Checked {
        let word = word_at(offset);
        require!(
            !bit(self.words[CONTROL], GO),
            HcrAccess,
            "word {word} was written while GO was set"
        );
        if word == CONTROL {
            return self.post(host, value);
        }
        self.words[word] = value;
        self.written |= 1 << word;
        Ok(())
    }

    fn post(&mut self, host: &mut Host, control: u32) -> Checked {
        let wide =
            |word: usize| (u64::from(self.words[word]) << 32) | u64::from(self.words[word + 1]);
        let command = Command {
            opcode: (control & 0xfff) as u16,
            op_modifier: ((control >> 12) & 0xf) as u8,
            modifier: self.words[2],
            input: wide(0),
            output: wide(OUT_PARAMETER),
            token: (self.words[5] >> 16) as u16,
            event: bit(control, EVENT),
        };
        let opcode = command.opcode;
        require!(
            bit(control, GO),
            HcrAccess,
            "the control word was written without GO"
        );
        let complete = std::mem::take(&mut self.written) == (1 << CONTROL) - 1;
        require!(
            complete,
            HcrAccess,
            "command {opcode:#x}: the control word was not written last"
        );
        let toggled = bit(control ^ self.words[CONTROL], TOGGLE);
        require!(
            toggled || !self.toggles,
            HcrToggle,
            "command {opcode:#x} repeats the toggle bit"
        );
        require!(
            host.config.bus_master(),
            BusMaster,
            "command {opcode:#x} while bus mastering is off"
        );
        if command.event {
            let clash = self
                .outstanding
                .iter()
                .any(|(_, other)| other.token == command.token);
            require!(
                !clash,
                CommandToken,
                "token {:#x} is still in use",
                command.token
            );
            let most = self.max_outstanding;
            require!(
                self.outstanding.len() < most,
                CommandToken,
                "more than {most} commands are outstanding"
            );
        }

        self.words[CONTROL] = control & 0xff_ffff & !(u32::from(command.event) << GO);
        // Most run at once: a driver issues hundreds whenever a port changes.
        let delay = if host.random.u8(..8) == 0 {
            host.random.u64(50..500)
        } else {
            0
        };
        let due = host.now + host.command_time + Duration::from_micros(delay);
        self.outstanding.push((due, command));
        host.stats.commands += 1;
        self.count(host);
        Ok(())
    }

    /// Brings the figures of the outstanding commands up to date.
    pub fn count(&self, host: &mut Host) {
        host.stats.outstanding_commands = self.outstanding.len() as u64;
        host.stats.max_commands = self.max_outstanding as u64;
    }

    pub fn deadline(&self, host: &Host) -> Option<Instant> {
        let running = self.outstanding.iter().filter(|(_, it)| !it.is_held(host));
        running.map(|&(due, _)| due).min()
    }

    pub fn take_due(&mut self, host: &mut Host) -> Option<Command> {
        let is_due = |(due, it): &(Instant, Command)| *due <= host.now && !it.is_held(host);
        let index = self.outstanding.iter().position(is_due)?;
        let (_, command) = self.outstanding.swap_remove(index);
        self.count(host);
        Some(command)
    }

    /// Completes a polled command.
    pub fn complete(&mut self, status: u8, output: u64) {
        self.words[OUT_PARAMETER] = (output >> 32) as u32;
        self.words[OUT_PARAMETER + 1] = output as u32;
        self.words[CONTROL] = (u32::from(status) << 24) | self.words[CONTROL] & !(1 << GO);
    }
}

fn word_at(offset: u64) -> usize {
    (offset - REGISTER.start) as usize / 4
}
