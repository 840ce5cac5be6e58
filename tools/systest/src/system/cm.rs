// SPDX-License-Identifier: MIT OR Apache-2.0

//! The connection managers among namespaces, users and slow subnet managers.

use anyhow::Result;
use ironband_harness::{Node, PATIENCE, Process, wait_for};

use super::{Bed, Test, guest};
use crate::check;

mod admission;

pub const TESTS: &[Test] = &[
    ("cm-settings", settings),
    ("cm-vendor-options", vendor_options),
    ("cm-unread-events", |bed| run(bed, "unread-events")),
    ("cm-moved-listener", |bed| run(bed, "moved-listener")),
    ("cm-service-by-name", |bed| run(bed, "service-by-name")),
    ("cm-paced", |bed| run(bed, "burst")),
    ("cm-backlog", |bed| {
        run_with(bed, "net/rdma_ucm/max_backlog", "2", "backlog")
    }),
    ("cm-shared-ports", |bed| {
        let range = "net/ipv4/ip_local_port_range";
        run_with(bed, range, "40000 40009", "shared-ports")
    }),
    ("cm-route-timeout", route_timeout),
    ("cm-named-group", named_group),
    ("cm-namespaces", admission::namespaces),
    ("cm-exclusive", admission::exclusive),
    ("cm-source", admission::source),
    ("cm-interface-down", admission::interface_down),
    ("cm-bond", admission::bond),
    ("cm-lost-group", lost_group),
];

/// The command for a case of the guests' program, between two addresses.
fn case(bed: Bed, name: &str, own: &str, peer: &str) -> Result<String> {
    guest::share_program(bed.lab, "identifiers")?;
    Ok(format!(
        "env OWN={own} PEER={peer} /share/identifiers {name}"
    ))
}

fn subjects_case(bed: Bed, name: &str) -> Result<String> {
    let command = case(bed, name, &bed.subject.ipv4(), &bed.peer.ipv4())?;
    Ok(format!("exec {command}"))
}

fn run(bed: Bed, name: &str) -> Result<()> {
    bed.subject.sh(&subjects_case(bed, name)?).map(drop)
}

/// Runs a case while a file of `/proc/sys` holds `value`.
fn run_with(bed: Bed, setting: &str, value: &str, name: &str) -> Result<()> {
    let path = format!("/proc/sys/{setting}");
    let usual = bed.subject.read(&path)?;
    bed.subject.sh(&guest::write(&path, value))?;
    run(bed, name)?;
    bed.subject.sh(&guest::write(&path, &usual)).map(drop)
}

fn hear(process: &mut Process, line: &str) -> Result<()> {
    check::equal("the line", process.read_line(PATIENCE)?.trim(), line)
}

/// A program that listens until it is stopped.
struct Server<'lab> {
    node: Node<'lab>,
    process: Process,
    pid: String,
}

impl<'lab> Server<'lab> {
    fn start(node: Node<'lab>, command: &str) -> Result<Self> {
        let mut process = Process::start(&mut node.command(&format!("echo $$; exec {command}")))?;
        let pid = process.read_line(PATIENCE)?.trim().to_owned();
        hear(&mut process, "listening")?;
        Ok(Self { node, process, pid })
    }

    fn stop(self) -> Result<()> {
        self.node.sh(&format!("kill {}", self.pid))?;
        self.process.finish(PATIENCE).map(drop)
    }
}

/// Asks for a connection, whose `outcome` is to be "connected" or "rejected".
fn call(bed: Bed, node: Node, [from, to]: [&str; 2], outcome: &str) -> Result<()> {
    let said = node.sh(&case(bed, "call", from, to)?)?;
    check::equal(&format!("a call from {from} to {to}"), said, outcome)
}

