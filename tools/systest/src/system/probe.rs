// SPDX-License-Identifier: MIT OR Apache-2.0

//! Probing: what a card's owner is told when it fails, and how much of the stack it takes.

use std::fs;

use anyhow::{Context, Result, ensure};
use ironband_harness::checkout;

use super::{Bed, Test, connected, guest, modules, rdma_cm};
use crate::check;

/// For Ironband on the stock kernel, with OpenSM on the peer.
pub const TESTS: &[Test] = &[("probe-report", report), ("probe-stack", stack_depth)];
pub const STACK: &[Test] = TESTS.split_at(1).1;

/// With OpenSM on the peer.
pub const UNWINDING: &[Test] = &[("probe-each-command", each_command)];

fn report(bed @ Bed { lab, subject, .. }: Bed) -> Result<()> {
    let script = lab.share().join("hw-report");
    fs::copy(checkout()?.join("scripts/hw-report"), script)?;
    let slot = subject.slot()?;
    let firmware = subject.read(&format!("{}/fw_ver", subject.device_path()))?;

    guest::tell_driver(subject, "unbind", &slot)?;
    subject.fault("fail-command=1")?;
    let report = subject.sh("dmesg --clear; /share/hw-report --probe")?;
    let traced = report.lines().find(|line| line.ends_with(" status=0x1"));
    let name = traced.and_then(|line| line.split(' ').nth(2));
    let name = name.with_context(|| format!("no command has failed:\n{report}"))?;
    check::contains(
        &report,
        &format!("{slot}: {name} failed: firmware status 0x01"),
    )?;
    check::contains(&report, &format!("{slot}: cannot "))?;

    let report = subject.sh("exec /share/hw-report --probe")?;
    for part in [
        "vendor: 0x15b3",
        &format!("driver: {}\n", subject.card.family.rust_module),
        &format!("fw_ver: {firmware}\n"),
        &format!(" {slot} INIT_HCA opcode=0x007 modifier=0x0 status=ok\n"),
        "max_qp:",
    ] {
        check::contains(&report, part)?;
    }
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}

/// Each probe has to get one command further than the one before, which shows that it can.
fn each_command(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let slot = subject.slot()?;
    let bind = format!("echo {slot} >{}/bind", subject.driver_path());
    // The subnet manager would cause commands of its own.
    subject.set_link(1, false)?;
    guest::tell_driver(subject, "unbind", &slot)?;
    let mut failed = 0;
    loop {
        let before = subject.stats()?.commands;
        subject.fault(&format!("fail-command={}", failed + 1))?;
        let is_bound = subject.attempt(&bind)?.code == Some(0);
        subject.fault("clear")?;
        if subject.stats()?.commands - before <= failed {
            ensure!(
                is_bound,
                "after {failed} failed commands, the probe fails by itself"
            );
            break;
        }
        if is_bound {
            guest::tell_driver(subject, "unbind", &slot)?;
        }
        failed += 1;
    }
    println!("{subject}: {failed} commands were failed in turn");
    ensure!(failed > 20, "so few cannot start a card");
    subject.set_link(1, true)?;
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)?;
    modules::no_leak(subject)
}

/// Clients are added within the probe, and Rust builds values on the stack. An allocation at the
/// deepest point may go on into reclaim, for which this leaves a quarter.
fn stack_depth(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    const LIMIT: u64 = 12 << 10;
    const TRACER: &str = "/proc/sys/kernel/stack_tracer_enabled";
    let slot = subject.slot()?;
    // The tracer looks whenever a task goes to sleep, as each firmware command does.
    subject.sh(&format!(
        "cd /sys/kernel; mountpoint -q tracing || mount -t tracefs none tracing
        echo dequeue_task_fair >tracing/stack_trace_filter; echo 1 >{TRACER}"
    ))?;
    guest::tell_driver(subject, "unbind", &slot)?;
    guest::tell_driver(subject, "bind", &slot)?;
    guest::configure(subject)?;
    subject.sh("ip link add link ib0 name twin type ipoib; ip link del twin")?;
    connected::set_modes(bed, "connected")?;
    rdma_cm::rping(peer, subject, &peer.ipv4())?;
    connected::set_modes(bed, "datagram")?;

    let frames = subject.sh(&format!(
        "echo 0 >{TRACER}; cat /sys/kernel/tracing/stack_trace"
    ))?;
    let depth = subject.read_number("/sys/kernel/tracing/stack_max_size")?;
    check::contains(&frames, "_rs]")?;
    ensure!(depth <= LIMIT, "a stack held {depth} bytes:\n{frames}");
    Ok(())
}
