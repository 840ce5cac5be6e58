// SPDX-License-Identifier: MIT OR Apache-2.0

//! An Open MPI job over UCX, with a rank on each of two nodes.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use ironband_harness::{Lab, Node, NodeSpec, PATIENCE, Stack, checkout, run};

use crate::{check, system::guest};

/// What each rank gets: messages of 1, 4, 16 and so on up to 2^20 words, twice.
const BYTES: u64 = 2 * 8 * ((1 << 22) - 1) / 3;
const MAX_MTU: u64 = 4096;
const SHELL_PORT: u16 = 5000;

/// The packets that a node's card has sent, and the bytes that IPoIB has.
fn sent(node: Node) -> Result<(u64, u64)> {
    let over_ip = node.read_number("/sys/class/net/ib0/statistics/tx_bytes")?;
    Ok((node.stats()?.tx_packets, over_ip))
}

pub fn job(stack: Stack) -> Result<()> {
    let mut lab = Lab::new("test")?;
    lab.up(
        &[],
        &["a", "b"].map(|name| NodeSpec::new(name, stack, "cx3")),
    )?;
    let nodes = lab.nodes();
    let (first, second) = (nodes[0], nodes[1]);

    let mut compiler = Command::new("mpicc");
    compiler
        .args(["-O2", "-Wall", "-Wextra", "-Werror", "-o"])
        .arg(lab.share().join("job"))
        .arg(checkout()?.join("tools/systest/guest/mpi-job.c"));
    run(&mut compiler, PATIENCE)?.success()?;

    // mpirun takes two nodes for one if both call themselves localhost.
    let (own, other) = (first.ipv4(), second.ipv4());
    for node in &nodes {
        node.sh(&format!(
            "printf '127.0.0.1 localhost\n{own} a\n{other} b\n' >/etc/hosts"
        ))?;
    }
    // Guests have no ssh, so this stands in for it. Open MPI's daemon crashes on a node without it.
    fs::write(
        lab.share().join("launch"),
        format!(
            "#!/bin/sh\nhost=$1; shift\necho \"$*\" | socat -t 3600 - TCP:$host:{SHELL_PORT}\n"
        ),
    )?;
    for node in &nodes {
        node.sh("exec install /share/launch /tmp")?;
    }
    let shell = second.daemon(&format!(
        "socat -t 3600 TCP-LISTEN:{SHELL_PORT},bind={other} EXEC:sh,stderr"
    ))?;
    guest::wait_for_listener(second, SHELL_PORT)?;

    let before = [sent(first)?, sent(second)?];
    let report = first.sh(&format!(
        "exec mpirun --allow-run-as-root --host a,b -n 2 --prtemca plm_ssh_agent /tmp/launch \
            --mca pml ucx -x UCX_NET_DEVICES={}:1 /share/job",
        first.card.family.device
    ))?;
    for (&node, before) in nodes.iter().zip(before) {
        check::contains(&report, &format!("{} has checked {BYTES} bytes", node.name))?;
        let now = sent(node)?;
        let (packets, over_ip) = (now.0 - before.0, now.1 - before.1);
        ensure!(
            packets >= BYTES / MAX_MTU && over_ip < BYTES / 20,
            "the card of {node} has sent {packets} packets, and IPoIB {over_ip} bytes"
        );
    }
    drop(shell);
    lab.down()?.success().map(drop)
}