fn settings(Bed { subject, .. }: Bed) -> Result<()> {
    const BACKLOG: &str = "/proc/sys/net/rdma_ucm/max_backlog";
    subject.sh("cd /sys/module; ls -d ib_cm/ rdma_cm/ rdma_ucm/")?;
    check::equal("the backlog", subject.read(BACKLOG)?, "1024")?;
    guest::refuses(subject, &guest::write(BACKLOG, " -1"), "Invalid argument")?;

    let root = "/tmp/configfs/rdma_cm";
    subject.sh("mkdir /tmp/configfs; mount -t configfs none /tmp/configfs")?;
    guest::refuses(subject, &format!("mkdir {root}/none"), "No such device")?;
    let device = subject.sh(&format!("basename {}", subject.device_path()))?;
    let device = format!("{root}/{device}");
    let ports = subject.sh(&format!("mkdir {device}; cd {device}/ports; echo *"))?;
    check::equal("the ports", ports, "1 2")?;
    let file = |port, name| format!("{device}/ports/{port}/default_roce_{name}");
    check::equal("the mode", subject.read(&file(1, "mode"))?, "IB/RoCE v1")?;
    subject.sh(&guest::write(&file(1, "mode"), "IB/RoCE v1\\n"))?;
    let other_mode = guest::write(&file(1, "mode"), "RoCE v2");
    guest::refuses(subject, &other_mode, "Invalid argument")?;
    guest::refuses(
        subject,
        &guest::write(&file(2, "tos"), "256"),
        "out of range",
    )?;
    subject.sh(&guest::write(&file(2, "tos"), "0x6a\\n"))?;
    // The value is the port's, and not the directory's.
    subject.sh(&format!("rmdir {device}; mkdir {device}"))?;
    check::equal("the first's", subject.read(&file(1, "tos"))?, "0")?;
    check::equal("the second's", subject.read(&file(2, "tos"))?, "106")?;
    subject.sh(&guest::write(&file(2, "tos"), "0"))?;
    subject
        .sh(&format!(
            "rmdir {device}; umount /tmp/configfs; rmdir /tmp/configfs"
        ))
        .map(drop)
}

/// A call checks what has come back of its options.
fn vendor_options(bed: Bed) -> Result<()> {
    for (server, client) in bed.both_ways() {
        let [own, peer] = [server.ipv6(), client.ipv6()];
        let server = Server::start(server, &case(bed, "serve", &own, &peer)?)?;
        call(bed, client, [&peer, &own], "connected")?;
        server.stop()?;
    }
    Ok(())
}

fn route_timeout(bed: Bed) -> Result<()> {
    let command = subjects_case(bed, "slow-route")?;
    let manager = bed.peer.sh("p=$(pidof opensm); kill -STOP $p; echo $p")?;
    let mut asker = Process::start(&mut bed.subject.command(&command))?;
    let heard = hear(&mut asker, "one has given up");
    bed.peer.sh(&format!("kill -CONT {manager}"))?;
    asker.finish(PATIENCE)?.success().and(heard)
}

fn named_group(bed: Bed) -> Result<()> {
    run(bed, "named-group")?;
    wait_for("the groups to end", || {
        check::lacks(&bed.peer.sh("exec saquery -g")?, ":a01b:")
    })
}

/// The next subnet manager has the group with another Q_Key.
fn lost_group(bed: Bed) -> Result<()> {
    let mut member = Process::start(&mut bed.subject.command(&subjects_case(bed, "lose-group")?))?;
    hear(&mut member, "joined")?;
    bed.peer.sh(
        "printf 'Default=0x7fff, ipoib:\\n mgid=ff12:4001:ffff::f01:209,Q_Key=0x99\\n \
            ALL=full;\\n' >/tmp/other-key.conf
        lab-sm restart -P /tmp/other-key.conf",
    )?;
    member.finish(PATIENCE)?.success()?;
    bed.peer.sh("lab-sm restart; rm /tmp/other-key.conf")?;
    wait_for("the subnet manager", || bed.subject.sh("exec saquery -g"))?;
    guest::wait_for_traffic(bed)
}
