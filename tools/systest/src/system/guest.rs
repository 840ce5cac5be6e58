// SPDX-License-Identifier: MIT OR Apache-2.0

//! Steps that tests of several topics take.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use ironband_harness::{LOAD, Lab, Node, Stack, wait_for};

use super::Bed;
use crate::check;

/// The path of a file in a port's sysfs directory.
pub fn port_file(node: Node, port: u8, name: &str) -> String {
    format!("{}/ports/{port}/{name}", node.device_path())
}

/// Writes `slot` to the `bind` or `unbind` file of the card's driver.
pub fn tell_driver(node: Node, file: &str, slot: &str) -> Result<()> {
    let driver = node.driver_path();
    node.sh(&format!("echo {slot} >{driver}/{file}")).map(drop)
}

/// One of the counters that `nstat` shows.
pub fn net_counter(node: Node, name: &str) -> Result<u64> {
    Ok(node
        .sh(&format!("nstat -asz {name} | awk 'NR == 2 {{ print $2 }}'"))?
        .parse()?)
}

/// One of the counters of `ib0`.
pub fn statistic(node: Node, name: &str) -> Result<u64> {
    node.read_number(&format!("/sys/class/net/ib0/statistics/{name}"))
}

pub fn lid(node: Node, port: u8) -> Result<u64> {
    node.read_number(&port_file(node, port, "lid"))
}

/// The GUID that the fabric gives to a port, or for port 0 to the node.
pub fn guid(node: Node, port: u8) -> u64 {
    0x0002_c903_0000_0000 | (u64::from(node.number) << 8) | u64::from(port)
}

/// A GUID as the diagnostics print it.
pub fn guid_text(node: Node, port: u8) -> String {
    format!("{:#018x}", guid(node, port))
}

/// Sends one echo request with `options`; it must be answered with the same data.
pub fn ping(from: Node, address: &str, options: &str) -> Result<()> {
    let output = from.sh(&format!("exec ping -c1 -W30 {options} {address}"))?;
    check::contains(&output, " 1 received, 0% packet loss")?;
    check::lacks(&output, "wrong data")
}

/// Runs a workload of the load generator, which fails if anything is lost.
pub fn load(from: Node, to: Node, workload: &str, count: u32) -> Result<()> {
    // One round trip comes first, since few packets may wait for a path that is being resolved.
    let to = to.ipv4();
    from.sh(&format!(
        "printf 'echo {to} 1\n{workload} {to} {count}\n' | {LOAD} batch"
    ))
    .map(drop)
}

/// Waits until IPv4 and IPv6 pass both ways, with no help.
pub fn wait_for_traffic(bed: Bed) -> Result<()> {
    for (from, to) in bed.both_ways() {
        for address in [to.ipv4(), to.ipv6()] {
            wait_for("traffic", || {
                from.sh(&format!("exec ping -c1 -W1 {address}"))
            })?;
        }
    }
    Ok(())
}

pub fn wait_for_file(node: Node, path: &str, contents: &str) -> Result<()> {
    wait_for(&format!("{path} on {node}"), || {
        check::equal("it", node.read(path)?, contents)
    })
}

pub fn wait_for_port(node: Node, port: u8, state: &str) -> Result<()> {
    wait_for_file(node, &port_file(node, port, "state"), state)
}

pub fn wait_for_carrier(node: Node, interface: &str, present: bool) -> Result<()> {
    let path = format!("/sys/class/net/{interface}/carrier");
    wait_for_file(node, &path, if present { "1" } else { "0" })
}

/// Gives a new or stopped `ib0` the lab's addresses, and starts it.
pub fn configure(node: Node) -> Result<()> {
    node.sh("exec lab-addresses")?;
    wait_for_carrier(node, "ib0", true)
}

pub fn wait_for_listener(node: Node, port: u16) -> Result<()> {
    wait_for("a listener", || {
        check::contains(&node.sh("exec ss -Hltun")?, &format!(":{port} "))
    })
}

/// Takes a lab down. Exactly these nodes must have broken these rules, and nothing else gone wrong.
pub fn down_with_broken_rules(
    lab: &Lab,
    expected: impl IntoIterator<Item = (&'static str, &'static str)>,
) -> Result<()> {
    check::equal(
        "the set of broken rules",
        broken_rules(&lab.down()?.failure()?)?,
        BTreeSet::from_iter(expected),
    )
}

/// The nodes and rules in what `lab down` has said. Any other complaint is an error.
pub fn broken_rules(verdict: &str) -> Result<BTreeSet<(&str, &str)>> {
    let broken = verdict.lines().map(|line| {
        let report = line.strip_prefix("lab: a rule of the model was broken on ");
        let mut fields = report.into_iter().flat_map(|report| report.split(": "));
        fields
            .next()
            .zip(fields.next())
            .with_context(|| verdict.to_owned())
    });
    broken.collect()
}

/// Compiles a program of `tools/systest/guest`, and puts it in the guests' `/share`.
pub fn share_program(lab: &Lab, name: &str) -> Result<()> {
    lab.share_program("systest", name)
}

/// Runs a script that must fail, and say `message`.
pub fn refuses(node: Node, script: &str, message: &str) -> Result<()> {
    check::contains(&node.attempt(script)?.failure()?, message).with_context(|| script.to_owned())
}

/// The script that writes `text` to `path`, and says why if it cannot.
pub fn write(path: &str, text: &str) -> String {
    format!("printf '{text}' | dd of={path} status=none")
}

/// Waits until `address` answers.
pub fn wait_for_answer(from: Node, address: &str, options: &str) -> Result<()> {
    wait_for(&format!("an answer from {address}"), || {
        from.sh(&format!("exec ping -c1 -W1 {options} {address}"))
            .map(drop)
    })
}

/// IPoIB's module on `node`.
pub fn ipoib_module(node: Node) -> &'static str {
    if node.stack == Stack::C {
        "ib_ipoib"
    } else {
        "ib_ipoib_rs"
    }
}
