// SPDX-License-Identifier: MIT OR Apache-2.0

//! What Ironband puts on the wire, as Wireshark reads it.

use std::{collections::BTreeSet, process::Command};

use anyhow::{Result, ensure};
use ironband_harness::{Lab, Node, NodeSpec, PATIENCE, Stack, run, wait_for};

use super::{LoneTest, guest};

pub const TESTS: &[LoneTest] = &[("capture/tshark", tshark)];

fn tshark(stack: Stack) -> Result<()> {
    let mut lab = Lab::new("test")?;
    let file = lab
        .share()
        .join("fabric.pcap")
        .to_string_lossy()
        .into_owned();
    lab.up(
        &["--pcap", &file],
        &[
            NodeSpec::new("a", stack, "cx3"),
            NodeSpec::new("b", stack, "cx2"),
        ],
    )?;
    let (a, b) = (lab.nodes()[0], lab.nodes()[1]);
    a.start_load_server()?;
    b.start_load_server()?;
    for options in ["", "-s 8000"] {
        guest::ping(a, &b.ipv4(), options)?;
        guest::ping(b, &a.ipv6(), options)?;
    }
    guest::load(a, b, "tcp", 1)?;
    guest::load(a, b, "echo", 3)?;
    b.sh(&format!(
        "saquery NodeRecord; perfquery {} 1",
        guest::lid(a, 1)?
    ))?;
    inject_as_saved(&lab, &file, b)?;
    lab.down()?.success()?;

    let tshark = |args: &[&str]| {
        let mut command = Command::new("tshark");
        command.args(["-n", "-r", &file]).args(args);
        for protocol in ["ip", "tcp", "udp"] {
            command.args(["-o", &format!("{protocol}.check_checksum:TRUE")]);
        }
        // The payloads mean nothing, and a client's port may be one that Wireshark knows.
        command.args(["-d", "tcp.port==47000,data", "-d", "udp.port==47000,data"]);
        run(&mut command, PATIENCE)?.success()
    };
    let faulty = tshark(&[
        "-Y",
        "_ws.malformed || _ws.expert.severity == error || !infiniband",
    ])?;
    ensure!(faulty.is_empty(), "tshark objects to:\n{faulty}");

    let decoded = tshark(&[
        "-Tfields",
        "-e",
        "frame.protocols",
        "-e",
        "infiniband.mad.mgmtclass",
    ])?;
    let seen: BTreeSet<_> = decoded.split([':', '\t', '\n']).collect();
    let management_classes = ["0x81", "0x03", "0x04"];
    for kind in ["arp", "icmp", "icmpv6", "tcp", "udp"]
        .into_iter()
        .chain(management_classes)
    {
        ensure!(seen.contains(kind), "tshark found no {kind}, only {seen:?}");
    }
    Ok(())
}

/// Has Wireshark save the echo requests to `node` in its own format, and delivers them again.
fn inject_as_saved(lab: &Lab, capture: &str, node: Node) -> Result<()> {
    let (copy, saved) = (format!("{capture}.copy"), format!("{capture}ng"));
    let filter = format!(
        "icmp.type == 8 && ip.dst == {} && ip.len < 100",
        node.ipv4()
    );
    // The fabric may be in the middle of a write.
    wait_for("a whole capture", || {
        std::fs::copy(capture, &copy)?;
        let arguments = [
            "-n", "-r", &copy, "-Y", &filter, "-F", "pcapng", "-w", &saved,
        ];
        run(Command::new("tshark").args(arguments), PATIENCE)?.success()
    })?;
    let echoes = || node.sh("nstat -asz IcmpInEchos | awk '/Icmp/ { print $2 }'");
    let before: u64 = echoes()?.parse()?;
    lab.call(&["inject", node.name, &saved])?.success()?;
    wait_for("the echo request", || {
        ensure!(echoes()?.parse::<u64>()? > before, "none has arrived");
        Ok(())
    })
}
