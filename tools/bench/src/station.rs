// SPDX-License-Identifier: MIT OR Apache-2.0

//! A node, and the programs that make its work.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use ironband_harness::{LOAD, Node, Process, Stack};

use crate::sample::{RoundTrip, Timing};

const ROUND_LIMIT: Duration = Duration::from_secs(600);

/// For `ethtool -C`. An emulated CPU needs about this long for that many packets.
const MODERATION: &str = "rx-frames 16 rx-usecs 1000";
const NO_MODERATION: &str = "rx-frames 0 rx-usecs 0";

/// An interface that drops everything.
const MAKE_FLOOR: &str = "modprobe dummy numdummies=0
    ip link add floor mtu 2044 up type dummy
    exec ip address add 198.51.100.1/24 dev floor";
pub const BEYOND_THE_FLOOR: &str = "198.51.100.2";

const UNLOAD: &str = "exec rmmod $(cut -d' ' -f1 /proc/modules | grep -E '^(ib_|iw_|mlx|rdma_)')";

/// It starts no program to wait, since that would count.
const AWAIT_CARRIER: &str = "exec bash -c 'exec 3<> <(:)
    until read -r state </sys/class/net/ib0/operstate && [[ $state = up ]]; do
        read -rt 0.02 -u3 || true
    done'";

/// A node whose programs stay running, so that only a warm-up pays for starting them.
pub struct Station<'lab> {
    pub node: Node<'lab>,
    generator: Process,
    /// Those that have the card open, by their command.
    programs: HashMap<String, Vec<Process>>,
    is_moderated: bool,
}

impl<'lab> Station<'lab> {
    pub fn new(node: Node<'lab>) -> Result<Self> {
        node.start_load_server()?;
        node.sh(MAKE_FLOOR)?;
        node.sh("echo 1000 >/proc/sys/net/ipv4/igmp_max_memberships")?;
        Ok(Self {
            node,
            generator: Process::start(&mut node.command(&format!("exec {LOAD} batch")))?,
            programs: HashMap::new(),
            is_moderated: false,
        })
    }

    /// Sets a fixed moderation, or returns to the stack's default.
    pub fn set_moderated(&mut self, is_moderated: bool) -> Result<()> {
        if self.is_moderated != is_moderated {
            self.is_moderated = is_moderated;
            let (fixed, adaptive) = match (is_moderated, self.node.stack) {
                (true, _) => (MODERATION, ""),
                (false, Stack::C) => (NO_MODERATION, ""),
                (false, _) => (NO_MODERATION, "adaptive-rx on"),
            };
            self.node
                .sh(&format!("exec ethtool -C ib0 {fixed} {adaptive}"))?;
        }
        Ok(())
    }

    /// Has the load generator send.
    pub fn send(&mut self, address: &str, order: &str, units: u32) -> Result<Timing> {
        self.generator
            .write(&format!("{order} {address} {units}\n"))?;
        read_timing(&mut self.generator)
    }

    /// Starts a program that takes no orders, unless it is running, and waits for its first line.
    pub fn serve(&mut self, command: &str) -> Result<()> {
        if !self.programs.contains_key(command) {
            let mut server = Process::start(&mut self.node.command(command))?;
            server.read_line(ROUND_LIMIT)?;
            self.programs.insert(command.into(), vec![server]);
        }
        Ok(())
    }

    /// Has `processes` of `command` share `units` of an order. The time is the slowest one's.
    pub fn order(
        &mut self,
        command: &str,
        processes: u32,
        order: &str,
        units: u32,
    ) -> Result<Timing> {
        let running = self.programs.entry(command.into()).or_default();
        while running.len() < processes as usize {
            running.push(Process::start(&mut self.node.command(command))?);
        }
        for process in running.iter_mut() {
            process.write(&format!("{order} {}\n", units / processes))?;
        }
        let mut slowest = Timing::default();
        for process in running {
            slowest.seconds = slowest.seconds.max(read_timing(process)?.seconds);
        }
        Ok(slowest)
    }

    /// Ends the programs that have the card open, for which C's mthca would wait at unbinding.
    pub fn close_card(&mut self) -> Result<()> {
        for program in self.programs.drain().flat_map(|(_, running)| running) {
            program.finish(ROUND_LIMIT)?.success()?;
        }
        Ok(())
    }

    pub fn unload(&mut self) -> Result<()> {
        self.close_card()?;
        self.node.sh(UNLOAD).map(drop)
    }

    /// Loads the card's driver and IPoIB, and waits until `ib0` has carrier.
    pub fn load(&self) -> Result<Timing> {
        let family = self.node.card.family;
        let modules = match self.node.stack {
            Stack::C => [family.c_module, "ib_ipoib"],
            _ => [family.rust_module, "ib_ipoib_rs"],
        };
        let script = format!(
            "modprobe --all {}; ip link set ib0 up; {AWAIT_CARRIER}",
            modules.join(" ")
        );
        let start = Instant::now();
        self.node.sh(&script)?;
        Ok(Timing::since(start))
    }
}

/// Waits until a program has carried out its order.
fn read_timing(program: &mut Process) -> Result<Timing> {
    let line = program.read_line(ROUND_LIMIT)?;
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
        _ => bail!("the program printed {line:?}"),
    };
    Ok(Timing {
        seconds: micros / 1e6,
        round_trip,
    })
}
