// SPDX-License-Identifier: MIT OR Apache-2.0

//! The workloads, and one sample of each.

use std::{fmt, time::Duration};

use anyhow::{Context, Result};
use clap::ValueEnum;
use ironband_harness::{LOAD, Node, Process, Stats};
use serde::Serialize;

const ROUND_LIMIT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    TcpSend,
    TcpReceive,
    UdpSend,
    UdpReceive,
    PingPong,
    ConnectedSend,
    ConnectedReceive,
    CreateQp,
    Register,
    RegisterHuge,
}

impl Workload {
    pub const ALL: [Self; 10] = [
        Self::TcpSend,
        Self::TcpReceive,
        Self::UdpSend,
        Self::UdpReceive,
        Self::PingPong,
        Self::ConnectedSend,
        Self::ConnectedReceive,
        Self::CreateQp,
        Self::Register,
        Self::RegisterHuge,
    ];

    /// What the figures are divided by.
    pub fn unit(self) -> &'static str {
        match self {
            Self::TcpSend | Self::TcpReceive | Self::ConnectedSend | Self::ConnectedReceive => {
                "MiB"
            }
            Self::UdpSend | Self::UdpReceive => "packet",
            Self::PingPong => "round trip",
            Self::CreateQp => "QP",
            Self::Register | Self::RegisterHuge => "region",
        }
    }

    /// The mode of IPoIB that it runs in.
    pub fn mode(self) -> &'static str {
        match self {
            Self::ConnectedSend | Self::ConnectedReceive => "connected",
            _ => "datagram",
        }
    }

    /// Its generator's name for it, and the units in one round.
    fn order(self) -> (&'static str, u32) {
        match self {
            Self::TcpSend | Self::TcpReceive | Self::ConnectedSend | Self::ConnectedReceive => {
                ("tcp", 64)
            }
            Self::UdpSend | Self::UdpReceive => ("udp", 16384),
            Self::PingPong => ("echo", 2048),
            Self::CreateQp => ("qp", 256),
            Self::Register => ("small", 8),
            Self::RegisterHuge => ("huge", 16),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// One round's costs per unit, and its units per second.
pub struct Sample {
    pub kernel_instructions: f64,
    pub module_instructions: f64,
    pub doorbells: f64,
    pub interrupts: f64,
    pub rate: f64,
}

/// A node whose generators are running already, so that no round pays for starting a program.
pub struct Station<'lab> {
    node: Node<'lab>,
    generator: Process,
    churn: Process,
}

impl<'lab> Station<'lab> {
    pub fn new(node: Node<'lab>) -> Result<Self> {
        node.start_load_server()?;
        let generator = Process::start(&mut node.command(&format!("exec {LOAD} batch")))?;
        let churn = Process::start(&mut node.command("exec /share/churn"))?;
        Ok(Self {
            node,
            generator,
            churn,
        })
    }

    /// Resolves the path, and fills the guests' caches and QEMU's.
    pub fn warm_up(&mut self, peer: &mut Self, workload: Workload) -> Result<()> {
        self.send(peer, "echo", 1)?;
        self.exchange(peer, workload, workload.order().1 / 4)?;
        Ok(())
    }

    pub fn measure(&mut self, peer: &mut Self, workload: Workload) -> Result<Sample> {
        // The generator fails unless the receiving program has read every one of these.
        let units = workload.order().1;
        let before = self.node.stats()?;
        let time = self.exchange(peer, workload, units)?;
        let after = self.node.stats()?;
        let (kernel, module) = instructions_between(&before, &after)?;
        let per_unit = |total: u64| total as f64 / f64::from(units);
        Ok(Sample {
            kernel_instructions: per_unit(kernel),
            module_instructions: per_unit(module),
            doorbells: per_unit(after.doorbells - before.doorbells),
            interrupts: per_unit(after.interrupts - before.interrupts),
            rate: f64::from(units) / time.as_secs_f64(),
        })
    }

    /// The kernel instructions of a round without packets, which every sample includes.
    pub fn empty_round(&mut self, peer: &Self) -> Result<u64> {
        let before = self.node.stats()?;
        self.send(peer, "udp", 0)?;
        Ok(instructions_between(&before, &self.node.stats()?)?.0)
    }

    fn exchange(&mut self, peer: &mut Self, workload: Workload, units: u32) -> Result<Duration> {
        let kind = workload.order().0;
        match workload {
            Workload::TcpReceive | Workload::UdpReceive | Workload::ConnectedReceive => {
                peer.send(self, kind, units)
            }
            Workload::TcpSend
            | Workload::UdpSend
            | Workload::PingPong
            | Workload::ConnectedSend => self.send(peer, kind, units),
            _ => time(&mut self.churn, &format!("{kind} {units}\n")),
        }
        .with_context(|| format!("{workload} on {}", self.node))
    }

    fn send(&mut self, to: &Self, kind: &str, units: u32) -> Result<Duration> {
        time(
            &mut self.generator,
            &format!("{kind} {} {units}\n", to.node.ipv4()),
        )
    }
}

/// Gives a generator an order, and returns how long that has taken.
fn time(generator: &mut Process, order: &str) -> Result<Duration> {
    generator.write(order)?;
    Ok(Duration::from_micros(
        generator.read_line(ROUND_LIMIT)?.trim().parse()?,
    ))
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
