// SPDX-License-Identifier: MIT OR Apache-2.0

//! IPoIB's connected mode.

use std::time::Duration;

use anyhow::{Result, ensure};
use ironband_harness::{Node, Stack, wait_for, wait_within};

use super::{Bed, Test, guest, traffic};
use crate::check;

pub const TESTS: &[Test] = &[
    ("connected-mode", both_connected),
    ("connected-one-way", one_connected),
    ("connected-fallback", fallback),
    ("connected-settings", settings),
    ("connected-queue-sizes", queue_sizes),
];
pub const SHORT: &[Test] = TESTS.split_at(1).0;
pub const SLOW: &[Test] = &[("connected-idle", idle)];

const MODE: &str = "/sys/class/net/ib0/mode";
const MTU: &str = "/sys/class/net/ib0/mtu";
/// The options of the longest ping that is one packet.
pub const LONGEST_PING: &str = "-M do -s 65492";

pub fn set_mode(node: Node, mode: &str) -> Result<()> {
    node.sh(&format!("echo {mode} >{MODE}")).map(drop)
}

/// Changes the mode of both nodes, and waits until packets of its MTU pass.
pub fn set_modes(bed: Bed, mode: &str) -> Result<()> {
    bed.in_order()
        .into_iter()
        .try_for_each(|node| set_mode(node, mode))?;
    let size = if mode == "connected" {
        LONGEST_PING
    } else {
        "-M do -s 2016"
    };
    bed.both_ways()
        .into_iter()
        .try_for_each(|(from, to)| guest::wait_for_answer(from, &to.ipv4(), size))
}

/// Counts those whose QPs have reached RTS, as the ones that only receive must too.
fn connections(node: Node) -> Result<usize> {
    Ok(node
        .sh("exec rdma resource show qp")?
        .matches(" type RC state RTS ")
        .count())
}

fn both_connected(bed: Bed) -> Result<()> {
    set_modes(bed, "connected")?;
    for (from, to) in bed.both_ways() {
        check::equal("the MTU", from.read_number(MTU)?, 65520)?;
        ensure!(
            connections(from)? >= 2,
            "{from} lacks a connection for each way"
        );
        // Around the bytes that a receiver copies, and around its pages.
        for size in [0, 224, 225, 4064, 4065, 65492] {
            guest::ping(from, &to.ipv4(), &format!("-M do -s {size}"))?;
        }
        guest::ping(from, &to.ipv6(), "-M do -s 65472")?;
        traffic::transfer(from, to, 20_000_000)?;
        guest::load(from, to, "udp", 1024)?;
    }
    set_modes(bed, "datagram")
}

/// An interface in datagram mode accepts connections, and answers in fragments.
fn one_connected(bed: Bed) -> Result<()> {
    for (from, to) in bed.both_ways() {
        set_mode(from, "connected")?;
        guest::wait_for_answer(from, &to.ipv4(), LONGEST_PING)?;
        traffic::transfer(from, to, 1_000_000)?;
        set_mode(from, "datagram")?;
    }
    guest::wait_for_traffic(bed)
}

/// A packet that is too long for a datagram teaches its sender the path's MTU.
fn fallback(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    set_mode(subject, "connected")?;
    let without_flag = format!("00{}", &peer.read("/sys/class/net/ib0/address")?[2..]);
    for address in [peer.ipv4(), peer.ipv6()] {
        subject.sh(&format!(
            "ip neigh replace {address} lladdr {without_flag} dev ib0"
        ))?;
        guest::wait_for_answer(subject, &address, "-M want -s 8000")?;
        check::contains(
            &subject.sh(&format!("exec ip route get {address}"))?,
            " mtu 2044",
        )?;
        subject.sh(&format!("ip neigh del {address} dev ib0"))?;
    }
    // The stack can note a path's MTU only beside a route.
    subject.sh("ip route add 239.0.0.0/8 dev ib0")?;
    peer.sh(": >/tmp/heard")?;
    let _listener =
        peer.daemon("socat -u UDP4-RECV:5006,ip-add-membership=239.1.2.6:ib0 OPEN:/tmp/heard")?;
    wait_for("a long datagram for a group", || {
        subject.sh("head -c 8000 /dev/zero >/tmp/long
            socat -u /tmp/long UDP4-DATAGRAM:239.1.2.6:5006")?;
        peer.sh("test $(wc -c </tmp/heard) -ge 8000")
    })?;
    subject.sh("ip route del 239.0.0.0/8; ip route flush cache; ip -6 route flush cache")?;
    set_modes(bed, "datagram")
}

fn settings(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let offloads = || subject.sh("ethtool -k ib0 | grep -E '^(tx-checksumming|tcp-segmentation)'");
    let has = |mode: &str, mtu| {
        check::equal("the mode", subject.read(MODE)?, mode)?;
        check::contains(
            &subject.sh("exec ip -d link show ib0")?,
            &format!(" mode {mode} "),
        )?;
        check::equal("the MTU", subject.read_number(MTU)?, mtu)
    };
    let of_datagrams = offloads()?;
    for text in ["connected", "Connected\\n", "connected \\n", "1\\n"] {
        guest::refuses(subject, &guest::write(MODE, text), "Invalid argument")?;
    }
    has("datagram", 2044)?;

    subject.sh("ip link set ib0 type ipoib mode connected")?;
    has("connected", 65520)?;
    if subject.stack == Stack::C {
        check::lacks(&offloads()?, ": on")?;
    }
    subject.attempt("ip link set ib0 mtu 65521")?.failure()?;
    subject.sh(&format!("ip link set ib0 mtu 9000; echo connected >{MODE}"))?;
    has("connected", 9000)?;
    subject.sh(&format!("ip link set ib0 mtu 1500; echo datagram >{MODE}"))?;
    has("datagram", 1500)?;
    subject.sh(&format!(
        "echo connected >{MODE}; ip link set ib0 type ipoib mode datagram"
    ))?;
    has("datagram", 2044)?;
    check::equal("the offloads", offloads()?, of_datagrams)?;
    guest::wait_for_traffic(bed)
}

/// With two receive buffers a burst may be lost, so this sends one packet at a time.
fn queue_sizes(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let module = guest::ipoib_module(subject);
    for (parameters, in_force) in [
        ("send_queue_size=1000 recv_queue_size=300", "1024 512"),
        ("send_queue_size=1 recv_queue_size=1", "128 2"),
        ("", "128 256"),
    ] {
        subject.sh(&format!("rmmod {module}; modprobe {module} {parameters}"))?;
        let shown = subject.sh(
            "cd /sys/module/ib_ipoib/parameters; echo $(cat send_queue_size recv_queue_size)",
        )?;
        check::equal("the sizes", shown, in_force)?;
        guest::configure(subject)?;
        for mode in ["connected", "datagram"] {
            set_modes(bed, mode)?;
            guest::load(peer, subject, "echo", 600)?;
        }
    }
    guest::wait_for_traffic(bed)
}

/// The end that has asked for a connection ends it within two minutes.
fn idle(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    // This ends those of a peer that has vanished in an earlier test, which would stay for longer.
    subject.sh("ip link set ib0 down")?;
    guest::configure(subject)?;
    set_mode(subject, "connected")?;
    guest::wait_for_answer(subject, &peer.ipv4(), LONGEST_PING)?;
    check::equal("the connections", connections(subject)?, 1)?;
    wait_within(Duration::from_secs(240), "its end", || {
        check::equal("the connections", connections(subject)?, 0)
    })?;
    guest::ping(subject, &peer.ipv4(), LONGEST_PING)?;
    set_modes(bed, "datagram")
}
