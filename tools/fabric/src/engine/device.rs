// SPDX-License-Identifier: MIT OR Apache-2.0

//! A whole card: the parts that every one has, around the registers and commands of its family.

use std::time::Instant;

use super::{
    Card, Host, PciLayout,
    adapter::Adapter,
    ailments::{Ailments, Health, LAST_WORD},
    firmware::{Firmware, Stage},
    hca::Hca,
    hcr::{self, Command, Hcr, Outcome},
    icm::Icm,
};
use crate::{
    CardKind,
    agent::Node,
    control,
    fields::Fields,
    rules::{Checked, Fault, fault, require},
};

pub const RESET: u64 = 0xf0010;
pub const UAR_PAGE: u64 = 4096;
pub const ERROR_BUFFER_WORDS: u32 = 16;

/// What the shared parts have to know of a card.
#[derive(Clone, Copy)]
pub struct Spec {
    pub kind: CardKind,
    pub guid: u64,
    pub pci: PciLayout,
    pub description: &'static str,
    pub board: &'static str,
    /// A bit for each of SDR, DDR, QDR and FDR.
    pub speeds: u8,
    pub pkeys: usize,
    pub version: [u16; 3],
    pub firmware_pages: u16,
    pub max_icm: u64,
    pub log_max_commands: u8,
    pub interrupt_pin: u8,
    /// The register that clears the pin: its BAR, and its offset there.
    pub clear_bar: u32,
    pub clear_register: u64,
    /// An offset in BAR 0.
    pub error_buffer: u64,
}

impl Spec {
    pub fn port_guid(&self, port: u8) -> u64 {
        self.guid + u64::from(port)
    }

    pub fn is_clear_register(&self, bar: u32, offset: u64) -> bool {
        (bar, offset & !4) == (self.clear_bar, self.clear_register)
    }

    fn hcr(&self) -> Hcr {
        Hcr::new(self.kind.chip().is_connectx(), 1 << self.log_max_commands)
    }

    /// The fields of QUERY_FW that every card has. Its addresses count from `origin`.
    pub fn query_firmware(&self, origin: u64) -> [u8; 256] {
        let [major, minor, subminor] = self.version;
        let mut out = [0; 256];
        out.put16(0x02, major);
        out.put16(0x04, subminor);
        out.put16(0x06, minor);
        out[0x0f] = self.log_max_commands;
        out.put64(0x30, origin + self.error_buffer);
        out.put32(0x38, ERROR_BUFFER_WORDS);
        out
    }

    pub fn query_adapter(&self) -> [u8; 256] {
        let mut out = [0; 256];
        out[0x10] = self.interrupt_pin;
        out.put(0xf0, self.board.as_bytes());
        out[0xf0..].chunks_mut(4).for_each(<[u8]>::reverse);
        out
    }
}

/// Each method deals with what is its own, and leaves the rest to the [`Device`].
pub trait Family: Send {
    fn power_on(&mut self);

    fn read(&mut self, device: &mut Device, bar: u32, offset: u64, data: &mut [u8]) -> Checked;

    fn write(&mut self, device: &mut Device, bar: u32, offset: u64, data: &[u8]) -> Checked;

    /// Returns the immediate output, which is 0 for most commands.
    fn command(&mut self, device: &mut Device, command: &Command) -> Outcome<u64>;

    /// Tells the driver what Sets have changed, if the card does not leave it to snoop them.
    fn report_changes(&self, _device: &mut Device) {}
}

pub struct Device {
    pub host: Host,
    pub spec: Spec,
    pub(super) hcr: Hcr,
    pub firmware: Firmware,
    pub adapter: Adapter,
    /// What exists from INIT_HCA to CLOSE_HCA.
    pub hca: Option<Hca>,
}

pub fn no_register(access: &str, bar: u32, offset: u64, length: usize) -> Fault {
    fault!(
        RegisterMap,
        "a {access} of {length} bytes at {offset:#x} in BAR {bar}"
    )
}

impl Device {
    /// Drops all that the driver set up.
    fn forget(&mut self) {
        self.hcr = self.spec.hcr();
        self.hcr.count(&mut self.host);
        self.firmware = Firmware::default();
        self.adapter = Adapter::new(&self.spec);
        self.hca = None;
        self.host.icm = Icm::default();
        self.host.memory.local = None;
        self.host.interrupts.reset();
    }

    fn check_decoding(&self, bar: u32, offset: u64) -> Checked {
        let decoding = self.host.config.check_decoding(self.host.now);
        decoding.map_err(|fault| fault.during(format_args!("at {offset:#x} in BAR {bar}")))
    }

    /// The write that resets the chip is posted, and may be seen late on a busy host. It cannot
    /// have been made before the read that was answered at `earliest`.
    pub fn reset(&mut self, earliest: Instant) {
        self.forget();
        self.firmware.stage = Stage::Reset;
        self.host.ailments.on_reset();
        self.host.config.reset_chip(earliest);
    }

    pub fn read(&self, bar: u32, offset: u64, data: &mut [u8]) -> Checked {
        let within = |start: u64, size: u64| (start..start + size).contains(&offset);
        let pci = self.spec.pci;
        let is_error_buffer = within(self.spec.error_buffer, 4 * u64::from(ERROR_BUFFER_WORDS));
        let is_pending_bits = within(
            pci.msix_pending.into(),
            u64::from(pci.vectors).div_ceil(64) * 8,
        );
        match (bar, data.len()) {
            (0, 4) if is_error_buffer && self.host.ailments.health == Health::Dead => {
                data.put32(0, LAST_WORD)
            }
            (0, _) if is_error_buffer || is_pending_bits => data.fill(0),
            (0, 4) if hcr::REGISTER.contains(&offset) && offset % 4 == 0 => {
                data.put32(0, self.hcr.read(offset))
            }
            (_, length) => return Err(no_register("read", bar, offset, length)),
        }
        Ok(())
    }

