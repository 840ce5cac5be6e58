// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `up` is asked for.

use std::{fmt, path::PathBuf, str::FromStr};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use ironband_fabric::{CardKind, MAX_HOSTS};
use serde::{Deserialize, Serialize};

/// The drivers that a node loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stack {
    Rust,
    C,
    None,
    /// No Linux, and so no commands.
    Ipxe,
    /// Whatever the system on its disk loads by itself.
    Disk,
}

impl Stack {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::C => "c",
            Self::None => "none",
            Self::Ipxe => "ipxe",
            Self::Disk => "disk",
        }
    }

    /// Whether `up` loads Linux drivers.
    fn is_driven(self) -> bool {
        matches!(self, Self::Rust | Self::C)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Kernel {
    /// Debian's own
    Stock,
    /// With KUnit, KASAN, lockdep, DMA-API checks and kmemleak
    Debug,
}

impl Kernel {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::Debug => "debug",
        }
    }
}

/// A guest, spelled `NAME=STACK:CARD`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Node {
    pub name: String,
    pub stack: Stack,
    pub card: CardKind,
}

/// Checks the name of a node or a lab, which becomes part of file names and command lines.
pub fn check_name(name: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    ensure!(
        (1..=48).contains(&name.len()) && name.chars().all(allowed) && !name.starts_with('-'),
        "{name:?} is not a name: use up to 48 letters, digits, '_' and inner '-'"
    );
    Ok(())
}

impl FromStr for Node {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, (stack, card)) = text
            .split_once('=')
            .and_then(|(name, rest)| Some((name, rest.split_once(':')?)))
            .context("a node is spelled NAME=STACK:CARD, as in a=rust:cx3")?;
        check_name(name)?;
        let stack = [Stack::Rust, Stack::C, Stack::None, Stack::Ipxe, Stack::Disk]
            .into_iter()
            .find(|known| known.name() == stack)
            .ok_or_else(|| {
                anyhow!("unknown stack {stack:?}; the stacks are rust, c, none, ipxe, disk")
            })?;
        Ok(Self {
            name: name.into(),
            stack,
            card: card.parse()?,
        })
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}:{}", self.name, self.stack.name(), self.card)
    }
}

impl TryFrom<String> for Node {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Node> for String {
    fn from(node: Node) -> Self {
        node.to_string()
    }
}

/// The cable of a node's port, spelled `NAME:PORT`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cable {
    pub node: String,
    pub port: u8,
}

impl FromStr for Cable {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (node, port) = text
            .split_once(':')
            .and_then(|(node, port)| Some((node.into(), port.parse().ok()?)))
            .context("a cable is spelled NAME:PORT, as in a:1")?;
        Ok(Self { node, port })
    }
}

/// The arguments of `up`, which the lab keeps for the other commands.
#[derive(Clone, Debug, Args, Serialize, Deserialize)]
pub struct Config {
    /// The kernel that the nodes boot
    #[arg(long, value_enum, default_value = "stock")]
    pub kernel: Kernel,
    /// A node that boots the stock kernel all the same; may be repeated
    #[arg(long, value_name = "NAME")]
    #[serde(default)]
    pub stock: Vec<String>,
    /// CPUs per node
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=8))]
    pub cpus: u8,
    /// Memory per node
    #[arg(long, value_name = "MIB", default_value_t = 1024)]
    #[arg(value_parser = clap::value_parser!(u32).range(256..))]
    pub memory: u32,
    /// More for the kernel's command line
    #[arg(long, value_name = "ARGS")]
    pub append: Vec<String>,
    /// The node that runs OpenSM [default: the first that loads a stack]
    #[arg(long, value_name = "NAME", conflicts_with = "no_sm")]
    pub sm: Option<String>,
    /// Start no subnet manager, and wait for no carrier
    #[arg(long)]
    pub no_sm: bool,
    /// Add hosts without a guest, which answer ARP and pings from 198.18.0.1 on
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u16).range(..=i64::from(MAX_HOSTS)))]
    #[serde(default)]
    pub hosts: u16,
    /// Mount a host directory, writable, at /share
    #[arg(long, value_name = "DIR")]
    pub share: Option<PathBuf>,
    /// The image of the one `disk` node, which it writes to
    #[arg(long, value_name = "FILE")]
    pub disk: Option<PathBuf>,
    /// Capture the fabric's packets for Wireshark
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// Count kernel and module instructions for `stats`; rules out KVM
    #[arg(long)]
    pub count_instructions: bool,
    /// Seed whatever the models vary
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Make each register write wait for the card, which lets it check more
    #[arg(long)]
    pub no_posted_writes: bool,
    /// Put each card behind an IOMMU, so that it reaches only what its driver has mapped
    #[arg(long)]
    pub iommu: bool,
    /// Put each card below a PCI Express root port that reports errors
    #[arg(long)]
    #[serde(default)]
    pub root_port: bool,
    /// Boot with this cable out; may be repeated
    #[arg(long, value_name = "NAME:PORT")]
    #[serde(default)]
    pub cable_out: Vec<Cable>,
    /// Drop a datagram that finds no receive request at once, as a real card does
    #[arg(long)]
    #[serde(default)]
    pub drop_unposted: bool,
    /// Make each firmware command take at least this long
    #[arg(long, value_name = "MICROSECONDS", default_value_t = 0)]
    #[serde(default)]
    pub command_time: u32,
    /// Leave the lab running if it fails to come up
    #[arg(long)]
    pub keep: bool,
    /// How long a step may take
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    pub timeout: u32,
    /// STACK is rust, c, none, ipxe or disk; CARD is cx3, cx2, tavor, tavor-hidden, arbel or sinai
    #[arg(value_name = "NAME=STACK:CARD", required = true)]
    pub nodes: Vec<Node>,
}

