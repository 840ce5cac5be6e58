// SPDX-License-Identifier: MIT OR Apache-2.0

//! Subnets of more than two nodes.

use anyhow::{Context, Result};
use ironband_harness::{FIRST_HOST, LOAD, Lab, NodeSpec, Stack, wait_for};

use super::{LoneTest, guest};
use crate::check;

pub const FULL_TESTS: &[LoneTest] = &[
    ("subnet/mixed", mixed),
    ("subnet/ipxe", ipxe),
    ("subnet/thousand-hosts", thousand_hosts),
];

/// OpenSM on the node brings them up, and each answers the first ping that it is sent.
fn thousand_hosts(stack: Stack) -> Result<()> {
    let mut lab = Lab::new("test")?;
    lab.up(&["--hosts", "1000"], &[NodeSpec::new("a", stack, "cx3")])?;
    let node = lab.nodes()[0];
    node.start_load_server()?;
    node.sh(&format!("exec {LOAD} ping/1000 {FIRST_HOST} 1000"))?;
    let neighbours = node.sh("ip -4 neigh show dev ib0 | grep -c lladdr")?;
    check::equal("the neighbours", neighbours.as_str(), "1000")?;
    let found = node.sh("exec ibnetdiscover --list")?;
    for (kind, count) in [("Ironband host", 1000), ("Ironband leaf", 16)] {
        check::equal(kind, found.matches(kind).count(), count)?;
    }
    lab.down()?.success().map(drop)
}

fn mixed(stack: Stack) -> Result<()> {
    let mut lab = Lab::new("test")?;
    let nodes = [
        NodeSpec::new("a", stack, "tavor"),
        NodeSpec::new("b", stack, "cx3"),
        NodeSpec::new("c", Stack::C, "arbel"),
        NodeSpec::new("d", stack, "sinai"),
    ];
    lab.up(&[], &nodes)?;
    for from in lab.nodes() {
        for to in lab.nodes().iter().filter(|to| to.number != from.number) {
            guest::ping(from, &to.ipv4(), "")?;
        }
    }
    lab.down()?.success().map(drop)
}

/// The rules that iPXE breaks, by node. "The second witness" in Documentation/fabric.md says how.
const BROKEN_BY_IPXE: &[(&str, &[&str])] = &[
    ("config-restore", &["cx3", "arbel", "sinai"]),
    ("reset-semaphores", &["cx3"]),
    ("mailbox-alignment", &["cx3"]),
    ("send-stamp", &["cx3"]),
    ("object-in-use", &["arbel", "sinai"]),
    ("receive-fill", &["arbel", "sinai"]),
    ("address-filler", &["arbel", "sinai"]),
    ("command-parameter", &["sinai"]),
];
/// Enough to take iPXE round its send queue.
const ECHOES: usize = 40;

/// iPXE's drivers are the models' second witness, and its IPoIB is a second peer for ours.
fn ipxe(stack: Stack) -> Result<()> {
    let mut lab = Lab::new("test")?;
    let nodes = [
        NodeSpec::new("server", stack, "arbel"),
        NodeSpec::new("cx3", Stack::Ipxe, "cx3"),
        NodeSpec::new("arbel", Stack::Ipxe, "arbel"),
        NodeSpec::new("sinai", Stack::Ipxe, "sinai"),
    ];
    lab.up(&[], &nodes)?;
    let nodes = lab.nodes();
    let (server, clients) = (nodes[0], &nodes[1..]);
    server.sh(
        "exec dnsmasq --conf-file=/dev/null --user=root --group=root --port=0 --no-ping \
        --interface=ib0 --dhcp-range=192.0.2.100,192.0.2.199 --dhcp-leasefile=/tmp/leases",
    )?;
    for client in clients {
        let address = wait_for(&format!("the lease of {client}"), || {
            let log = lab.call(&["log", client.name])?.success()?;
            let address = check::field(&log, "leased")?.strip_suffix(" on net0");
            address.map(String::from).context("half a line so far")
        })?;
        check::contains(&server.read("/tmp/leases")?, &format!(" {address} "))?;
        guest::ping(server, &address, "")?;
        server.sh(&format!("exec ping -q -i0.02 -c{ECHOES} -w60 {address}"))?;
    }
    let expected = BROKEN_BY_IPXE
        .iter()
        .flat_map(|&(rule, nodes)| nodes.iter().map(move |&node| (node, rule)));
    guest::down_with_broken_rules(&lab, expected)
}
