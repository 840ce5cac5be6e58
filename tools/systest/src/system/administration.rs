// SPDX-License-Identifier: MIT OR Apache-2.0

//! What administrators do less often: IPoIB's own settings, namespaces, tcpdump, unbinding a card.

use std::time::Duration;

use anyhow::Result;
use ironband_harness::{Process, wait_for};

use super::{Bed, Test, guest, recovery};
use crate::check;

pub const TESTS: &[Test] = &[
    ("link-settings", link_settings),
    ("link-address", link_address),
    ("namespace", namespace),
    ("tcpdump", tcpdump),
];

/// For the debug kernel.
pub const UNBIND: &[Test] = &[("unbind-under-opensm", unbind_under_opensm)];

const IB0: &str = "/sys/class/net/ib0";
const EXIT_LIMIT: Duration = Duration::from_secs(60);

/// Netlink and sysfs show and change the same settings.
fn link_settings(Bed { subject, .. }: Bed) -> Result<()> {
    let shows_umcast = |value: u8| {
        let link = subject.sh("exec ip -d link show ib0")?;
        let words = link.split_whitespace().collect::<Vec<_>>().join(" ");
        let expected = format!("ipoib pkey 0xffff mode datagram umcast {value:04}");
        check::contains(&words, &expected)?;
        let in_sysfs = subject.read_number(&format!("{IB0}/umcast"))?;
        check::equal("umcast", in_sysfs, u64::from(value))
    };
    shows_umcast(0)?;
    subject.sh("exec ip link set ib0 type ipoib mode datagram umcast 1")?;
    shows_umcast(1)?;
    subject.sh(&format!("echo datagram >{IB0}/mode; echo 0 >{IB0}/umcast"))?;
    subject
        .attempt(&format!("echo neither >{IB0}/mode"))?
        .failure()?;
    // A port's interface cannot be deleted, and the request is ignored.
    subject.sh("exec ip link del ib0")?;
    shows_umcast(0)?;
    check::equal("pkey", subject.read(&format!("{IB0}/pkey"))?, "0xffff")
}

/// Only the GUID can change, and only while the interface is down.
fn link_address(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let path = format!("{IB0}/address");
    let own = subject.read(&path)?;
    let other_guid = format!("{}77", &own[..own.len() - 2]);
    let other_qpn = format!("{}77{}", &own[..3], &own[5..]);
    let set = |address: &str| subject.attempt(&format!("exec ip link set ib0 address {address}"));

    check::contains(&set(&other_guid)?.failure()?, "busy")?;
    subject.sh("exec ip link set ib0 down")?;
    check::contains(&set(&other_qpn)?.failure()?, "Invalid argument")?;
    for address in [other_guid, own] {
        set(&address)?.success()?;
        check::equal("the address", subject.read(&path)?, address)?;
    }
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}

/// The interface works in another network namespace, and comes back when that ends.
fn namespace(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    subject.sh(&format!(
        "ip netns add away
        ip link set ib0 netns away
        test ! -e {IB0}
        ip -n away address add {}/24 dev ib0
        ip -n away link set ib0 up",
        subject.ipv4()
    ))?;
    wait_for("traffic in the namespace", || {
        subject.sh(&format!(
            "exec ip netns exec away ping -c1 -W1 {}",
            peer.ipv4()
        ))
    })?;
    subject.sh("exec ip netns delete away")?;
    guest::wait_for_file(subject, &format!("{IB0}/pkey"), "0xffff")?;
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}

fn tcpdump(Bed { subject, peer, .. }: Bed) -> Result<()> {
    let (own, other) = (subject.ipv4(), peer.ipv4());
    let _traffic = peer.daemon(&format!("ping -q -i 0.05 {own}"))?;
    let packets = subject.sh("exec tcpdump -n -c4 --immediate-mode -i ib0 icmp")?;
    check::contains(&packets, &format!("IP {other} > {own}: ICMP echo request"))?;
    check::contains(&packets, &format!("IP {own} > {other}: ICMP echo reply"))
}

/// Unbinding waits neither for OpenSM nor for a blocked reader, and the card can be bound again.
fn unbind_under_opensm(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    recovery::replace_sm(bed, subject, "")?;
    let slot = subject.slot()?;
    let reader = Process::start(&mut subject.command("exec dd if=/dev/infiniband/umad0 bs=4096"))?;
    wait_for("the reader to block", || {
        subject.sh("cd /proc/$(pidof dd); readlink fd/0 | grep umad0; grep 'State:.S' status")
    })?;

    subject.sh("exec pidof opensm")?;
    guest::tell_driver(subject, "unbind", &slot)?;
    subject.sh(&format!(
        "test ! -e {}; test ! -e {IB0}",
        subject.device_path()
    ))?;
    check::contains(&reader.finish(EXIT_LIMIT)?.failure()?, "Input/output error")?;

    guest::tell_driver(subject, "bind", &slot)?;
    subject.sh("exec lab-addresses")?;
    recovery::replace_sm(bed, bed.in_order()[0], "")?;
    guest::wait_for_traffic(bed)
}
