// SPDX-License-Identifier: MIT OR Apache-2.0

//! ConnectX-2 and ConnectX-3, as a single physical function.

mod boot;
pub mod commands;
mod cq;
mod eq;
mod hca;
mod layout;
mod management;
mod profile;
mod qp;
mod receive;
mod regions;
mod registers;
mod ring;
mod send;
mod srq;
mod transitions;
mod wqe;

use std::time::Instant;

use self::{
    boot::Firmware, hca::Hca, management::Adapter, profile::Profile, registers::Semaphores,
};
use crate::{
    NodeSpec,
    agent::Node,
    engine::{Card, Host, hcr::Hcr, icm::Icm},
};

pub struct Mlx4 {
    host: Host,
    profile: Profile,
    semaphores: Semaphores,
    hcr: Hcr,
    firmware: Firmware,
    adapter: Adapter,
    /// What exists from INIT_HCA to CLOSE_HCA.
    hca: Option<Hca>,
}

impl Mlx4 {
    pub fn new(spec: &NodeSpec, guid: u64, mut random: fastrand::Rng, now: Instant) -> Self {
        let profile = Profile::new(spec.card, guid, &mut random);
        Self {
            host: Host::new(&spec.name, profile.pci(), random, now),
            semaphores: Semaphores::default(),
            hcr: profile.hcr(),
            firmware: Firmware::default(),
            adapter: Adapter::new(&profile),
            hca: None,
            profile,
        }
    }

    /// Drops all that the driver set up.
    fn forget(&mut self) {
        self.hcr = self.profile.hcr();
        self.firmware = Firmware::default();
        self.adapter = Adapter::new(&self.profile);
        self.hca = None;
        self.host.icm = Icm::default();
        self.host.interrupts.reset();
    }
}

impl Card for Mlx4 {
    fn host(&mut self) -> &mut Host {
        &mut self.host
    }

    fn node(&mut self) -> &mut Node {
        &mut self.adapter.node
    }

    fn power_on(&mut self) {
        self.forget();
        self.semaphores = Semaphores::default();
        self.host.config.power_on();
    }

    fn read(&mut self, bar: u32, offset: u64, data: &mut [u8]) {
        data.fill(0xff);
        let outcome = self.read_register(bar, offset, data);
        self.host.ledger.check(outcome);
    }

    fn write(&mut self, bar: u32, offset: u64, data: &[u8]) {
        let outcome = self.write_register(bar, offset, data);
        self.host.ledger.check(outcome);
    }

    fn run(&mut self) -> bool {
        let mut worked = false;
        while let Some(command) = self.hcr.take_due(self.host.now) {
            self.run_command(&command);
            self.adapter.warm_up.note_command(self.host.now);
            worked = true;
        }
        let Adapter { warm_up, node, .. } = &mut self.adapter;
        warm_up.run(&mut node.ports, self.host.now);
        if let Some(hca) = &mut self.hca {
            self.adapter.report_changes(&mut self.host, &mut hca.eqs);
            if self.host.config.bus_master() {
                worked |= hca.run(&mut self.host, &mut self.adapter.node);
            }
        }
        worked
    }

    fn deadline(&self) -> Option<Instant> {
        let hca = self.hca.as_ref().filter(|_| self.host.config.bus_master());
        hca.and_then(|hca| hca.deadline(self.host.now))
            .into_iter()
            .chain(self.hcr.deadline())
            .chain(self.adapter.warm_up.deadline())
            .min()
    }
}
