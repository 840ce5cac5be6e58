// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rdma system`, `statistic`, `resource` and `monitor`.

use anyhow::{Context, Result};
use ironband_harness::{Node, PATIENCE, Process, wait_for};

use super::{NOBODY, wait_for_listeners};
use crate::{
    check,
    system::{Bed, guest},
};

const MONITOR_GROUP: u32 = 4;

pub fn system(Bed { subject, peer, .. }: Bed) -> Result<()> {
    let show = "rdma system; cat /sys/module/ib_core/parameters/netns_mode";
    check::equal("the settings", subject.sh(show)?, peer.sh(show)?)?;
    let set = "rdma system set privileged-qkey";
    guest::refuses(subject, &format!("exec {NOBODY} {set} on"), "not permitted")?;
    for state in ["on", "off"] {
        let shown = subject.sh(&format!("{set} {state}; rdma system"))?;
        check::contains(&shown, &format!("privileged-qkey {state}"))?;
    }
    Ok(())
}

/// Each command must succeed or fail as on the C peer, and print the same but for numbers.
pub fn statistics(Bed { subject, peer, .. }: Bed) -> Result<()> {
    const SCRIPT: &str = "while read -r command; do
            { rdma $command </dev/null 2>&1 && echo ok || echo failed; } |
            sed -E \"s/ [0-9]+//g; s|^|$command: |\"
        done <<EOF
        statistic show
        statistic show link mlx4_0/2
        statistic mode
        statistic mode supported
        statistic qp show
        statistic qp mode
        statistic qp unbind link mlx4_0/1 cntn 1 lqpn 2
        statistic qp bind link mlx4_0/1 lqpn 2
        statistic qp set link mlx4_0/1 auto off
        statistic set link mlx4_0/1 optional-counters none
        statistic mr
        resource
        dev set mlx4_0 adaptive-moderation off
        link delete mlx4_0\nEOF";
    let lines = |node: Node| {
        let output = node.sh(SCRIPT)?;
        let outcomes = output.lines().filter(|line| !line.contains("rror"));
        anyhow::Ok(outcomes.map(String::from).collect::<Vec<_>>())
    };
    let ours = lines(subject)?;
    check::contains(&ours.join("\n"), "link mlx4_0/2 mode qp auto off")?;
    check::equal("the answers", ours, lines(peer)?)
}

pub fn one_qp(Bed { subject, .. }: Bed) -> Result<()> {
    let show = format!(
        "exec rdma resource show qp link {}/1",
        subject.card.family.device
    );
    let all = subject.sh(&show)?;
    let line_of = |kind| {
        all.lines()
            .find(|line| line.contains(kind))
            .context(all.clone())
    };
    check::contains(line_of(" type GSI ")?, " comm [ib_core]")?;
    let interface = line_of(" type UD ")?;
    let number = interface.split(' ').nth(3).context("it has no number")?;

    // The subnet manager's sweeps cost commands too, but not each time.
    wait_for("a look-up that asks the card once", || {
        let before = subject.stats()?.commands;
        let found = subject.sh(&format!("{show} lqpn {number}"))?;
        check::equal("the commands", subject.stats()?.commands - before, 1)?;
        check::equal("the lines", found.lines().count(), 1)?;
        check::contains(&found, &format!(" lqpn {number} type UD state RTS "))
    })
}

pub fn monitor(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let (name, slot) = (subject.card.family.device, subject.slot()?);
    let script = format!("echo $$; exec {NOBODY} rdma monitor");
    let mut monitor = Process::start(&mut subject.command(&script))?;
    let pid = monitor.read_line(PATIENCE)?;
    wait_for_listeners(subject, MONITOR_GROUP, 1)?;

    subject.sh(&format!("exec rdma dev set {name} name watched"))?;
    guest::tell_driver(subject, "unbind", &slot)?;
    guest::tell_driver(subject, "bind", &slot)?;
    for (event, subject) in [
        ("[RENAME]", "watched"),
        ("[UNREGISTER]", "watched"),
        ("[REGISTER]", name),
        ("[NETDEV_ATTACH]", "ib0"),
        ("[NETDEV_ATTACH]", "ib1"),
    ] {
        let line = monitor.read_line(PATIENCE)?;
        check::contains(&line, event)?;
        check::contains(&line, subject)?;
    }
    subject.sh(&format!("kill {pid}"))?;
    monitor.finish(PATIENCE)?;
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}
