// SPDX-License-Identifier: MIT OR Apache-2.0

//! A node at work, and one sample of what that costs it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use ironband_harness::{FIRST_HOST, LOAD, Node, Process, Stats};

use crate::{
    memory,
    workload::{Source, Workload},
};

const ROUND_LIMIT: Duration = Duration::from_secs(300);

/// For `ethtool -C`. An emulated CPU needs about this long for that many packets.
const MODERATION: &str = "rx-frames 16 rx-usecs 1000";
const NO_MODERATION: &str = "rx-frames 0 rx-usecs 0";

/// An interface that drops everything. Like `ib0`, it leaves the cutting of bursts to Linux.
const MAKE_FLOOR: &str = "modprobe dummy numdummies=0
    ip link add floor mtu 2044 up type dummy
    ip address add 198.51.100.1/24 dev floor
    exec ethtool -K floor tx-udp-segmentation off";
const BEYOND_THE_FLOOR: &str = "198.51.100.2";

/// Counts the groups of `churn` that the subnet has.
const COUNT_GROUPS: &str = "saquery -g | grep -c 'MGID.*::f01:'";

/// One round's costs per unit, and its units per second.
#[derive(Default)]
pub struct Sample {
    pub kernel_instructions: f64,
    pub module_instructions: f64,
    /// The kernel's instructions for the same sends on a `dummy` interface.
    pub floor: Option<f64>,
    pub doorbells: f64,
    pub interrupts: f64,
    /// The packets that found no receive buffer, for a workload that receives.
    pub starved: Option<f64>,
    pub rate: f64,
    pub round_trip: Option<RoundTrip>,
    /// The kernel's memory while the objects exist.
    pub kib: Option<f64>,
}

/// In microseconds.
#[derive(Clone, Copy)]
pub struct RoundTrip {
    pub median: f64,
    pub percentile_99: f64,
}

/// What a generator says of a round.
pub struct Timing {
    seconds: f64,
    round_trip: Option<RoundTrip>,
}

/// A node whose generators are running already, so that no round pays for starting a program.
pub struct Station<'lab> {
    pub node: Node<'lab>,
    generator: Process,
    churn: Option<Process>,
    is_moderated: bool,
}

impl<'lab> Station<'lab> {
    pub fn new(node: Node<'lab>) -> Result<Self> {
        node.start_load_server()?;
        node.sh(MAKE_FLOOR)?;
        node.sh("echo 1000 >/proc/sys/net/ipv4/igmp_max_memberships")?;
        let generator = Process::start(&mut node.command(&format!("exec {LOAD} batch")))?;
        let churn = Process::start(&mut node.command("exec /share/churn"))?;
        Ok(Self {
            node,
            generator,
            churn: Some(churn),
            is_moderated: false,
        })
    }

    /// Makes the settings, resolves the path, and fills the guests' caches and QEMU's.
    pub fn warm_up(&mut self, peer: &mut Self, workload: &Workload) -> Result<()> {
        for node in [self.node, peer.node] {
            node.sh(&format!("echo {} >/sys/class/net/ib0/mode", workload.mode))?;
        }
        if self.is_moderated != workload.is_moderated {
            self.is_moderated = workload.is_moderated;
            let setting = if self.is_moderated {
                MODERATION
            } else {
                NO_MODERATION
            };
            self.node.sh(&format!("exec ethtool -C ib0 {setting}"))?;
        }
        self.send(&peer.node.ipv4(), "echo", 1)?;
        if let Some(hosts) = workload.order.strip_prefix("ping/") {
            // One ping each, since C's IPoIB holds only three packets while it asks for a path.
            self.exchange(peer, workload, hosts.parse()?)?;
        }
        self.exchange(peer, workload, workload.units / 4)?;
        Ok(())
    }

    pub fn measure(&mut self, peer: &mut Self, workload: &Workload) -> Result<Sample> {
        // The generator fails unless the receiving program has read every one of these.
        let units = workload.units;
        let per_unit = |total: u64| total as f64 / f64::from(units);
        let before = self.node.stats()?;
        let timing = self.exchange(peer, workload, units)?;
        let after = self.node.stats()?;
        let (kernel, module) = instructions_between(&before, &after)?;
        let floor = workload
            .floor
            .map(|order| self.cost_of(BEYOND_THE_FLOOR, order, units));
        let kib = (workload.source == Source::Hoard).then(|| self.memory_of(peer, workload));
        Ok(Sample {
            kernel_instructions: per_unit(kernel),
            module_instructions: per_unit(module),
            floor: floor.transpose()?.map(per_unit),
            doorbells: per_unit(after.doorbells - before.doorbells),
            interrupts: per_unit(after.interrupts - before.interrupts),
            starved: (workload.source == Source::Peer)
                .then(|| per_unit(after.starved_packets - before.starved_packets)),
            rate: f64::from(units) / timing.seconds,
            round_trip: timing.round_trip,
            kib: kib.transpose()?.map(|kib| kib / f64::from(units)),
        })
    }

