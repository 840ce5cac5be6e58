// SPDX-License-Identifier: MIT OR Apache-2.0

//! Child interfaces, and the partitions that they are in.

use anyhow::{Result, ensure};
use ironband_harness::{Node, Stack, wait_for};

use super::{Bed, Test, connected, guest, rdma_cm, recovery};
use crate::check;

pub const TESTS: &[Test] = &[
    ("partitions", partitions),
    ("partition-values", values),
    ("partition-without-group", without_group),
];
pub const SHORT: &[Test] = TESTS.split_at(2).0;
pub const TRAFFIC: &[Test] = TESTS.split_at(1).0;
/// For the debug kernel.
pub const RACE: &[Test] = &[("children-during-rmmod", children_during_rmmod)];

const CREATE: &str = "/sys/class/net/ib0/create_child";
const DELETE: &str = "/sys/class/net/ib0/delete_child";

/// A node's address in the other partition.
fn address(node: Node) -> String {
    format!("198.51.100.{}", node.number)
}

fn start(node: Node, child: &str) -> Result<()> {
    let address = address(node);
    node.sh(&format!(
        "ip address add {address}/24 dev {child}; ip link set {child} up"
    ))
    .map(drop)
}

/// Restarts OpenSM with the default partition and `more`, which it reads again at each SIGHUP.
fn manage(bed: Bed, more: &str) -> Result<()> {
    let [manager, _] = bed.in_order();
    manager.sh(&format!(
        "echo 'Default=0x7fff, ipoib: ALL=full;\n{more}' >/tmp/partitions.conf"
    ))?;
    if manager
        .attempt("pkill -HUP -f '^opensm .*-P /tmp/partitions'")?
        .code
        == Some(0)
    {
        return Ok(());
    }
    recovery::replace_sm(bed, manager, "-P /tmp/partitions.conf")
}

fn restore(bed: Bed) -> Result<()> {
    recovery::replace_sm(bed, bed.in_order()[0], "")?;
    guest::wait_for_traffic(bed)
}

fn partitions(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    subject.sh("ip link add link ib0 name blue type ipoib pkey 0x8001")?;
    peer.sh(&format!("echo 0x8001 >{CREATE}"))?;
    let children = [(subject, "blue"), (peer, "ib0.8001")];
    for (node, child) in children {
        start(node, child)?;
        check::contains(
            &node.sh(&format!("exec ip link show {child}"))?,
            "@ib0: <NO-CARRIER,",
        )?;
    }
    manage(bed, "blue=1, ipoib: ALL=full;\nred=2, ipoib: ALL=full;")?;
    for (node, child) in children {
        guest::wait_for_carrier(node, child, true)?;
    }
    for (mode, size) in [
        ("datagram", "-M do -s 2016"),
        ("connected", connected::LONGEST_PING),
    ] {
        for (node, child) in children {
            node.sh(&format!("ip link set {child} type ipoib mode {mode}"))?;
        }
        for (from, to) in bed.both_ways() {
            guest::wait_for_answer(from, &address(to), size)?;
        }
    }
    rdma_cm::rping(subject, peer, &address(subject))?;
    rdma_cm::rping(peer, subject, &address(peer))?;
    in_namespace(bed)?;

    // Not even one that knows the hardware address gets in from another partition.
    peer.sh(&format!("echo 0x8001 >{DELETE}; echo 0x8002 >{CREATE}"))?;
    start(peer, "ib0.8002")?;
    guest::wait_for_carrier(peer, "ib0.8002", true)?;
    let received = || subject.read_number("/sys/class/net/blue/statistics/rx_bytes");
    let (target, before) = (subject.read("/sys/class/net/blue/address")?, received()?);
    peer.sh(&format!(
        "ip neigh add {} lladdr {target} dev ib0.8002",
        address(subject)
    ))?;
    // The C driver accepts a connection from any partition of its port.
    let modes: &[_] = match subject.stack {
        Stack::C => &["datagram"],
        _ => &["datagram", "connected"],
    };
    for mode in modes {
        peer.sh(&format!("echo {mode} >/sys/class/net/ib0.8002/mode"))?;
        peer.attempt(&format!("ping -c3 -i0.2 -W1 -s 2000 {}", address(subject)))?
            .failure()?;
    }
    ensure!(
        received()? - before < 2000,
        "a packet has crossed partitions"
    );

    subject.sh("ip link del blue; test ! -e /sys/class/net/blue")?;
    peer.sh("ip link del ib0.8002; test ! -e /sys/class/net/ib0.8002")?;
    restore(bed)
}

/// A namespace that ends gives the child back.
fn in_namespace(Bed { subject, peer, .. }: Bed) -> Result<()> {
    let own = address(subject);
    subject.sh(&format!(
        "ip netns add tenant; ip link set blue netns tenant
        ip -n tenant address add {own}/24 dev blue; ip -n tenant link set blue up"
    ))?;
    guest::wait_for_answer(peer, &own, connected::LONGEST_PING)?;
    subject.sh("ip netns del tenant")?;
    wait_for("the child's return", || {
        subject.sh("exec ip link show blue")
    })?;
    start(subject, "blue")?;
    guest::wait_for_answer(peer, &own, "")
}

