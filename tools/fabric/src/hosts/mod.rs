// SPDX-License-Identifier: MIT OR Apache-2.0

//! Light hosts, which have no guest, on leaf switches. They make a subnet large.

mod host;
mod ipoib;
mod membership;
#[cfg(test)]
mod tests;

use std::{net::Ipv4Addr, time::Instant};

use self::host::Host;
use crate::{
    link::{Cable, Packet, Port},
    switch::Switch,
};

/// The most hosts in a fabric.
pub const MAX_HOSTS: u16 = 4000;
const HOSTS_PER_LEAF: u16 = 64;
/// A leaf's port to the main switch. The hosts have those after it.
const UPLINK: u8 = 1;

/// The address of a host, counted from 1. It is in 198.18.0.0/16, which is kept for benchmarks.
fn host_address(number: u16) -> Ipv4Addr {
    let [high, low] = number.to_be_bytes();
    Ipv4Addr::new(198, 18, high, low)
}

/// A switch and its hosts. It costs next to nothing while no packet comes its way.
pub struct Leaf {
    switch: Switch,
    uplink: Cable,
    hosts: Vec<(Host, Cable)>,
    /// Whether its last run did anything, so that there may be more to do.
    is_busy: bool,
    /// Whether anything has happened since its links were last looked at.
    may_retrain: bool,
    deadline: Option<Instant>,
}

impl Leaf {
    /// As many as `hosts` need.
    pub fn for_hosts(hosts: u16) -> Vec<Self> {
        let leaf = |(first, number)| Self::new(number, (first..=hosts).take(HOSTS_PER_LEAF.into()));
        (1..=hosts)
            .step_by(HOSTS_PER_LEAF.into())
            .zip(1..)
            .map(leaf)
            .collect()
    }

    fn new(number: u8, hosts: impl Iterator<Item = u16>) -> Self {
        let hosts: Vec<_> = hosts.map(|host| (Host::new(host), Cable::new(0))).collect();
        Self {
            switch: Switch::leaf(number, UPLINK + hosts.len() as u8),
            uplink: Cable::new(0),
            hosts,
            is_busy: false,
            may_retrain: true,
            deadline: None,
        }
    }

    /// Moves packets one step. `above` is its port of the main switch. Returns whether any moved.
    pub fn run(&mut self, above: &mut Port, now: Instant, tap: &mut impl FnMut(&Packet)) -> bool {
        let below = self.switch.port(UPLINK);
        let mut moved = self.uplink.carry(above, below, tap) | self.uplink.carry(below, above, tap);
        if !moved && !self.is_busy && self.deadline.is_none_or(|due| now < due) {
            return false;
        }
        moved |= self.switch.run(now);
        for (number, (host, cable)) in (UPLINK + 1..).zip(&mut self.hosts) {
            let far = self.switch.port(number);
            moved |= cable.carry(far, host.port(), tap)
                | host.run(now)
                | cable.carry(host.port(), far, tap);
        }
        let deadlines = self.hosts.iter().filter_map(|(host, _)| host.deadline());
        self.deadline = deadlines.chain(self.switch.deadline()).min();
        (self.is_busy, self.may_retrain) = (moved, true);
        moved
    }

    /// Returns whether a link has gone down or come up.
    pub fn train_links(&mut self, above: &mut Port) -> bool {
        let mut changed = self.uplink.train(above, self.switch.port(UPLINK));
        if self.may_retrain {
            for (number, (host, cable)) in (UPLINK + 1..).zip(&mut self.hosts) {
                changed |= cable.train(host.port(), self.switch.port(number));
            }
        }
        self.may_retrain = changed;
        self.is_busy |= changed;
        changed
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// How many of its hosts are in the broadcast group.
    pub fn joined_hosts(&self) -> usize {
        self.hosts
            .iter()
            .filter(|(host, _)| host.has_joined())
            .count()
    }
}
