// SPDX-License-Identifier: MIT OR Apache-2.0

//! The card models, as the real cards are.

use std::{thread, time::Instant};

use anyhow::{Context, Result, ensure};
use ironband_harness::{Lab, Node, NodeSpec, Stack, wait_for};

use super::{Bed, LoneTest, Test, guest};
use crate::check;

pub const TESTS: &[Test] = &[
    ("guest-clock", guest_clock),
    ("long-inline", long_inline),
    ("flash-tool", flash_tool),
    ("link-rate", link_rate),
    ("path-migration", path_migration),
];

pub const FULL_TESTS: &[LoneTest] = &[("models/auto-port", auto_port)];

/// The kernel takes the rate that it was given, and keeps the host's time with it.
fn guest_clock(Bed { lab, subject, .. }: Bed) -> Result<()> {
    let khz: u64 = subject
        .sh(r"sed 's/.*tsc_early_khz=\([0-9]*\).*/\1/' /proc/cmdline")?
        .parse()?;
    let log = lab.call(&["log", subject.name])?.success()?;
    check::contains(
        &log,
        &format!("Detected {}.{:03} MHz", khz / 1000, khz % 1000),
    )?;

    let uptime = || -> Result<_> {
        let before = Instant::now();
        let seconds: f64 = subject
            .sh("read -r up _ </proc/uptime; echo $up")?
            .parse()?;
        Ok((before, seconds, Instant::now()))
    };
    let first = uptime()?;
    subject.sh("exec sleep 1")?;
    let last = uptime()?;
    let (least, most) = (
        (last.0 - first.2).as_secs_f64(),
        (last.2 - first.0).as_secs_f64(),
    );
    let counted = last.1 - first.1;
    ensure!(
        (0.97 * least..=1.03 * most).contains(&counted),
        "the guest counted {counted} s in {least} to {most} s"
    );
    Ok(())
}

fn no_rule_is_broken(bed: Bed) -> Result<()> {
    let clean = |node: Node| check::equal("the broken rules", node.stats()?.violations, 0);
    bed.in_order().into_iter().try_for_each(clean)
}

/// So much inline data takes send slots of 1,024 bytes. The queue wraps several times.
fn long_inline(bed: Bed) -> Result<()> {
    const COMMAND: &str = "exec timeout 120 ib_send_bw -F -I 800 -s 800 -t 8 -n 60 -p 18600";
    thread::scope(|scope| {
        let server = scope.spawn(|| bed.peer.sh(COMMAND));
        guest::wait_for_listener(bed.peer, 18600)?;
        let report = bed.subject.sh(&format!("{COMMAND} {}", bed.peer.ipv4()))?;
        check::contains(&report, "800[B]")?;
        server.join().ok().context("the server's thread panicked")?
    })?;
    no_rule_is_broken(bed)
}

/// The tool knows the chip, and fails only at the flash, which the model lacks.
fn flash_tool(bed: Bed) -> Result<()> {
    let query = format!("exec mstflint -d {} q >&2", bed.subject.slot()?);
    guest::refuses(bed.subject, &query, "Flash")?;
    no_rule_is_broken(bed)
}

/// The port and the subnet manager agree on it, and datagrams go at the rate of their path.
fn link_rate(bed: Bed) -> Result<()> {
    for (node, peer) in bed.both_ways() {
        let rate = node.read(&guest::port_file(node, 1, "rate"))?;
        check::equal("the rate", rate, node.card.rate)?;
        guest::ping(node, &peer.ipv4(), "")?;
    }
    let (from, to) = (guest::lid(bed.subject, 1)?, guest::lid(bed.peer, 1)?);
    let path = bed
        .subject
        .sh(&format!("exec saquery -p --slid {from} --dlid {to}"))?;
    // Exactly 56 Gb/s.
    check::contains(&path.to_lowercase(), "0x8c")
}

fn path_migration(bed: Bed) -> Result<()> {
    guest::share_program(bed.lab, "migrate")?;
    for node in bed.in_order() {
        guest::wait_for_port(node, 2, "4: ACTIVE")?;
        node.sh("exec timeout 120 /share/migrate")?;
    }
    no_rule_is_broken(bed)
}

/// The witness for `portN=auto`: Linux's driver starts such a port as Ethernet, and changes over.
fn auto_port(_: Stack) -> Result<()> {
    let mut lab = Lab::new("test")?;
    lab.up(
        &["--cable-out", "b:1"],
        &[
            NodeSpec::new("a", Stack::C, "cx3"),
            NodeSpec::new("b", Stack::C, "cx3,port1=auto"),
        ],
    )?;
    let (a, b) = (lab.nodes()[0], lab.nodes()[1]);
    let port_type = format!("/sys/bus/pci/devices/{}/mlx4_port1", b.slot()?);
    check::equal("the type", b.read(&port_type)?, "auto (eth)")?;
    b.set_link(1, true)?;
    guest::wait_for_file(b, &port_type, "auto (ib)")?;
    wait_for("both interfaces", || b.read("/sys/class/net/ib1/dev_port"))?;
    guest::configure(b)?;
    guest::wait_for_answer(b, &a.ipv4(), "")?;
    lab.down()?.success().map(drop)
}
