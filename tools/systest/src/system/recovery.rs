// SPDX-License-Identifier: MIT OR Apache-2.0

//! Traffic returns unaided when the fabric changes.

use anyhow::{Context, Result, ensure};
use ironband_harness::{Node, wait_for};

use super::{Bed, Test, connected, guest, settings};
use crate::check;

pub const TESTS: &[Test] = &[
    ("cable-pull", cable_pulls),
    ("opensm-restart", sm_restart),
    ("opensm-moves", sm_moves),
    ("lid-change", lid_change),
];

/// The same in connected mode too, and what takes longer.
pub const SLOW: &[Test] = &[
    ("peer-reboots", peer_reboots),
    ("opensm-absent", sm_absent),
    ("opensm-standby", sm_standby),
];

/// For the debug kernel.
pub const REPEATED: &[Test] = &[("many-cable-pulls", |bed| {
    (1..=settings::number("ROUNDS", 10)?).try_for_each(|round| {
        cable_pull(bed, (bed.subject, bed.peer)).with_context(|| format!("in round {round}"))
    })
})];

fn cable_pulls(bed: Bed) -> Result<()> {
    let mut ends = bed.both_ways().into_iter();
    ends.try_for_each(|ends| cable_pull(bed, ends))
}

fn cable_pull(bed: Bed, (node, other): (Node, Node)) -> Result<()> {
    let _traffic = node.daemon(&format!("ping -q -i 0.25 -s 8000 {}", other.ipv4()))?;
    node.set_link(1, false)?;
    guest::wait_for_port(node, 1, "1: DOWN")?;
    guest::wait_for_carrier(node, "ib0", false)?;
    other
        .attempt(&format!("ping -c1 -W0.2 {}", node.ipv4()))?
        .failure()?;
    node.set_link(1, true)?;
    guest::wait_for_carrier(node, "ib0", true)?;
    guest::wait_for_traffic(bed)
}

fn sm_restart(bed: Bed) -> Result<()> {
    let _traffic = bed
        .subject
        .daemon(&format!("ping -q -i 0.05 {}", bed.peer.ipv4()))?;
    replace_sm(bed, bed.in_order()[0], "")?;
    resolves_afresh(bed)
}

fn sm_moves(bed: Bed) -> Result<()> {
    let [first, second] = bed.in_order();
    for (manager, other) in [(second, first), (first, second)] {
        replace_sm(bed, manager, "")?;
        let sm_lid = other.read_number(&guest::port_file(other, 1, "sm_lid"))?;
        check::equal("the SM's LID", sm_lid, guest::lid(manager, 1)?)?;
        let master = format!("sm guid {:#x},", guest::guid(manager, 1));
        wait_for("the master", || {
            let info = other.sh("exec sminfo")?;
            check::contains(&info, &master).and(check::contains(&info, "SMINFO_MASTER"))
        })?;
        resolves_afresh(bed)?;
    }
    Ok(())
}

/// The node without OpenSM vanishes without a word, and returns with another QP.
fn peer_reboots(bed: Bed) -> Result<()> {
    let [survivor, node] = bed.in_order();
    let module = guest::ipoib_module(node);
    for (mode, size) in [("connected", connected::LONGEST_PING), ("datagram", "")] {
        connected::set_modes(bed, mode)?;
        let before = node.read("/sys/class/net/ib0/address")?;
        node.set_link(1, false)?;
        node.sh(&format!("exec rmmod {module}"))?;
        let _takes_the_number = node.daemon("ibv_srq_pingpong")?;
        guest::wait_for_listener(node, 18515)?;
        node.sh(&format!(
            "modprobe {module}; echo {mode} >/sys/class/net/ib0/mode"
        ))?;
        ensure!(
            node.read("/sys/class/net/ib0/address")? != before,
            "the QP is the same"
        );
        node.set_link(1, true)?;
        guest::configure(node)?;
        guest::wait_for_answer(survivor, &node.ipv4(), size)?;
    }
    guest::wait_for_traffic(bed)
}

