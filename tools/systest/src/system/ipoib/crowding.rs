// SPDX-License-Identifier: MIT OR Apache-2.0

//! A user who tries to take all of an interface.

use std::time::Duration;

use anyhow::{Result, ensure};
use ironband_harness::{Node, Stack, wait_for, wait_within};

use crate::system::{Bed, guest};

/// More than a subnet can have.
const GROUPS: u32 = 17_000;

/// An answer must come before idle destinations are forgotten, which would make room anyway.
const SOON: Duration = Duration::from_secs(40);

fn answers_soon(from: Node, address: &str) -> Result<()> {
    wait_within(SOON, "an answer", || {
        from.sh(&format!("exec ping -c1 -W5 {address}")).map(drop)
    })
}

/// Whoever sends to all groups cuts nobody off from a peer that the interface has yet to find.
pub fn many_groups(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let forget_peers = || {
        subject.sh("ip link set ib0 down")?;
        peer.sh("ip neigh flush dev ib0")?;
        guest::configure(subject)
    };
    let groups = || Ok::<_, anyhow::Error>(subject.sh("exec saquery -g")?.matches("MGID").count());
    guest::share_program(bed.lab, "many-groups")?;
    peer.sh(": >/tmp/heard")?;
    let _listener =
        peer.daemon("socat -u UDP4-RECV:5007,ip-add-membership=239.1.2.7:ib0 OPEN:/tmp/heard")?;
    wait_for("the peer's group", || {
        subject.sh("saquery -g | grep ':f01:207$'")
    })?;
    forget_peers()?;

    subject.sh(&format!(
        "exec setpriv --reuid 65534 /share/many-groups {GROUPS}"
    ))?;
    answers_soon(peer, &subject.ipv4())?;
    // The C driver joins groups in turn, so these would wait for all of the user's.
    if subject.stack == Stack::Rust {
        answers_soon(subject, &peer.ipv6())?;
        // The SM answers a join before it has programmed the switch.
        wait_within(SOON, "a datagram", || {
            subject
                .sh("echo after | socat -u - UDP4-DATAGRAM:239.1.2.7:5007,so-bindtodevice=ib0")?;
            peer.sh("exec grep after /tmp/heard")
        })?;
    }

    forget_peers()?;
    wait_for("the groups to end", || {
        let left = groups()?;
        ensure!(left < 32, "{left} are left");
        Ok(())
    })?;
    guest::wait_for_traffic(bed)
}
