// SPDX-License-Identifier: MIT OR Apache-2.0

//! Traffic returns unaided when the fabric changes.

use anyhow::Result;
use ironband_harness::{Node, wait_for};

use super::{Bed, Test, guest};
use crate::check;

pub const TESTS: &[Test] = &[
    ("cable-pull", cable_pull),
    ("opensm-restart", sm_restart),
    ("opensm-moves", sm_moves),
    ("lid-change", lid_change),
];

fn cable_pull(bed: Bed) -> Result<()> {
    for (node, other) in bed.both_ways() {
        let _traffic = node.daemon(&format!("ping -q -i 0.05 -s 8000 {}", other.ipv4()))?;
        node.set_link(1, false)?;
        guest::wait_for_port(node, 1, "1: DOWN")?;
        guest::wait_for_carrier(node, "ib0", false)?;
        other
            .attempt(&format!("ping -c1 -W0.2 {}", node.ipv4()))?
            .failure()?;
        node.set_link(1, true)?;
        guest::wait_for_carrier(node, "ib0", true)?;
        guest::wait_for_traffic(bed)?;
    }
    Ok(())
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

/// The paths that the nodes have cached lead nowhere afterwards.
fn lid_change(bed: Bed) -> Result<()> {
    let [manager, _] = bed.in_order();
    let new_lid = |node: Node| 0x40 + u64::from(node.number);
    let table = bed.in_order().map(|node| {
        format!(
            "{} {1:#06x} {1:#06x}\n\n",
            guest::guid_text(node, 1),
            new_lid(node)
        )
    });
    stop_sm(bed)?;
    manager.sh(&format!(
        "printf '{}' >/var/cache/opensm/guid2lid",
        table.concat()
    ))?;
    start_sm(bed, manager, "--honor_guid2lid")?;
    for node in bed.in_order() {
        check::equal("the LID", guest::lid(node, 1)?, new_lid(node))?;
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
