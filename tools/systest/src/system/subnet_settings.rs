// SPDX-License-Identifier: MIT OR Apache-2.0

//! Settings of OpenSM that change how a port is reached.

use anyhow::Result;
use ironband_harness::wait_for;

use super::{Bed, Test, guest, recovery};
use crate::check;

pub const TESTS: &[Test] = &[("lmc", lmc), ("m-key", m_key)];

/// A port with four LIDs answers on each, and from the one that was asked.
fn lmc(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let [manager, _] = bed.in_order();
    recovery::replace_sm(bed, manager, "--lmc 2 --reassign_lids")?;
    guest::wait_for_file(
        subject,
        &guest::port_file(subject, 1, "lid_mask_count"),
        "2",
    )?;
    guest::wait_for_traffic(bed)?;
    let base = guest::lid(subject, 1)?;
    for lid in base..base + 4 {
        check::has_fields(
            &peer.sh(&format!("smpquery nodeinfo {lid}; perfquery {lid} 1"))?,
            &[
                ("PortGuid", &guest::guid_text(subject, 1)),
                ("PortSelect", "1"),
            ],
        )?;
    }
    recovery::replace_sm(bed, manager, "--reassign_lids")?;
    guest::wait_for_traffic(bed)
}

/// A protected port ignores programs without the key, its own node's too, but not its kernel.
fn m_key(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let [manager, _] = bed.in_order();
    let restart_with = |key: &str, level: u8| {
        manager.sh(&format!(
            "cp /etc/opensm/opensm.conf /tmp/keyed.conf
            printf 'm_key {key}\nm_key_protection_level {level}\n' >>/tmp/keyed.conf"
        ))?;
        recovery::replace_sm(bed, manager, "--config /tmp/keyed.conf")?;
        // The next OpenSM gets in with the keys that this one has saved.
        wait_for("OpenSM to save the key", || {
            let saved = manager.read("/var/cache/opensm/guid2mkey")?;
            check::contains(&saved, &format!("{} {key}", guest::guid_text(subject, 1)))
        })?;
        guest::wait_for_traffic(bed)
    };

    const KEY: &str = "0x0000000000c0ffee";
    restart_with(KEY, 2)?;
    let lid = guest::lid(subject, 1)?.to_string();
    for (asker, target) in [(peer, &*lid), (subject, "-D 0")] {
        asker.sh(&format!("exec smpquery -y {KEY} nodeinfo {target}"))?;
        asker
            .attempt(&format!("exec smpquery -t 200 nodeinfo {target}"))?
            .failure()?;
    }
    restart_with("0x0000000000000000", 0)?;
    peer.sh(&format!("exec smpquery nodeinfo {lid}")).map(drop)
}