fn values(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let refuses = |path, text, message| guest::refuses(subject, &guest::write(path, text), message);
    for (typed, name, pkey) in [
        ("0x8005\\n", "ib0.8005", "0x8005"),
        ("32774", "ib0.8006", "0x8006"),
        ("7\\n", "ib0.0007", "0x8007"),
        (" 010 and more", "ib0.0008", "0x8008"),
    ] {
        subject.sh(&guest::write(CREATE, typed))?;
        let files = subject.sh(&format!(
            "cd /sys/class/net/{name}; echo $(cat pkey parent mode umcast)"
        ))?;
        check::equal("its files", files, format!("{pkey} ib0 datagram 0"))?;
        refuses(CREATE, pkey, "Name not unique")?;
        subject.sh(&format!(
            "echo {pkey} >{DELETE}; test ! -e /sys/class/net/{name}"
        ))?;
        refuses(DELETE, pkey, "No such device")?;
    }
    refuses(CREATE, "0xffff", "Name not unique")?;
    refuses(DELETE, "0", "No such device")?;
    for typed in ["0", "0x8000", "0x10000", "blue", "\\n"] {
        refuses(CREATE, typed, "Invalid argument")?;
    }

    let add = "ip link add link ib0 name twin type ipoib";
    subject.sh(&format!("{add} pkey 9 mode connected umcast 1"))?;
    let shown = subject.sh("exec ip -d link show twin")?;
    for part in [
        "twin@ib0",
        "mtu 65520 ",
        "0x8009 mode connected umcast 0001",
    ] {
        check::contains(&shown, part)?;
    }
    subject.sh("ip link set ib0 down; ip link set ib0 up")?;
    check::contains(&subject.sh("exec ip link show twin")?, ",UP")?;
    subject.sh("ip link set ib0 down")?;
    check::lacks(&subject.sh("exec ip link show twin")?, ",UP")?;
    for (script, message) in [
        (
            "ip link add link ib0 name bad type ipoib pkey 0x8000",
            "name no partition",
        ),
        (
            "ip link add link twin name bad type ipoib pkey 3",
            "can have no children",
        ),
        (
            "ip link add link lo name bad type ipoib pkey 3",
            "parent of the same kind",
        ),
        (
            "ip link add name bad type ipoib pkey 3",
            "parent of the same kind",
        ),
    ] {
        guest::refuses(
            subject,
            script,
            if subject.stack == Stack::C {
                "RTNETLINK"
            } else {
                message
            },
        )?;
    }
    subject.sh("ip link del twin; ip link del ib0; test -e /sys/class/net/ib0")?;
    check::lacks(&subject.sh("exec ip link")?, "@ib0")?;
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}

fn without_group(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    const GROUP: &str = "ff12:401b:8003:";
    let [manager, _] = bed.in_order();
    manage(bed, "bare=3: ALL=full;")?;
    let refusals = || -> Result<usize> {
        let log = manager.read("/var/log/opensm.log")?;
        Ok(log
            .lines()
            .filter(|line| line.contains(" ERR 1B") && line.contains(GROUP))
            .count())
    };
    let logged = || Ok::<_, anyhow::Error>(subject.sh("exec dmesg")?.matches(GROUP).count());
    let (refused_before, logged_before) = (refusals()?, logged()?);
    subject.sh(&format!("echo 0x8003 >{CREATE}"))?;
    start(subject, "ib0.8003")?;
    let started = std::time::Instant::now();
    wait_for("three tries", || {
        ensure!(refusals()? >= refused_before + 3, "there have been fewer");
        Ok(())
    })?;
    let (tries, time) = (refusals()? - refused_before, started.elapsed());
    ensure!(
        tries as u64 <= 3 + time.as_secs() / 2,
        "{tries} tries in {time:?} do not back off"
    );
    guest::wait_for_carrier(subject, "ib0.8003", false)?;
    if subject.stack == Stack::Rust {
        check::equal("the lines logged", logged()? - logged_before, 1)?;
        check::contains(
            &subject.sh("exec dmesg")?,
            "partition 0x8003 has no IPoIB group",
        )?;
    }

    manage(bed, "bare=3, ipoib: ALL=full;")?;
    guest::wait_for_carrier(subject, "ib0.8003", true)?;
    peer.sh(&format!("echo 0x8003 >{CREATE}"))?;
    start(peer, "ib0.8003")?;
    guest::wait_for_answer(subject, &address(peer), "")?;
    for node in bed.in_order() {
        node.sh(&format!("echo 0x8003 >{DELETE}"))?;
    }
    restore(bed)
}

fn children_during_rmmod(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let module = guest::ipoib_module(subject);
    let _traffic = peer.daemon(&format!("ping -q -i 0.1 -s 8000 {}", subject.ipv4()))?;
    let loops = [
        "echo connected >ib0/mode && echo datagram >ib0/mode".to_owned(),
        format!("echo 0x8001 >{CREATE} && echo connected >ib0.8001/mode && echo 0x8001 >{DELETE}"),
        format!("echo 0x8002 >{CREATE} && ip link del ib0.8002"),
        "ip link add link ib0 name twin up type ipoib mode connected && ip link del twin".into(),
    ];
    // Each loop tells of its first round, and ends when its parent has gone.
    let started = (loops.iter().enumerate())
        .map(|(index, round)| {
            format!("(while {round}; do : >/tmp/round{index}; done) 2>/dev/null &")
        })
        .collect::<Vec<_>>()
        .join("\n");
    for _ in 0..2 {
        subject.sh(&format!(
            "cd /sys/class/net; rm -f /tmp/round?
            {started}
            timeout 90 sh -c 'until [ $(ls /tmp | grep -c ^round) = 4 ]; do sleep 0.2; done'
            rmmod {module}; wait
            test ! -e /sys/module/{module} || rmmod {module}
            test ! -e twin; test ! -e ib0.8001; modprobe {module}"
        ))?;
        guest::configure(subject)?;
    }
    guest::wait_for_traffic(bed)
}
