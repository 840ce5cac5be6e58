// SPDX-License-Identifier: MIT OR Apache-2.0

//! What cards have in common, whatever their registers and layouts.

pub mod adapter;
pub mod ailments;
pub mod buffer;
pub mod commands;
pub mod completion;
pub mod connected;
pub mod cq;
mod deliver;
pub mod device;
pub mod eq;
pub mod event;
pub mod firmware;
pub mod flow_counters;
pub mod hca;
pub mod hcr;
pub mod icm;
mod interrupts;
pub mod invalidation;
pub mod linked_srq;
mod memory;
pub mod multicast;
pub mod notify;
pub mod offload;
pub mod opcode;
mod payload;
mod pci;
mod port;
pub mod qp;
pub mod qp_state;
pub mod queues;
mod receive;
mod receive_queue;
pub mod regions;
pub mod registration;
pub mod ring;
mod send;
pub mod tables;
mod transitions;
mod warm_up;
pub mod windows;
pub mod wqe;

use std::time::{Duration, Instant};

use self::{
    ailments::Ailments, icm::Icm, interrupts::Interrupts, memory::Memory, pci::ConfigSpace,
};
pub use self::{
    memory::Access,
    pci::{Bus, CONFIG_SIZE, PciLayout},
};
use crate::{
    agent::Node,
    control::{Fault, Stats},
    rules::{Checked, Ledger},
};

/// A card, as the fabric and QEMU see it. Every call is made under the fabric's one lock.
pub trait Card: Send {
    fn host(&mut self) -> &mut Host;

    fn node(&mut self) -> &mut Node;

    /// Forgets everything, as when the machine starts.
    fn power_on(&mut self);

    fn read(&mut self, bar: u32, offset: u64, data: &mut [u8]);

    fn write(&mut self, bar: u32, offset: u64, data: &[u8]);

    /// Starts a fault, or ends them all. Those of cables are not its own.
    fn suffer(&mut self, fault: Fault);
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
    /// When the configuration space was last read, as a driver does just before a reset.
    pub config_read_at: Instant,
    pub ailments: Ailments,
    /// How long a data packet may wait for a receive request, holding back those behind it.
    pub patience: Duration,
    /// How long a firmware command takes at least.
    pub command_time: Duration,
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
            config_read_at: now,
            ailments: Ailments::default(),
            patience: receive::PATIENCE,
            command_time: Duration::ZERO,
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
        if self.ailments.is_unplugged {
            return;
        }
        self.config_read_at = self.now;
        match self.config.check_awake(self.now) {
            Ok(()) => self
                .config
                .read(offset, data, self.interrupts.pin_asserted()),
            // Polling the IDs is how PCI lets a driver find that a reset is over.
            Err(_) if offset + data.len() <= 4 => {}
            Err(fault) => self.ledger.report(fault),
        }
    }

    pub fn write_config(&mut self, offset: usize, data: &[u8]) {
        if self.ailments.is_unplugged {
            return;
        }
        let outcome = self
            .config
            .check_awake(self.now)
            .and_then(|()| self.config.write(offset, data));
        self.ledger.check(outcome);
    }

    /// The bus address of a place in a context table.
    pub fn locate(&self, address: u64, in_icm: bool) -> Checked<u64> {
        if in_icm {
            self.icm.translate(address)
        } else {
            Ok(address)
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
