// SPDX-License-Identifier: MIT OR Apache-2.0

//! The cards, the switches and the cables between them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::{
    NodeSpec,
    capture::Capture,
    control::{Fault, PortStatus, Stats, Violation},
    engine::Card,
    hosts::{Leaf, MAX_HOSTS},
    link::{Cable, Packet},
    mlx4, mthca,
    switch::{self, Switch},
};

/// Every card has this many switch ports set aside, so that cabling depends only on its position.
const PORTS_PER_NODE: usize = 2;
const MIN_SWITCH_PORTS: usize = 8;
/// Bounds one `settle`, so that a guest that keeps posting cannot shut the others out.
const MAX_ROUNDS: usize = 256;

struct Slot {
    card: Box<dyn Card>,
    cables: Vec<Cable>,
}

pub struct Fabric {
    slots: Vec<Slot>,
    switch: Switch,
    /// Each with its port of the switch.
    leaves: Vec<(u8, Leaf)>,
    pub capture: Option<Capture>,
}

impl Fabric {
    pub fn new(nodes: &[NodeSpec], hosts: u16, seed: u64, now: Instant) -> Result<Self> {
        ensure!(hosts <= MAX_HOSTS, "there is room for {MAX_HOSTS} hosts");
        let leaves = Leaf::for_hosts(hosts);
        let most = (usize::from(switch::MAX_PORTS) - leaves.len()) / PORTS_PER_NODE;
        ensure!(nodes.len() <= most, "the switch has room for {most} nodes");
        let mut seeds = fastrand::Rng::with_seed(seed);
        let mut slots = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            ensure!(
                nodes[..index].iter().all(|other| other.name != node.name),
                "two nodes are named {}",
                node.name
            );
            let guid = 0x0002_c903_0000_0000 | ((index as u64 + 1) << 8);
            let family = if node.card.chip().is_connectx() {
                mlx4::card
            } else {
                mthca::card
            };
            let card = family(node, guid, seeds.fork(), now);
            let cables = (0..node.card.ports())
                .map(|port| Cable::new(seed ^ (guid + u64::from(port))))
                .collect();
            slots.push(Slot { card, cables });
        }
        let ports = (nodes.len() * PORTS_PER_NODE + leaves.len()).max(MIN_SWITCH_PORTS);
        Ok(Self {
            slots,
            switch: Switch::new(ports as u8),
            leaves: (switch_port(nodes.len(), 0)..).zip(leaves).collect(),
            capture: None,
        })
    }

    /// Makes every card drop a packet that finds no receive request, without waiting for one.
    pub fn drop_unposted(&mut self) {
        for slot in &mut self.slots {
            slot.card.host().patience = Duration::ZERO;
        }
    }

    /// Makes each firmware command of every card take at least `time`.
    pub fn set_command_time(&mut self, time: Duration) {
        for slot in &mut self.slots {
            slot.card.host().command_time = time;
        }
    }

    /// The card of the node at `index`, ready for an access at `now`.
    pub fn card(&mut self, index: usize, now: Instant) -> &mut dyn Card {
        let card = self.slots[index].card.as_mut();
        card.host().now = now;
        card
    }

    /// Does all the work that can be done at `now`, and says when there will be more.
    pub fn settle(&mut self, now: Instant) -> Option<Instant> {
        let settled = (0..MAX_ROUNDS).any(|_| !self.move_packets(now) && !self.train_links());
        if let Some(capture) = &mut self.capture {
            capture.flush();
        }
        if !settled {
            return Some(now);
        }
        self.slots
            .iter()
            .filter_map(|slot| slot.card.deadline())
            .chain(self.switch.deadline())
            .chain(self.leaves.iter().filter_map(|(_, leaf)| leaf.deadline()))
            .min()
    }

    fn move_packets(&mut self, now: Instant) -> bool {
        let mut tap = |packet: &Packet| {
            self.capture
                .iter_mut()
                .for_each(|capture| capture.record(packet))
        };
        let mut moved = self.switch.run(now);
        for (index, Slot { card, cables }) in self.slots.iter_mut().enumerate() {
            card.host().now = now;
            moved |= card.run();
            for (offset, (near, cable)) in card.node().ports.iter_mut().zip(cables).enumerate() {
                let far = self.switch.port(switch_port(index, offset));
                moved |= cable.carry(near, far, &mut tap) | cable.carry(far, near, &mut tap);
            }
        }
        for (port, leaf) in &mut self.leaves {
            moved |= leaf.run(self.switch.port(*port), now, &mut tap);
        }
        moved
    }

    /// Runs once packets are at rest, so that the reply to a Set that takes a link down gets out.
    fn train_links(&mut self) -> bool {
        let mut changed = false;
        for (index, Slot { card, cables }) in self.slots.iter_mut().enumerate() {
            for (offset, (near, cable)) in card.node().ports.iter_mut().zip(cables).enumerate() {
                near.is_cabled = cable.plugged;
                if !(near.warming_up && self.switch.is_managed()) {
                    changed |= cable.train(near, self.switch.port(switch_port(index, offset)));
                }
            }
        }
        for (port, leaf) in &mut self.leaves {
            changed |= leaf.train_links(self.switch.port(*port));
        }
        changed
    }

    fn slot(&mut self, node: &str) -> Result<&mut Slot> {
        let index = self
            .slots
            .iter_mut()
            .position(|slot| slot.card.host().ledger.node() == node);
        Ok(&mut self.slots[index.with_context(|| format!("no node is named {node:?}"))?])
    }

    pub fn plug(&mut self, node: &str, port: u8, plugged: bool) -> Result<()> {
        let cable = self
            .slot(node)?
            .cables
            .get_mut(usize::from(port).wrapping_sub(1));
        cable
            .with_context(|| format!("node {node} has no port {port}"))?
            .plugged = plugged;
        Ok(())
    }

    /// Makes the cables of a node lose this percentage of data packets.
    pub fn set_loss(&mut self, node: &str, percent: u8) -> Result<()> {
        ensure!(
            percent <= 100,
            "a cable cannot lose {percent}% of its packets"
        );
        let cables = &mut self.slot(node)?.cables;
        cables.iter_mut().for_each(|cable| cable.loss = percent);
        Ok(())
    }

    /// Starts a fault on a node, or ends them all.
    pub fn inflict(&mut self, node: &str, fault: Fault) -> Result<()> {
        self.slot(node)?.card.suffer(fault);
        match fault {
            Fault::Drop(percent) => self.set_loss(node, percent),
            Fault::Clear => self.set_loss(node, 0),
            _ => Ok(()),
        }
    }

    /// Delivers a packet to the first port of a node. Returns whether there was room for it.
    pub fn inject(&mut self, node: &str, bytes: &[u8]) -> Result<bool> {
        let packet = Packet::from_wire(bytes.into())
            .with_context(|| format!("no link carries a packet of {} bytes", bytes.len()))?;
        let port = &mut self.slot(node)?.card.node().ports[0];
        let outcome = port.inject(packet);
        outcome.with_context(|| format!("port 1 of node {node} is in the state {}", port.state()))
    }

    pub fn stats(&mut self, node: &str) -> Result<Stats> {
        let Slot { card, cables } = self.slot(node)?;
        Ok(Stats {
            lost_packets: cables.iter().map(|cable| cable.lost).sum(),
            ..card.host().totals()
        })
    }

    pub fn ports(&mut self, node: &str) -> Result<Vec<PortStatus>> {
        let ports = (1..).zip(&self.slot(node)?.card.node().ports);
        Ok(ports
            .map(|(number, port)| PortStatus {
                port: number,
                guid: port.guids[0],
                lid: port.info.lid(),
                state: port.state(),
                physical_state: port.physical_state(),
            })
            .collect())
    }

    pub fn joined_hosts(&self) -> usize {
        self.leaves
            .iter()
            .map(|(_, leaf)| leaf.joined_hosts())
            .sum()
    }

    pub fn violations(&mut self) -> Vec<Violation> {
        let ledgers = self.slots.iter_mut().map(|slot| &slot.card.host().ledger);
        ledgers
            .flat_map(|ledger| {
                ledger.kept().iter().map(|fault| Violation {
                    node: ledger.node().into(),
                    rule: fault.rule.name().into(),
                    detail: fault.detail.clone(),
                })
            })
            .collect()
    }
}

fn switch_port(node_index: usize, port_index: usize) -> u8 {
    (node_index * PORTS_PER_NODE + port_index + 1) as u8
}
