// SPDX-License-Identifier: MIT OR Apache-2.0

//! One guest of a lab.

use std::{collections::BTreeMap, fmt, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{Card, Lab, NodeSpec, Output, Stack, run};

/// The load generator in a guest, once [`Node::start_load_server`] has put it there.
pub const LOAD: &str = "/tmp/ironband-load";

/// The status of `lab exec` when it cannot reach the guest.
const LAB_FAILED: i32 = 125;

/// The part of `lab stats` that tests and the benchmark use.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Stats {
    pub tx_packets: u64,
    pub rx_packets: u64,
    pub lost_packets: u64,
    pub resent_packets: u64,
    pub starved_packets: u64,
    pub starved_drops: u64,
    pub doorbells: u64,
    pub blueflame_sends: u64,
    pub fast_registrations: u64,
    pub local_invalidations: u64,
    pub remote_invalidations: u64,
    pub interrupts: u64,
    pub msix_interrupts: u64,
    pub intx_interrupts: u64,
    pub delayed_events: u64,
    pub lso_sends: u64,
    pub checksum_sends: u64,
    pub commands: u64,
    pub outstanding_commands: u64,
    pub max_commands: u64,
    pub violations: u64,
    pub kernel_instructions: Option<u64>,
    pub module_instructions: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Node<'lab> {
    lab: &'lab Lab,
    pub name: &'static str,
    pub stack: Stack,
    pub card: &'static Card,
    /// Counts from 1.
    pub number: u8,
}

impl<'lab> Node<'lab> {
    pub(crate) fn new(lab: &'lab Lab, spec: &NodeSpec, card: &'static Card, number: u8) -> Self {
        Self {
            lab,
            name: spec.name,
            stack: spec.stack,
            card,
            number,
        }
    }

    pub fn ipv4(&self) -> String {
        format!("192.0.2.{}", self.number)
    }

    pub fn ipv6(&self) -> String {
        format!("2001:db8::{}", self.number)
    }

    /// The card's directory in sysfs.
    pub fn device_path(&self) -> String {
        format!("/sys/class/infiniband/{}", self.card.family.device)
    }

    /// The command that runs a shell script in the guest. The script stops at its first error.
    pub fn command(&self, script: &str) -> Command {
        self.lab.command(&["exec", self.name, "sh", "-ec", script])
    }

    /// Runs a script that may fail.
    pub fn attempt(&self, script: &str) -> Result<Output> {
        let output = self.lab.ask(&["exec", self.name, "sh", "-ec", script])?;
        ensure!(output.code != Some(LAB_FAILED), "{output}");
        Ok(output)
    }

    /// Runs a script that must succeed, and returns what it printed, trimmed.
    pub fn sh(&self, script: &str) -> Result<String> {
        Ok(self.attempt(script)?.success()?.trim().into())
    }

    /// Returns the contents of a file, trimmed.
    pub fn read(&self, path: &str) -> Result<String> {
        self.sh(&format!("exec cat {path}"))
    }

    /// Returns the number, decimal or hexadecimal, in a file.
    pub fn read_number(&self, path: &str) -> Result<u64> {
        let text = self.read(path)?;
        let number = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => text.parse(),
        };
        number.with_context(|| format!("{path} on {self} holds {text:?}"))
    }

    /// Starts a command in the background.
    pub fn daemon(&self, command: &str) -> Result<Daemon<'lab>> {
        let pid = self.sh(&format!(
            "setsid {command} </dev/null >/dev/null 2>&1 & echo $!"
        ))?;
        Ok(Daemon {
            node: *self,
            pid: pid.parse()?,
        })
    }

    /// Starts the other end for the load generator. It runs until the lab goes down.
    pub fn start_load_server(&self) -> Result<()> {
        // The buffer takes a whole window of datagrams, however much memory each one pins.
        self.sh(&format!(
            "echo 8388608 >/proc/sys/net/core/rmem_default
             echo 0 0 >/proc/sys/net/ipv4/ping_group_range
             cp /share/ironband-load {LOAD}
             (setsid {LOAD} serve </dev/null 2>/tmp/load.log &) | read -r ready"
        ))?;
        Ok(())
    }

    /// The card's PCI address.
    pub fn slot(&self) -> Result<String> {
        self.sh(&format!(
            "basename $(readlink {}/device)",
            self.device_path()
        ))
    }

    /// The directory of the card's driver in sysfs.
    pub fn driver_path(&self) -> String {
        format!("/sys/bus/pci/drivers/{}", self.card.family.pci_driver)
    }

    pub fn stats(&self) -> Result<Stats> {
        let json = self.lab.ask(&["stats", self.name])?.success()?;
        serde_json::from_str(&json).with_context(|| format!("lab stats printed {json}"))
    }

    /// The instructions that the kernel has run, by address.
    pub fn profile(&self) -> Result<BTreeMap<u64, u64>> {
        let block = |line: &str| {
            let (address, count) = line.split_once(' ')?;
            Some((u64::from_str_radix(address, 16).ok()?, count.parse().ok()?))
        };
        let lines = self.lab.ask(&["profile", self.name])?.success()?;
        lines
            .lines()
            .map(|line| block(line).with_context(|| format!("lab profile printed {line:?}")))
            .collect()
    }

    /// Plugs or pulls the cable of `port`.
    pub fn set_link(&self, port: u8, up: bool) -> Result<()> {
        let state = if up { "up" } else { "down" };
        self.lab
            .ask(&["link", self.name, &port.to_string(), state])?
            .success()?;
        Ok(())
    }

    /// Runs `lab fault`.
    pub fn fault(&self, kind: &str) -> Result<()> {
        self.lab
            .ask(&["fault", self.name, kind])?
            .success()
            .map(drop)
    }

    /// The end of the kernel's log, which outlives the guest.
    pub fn log_tail(&self) -> Result<String> {
        let log = self.lab.ask(&["log", self.name])?.success()?;
        let lines: Vec<_> = log.lines().filter(|line| line.starts_with('[')).collect();
        Ok(lines[lines.len().saturating_sub(20)..].join("\n"))
    }
}

impl fmt::Display for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}:{}", self.name, self.stack, self.card.name)
    }
}

/// A process in a guest, which is killed with its children when this is dropped.
pub struct Daemon<'lab> {
    node: Node<'lab>,
    pub pid: u32,
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let mut kill = self.node.command(&format!("kill -KILL -{}", self.pid));
        let _ = run(&mut kill, Duration::from_secs(20));
    }
}
