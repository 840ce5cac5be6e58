// SPDX-License-Identifier: MIT OR Apache-2.0

//! The card's interrupts and ports.

use anyhow::{Result, ensure};
use ironband_harness::{Node, wait_for};

use super::{Bed, Test, drivers, guest};
use crate::check;

pub const TESTS: &[Test] = &[("msi-x", msi_x), ("second-port", second_port)];

/// For a lab booted with `pci=nomsi`.
pub const WITHOUT_MSI: &[Test] = &[("legacy-interrupt", intx)];

/// For a lab booted with `swiotlb=force`.
pub const BOUNCING: &[Test] = &[("bounce-buffers", bounce_buffers)];

/// For a lab booted with `--iommu`.
pub const TRANSLATED: &[Test] = &[("translated-addresses", translated_addresses)];

/// For a lab with Ethernet on the subject's port 2 and the peer's port 1.
pub const WITH_ETHERNET: &[Test] = &[("ethernet-port", ethernet_port)];

/// Returns the MSI-X and the INTx interrupts that a hundred round trips cost `node`.
fn interrupts_under_load(node: Node, peer: Node) -> Result<(u64, u64)> {
    let before = node.stats()?;
    guest::load(node, peer, "echo", 100)?;
    let after = node.stats()?;
    Ok((
        after.msix_interrupts - before.msix_interrupts,
        after.intx_interrupts - before.intx_interrupts,
    ))
}

fn msi_x(bed: Bed) -> Result<()> {
    check::contains(&bed.subject.sh("exec lspci -vd 15b3:")?, "MSI-X: Enable+")?;
    let (msi_x, intx) = interrupts_under_load(bed.subject, bed.peer)?;
    ensure!(
        msi_x > 0 && intx == 0,
        "{msi_x} interrupts were MSI-X and {intx} INTx"
    );
    Ok(())
}

/// The other tests of that lab show a missing sync only if the receive buffers are copies.
fn bounce_buffers(Bed { subject, .. }: Bed) -> Result<()> {
    subject.sh("cd /sys/kernel; mountpoint -q debug || mount -t debugfs none debug")?;
    let used = subject.read_number("/sys/kernel/debug/swiotlb/io_tlb_used")?;
    ensure!(used >= 1000, "only {used} slots are in use");
    Ok(())
}

fn translated_addresses(Bed { subject, .. }: Bed) -> Result<()> {
    let slot = subject.slot()?;
    let domain = subject.read(&format!("/sys/bus/pci/devices/{slot}/iommu_group/type"))?;
    check::equal("the card's domain", domain, "DMA")
}

fn intx(bed: Bed) -> Result<()> {
    for (node, peer) in bed.both_ways() {
        let (msi_x, intx) = interrupts_under_load(node, peer)?;
        ensure!(
            msi_x == 0 && intx > 0,
            "on {node}, {msi_x} interrupts were MSI-X and {intx} INTx"
        );
        guest::load(node, peer, "tcp", 8)?;
    }
    Ok(())
}

fn ethernet_port(Bed { subject, peer, .. }: Bed) -> Result<()> {
    skips_port(subject, "2")?;
    skips_port(peer, "1")?;
    drivers::answers_queries(peer)
}

fn skips_port(subject: Node, skipped: &str) -> Result<()> {
    check::equal(
        "the interfaces",
        subject.sh("ls /sys/class/net")?,
        "ib0\nlo",
    )?;
    let log = subject.sh("dmesg | grep mlx4")?.to_lowercase();
    let lines: Vec<_> = log
        .lines()
        .filter(|line| line.contains("ethernet"))
        .collect();
    ensure!(
        matches!(lines[..], [line] if line.contains(&format!("port {skipped}"))),
        "one line should say so:\n{log}"
    );
    Ok(())
}

fn second_port(bed: Bed) -> Result<()> {
    // Both ports are in one broadcast group, and by default either would answer for ib1's address.
    const ARP_IGNORE: &str = "/proc/sys/net/ipv4/conf/all/arp_ignore";
    let address = |node: Node| format!("198.51.100.{}", node.number);
    for node in bed.in_order() {
        let address = address(node);
        node.sh(&format!(
            "echo 1 >{ARP_IGNORE}; ip addr add {address}/24 dev ib1; ip link set ib1 up"
        ))?;
        guest::wait_for_carrier(node, "ib1", true)?;
    }
    check::equal(
        "dev_port",
        bed.subject.read("/sys/class/net/ib1/dev_port")?,
        "1",
    )?;
    wait_for("traffic", || {
        bed.subject
            .sh(&format!("ping -c1 -W1 {}", address(bed.peer)))
    })?;

    let packets = |counter| {
        let file = format!("counters/port_{counter}_packets");
        bed.subject
            .read_number(&guest::port_file(bed.subject, 2, &file))
    };
    let before = [packets("xmit")?, packets("rcv")?];
    guest::ping(bed.subject, &address(bed.peer), "-s 65000")?;
    let (sent, received) = (packets("xmit")? - before[0], packets("rcv")? - before[1]);
    ensure!(
        sent >= 32 && received >= 32,
        "port 2 sent {sent} packets and received {received}"
    );

    bed.subject.set_link(2, false)?;
    guest::wait_for_carrier(bed.subject, "ib1", false)?;
    check::equal(
        "ib0's carrier",
        bed.subject.read("/sys/class/net/ib0/carrier")?,
        "1",
    )?;
    bed.subject.set_link(2, true)?;
    guest::wait_for_carrier(bed.subject, "ib1", true)?;

    for node in bed.in_order() {
        node.sh(&format!(
            "ip link set ib1 down; ip addr flush dev ib1; echo 0 >{ARP_IGNORE}"
        ))?;
    }
    guest::wait_for_traffic(bed)
}
