// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which requests are let in, and whose listener gets them.

use anyhow::Result;
use ironband_harness::wait_for;

use super::{Server, call, case, hear};
use crate::{
    check,
    system::{Bed, guest},
};

/// Each of two containers listens for everything. One has a child of `ib0`.
pub fn namespaces(bed: Bed) -> Result<()> {
    const CONTAINER: &str = "192.0.2.77";
    let Bed { subject, peer, .. } = bed;
    let (host, caller) = (subject.ipv4(), peer.ipv4());
    let (squat, serve) = (
        case(bed, "squat", &host, &caller)?,
        case(bed, "serve", "0.0.0.0", &caller)?,
    );
    subject.sh(&format!(
        "ip netns add pod; ip link add link ib0 name pod0 type ipoib; ip link set pod0 netns pod
        ip -n pod address add {CONTAINER}/24 dev pod0; ip -n pod link set pod0 up"
    ))?;
    let outsider = Server::start(subject, &format!("unshare -n {squat}"))?;
    let mut contained = Server::start(subject, &format!("ip netns exec pod {serve}"))?;
    guest::wait_for_answer(peer, CONTAINER, "")?;
    guest::wait_for_answer(peer, &host, "")?;
    call(bed, peer, [&caller, &host], "rejected")?;

    let mut own = Server::start(subject, &serve)?;
    call(bed, peer, [&caller, CONTAINER], "connected")?;
    hear(&mut contained.process, "request")?;
    subject.sh(&format!("ip -n pod address add {host}/32 dev pod0"))?;
    call(bed, peer, [&caller, &host], "connected")?;
    hear(&mut own.process, "request")?;

    [outsider, contained, own]
        .into_iter()
        .try_for_each(Server::stop)?;
    subject.sh("ip -n pod link del pod0; ip netns del pod")?;
    peer.sh("ip neigh flush dev ib0")?;
    guest::wait_for_traffic(bed)
}

pub fn exclusive(bed: Bed) -> Result<()> {
    let bind = case(bed, "bind-from-outside", "::", "::")?;
    for (mode, outcome) in [("exclusive", "No such device"), ("shared", "Success")] {
        // The mode can be changed only when all other namespaces have ended.
        wait_for("the mode", || {
            bed.subject.sh(&format!("rdma system set netns {mode}"))
        })?;
        check::equal(mode, bed.subject.sh(&bind)?, outcome)?;
    }
    Ok(())
}

/// A source counts only if the way back to it is through the interface of the request.
pub fn source(bed: Bed) -> Result<()> {
    let Bed { subject, peer, .. } = bed;
    let server = Server::start(subject, &case(bed, "serve", "::", "::")?)?;
    guest::wait_for_traffic(bed)?;
    for (stranger, options, host, gateway) in [
        ("203.0.113.9", "", subject.ipv4(), peer.ipv4()),
        ("2001:db8:9::9", "nodad", subject.ipv6(), peer.ipv6()),
    ] {
        peer.sh(&format!("ip address add {stranger} dev ib0 {options}"))?;
        call(bed, peer, [stranger, &host], "rejected")?;
        subject.sh(&format!("ip route add {stranger} via {gateway}"))?;
        call(bed, peer, [stranger, &host], "connected")?;
        // The gateway's port must not be taken for that of the stranger.
        subject.sh(&case(bed, "behind-gateway", &host, stranger)?)?;
        subject.sh(&format!("ip route del {stranger}"))?;
        let bits = if stranger.contains(':') { 128 } else { 32 };
        peer.sh(&format!("ip address del {stranger}/{bits} dev ib0"))?;
    }
    server.stop()
}

pub fn interface_down(bed: Bed) -> Result<()> {
    let Bed { subject, peer, .. } = bed;
    let (host, caller) = (subject.ipv4(), peer.ipv4());
    let server = Server::start(subject, &case(bed, "serve", &host, &caller)?)?;
    let hardware = subject.read("/sys/class/net/ib0/address")?;
    peer.sh(&format!(
        "ip neigh replace {host} dev ib0 lladdr {hardware} nud permanent"
    ))?;
    call(bed, peer, [&caller, &host], "connected")?;
    subject.sh("ip link set ib0 down")?;
    call(bed, peer, [&caller, &host], "rejected")?;
    server.stop()?;
    peer.sh(&format!("ip neigh del {host} dev ib0"))?;
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}

/// A bond takes the requests to its active port, and tells its identifiers when that changes.
pub fn bond(bed: Bed) -> Result<()> {
    let Bed { subject, peer, .. } = bed;
    let (host, caller) = (subject.ipv4(), peer.ipv4());
    subject.sh(&format!(
        "modprobe bonding max_bonds=0; ip link set ib0 down; ip -4 address flush dev ib0
        ip link add bond0 type bond mode active-backup miimon 100
        ip link set ib0 master bond0; ip link set ib1 master bond0
        ip link set bond0 type bond primary ib0
        ip address add {host}/24 dev bond0; ip link set bond0 up"
    ))?;
    guest::wait_for_file(subject, "/sys/class/net/bond0/bonding/active_slave", "ib0")?;
    guest::wait_for_answer(peer, &host, "")?;
    let mut server = Server::start(subject, &case(bed, "serve", &host, &caller)?)?;
    call(bed, peer, [&caller, &host], "connected")?;
    hear(&mut server.process, "request")?;
    wait_for("the failover", || {
        subject.sh("ip link set bond0 type bond active_slave ib1")
    })?;
    hear(&mut server.process, "moved")?;
    server.stop()?;
    subject.sh("ip link del bond0")?;
    guest::configure(subject)?;
    peer.sh("ip neigh flush dev ib0")?;
    guest::wait_for_traffic(bed)
}