impl Config {
    /// Checks what no single argument shows, and makes the paths absolute.
    pub fn checked(mut self) -> Result<Self> {
        for (index, node) in self.nodes.iter().enumerate() {
            if self.nodes[..index].iter().any(|n| n.name == node.name) {
                bail!("two nodes are named {}", node.name);
            }
        }
        for name in &self.stock {
            self.node(name)?;
        }
        for Cable { node, port } in &self.cable_out {
            let ports = 1..=self.node(node)?.card.ports();
            ensure!(ports.contains(port), "{node} has no port {port}");
        }
        if let Some(name) = &self.sm {
            let stack = self.node(name)?.stack;
            ensure!(stack.is_driven(), "{name} loads no stack for OpenSM");
            ensure!(self.is_cabled(name), "{name} has no cable for OpenSM");
        }
        if let Some(share) = &mut self.share {
            ensure!(share.is_dir(), "{} is not a directory", share.display());
            *share = share.canonicalize()?;
        }
        let disks = self.nodes.iter().filter(|node| node.stack == Stack::Disk);
        ensure!(
            disks.count() == usize::from(self.disk.is_some()),
            "--disk and one `disk` node go together"
        );
        if let Some(disk) = &mut self.disk {
            ensure!(disk.is_file(), "{} is not a file", disk.display());
            *disk = disk.canonicalize()?;
        }
        self.pcap = self.pcap.map(std::path::absolute).transpose()?;
        Ok(self)
    }

    pub fn node(&self, name: &str) -> Result<&Node> {
        self.nodes.iter().find(|n| n.name == name).ok_or_else(|| {
            let names: Vec<_> = self.nodes.iter().map(|n| n.name.as_str()).collect();
            anyhow!("no node is named {name:?}; there are {}", names.join(", "))
        })
    }

