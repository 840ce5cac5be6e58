// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's connected verbs, through the module of `drivers/infiniband/samples/client`.

use anyhow::Result;
use ironband_harness::{PATIENCE, Process, Stack};

use super::{Bed, Test, guest};

/// For a subject that runs Ironband. The second needs a peer that runs the C stack.
pub const TESTS: &[Test] = &[("kernel-verbs", loopback), ("kernel-verbs-peer", with_peer)];

pub const LOOPBACK: &[Test] = TESTS.split_at(1).0;

/// The module fails to load unless its checks pass, and logs those that do not.
fn client(parameters: &str) -> String {
    format!("insmod /ironband/ironband_client.ko {parameters}; rmmod ironband_client")
}

fn loopback(bed: Bed) -> Result<()> {
    let mut nodes = bed
        .in_order()
        .into_iter()
        .filter(|node| node.stack == Stack::Rust);
    nodes.try_for_each(|node| node.sh(&client("")).map(drop))
}

/// Every operation in both directions, with the data checked at both ends.
fn with_peer(bed: Bed) -> Result<()> {
    guest::share_program(bed.lab, "kernel-peer")?;
    let mut peer = Process::start(
        &mut bed
            .peer
            .command("modprobe ib_uverbs; exec /share/kernel-peer"),
    )?;
    bed.subject.sh(&client(peer.read_line(PATIENCE)?.trim()))?;
    peer.finish(PATIENCE)?.success().map(drop)
}
