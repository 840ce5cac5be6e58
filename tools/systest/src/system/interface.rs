// SPDX-License-Identifier: MIT OR Apache-2.0

//! `ib0`, as `ip` and `ethtool` see and change it.

use anyhow::{Result, ensure};
use ironband_harness::{Node, Stack};

use super::{Bed, Test, guest, recovery};
use crate::check;

pub const TESTS: &[Test] = &[
    ("ip-link", ip_link),
    ("ip-link-down-up", down_and_up),
    ("mtu", mtu),
    ("mtu-of-group", mtu_of_group),
    ("ethtool-driver", driver_info),
    ("ethtool-statistics", statistics),
    ("ethtool-coalesce", coalesce_settings),
    ("moderation", moderation),
];

const MTU: &str = "/sys/class/net/ib0/mtu";

fn ip_link(Bed { subject, .. }: Bed) -> Result<()> {
    let link = subject.sh("exec ip link show ib0")?;
    let gid = (0xfe80 << 112) | u128::from(guest::guid(subject, 1));
    let gid = gid
        .to_be_bytes()
        .map(|byte| format!("{byte:02x}"))
        .join(":");
    let broadcast = "00:ff:ff:ff:ff:12:40:1b:ff:ff:00:00:00:00:00:00:ff:ff:ff:ff";
    for part in [
        "<BROADCAST,MULTICAST,UP,LOWER_UP> mtu 2044 ",
        " qlen 1000",
        "link/infiniband ",
        &format!(":{gid} brd {broadcast}"),
    ] {
        check::contains(&link, part)?;
    }
    Ok(())
}

fn down_and_up(bed: Bed) -> Result<()> {
    let _traffic = bed
        .peer
        .daemon(&format!("ping -q -i 0.05 {}", bed.subject.ipv4()))?;
    // Without a pause, so that the interface stops in the middle of its joins.
    bed.subject
        .sh("for state in down up down up down up down; do ip link set ib0 $state; done")?;
    bed.peer
        .attempt(&format!("ping -c1 -W0.2 {}", bed.subject.ipv4()))?
        .failure()?;
    guest::configure(bed.subject)?;
    guest::wait_for_traffic(bed)
}

fn mtu(Bed { subject, peer, .. }: Bed) -> Result<()> {
    let largest = subject.card.family.max_mtu - 4;
    for (asked, granted) in [(1500, 1500), (largest, 2044)] {
        subject.sh(&format!("ip link set ib0 mtu {asked}"))?;
        check::equal("the MTU", subject.read_number(MTU)?, granted)?;
        guest::ping(subject, &peer.ipv4(), &format!("-M do -s {}", granted - 28))?;
        let too_long = format!("ping -c1 -W1 -M do -s {} {}", granted - 27, peer.ipv4());
        check::contains(
            &subject.attempt(&too_long)?.failure()?.to_lowercase(),
            "too long",
        )?;
    }
    for refused in [10, largest + 1, 70000] {
        subject
            .attempt(&format!("ip link set ib0 mtu {refused}"))?
            .failure()?;
    }
    check::equal("the MTU", subject.read_number(MTU)?, 2044)
}

fn mtu_of_group(bed: Bed) -> Result<()> {
    let [manager, _] = bed.in_order();
    manager.sh("echo 'Default=0x7fff, ipoib, mtu=5: ALL=full;' >/tmp/partitions.conf")?;
    for (options, mtu) in [("-P /tmp/partitions.conf", 4092), ("", 2044)] {
        recovery::replace_sm(bed, manager, options)?;
        for node in bed.in_order() {
            guest::wait_for_file(node, MTU, &mtu.to_string())?;
        }
        guest::wait_for_traffic(bed)?;
        guest::ping(
            bed.subject,
            &bed.peer.ipv4(),
            &format!("-M do -s {}", mtu - 28),
        )?;
    }
    Ok(())
}

fn driver_info(Bed { subject, .. }: Bed) -> Result<()> {
    let firmware = subject.read(&format!("{}/fw_ver", subject.device_path()))?;
    let slot = subject.slot()?;
    check::has_fields(
        &subject.sh("exec ethtool -i ib0")?,
        &[
            ("driver", "ib_ipoib"),
            ("firmware-version", &firmware),
            ("bus-info", &slot),
        ],
    )?;
    check::has_fields(
        &subject.sh("exec ethtool ib0")?,
        &[("Link detected", "yes")],
    )
}

fn statistics(Bed { subject, peer, .. }: Bed) -> Result<()> {
    let before = subject.sh("exec ethtool -S ib0")?;
    guest::load(subject, peer, "udp", 1000)?;
    guest::load(peer, subject, "udp", 500)?;
    let after = subject.sh("exec ethtool -S ib0")?;
    // The margins are for the generator's answers and for neighbour discovery.
    for (name, range) in [
        ("tx_packets", 1000..1100),
        ("rx_packets", 500..600),
        ("tx_bytes", 92_000..110_000),
        ("rx_bytes", 46_000..60_000),
        ("tx_errors", 0..1),
        ("rx_dropped", 0..1),
        ("tx_dropped", 0..1),
        ("multicast", 0..100),
    ] {
        let growth = check::number(&after, name)? - check::number(&before, name)?;
        ensure!(
            range.contains(&growth),
            "{name} grew by {growth}, which is not in {range:?}"
        );
    }
    Ok(())
}

/// A card without moderation takes them too, so that a script can tune every node.
fn coalesce_settings(Bed { subject, .. }: Bed) -> Result<()> {
    let shows = |frames, usecs| {
        let settings = subject.sh("exec ethtool -c ib0")?;
        check::has_fields(&settings, &[("rx-frames", frames), ("rx-usecs", usecs)])
    };
    shows("0", "0")?;
    subject.sh("ethtool -C ib0 rx-frames 65535 rx-usecs 65534")?;
    for refused in ["rx-frames 65536", "rx-usecs 65536"] {
        let error = subject
            .attempt(&format!("ethtool -C ib0 {refused}"))?
            .failure()?;
        check::contains(&error, "Invalid argument")?;
    }
    shows("65535", "65534")?;
    restore_moderation(subject)?;
    shows("0", "0")
}

fn restore_moderation(node: Node) -> Result<()> {
    node.sh("ethtool -C ib0 rx-frames 0 rx-usecs 0")?;
    if node.stack == Stack::Rust && node.card.family.has_moderation {
        return node.sh("ethtool -C ib0 adaptive-rx on").map(drop);
    }
    guest::refuses(node, "ethtool -C ib0 adaptive-rx on", "not supported")
}

fn moderation(Bed { subject, peer, .. }: Bed) -> Result<()> {
    let interrupts_per_packet = |workload, count| -> Result<f64> {
        let before = subject.stats()?;
        guest::load(peer, subject, workload, count)?;
        let after = subject.stats()?;
        let packets = after.rx_packets - before.rx_packets;
        Ok((after.interrupts - before.interrupts) as f64 / packets as f64)
    };
    // A guest that the host holds up takes many packets per interrupt even without moderation, so
    // here the answers set the pace. Interrupts for those answers must not add to the gain.
    let plain = interrupts_per_packet("echo", 512)?.min(1.0);
    subject.sh("ethtool -C ib0 rx-frames 32 rx-usecs 20000")?;
    let moderated = interrupts_per_packet("paced", 2048)?;
    ensure!(
        moderated > 0.0 && plain >= 8.0 * moderated,
        "interrupts per packet went from {plain:.3} to {moderated:.3}"
    );
    guest::ping(peer, &subject.ipv4(), "")?;
    restore_moderation(subject)
}
