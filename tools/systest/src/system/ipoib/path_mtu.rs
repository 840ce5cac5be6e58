// SPDX-License-Identifier: MIT OR Apache-2.0

//! A packet that is too long for its path teaches its sender the path's MTU.

use anyhow::Result;
use ironband_harness::{Node, Stack, wait_for};

use crate::{
    check,
    system::{Bed, connected, guest, traffic},
};

/// Addresses that no node has.
pub(super) const NOBODY: [&str; 2] = ["192.0.2.77", "2001:db8::77"];

fn forget_mtus(node: Node) -> Result<()> {
    node.sh("ip route flush cache; ip -6 route flush cache")
        .map(drop)
}

fn hardware_address(node: Node, interface: &str) -> Result<String> {
    node.read(&format!("/sys/class/net/{interface}/address"))
}

/// Whether `node` has learnt that the path to `address` takes only datagrams.
pub(super) fn has_learnt(node: Node, address: &str) -> Result<()> {
    let route = node.sh(&format!("exec ip route get {address}"))?;
    check::contains(&route, " mtu 2044")
}

/// A long ping must get through in the end, and leave the path's MTU behind.
fn learns(node: Node, address: &str) -> Result<()> {
    guest::wait_for_answer(node, address, "-M want -s 3000")?;
    has_learnt(node, address)
}

pub fn of_route(Bed { subject, peer, .. }: Bed) -> Result<()> {
    for address in [peer.ipv4(), peer.ipv6()] {
        subject.sh(&format!("ip route add {address} dev ib0 mtu 4092"))?;
        learns(subject, &address)?;
    }
    peer.sh(&format!(
        "ip route add {} dev ib0 advmss 4052",
        subject.ipv4()
    ))?;
    for offload in ["off", "on"] {
        subject.sh(&format!("ethtool -K ib0 tso {offload}"))?;
        // The C driver lets the card cut segments that are too long.
        if offload == "off" || subject.stack == Stack::Rust {
            forget_mtus(subject)?;
            traffic::transfer(subject, peer, 1_000_000)?;
            has_learnt(subject, &peer.ipv4())?;
        }
    }
    peer.sh(&format!("ip route del {}", subject.ipv4()))?;
    for address in [peer.ipv4(), peer.ipv6()] {
        subject.sh(&format!("ip route del {address}"))?;
    }
    forget_mtus(subject)
}

/// A bond keeps an MTU that its member has cut down, and does not notice a change of mode.
pub fn under_bond(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    subject.sh(&format!(
        "modprobe bonding max_bonds=0; ip link set ib0 down; ip address flush dev ib0
        ethtool -K ib0 tx off
        ip link add bond0 type bond mode active-backup miimon 100
        ip link set ib0 master bond0; ip link set bond0 mtu 4092 up
        ip address add {}/24 dev bond0; ip address add {}/64 dev bond0 nodad",
        subject.ipv4(),
        subject.ipv6()
    ))?;
    let addresses = [peer.ipv4(), peer.ipv6()];
    for address in &addresses {
        learns(subject, address)?;
    }

    connected::set_mode(subject, "connected")?;
    subject.sh("ip link set bond0 mtu 65520")?;
    forget_mtus(subject)?;
    let without_flag = format!("00{}", &hardware_address(peer, "ib0")?[2..]);
    for address in &addresses {
        subject.sh(&format!(
            "ip neigh replace {address} lladdr {without_flag} dev bond0"
        ))?;
        learns(subject, address)?;
    }

    subject.sh("ip link del bond0; ip link set ib0 mtu 2044")?;
    connected::set_mode(subject, "datagram")?;
    subject.sh("ethtool -K ib0 tx on")?;
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}

/// An interface refuses a connection that comes through the card's other port.
pub fn of_refusing_peer(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let (qpn, gid) = (
        hardware_address(subject, "ib0")?,
        hardware_address(subject, "ib1")?,
    );
    let refusing = format!("{}{}", &qpn[..12], &gid[12..]);
    guest::wait_for_port(subject, 2, "4: ACTIVE")?;
    connected::set_mode(subject, "connected")?;
    for address in NOBODY {
        subject.sh(&format!("ip neigh add {address} lladdr {refusing} dev ib0"))?;
        wait_for("the path's MTU", || {
            subject.attempt(&format!("exec ping -c1 -W0.5 -M want -s 8000 {address}"))?;
            has_learnt(subject, address)
        })?;
        subject.sh(&format!("ip neigh del {address} dev ib0"))?;
    }
    forget_mtus(subject)?;
    connected::set_modes(bed, "datagram")
}

/// A peer that has only been away for a while gets whole packets again at once.
pub fn after_absence(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    connected::set_modes(bed, "connected")?;
    peer.sh("ip link set ib0 down")?;
    let ping = format!("ping -c8 -i0.4 -W0.1 -M want -s 8000 {}", peer.ipv4());
    subject.attempt(&ping)?.failure()?;
    guest::configure(peer)?;
    guest::wait_for_answer(subject, &peer.ipv4(), connected::LONGEST_PING)?;
    connected::set_modes(bed, "datagram")
}
