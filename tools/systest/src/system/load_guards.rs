// SPDX-License-Identifier: MIT OR Apache-2.0

//! Never half of each stack, nor of two builds.

use anyhow::{Context, Result};
use ironband_harness::{Lab, Node, NodeSpec, Stack};

use super::{
    LoneTest,
    kernel_patch::{insmod, share_modules},
};
use crate::check;

pub const FULL_TESTS: &[LoneTest] = &[("modules/load-guards", |_| in_one_boot())];

const LOAD_CORE: &str = "modprobe ib_core_rs";
const BUSY: &str = "Device or resource busy";

fn in_one_boot() -> Result<()> {
    let mut lab = Lab::new("test")?;
    share_modules(&lab)?;
    lab.up(&["--no-sm"], &[NodeSpec::new("a", Stack::None, "cx3")])?;
    let node = lab.nodes()[0];
    c_stack_first(node).context("with the C stack first")?;
    ironband_first(node).context("with Ironband first")?;
    two_builds(node).context("with two builds")?;
    lab.down()?.success().map(drop)
}

/// `command` must fail with `error` and change nothing, and the kernel must log `reason`.
fn refused(node: Node, command: &str, error: &str, reason: &str) -> Result<()> {
    let before = node.sh("dmesg --clear; cat /proc/modules")?;
    check::contains(&node.attempt(command)?.failure()?, error)?;
    let log = node.sh("exec dmesg")?;
    check::contains(&log, reason)?;
    check::lacks(&log, "Call Trace")?;
    check::equal("the modules", node.read("/proc/modules")?, before)
}

fn c_stack_first(node: Node) -> Result<()> {
    node.sh("exec modprobe ib_core")?;
    refused(node, LOAD_CORE, BUSY, "the C stack's ib_core is loaded")?;
    node.sh("rmmod ib_core; modprobe mlx4_core")?;
    let reason = "mlx4_core holds the card at 0000:00:01.0";
    refused(node, "modprobe mlx4_rs", BUSY, reason)?;
    node.sh("exec rmmod mlx4_core").map(drop)
}

fn ironband_first(node: Node) -> Result<()> {
    node.sh(LOAD_CORE)?;
    // modprobe takes /sys/module/ib_core for that module, and so does not try it.
    for (command, module) in [
        ("insmod $(modinfo -n ib_core)", "ib_core"),
        ("modprobe mlx4_core", "mlx4_core"),
    ] {
        let reason = format!("{module} cannot load beside Ironband");
        refused(node, command, BUSY, &reason)?;
    }
    refused(node, "modprobe ib_umad", "Unknown symbol", "ib_umad: ")?;
    // The card is still there for the taking, and the way back is open.
    node.sh("modprobe mlx4_rs; test -e /sys/class/infiniband/mlx4_0
        rmmod mlx4_rs ib_mellanox_rs ib_core_rs
        modprobe ib_core; rmmod ib_core")
        .map(drop)
}

fn two_builds(node: Node) -> Result<()> {
    insmod(node, "/ironband", "ib_core_rs ib_mellanox_rs")?;
    for (module, provider) in [
        ("ib_umad_rs", "ib_core_rs"),
        ("ib_uverbs_rs", "ib_core_rs"),
        ("ib_cm_rs", "ib_core_rs"),
        ("rdma_cm_rs", "ib_core_rs"),
        ("ib_ipoib_rs", "ib_core_rs"),
        ("mlx4_rs", "ib_mellanox_rs"),
        ("ib_mthca_rs", "ib_mellanox_rs"),
    ] {
        let command = format!("insmod /share/patched/{module}.ko");
        let reason = format!("Unknown symbol {provider}_of_the_same_build_");
        refused(node, &command, "Unknown symbol", &reason)?;
        insmod(node, "/ironband", module)?;
    }
    Ok(())
}