/// The new peer is the second port of a known one, which needs a path of its own.
fn sm_absent(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    const NEW: &str = "203.0.113.2";
    peer.sh(&format!(
        "ip netns add new; ip link set ib1 netns new
        ip -n new address add {NEW}/24 dev ib1; ip -n new link set ib1 up"
    ))?;
    subject.sh("ip address add 203.0.113.1/24 dev ib0")?;
    wait_for("the new peer's carrier", || {
        check::contains(&peer.sh("exec ip -n new link")?, "state UP")
    })?;
    guest::wait_for_traffic(bed)?;
    stop_sm(bed)?;
    subject.attempt(&format!("ping -c1 -W1 {NEW}"))?.failure()?;
    let known = format!("exec ping -q -i0.1 -c100 -W30 {}", peer.ipv4());
    check::contains(&subject.sh(&known)?, " 100 received")?;
    start_sm(bed, bed.in_order()[0], "")?;
    guest::wait_for_answer(subject, NEW, "")?;
    subject.sh("ip address del 203.0.113.1/24 dev ib0")?;
    peer.sh("ip -n new link set ib1 netns 1; ip netns del new")?;
    guest::wait_for_traffic(bed)
}

fn sm_standby(bed: Bed) -> Result<()> {
    let [master, standby] = bed.in_order();
    connected::set_modes(bed, "connected")?;
    plan_lids(bed, standby, 0x60)?;
    replace_sm(bed, master, "--priority 8")?;
    standby.sh("cp /etc/opensm/opensm.conf /tmp/standby.conf
        printf 'sminfo_polling_timeout 1000\\npolling_retry_number 2\\n' >>/tmp/standby.conf
        exec lab-sm start --config /tmp/standby.conf --honor_guid2lid")?;
    let state = format!("exec sminfo {}", guest::lid(standby, 1)?);
    wait_for("the standby", || {
        check::contains(&master.sh(&state)?, "SMINFO_STANDBY")
    })?;
    master.sh("exec pkill -KILL -x opensm")?;
    for node in bed.in_order() {
        let lid = format!("{:#x}", 0x60 + node.number);
        guest::wait_for_file(node, &guest::port_file(node, 1, "lid"), &lid)?;
    }
    for (from, to) in bed.both_ways() {
        guest::wait_for_answer(from, &to.ipv4(), connected::LONGEST_PING)?;
    }
    resolves_afresh(bed)?;
    connected::set_modes(bed, "datagram")?;
    replace_sm(bed, master, "")?;
    guest::wait_for_traffic(bed)
}

/// Tells the next OpenSM on `manager` to number the nodes from `base`.
fn plan_lids(bed: Bed, manager: Node, base: u64) -> Result<()> {
    let new_lid = |node: Node| base + u64::from(node.number);
    let table = bed.in_order().map(|node| {
        format!(
            "{} {1:#06x} {1:#06x}\n\n",
            guest::guid_text(node, 1),
            new_lid(node)
        )
    });
    let file = "/var/cache/opensm/guid2lid";
    manager
        .sh(&format!(
            "mkdir -p $(dirname {file}); printf '{}' >{file}",
            table.concat()
        ))
        .map(drop)
}

/// The paths that the nodes have cached lead nowhere afterwards.
fn lid_change(bed: Bed) -> Result<()> {
    let [manager, _] = bed.in_order();
    stop_sm(bed)?;
    plan_lids(bed, manager, 0x40)?;
    start_sm(bed, manager, "--honor_guid2lid")?;
    for node in bed.in_order() {
        check::equal(
            "the LID",
            guest::lid(node, 1)?,
            0x40 + u64::from(node.number),
        )?;
    }
    guest::wait_for_traffic(bed)
}

/// Ends OpenSM as a crash would, starts it on `manager`, and waits for the nodes to join again.
pub fn replace_sm(bed: Bed, manager: Node, options: &str) -> Result<()> {
    stop_sm(bed)?;
    start_sm(bed, manager, options)
}

fn stop_sm(bed: Bed) -> Result<()> {
    for node in bed.in_order() {
        wait_for("OpenSM to end", || node.sh("! pkill -KILL -x opensm"))?;
    }
    Ok(())
}

fn start_sm(bed: Bed, manager: Node, options: &str) -> Result<()> {
    manager.sh(&format!("exec lab-sm start {options}"))?;
    // A new SM knows no members. Only a requester with its key is shown their GIDs.
    wait_for("the nodes to join the broadcast group again", || {
        let members = manager.sh("exec saquery --smkey 1 MCMR --mgid ff12:401b:ffff::ffff:ffff")?;
        bed.in_order().into_iter().try_for_each(|node| {
            check::contains(
                &members,
                &format!("fe80::2:c903:0:{:x}", guest::guid(node, 1) as u16),
            )
        })
    })
}

/// Cached neighbours would hide it if broadcast or multicast had stopped working.
fn resolves_afresh(bed: Bed) -> Result<()> {
    guest::wait_for_traffic(bed)?;
    for node in bed.in_order() {
        node.sh("exec ip neigh flush dev ib0")?;
    }
    guest::wait_for_traffic(bed)
}