    /// The kernel instructions of a round without packets, which every sample includes.
    pub fn empty_round(&mut self, peer: &Self) -> Result<u64> {
        // The first would pay for the path, if no workload has.
        self.send(&peer.node.ipv4(), "udp", 0)?;
        self.cost_of(&peer.node.ipv4(), "udp", 0)
    }

    pub fn exchange(&mut self, peer: &mut Self, workload: &Workload, units: u32) -> Result<Timing> {
        let order = workload.order;
        match workload.source {
            Source::Subject => self.send(&peer.node.ipv4(), order, units),
            Source::Peer => peer.send(&self.node.ipv4(), order, units),
            Source::ToHosts => self.send(FIRST_HOST, order, units),
            Source::Churn => self.churn(order, units),
            Source::Hoard => self.hoard(peer, order, units, || Ok(())).map(|it| it.0),
        }
        .with_context(|| format!("{} on {}", workload.name, self.node))
    }

    fn churn(&mut self, order: &str, units: u32) -> Result<Timing> {
        let program = self.churn.as_mut().context("the card has been closed")?;
        time(program, &format!("{order} {units}\n"))
    }

    /// Ends the program that has the card open, for which C's mthca would wait at unbinding.
    pub fn close_card(&mut self) -> Result<()> {
        if let Some(program) = self.churn.take() {
            program.finish(ROUND_LIMIT)?.success()?;
        }
        Ok(())
    }

    /// Makes `units` objects, calls `meanwhile`, and destroys them. The time is the program's own.
    fn hoard<T>(
        &mut self,
        peer: &Self,
        order: &str,
        units: u32,
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<(Timing, T)> {
        // IPoIB joins and leaves after the program has gone on.
        let settle = |count: u32| {
            let count = if order == "groups" { count } else { 0 };
            let wait = format!("until [ $({COUNT_GROUPS}) = {count} ]; do sleep 0.2; done");
            peer.node.sh(&wait)
        };
        let mut timing = self.churn(order, units)?;
        settle(units)?;
        let result = meanwhile()?;
        timing.seconds += self.churn("release", units)?.seconds;
        settle(0)?;
        Ok((timing, result))
    }

    /// In KiB.
    fn memory_of(&mut self, peer: &Self, workload: &Workload) -> Result<f64> {
        let (node, Workload { order, units, .. }) = (self.node, *workload);
        let before = memory::spare(node)?;
        Ok(before - self.hoard(peer, order, units, || memory::spare(node))?.1)
    }

    /// In kernel instructions.
    fn cost_of(&mut self, address: &str, order: &str, units: u32) -> Result<u64> {
        let before = self.node.stats()?;
        self.send(address, order, units)?;
        Ok(instructions_between(&before, &self.node.stats()?)?.0)
    }

    fn send(&mut self, address: &str, order: &str, units: u32) -> Result<Timing> {
        time(&mut self.generator, &format!("{order} {address} {units}\n"))
    }
}

/// Gives a generator an order, and waits until it is done.
fn time(generator: &mut Process, order: &str) -> Result<Timing> {
    generator.write(order)?;
    let line = generator.read_line(ROUND_LIMIT)?;
    let times: Result<Vec<f64>, _> = line.split_whitespace().map(str::parse).collect();
    let (micros, round_trip) = match times?[..] {
        [micros] => (micros, None),
        [micros, median, percentile_99] => (
            micros,
            Some(RoundTrip {
                median,
                percentile_99,
            }),
        ),
        _ => bail!("the generator printed {line:?}"),
    };
    Ok(Timing {
        seconds: micros / 1e6,
        round_trip,
    })
}

/// Returns the kernel's count, and the modules' part of it.
fn instructions_between(before: &Stats, after: &Stats) -> Result<(u64, u64)> {
    let growth = |count: fn(&Stats) -> Option<u64>| {
        let (before, after) = count(before).zip(count(after))?;
        after.checked_sub(before)
    };
    growth(|stats| stats.kernel_instructions)
        .zip(growth(|stats| stats.module_instructions))
        .context("the lab does not count instructions")
}
