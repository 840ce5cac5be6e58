// SPDX-License-Identifier: MIT OR Apache-2.0

//! IP traffic, in both directions.

use anyhow::Result;
use ironband_harness::{LOAD, Node, wait_for};

use super::{Bed, Test, guest};
use crate::check;

pub const TESTS: &[Test] = &[
    ("ping", |bed| ping_sizes(bed, |node| node.ipv4(), 2016)),
    ("ping6", |bed| ping_sizes(bed, |node| node.ipv6(), 1996)),
    ("broadcast", broadcast),
    ("multicast", multicast),
    ("multicast6", multicast6),
    ("multicast-leave", multicast_leave),
    ("multicast-to-nobody", multicast_to_nobody),
    ("short-datagrams", short_datagrams),
    ("udp-bursts", udp_bursts),
    ("tcp-100mb", tcp_100mb),
];

/// All but the long transfer.
pub const SHORT: &[Test] = TESTS.split_at(TESTS.len() - 1).0;

pub const PINGS: &[Test] = TESTS.split_at(2).0;

/// `largest_whole` is the largest payload that fits one packet.
fn ping_sizes(bed: Bed, address: fn(Node) -> String, largest_whole: u32) -> Result<()> {
    for (from, to) in bed.both_ways() {
        for size in [56, 0, largest_whole, largest_whole + 1, 65000] {
            guest::ping(from, &address(to), &format!("-s {size}"))?;
        }
    }
    Ok(())
}

fn broadcast(bed: Bed) -> Result<()> {
    reaches_group(
        bed,
        "UDP4-RECV:5001",
        "UDP4-DATAGRAM:192.0.2.255:5001,broadcast",
    )
}

fn multicast(bed: Bed) -> Result<()> {
    reaches_group(
        bed,
        "UDP4-RECV:5002,ip-add-membership=239.1.2.3:ib0",
        "UDP4-DATAGRAM:239.1.2.3:5002,so-bindtodevice=ib0",
    )
}

fn multicast6(bed: Bed) -> Result<()> {
    reaches_group(
        bed,
        "UDP6-RECV:5003,ipv6-join-group=[ff05::1:2]:ib0",
        "UDP6-DATAGRAM:[ff05::1:2]:5003,so-bindtodevice=ib0",
    )
}

/// Takes socat's addresses for the two ends. A join takes effect when the SM has programmed the
/// switch, which nothing announces, so the sender repeats itself until then.
fn reaches_group(bed: Bed, listener: &str, sender: &str) -> Result<()> {
    for (from, to) in bed.both_ways() {
        to.sh(": >/tmp/heard")?;
        let _listener = to.daemon(&format!("socat -u '{listener}' OPEN:/tmp/heard"))?;
        let message = format!("greetings from {}", from.name);
        wait_for("a datagram", || {
            from.sh(&format!("echo {message} | socat -u - '{sender}'"))?;
            check::contains(&to.read("/tmp/heard")?, &message)
        })?;
    }
    Ok(())
}

/// The sender goes on all along, so it has found the group missing when a listener joins.
fn multicast_to_nobody(Bed { subject, peer, .. }: Bed) -> Result<()> {
    const SEND: &str = "echo anyone | socat -u - UDP4-DATAGRAM:239.1.2.5:5007,so-bindtodevice=ib0";
    let complaints =
        || subject.sh("dmesg --level warn,err; cat /sys/class/net/ib0/statistics/tx_errors");
    let before = complaints()?;
    subject.sh(&format!("for round in 1 2 3; do {SEND}; done"))?;
    peer.sh(": >/tmp/heard")?;
    let _listener =
        peer.daemon("socat -u UDP4-RECV:5007,ip-add-membership=239.1.2.5:ib0 OPEN:/tmp/heard")?;
    wait_for("a datagram", || {
        subject.sh(SEND)?;
        check::contains(&peer.read("/tmp/heard")?, "anyone")
    })?;
    check::equal("what the sender reports", complaints()?, before)
}

/// The SA keeps a group for as long as it has a member.
fn multicast_leave(bed: Bed) -> Result<()> {
    const MGID: &str = "ff12:401b:ffff::f09:807";
    let groups = || bed.peer.sh("exec saquery -g");
    let member = bed
        .subject
        .daemon("socat -u UDP4-RECV:5004,ip-add-membership=239.9.8.7:ib0 /dev/null")?;
    wait_for("the join", || check::contains(&groups()?, MGID))?;
    drop(member);
    wait_for("the leave", || check::lacks(&groups()?, MGID))
}

/// With its headers each size ends a part of an inline send, or is a byte more. Linux leaves the
/// payload in fragments when it cuts up one write (`UDP_SEGMENT`).
fn short_datagrams(Bed { subject, peer, .. }: Bed) -> Result<()> {
    const SEND: &str = "for size in 28 29 88 89; do
        socat -b $size -u OPEN:/tmp/text UDP4:$peer:5008
        socat -u OPEN:/tmp/text UDP4:$peer:5008,setsockopt-int=17:103:$size
    done";
    peer.sh(": >/tmp/heard")?;
    let _listener = peer.daemon("socat -u UDP4-RECV:5008 OPEN:/tmp/heard")?;
    wait_for("the listener", || {
        peer.sh("exec grep ':1390 ' /proc/net/udp")
    })?;
    guest::ping(subject, &peer.ipv4(), "")?;
    let text = subject.sh("seq -s, 100 | tr '\\n' . | tee /tmp/text")?;
    // Ironband cuts such a write itself, unless it is told not to. The C driver never does.
    subject.sh(&format!(
        "peer={}; for state in off on; do
            ethtool -K ib0 tx-udp-segmentation $state || true; {SEND}
        done",
        peer.ipv4()
    ))?;
    wait_for("the datagrams", || {
        check::equal("what arrived", peer.read("/tmp/heard")?, text.repeat(16))
    })
}

/// Many times round every ring, in bursts as long as the send queue.
fn udp_bursts(bed: Bed) -> Result<()> {
    bed.both_ways()
        .into_iter()
        .try_for_each(|(from, to)| guest::load(from, to, "udp", 8192))
}

fn tcp_100mb(bed: Bed) -> Result<()> {
    bed.both_ways()
        .into_iter()
        .try_for_each(|(from, to)| transfer(from, to, 100_000_000))
}

/// Sends random bytes over TCP. The receiver checks each one.
pub fn transfer(from: Node, to: Node, bytes: u32) -> Result<()> {
    from.sh(&format!("exec {LOAD} checked {} {bytes}", to.ipv4()))
        .map(drop)
}

/// Sends checked TCP over both IPs, and bursts of UDP. Returns the mean size of what `ib0` sent.
pub fn send_all_kinds(from: Node, [ipv4, ipv6]: [&str; 2]) -> Result<u64> {
    for address in [ipv4, ipv6] {
        guest::wait_for_answer(from, address, "")?;
    }
    let sent = || {
        anyhow::Ok((
            guest::statistic(from, "tx_bytes")?,
            guest::statistic(from, "tx_packets")?,
        ))
    };
    let before = sent()?;
    from.sh(&format!(
        "printf '%s\n' 'checked {ipv4} 1000000' 'checked {ipv6} 1000000' | {LOAD} batch"
    ))?;
    let after = sent()?;
    from.sh(&format!(
        "printf '%s\n' 'burst {ipv4} 256' 'burst {ipv6} 256' 'echo {ipv4} 8' | {LOAD} batch"
    ))?;
    Ok((after.0 - before.0) / (after.1 - before.1))
}
