// SPDX-License-Identifier: MIT OR Apache-2.0

//! What cards have in common, whatever their registers and layouts.

pub mod datagram;
pub mod hcr;
pub mod icm;
mod interrupts;
mod memory;
pub mod multicast;
pub mod notify;
pub mod offload;
mod pci;
pub mod qp_state;
pub mod warm_up;

use std::time::Instant;

pub use self::pci::{CONFIG_SIZE, PciLayout};
use self::{icm::Icm, interrupts::Interrupts, memory::Memory, pci::ConfigSpace};
use crate::{agent::Node, control::Stats, rules::Ledger};

/// A card, as the fabric and QEMU see it. Every call is made under the fabric's one lock.
pub trait Card: Send {
    fn host(&mut self) -> &mut Host;

    fn node(&mut self) -> &mut Node;

    /// Forgets everything, as when the machine starts.
    fn power_on(&mut self);

    fn read(&mut self, bar: u32, offset: u64, data: &mut [u8]);

    fn write(&mut self, bar: u32, offset: u64, data: &[u8]);

    /// Does the work that is due. Returns whether there was any.
    fn run(&mut self) -> bool;

    /// When `run` has to be called again, even if nothing else happens.
    fn deadline(&self) -> Option<Instant>;
}

/// A card's side of the machine that it is plugged into, and the record of its dealings with it.
pub struct Host {
    pub config: ConfigSpace,
    pub memory: Memory,
    pub icm: Icm,
    pub interrupts: Interrupts,
    pub ledger: Ledger,
    pub stats: Stats,
    pub random: fastrand::Rng,
    pub now: Instant,
}

impl Host {
    pub fn new(node: &str, layout: PciLayout, random: fastrand::Rng, now: Instant) -> Self {
        Self {
            config: ConfigSpace::new(layout),
            memory: Memory::default(),
            icm: Icm::default(),
            interrupts: Interrupts::new(layout.vectors.into()),
            ledger: Ledger::new(node),
            stats: Stats::default(),
            random,
            now,
        }
    }

    /// Lets go of a QEMU that has ended.
    pub fn disconnect(&mut self) {
        self.memory = Memory::default();
        self.interrupts.connect_pin(None);
        self.interrupts.disconnect_vectors();
    }

    pub fn read_config(&mut self, offset: usize, data: &mut [u8]) {
        data.fill(0xff);
        if self
            .ledger
            .check(self.config.check_awake(self.now))
            .is_some()
        {
            self.config
                .read(offset, data, self.interrupts.pin_asserted());
        }
    }

    pub fn write_config(&mut self, offset: usize, data: &[u8]) {
        let outcome = self
            .config
            .check_awake(self.now)
            .and_then(|()| self.config.write(offset, data));
        self.ledger.check(outcome);
    }

    /// Raises `vector` if MSI-X is on, and the pin if not.
    pub fn interrupt(&mut self, vector: usize) {
        if self.config.msix_enabled() {
            self.interrupts.send_message(vector);
        } else {
            self.interrupts.set_pin(true);
        }
    }

    /// Filler for what the card leaves undefined, so that no driver comes to rely on it.
    pub fn junk<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.random.fill(&mut bytes);
        bytes
    }

    pub fn totals(&self) -> Stats {
        let (msix_interrupts, intx_interrupts) = self.interrupts.totals();
        Stats {
            interrupts: msix_interrupts + intx_interrupts,
            msix_interrupts,
            intx_interrupts,
            violations: self.ledger.total(),
            ..self.stats
        }
    }
}
