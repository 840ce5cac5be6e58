// SPDX-License-Identifier: MIT OR Apache-2.0

//! The configurations that sites have: DHCP, NetworkManager and bonds.

use std::time::Duration;

use anyhow::Result;
use ironband_harness::{wait_for, wait_within};

use super::{Bed, Test, connected, guest};
use crate::check;

pub const TESTS: &[Test] = &[
    ("site-bond", bond),
    ("site-networkd", networkd),
    ("site-networkmanager", network_manager),
];

/// A DHCP client derives its identifier from this.
const MACHINE_ID: &str = "dbus-uuidgen >/etc/machine-id";
/// Without udev, these programs take a read-only sysfs for a container's and do not wait for it.
const WITHOUT_UDEV: &str = "unshare -m sh -c 'mount -o remount,bind,ro /sys; exec \"$@\"' -";

/// Runs `ask`, which must get the subject a lease from the peer for as long as its result is kept.
fn lease<T>(Bed { subject, peer, .. }: Bed, ask: impl FnOnce() -> Result<T>) -> Result<T> {
    let _server = peer.daemon(
        "dnsmasq --keep-in-foreground --conf-file=/dev/null --user=root --group=root --port=0 \
         --no-ping --interface=ib0 --dhcp-range=192.0.2.100,192.0.2.199 \
         --dhcp-leasefile=/tmp/leases",
    )?;
    guest::wait_for_listener(peer, 67)?;
    subject.sh("ip -4 address flush dev ib0; rm -f /tmp/dump")?;
    let _dump = subject.daemon("sh -c 'exec tcpdump -Z root -lnvi ib0 >/tmp/dump 2>&1'")?;
    wait_for("tcpdump", || {
        check::contains(&subject.read("/tmp/dump")?, "listening on ib0")
    })?;

    let client = ask()?;
    let address = wait_for("the lease", || {
        subject.sh("ip -4 address show dev ib0 | grep -o 'inet 192\\.0\\.2\\.1..'")
    })?;
    let address = address.trim_start_matches("inet ");
    wait_for("the server's record", || {
        check::contains(&peer.read("/tmp/leases")?, &format!(" {address} "))
    })?;
    guest::wait_for_answer(peer, address, "")?;
    wait_for("tcpdump", || {
        check::contains(&subject.read("/tmp/dump")?, &format!("Your-IP {address}"))
    })?;
    Ok(client)
}

fn networkd(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    subject.sh(&format!(
        "{MACHINE_ID}; mkdir -p /run/systemd/network
        printf '[Match]\\nName=ib0\\n[Network]\\nDHCP=ipv4\\nIPv6AcceptRA=no\\n' \
            >/run/systemd/network/ib0.network"
    ))?;
    lease(bed, || {
        subject.daemon(&format!("{WITHOUT_UDEV} /usr/lib/systemd/systemd-networkd"))
    })?;
    subject.sh("ip -4 address flush dev ib0")?;
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}

fn network_manager(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    const ADD: &str = "nmcli connection add save no type infiniband ifname ib0 autoconnect no";
    connected::set_mode(peer, "connected")?;
    subject.sh(&format!(
        "{MACHINE_ID}; ip link set ib0 down; ip address flush dev ib0
        mkdir -p /run/dbus /run/udev/data
        echo I:1 >/run/udev/data/n$(cat /sys/class/net/ib0/ifindex)
        printf '[main]\\nauth-polkit=false\\ndns=none\\nhostname-mode=none\\n' >/tmp/nm.conf",
    ))?;
    let bus = subject.daemon("dbus-daemon --system --nofork --nopidfile")?;
    wait_for("the bus", || {
        subject.sh("test -S /run/dbus/system_bus_socket")
    })?;
    let manager = subject.daemon("NetworkManager --no-daemon --config /tmp/nm.conf")?;
    wait_for("NetworkManager", || {
        check::contains(
            &subject.sh("exec nmcli -t device")?,
            "ib0:infiniband:disconnected",
        )
    })?;
    lease(bed, || {
        subject.sh(&format!(
            "{ADD} con-name leased ipv6.method ignore; nmcli connection up leased"
        ))
    })?;

    subject.sh(&format!(
        "{ADD} con-name fabric transport-mode connected mtu 65520 \
            ipv4.method manual ipv4.addresses {}/24 ipv6.method ignore
        nmcli connection up fabric",
        subject.ipv4()
    ))?;
    let settings = subject.sh("cd /sys/class/net/ib0; echo $(cat mode mtu)")?;
    check::equal("the mode and the MTU", settings, "connected 65520")?;
    guest::wait_for_answer(subject, &peer.ipv4(), "-M do -s 65000")?;

    drop((manager, bus));
    subject.sh(
        "rm /run/dbus/system_bus_socket; ip link set ib0 down; ip address flush dev ib0
        echo 0 >/proc/sys/net/ipv6/conf/ib0/disable_ipv6",
    )?;
    guest::configure(subject)?;
    connected::set_modes(bed, "datagram")?;
    guest::wait_for_traffic(bed)
}

/// The bond is on the node without OpenSM, whose own cable must stay.
fn bond(bed: Bed) -> Result<()> {
    const FAILOVER: Duration = Duration::from_secs(5);
    const ACTIVE: &str = "/sys/class/net/bond0/bonding/active_slave";
    let [other, bonded] = bed.in_order();
    bonded.sh(&format!(
        "modprobe bonding max_bonds=0; ip link set ib0 down; ip -4 address flush dev ib0
        ip link add bond0 type bond mode active-backup miimon 100
        ip link set ib0 master bond0; ip link set ib1 master bond0
        ip link set bond0 type bond primary ib0
        ip address add {}/24 dev bond0; ip link set bond0 up",
        bonded.ipv4()
    ))?;
    guest::wait_for_carrier(bonded, "ib1", true)?;
    guest::wait_for_file(bonded, ACTIVE, "ib0")?;
    guest::wait_for_answer(other, &bonded.ipv4(), "")?;
    let traffic = other.daemon(&format!("ping -q -i 0.1 {}", bonded.ipv4()))?;
    let answers = || other.sh(&format!("exec ping -c1 -W0.5 {}", bonded.ipv4()));

    bonded.set_link(1, false)?;
    wait_within(FAILOVER, "the failover", answers)?;
    check::equal("the active port", bonded.read(ACTIVE)?, "ib1")?;
    bonded.set_link(1, true)?;
    guest::wait_for_file(bonded, ACTIVE, "ib0")?;
    wait_within(FAILOVER, "the way back", answers)?;

    drop(traffic);
    bonded.sh("ip link del bond0")?;
    guest::configure(bonded)?;
    guest::wait_for_traffic(bed)
}