    pub fn write(&mut self, bar: u32, offset: u64, data: &[u8]) -> Checked {
        match (bar, offset, data.len()) {
            (0, _, length) if hcr::REGISTER.contains(&offset) => {
                require!(
                    length == 4 && offset % 4 == 0,
                    HcrAccess,
                    "a write of {length} bytes at {offset:#x}"
                );
                self.hcr.write(&mut self.host, offset, data.be32(0))
            }
            (_, _, 4) if self.spec.is_clear_register(bar, offset) => {
                let bits = half_register(offset, data);
                let pin = self.spec.interrupt_pin;
                require!(
                    bits == 1 << pin,
                    InterruptClear,
                    "{bits:#x} was written to clear pin {pin}"
                );
                self.host.interrupts.set_pin(false);
                Ok(())
            }
            (.., length) => Err(no_register("write", bar, offset, length)),
        }
    }
}

/// The value of a write to one half of a 64-bit register.
pub fn half_register(offset: u64, data: &[u8]) -> u64 {
    u64::from(data.be32(0)) << if offset & 4 == 0 { 32 } else { 0 }
}

pub struct Model<F> {
    device: Device,
    family: F,
}

impl<F: Family> Model<F> {
    pub fn new(node: &str, spec: Spec, family: F, random: fastrand::Rng, now: Instant) -> Self {
        let device = Device {
            host: Host::new(node, spec.pci, random, now),
            spec,
            hcr: spec.hcr(),
            firmware: Firmware::default(),
            adapter: Adapter::new(&spec),
            hca: None,
        };
        Self { device, family }
    }
}

impl<F: Family> Card for Model<F> {
    fn host(&mut self) -> &mut Host {
        &mut self.device.host
    }

    fn node(&mut self) -> &mut Node {
        &mut self.device.adapter.node
    }

    fn power_on(&mut self) {
        self.device.forget();
        self.device.host.ailments.health = Health::Well;
        self.family.power_on();
        self.device.host.config.power_on();
    }

    fn suffer(&mut self, fault: control::Fault) {
        use control::Fault::*;
        let Device {
            host, hca, adapter, ..
        } = &mut self.device;
        match fault {
            Drop(_) => {}
            FailCommand(nth) => host.ailments.commands_before_failure = Some(nth.get() - 1),
            HangCommands => host.ailments.health = Health::Hung,
            HoldCreations => host.ailments.holds_creations = true,
            Fatal => {
                host.ailments.health = Health::Dead;
                (adapter.node.ports.iter_mut()).for_each(|port| port.open = false);
            }
            StallSends => hca.iter_mut().for_each(|hca| hca.stall(true)),
            CorruptCompletions => host.ailments.corrupts_completions = true,
            CorruptReplies => host.ailments.reply_noise = Some(host.random.fork().into()),
            FreezePsn => host.ailments.freezes_psn = true,
            MuteMsix => host.ailments.mutes_msix = true,
            Unplug => {
                host.ailments = Ailments::default();
                host.ailments.is_unplugged = true;
                self.power_on();
            }
            Clear => {
                hca.iter_mut().for_each(|hca| hca.stall(false));
                host.ailments.clear();
            }
        }
    }

    fn read(&mut self, bar: u32, offset: u64, data: &mut [u8]) {
        data.fill(0xff);
        let Self { device, family } = self;
        if device.host.ailments.misses(bar) {
            return;
        }
        let decoding = device.check_decoding(bar, offset);
        let outcome = decoding.and_then(|()| family.read(device, bar, offset, data));
        device.host.ledger.check(outcome);
    }

    fn write(&mut self, bar: u32, offset: u64, data: &[u8]) {
        let Self { device, family } = self;
        if device.host.ailments.misses(bar) {
            return;
        }
        let decoding = device.check_decoding(bar, offset);
        let outcome = decoding.and_then(|()| family.write(device, bar, offset, data));
        device.host.ledger.check(outcome);
    }

    fn run(&mut self) -> bool {
        let Self { device, family } = self;
        let now = device.host.now;
        let mut worked = false;
        let health = device.host.ailments.health;
        while let Some(command) = device.hcr.take_due(&mut device.host) {
            if health == Health::Hung {
                continue;
            }
            device.run_command(family, &command);
            device.adapter.warm_up.note_command(now);
            worked = true;
        }
        if health == Health::Dead {
            return worked;
        }
        let Adapter { warm_up, node, .. } = &mut device.adapter;
        warm_up.run(&mut node.ports, now);
        family.report_changes(device);
        device.adapter.node.changes.clear();
        if let Some(hca) = &mut device.hca {
            device.adapter.report_states(&mut device.host, &mut hca.eqs);
            if device.host.config.bus_master() {
                worked |= hca.run(&mut device.host, &mut device.adapter.node);
            }
        }
        worked
    }

    fn deadline(&self) -> Option<Instant> {
        let device = &self.device;
        if device.host.ailments.health == Health::Dead {
            return device.hcr.deadline(&device.host);
        }
        let hca = device
            .hca
            .as_ref()
            .filter(|_| device.host.config.bus_master());
        hca.and_then(|hca| hca.deadline(device.host.now))
            .into_iter()
            .chain(device.hcr.deadline(&device.host))
            .chain(device.adapter.warm_up.deadline())
            .min()
    }
}