    /// The nodes that can run commands.
    pub fn linux_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.stack != Stack::Ipxe)
    }

    /// Fails unless `name` is one of [`Self::linux_nodes`].
    pub fn check_runs_commands(&self, name: &str) -> Result<()> {
        let stack = self.node(name)?.stack;
        ensure!(
            stack != Stack::Ipxe,
            "{name} runs iPXE, which takes no commands"
        );
        Ok(())
    }

    /// The nodes on which `up` loads drivers.
    pub fn driven_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.stack.is_driven())
    }

    /// Those of [`Self::driven_nodes`] whose `ib0` `up` sets up and waits for.
    pub fn networked_nodes(&self) -> impl Iterator<Item = &Node> {
        self.driven_nodes()
            .filter(|node| self.is_cabled(&node.name))
    }

    /// Whether a node boots with a cable in its first port.
    fn is_cabled(&self, name: &str) -> bool {
        !(self.cable_out.iter()).any(|cable| cable.node == name && cable.port == 1)
    }

    /// The node that runs OpenSM, if one does.
    pub fn sm_node(&self) -> Option<&Node> {
        let chosen = |node: &&Node| self.sm.as_ref().is_none_or(|name| *name == node.name);
        self.networked_nodes().find(chosen).filter(|_| !self.no_sm)
    }

    pub fn kernel_of(&self, node: &Node) -> Kernel {
        if self.stock.contains(&node.name) {
            Kernel::Stock
        } else {
            self.kernel
        }
    }

    /// Those that are booted.
    pub fn kernels(&self) -> impl Iterator<Item = Kernel> {
        let is_booted = |kernel: &Kernel| self.nodes_on(*kernel).next().is_some();
        [Kernel::Stock, Kernel::Debug].into_iter().filter(is_booted)
    }

    pub fn needs_ironband(&self, kernel: Kernel) -> bool {
        self.nodes_on(kernel)
            .any(|node| matches!(node.stack, Stack::Rust | Stack::None))
    }

    fn nodes_on(&self, kernel: Kernel) -> impl Iterator<Item = &Node> {
        self.nodes
            .iter()
            .filter(move |node| self.kernel_of(node) == kernel)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use clap::Parser;

    use super::*;

    pub fn parse(arguments: &str) -> Result<Config> {
        #[derive(Parser)]
        struct Up {
            #[command(flatten)]
            config: Config,
        }
        let words = ["up"].into_iter().chain(arguments.split(' '));
        Up::try_parse_from(words)?.config.checked()
    }

    #[test]
    fn nodes_survive_being_stored() {
        let config = parse("a=rust:cx3 b-2=c:cx2 c=none:cx3,port2=eth").unwrap();
        let json = serde_json::to_string(&config).unwrap();
        let stored: Config = serde_json::from_str(&json).unwrap();
        assert_eq!(stored.nodes, config.nodes);
        assert_eq!(stored.nodes[1].stack, Stack::C);
    }

    #[test]
    fn bad_arguments_are_explained() {
        for (arguments, explanation) in [
            ("a", "NAME=STACK:CARD"),
            ("a=rust", "NAME=STACK:CARD"),
            ("a=go:cx3", "unknown stack"),
            ("a=c:cx9", "unknown card"),
            ("=c:cx3", "not a name"),
            ("../a=c:cx3", "not a name"),
            ("a=c:cx3 a=c:cx2", "two nodes"),
            ("--sm b a=c:cx3", "no node is named"),
            ("--stock b a=c:cx3", "no node is named"),
            ("--sm a a=none:cx3", "loads no stack"),
            ("--sm a a=ipxe:cx3", "loads no stack"),
            ("--sm a --no-sm a=c:cx3", "cannot be used with"),
            ("--share /dev/null a=c:cx3", "not a directory"),
            ("a=disk:cx3", "go together"),
            ("--disk /dev/null a=c:cx3", "go together"),
            ("--disk /dev/null a=disk:cx3", "not a file"),
            ("--hosts 4001 a=c:cx3", "0..=4000"),
            ("--cable-out a a=c:cx3", "NAME:PORT"),
            ("--cable-out b:1 a=c:cx3", "no node is named"),
            ("--cable-out a:2 a=c:sinai", "no port 2"),
            ("--cable-out a:1 --sm a a=c:cx3", "no cable"),
            ("--cpus 0 a=c:cx3", "1..=8"),
        ] {
            let error = parse(arguments).unwrap_err().to_string();
            assert!(error.contains(explanation), "{arguments}: {error}");
        }
    }

    #[test]
    fn a_kernel_is_needed_only_for_the_nodes_that_boot_it() {
        use Kernel::{Debug, Stock};
        for (arguments, expected) in [
            ("a=rust:cx3 b=c:cx3", &[(Stock, true)][..]),
            ("--kernel debug a=c:cx3", &[(Debug, false)]),
            ("--kernel debug --stock a a=rust:cx3", &[(Stock, true)]),
            (
                "--kernel debug --stock a a=c:cx3 b=rust:cx3",
                &[(Stock, false), (Debug, true)],
            ),
        ] {
            let config = parse(arguments).unwrap();
            let needs = config
                .kernels()
                .map(|kernel| (kernel, config.needs_ironband(kernel)));
            assert_eq!(Vec::from_iter(needs), expected, "{arguments}");
        }
    }

    #[test]
    fn the_sm_runs_on_the_first_node_that_can_run_it() {
        for (arguments, expected) in [
            ("a=rust:cx3 b=c:cx3", Some("a")),
            ("a=none:cx3 b=c:cx3", Some("b")),
            ("a=ipxe:cx3 b=c:cx3", Some("b")),
            ("--sm b a=rust:cx3 b=c:cx3", Some("b")),
            ("--cable-out a:1 a=rust:cx3 b=c:cx3", Some("b")),
            ("--cable-out a:2 a=rust:cx3 b=c:cx3", Some("a")),
            ("--no-sm a=c:cx3", None),
            ("a=none:cx3", None),
        ] {
            let config = parse(arguments).unwrap();
            let chosen = config.sm_node().map(|node| node.name.as_str());
            assert_eq!(chosen, expected, "{arguments}");
        }
    }
}
