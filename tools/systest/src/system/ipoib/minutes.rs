// SPDX-License-Identifier: MIT OR Apache-2.0

//! What takes minutes to show. It all shares the same ones.

use std::time::Duration;

use anyhow::Result;
use ironband_harness::{Lab, NodeSpec, Stack, wait_for, wait_within};

use super::path_mtu::{NOBODY, has_learnt};
use crate::{
    check,
    system::{connected, guest},
};

/// More than the time after which a silent connection is ended.
const BUSY_SECONDS: u32 = 260;

pub fn run(stack: Stack) -> Result<()> {
    let mut lab = Lab::new("test")?;
    let specs = [
        NodeSpec::new("a", stack, "cx3"),
        NodeSpec::new("b", Stack::C, "cx3"),
    ];
    lab.up(&[], &specs)?;
    let [subject, peer] = [0, 1].map(|index| lab.nodes()[index]);

    // A datagram that nobody reads keeps its page beyond the ring's end, which is no cause to warn.
    subject.sh("mkfifo /tmp/unopened")?;
    let deaf = subject.daemon("socat -u UDP4-RECV:5008 OPEN:/tmp/unopened")?;
    wait_for("a datagram to wait", || {
        peer.sh(&format!(
            "printf %1000s | socat -u - UDP4-SENDTO:{}:5008",
            subject.ipv4()
        ))?;
        subject.sh("ss -Huan sport 5008 | grep 'UNCONN *[1-9]'")
    })?;
    subject.sh("ip link set ib0 down")?;
    guest::configure(subject)?;

    // A connection that carries packets stays, whatever a query of its QP shows.
    subject.fault("freeze-psn")?;
    connected::set_mode(peer, "connected")?;
    guest::wait_for_answer(peer, &subject.ipv4(), connected::LONGEST_PING)?;
    let accepted = subject.sh("rdma resource show qp | grep -o 'lqpn .* type RC state RTS'")?;
    let busy = peer.daemon(&format!(
        "sh -c 'ping -q -c{BUSY_SECONDS} {}; : >/tmp/done'",
        subject.ipv4()
    ))?;

    // A peer that has no such service may be starting again, until it has taken too long.
    if stack == Stack::Rust {
        let [nobody, _] = NOBODY;
        let gid = &peer.read("/sys/class/net/ib0/address")?[12..];
        connected::set_mode(subject, "connected")?;
        subject.sh(&format!(
            "ip neigh add {nobody} lladdr 80:77:77:77:{gid} dev ib0"
        ))?;
        let _long = subject.daemon(&format!("ping -q -M want -s 8000 {nobody}"))?;
        wait_within(Duration::from_secs(180), "the path's MTU", || {
            subject.sh("exec sleep 5")?;
            has_learnt(subject, nobody)
        })?;
    }

    wait_within(Duration::from_secs(600), "the last ping", || {
        peer.sh("sleep 5; test -e /tmp/done")
    })?;
    check::contains(&subject.sh("exec rdma resource show qp")?, &accepted)?;
    check::lacks(&subject.sh("exec dmesg")?, "stalled pool shutdown")?;
    drop((deaf, busy));
    lab.down()?.success().map(drop)
}
