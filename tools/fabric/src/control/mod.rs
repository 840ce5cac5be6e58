// SPDX-License-Identifier: MIT OR Apache-2.0

//! The control socket of a running fabric: one JSON request per line, one reply to each.

mod client;
mod fault;

use std::{
    fmt,
    path::{Path, PathBuf},
};

pub use client::Client;
pub use fault::Fault;
use serde::{Deserialize, Serialize};

/// Where the fabric that serves `dir` takes control requests.
pub fn control_socket(dir: &Path) -> PathBuf {
    dir.join("fabric.control")
}

/// Where the fabric that serves `dir` offers the card of `node` over vfio-user.
pub fn card_socket(dir: &Path, node: &str) -> PathBuf {
    dir.join(format!("{node}.vfio"))
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub(crate) enum Request {
    Link { node: String, port: u8, up: bool },
    Fault { node: String, fault: Fault },
    Inject { node: String, packet: Vec<u8> },
    Stats { node: String },
    Ports { node: String },
    JoinedHosts,
    Violations,
    Quit,
}

/// A card's totals since the fabric started. Resets do not clear them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// Packets sent; each segment of an LSO send counts.
    pub tx_packets: u64,
    /// The part of `tx_packets` that a reliable connection had sent before.
    pub resent_packets: u64,
    /// Packets that the card's cables were told to lose, on their way out or in.
    pub lost_packets: u64,
    /// Packets that a queue pair took.
    pub rx_packets: u64,
    /// Packets that arrived and that no queue took.
    pub rx_dropped: u64,
    /// UD and UC packets that found no receive request, and that a real card would have dropped.
    pub starved_packets: u64,
    /// The datagrams that were dropped for that reason alone.
    pub starved_drops: u64,
    /// Writes to the doorbell pages: sends, and the arming of CQs and EQs.
    pub doorbells: u64,
    /// The part of `doorbells` that announced sends.
    pub send_doorbells: u64,
    /// The part of `send_doorbells` that were WQEs copied to a BlueFlame page.
    pub blueflame_sends: u64,
    /// Changes of memory keys that have succeeded. The last were asked for by peers.
    pub fast_registrations: u64,
    pub window_binds: u64,
    pub local_invalidations: u64,
    pub remote_invalidations: u64,
    /// Interrupts of both kinds.
    pub interrupts: u64,
    /// The part of `interrupts` that were MSI-X messages.
    pub msix_interrupts: u64,
    /// The part of `interrupts` that were assertions of INTx.
    pub intx_interrupts: u64,
    /// Completion events that waited for the end of their moderation period.
    pub delayed_events: u64,
    /// Sends that the card cut into segments.
    pub lso_sends: u64,
    /// Packets for which the card computed a TCP or UDP checksum.
    pub checksum_sends: u64,
    /// Firmware commands.
    pub commands: u64,
    /// The part of `commands` that has not ended yet.
    pub outstanding_commands: u64,
    /// How many the firmware allows to be outstanding.
    pub max_commands: u64,
    /// Broken rules, repeats included.
    pub violations: u64,
}

/// The logical state of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PortState {
    Down = 1,
    Init = 2,
    Armed = 3,
    Active = 4,
}

/// The physical state of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PhysicalState {
    Polling = 2,
    Disabled = 3,
    LinkUp = 5,
}

impl fmt::Display for PortState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

impl fmt::Display for PhysicalState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

/// One port of a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortStatus {
    /// Counts from 1.
    pub port: u8,
    pub guid: u64,
    /// Zero until a subnet manager assigns one.
    pub lid: u16,
    pub state: PortState,
    pub physical_state: PhysicalState,
}

/// A rule of the model that a driver broke.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    pub node: String,
    /// A name from the table in `Documentation/fabric.md`.
    pub rule: String,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.node, self.rule, self.detail)
    }
}
