// SPDX-License-Identifier: MIT OR Apache-2.0

//! Packets that cross a connection without their checksums, and uncut.
//!
//! The peer has an interface in the namespace `far`, which it reaches only through the subject.
//! That interface checks every checksum in software, and takes no packet that is unfinished.

use anyhow::{Result, ensure};
use ironband_harness::{LOAD, Node, Stack, wait_for};

use crate::{
    check,
    system::{
        Bed, connected,
        guest::{self, statistic},
        traffic::send_all_kinds,
    },
};

const FAR: &str = "203.0.113.2";
const FAR6: &str = "2001:db8:f::2";
const IN_FAR: &str = "ip netns exec far";

/// With this MTU the senders leave both the checksums and the cutting to their driver.
const SMALL_MTU: u32 = 2044;

/// Fewer than there are receive buffers, since IPoIB has no message sent again that finds none.
const MUTANTS: u64 = 200;

fn counter(node: Node, prefix: &str, name: &str) -> Result<u64> {
    let script = format!("{prefix} nstat -asz {name} | awk 'NR == 2 {{ print $2 }}'");
    Ok(node.sh(&script)?.parse()?)
}

fn in_connected_mode(bed: Bed, test: impl FnOnce() -> Result<()>) -> Result<()> {
    connected::set_modes(bed, "connected")?;
    for node in bed.in_order() {
        node.sh(&format!("exec ip link set ib0 mtu {SMALL_MTU}"))?;
        if node.stack == Stack::Rust {
            node.sh("exec ethtool -K ib0 rx on tx on tso on")?;
        }
    }
    test()?;
    connected::set_modes(bed, "datagram")
}

/// Large packets cross whole only between two of Ironband's interfaces, and if neither objects.
pub fn between_nodes(bed: Bed) -> Result<()> {
    in_connected_mode(bed, || {
        for (from, to) in bed.both_ways() {
            let is_uncut = || {
                let size = send_all_kinds(from, [&to.ipv4(), &to.ipv6()])?;
                check::equal("the errors", counter(to, "", "TcpInCsumErrors")?, 0)?;
                anyhow::Ok(size > (SMALL_MTU + 4).into())
            };
            let are_ironband = [from.stack, to.stack] == [Stack::Rust; 2];
            check::equal("whether packets are uncut", is_uncut()?, are_ironband)?;
            if are_ironband && from.number == bed.subject.number {
                for (node, feature) in [(from, "tx"), (to, "rx")] {
                    node.sh(&format!("exec ethtool -K ib0 {feature} off"))?;
                    ensure!(!is_uncut()?, "packets are uncut with {feature} off");
                    node.sh(&format!("exec ethtool -K ib0 {feature} on"))?;
                }
            }
        }
        Ok(())
    })
}

fn behind_router(Bed { subject, peer, .. }: Bed, test: impl FnOnce() -> Result<()>) -> Result<()> {
    let forwarding = |value| {
        subject.sh(&format!(
            "cd /proc/sys/net; echo {value} | tee ipv4/ip_forward >ipv6/conf/all/forwarding
            echo $((!{value})) | tee ipv4/conf/all/send_redirects >ipv4/conf/ib0/send_redirects"
        ))
    };
    let change = |verb| {
        subject.sh(&format!(
            "ip address {verb} 203.0.113.1/24 dev ib0; ip address {verb} 2001:db8:f::1/64 dev ib0"
        ))?;
        peer.sh(&format!(
            "ip route {verb} {FAR} via {}; ip route {verb} {FAR6} via {}",
            subject.ipv4(),
            subject.ipv6()
        ))
    };
    const REDIRECTS: &str = "/proc/sys/net/ipv6/conf/ib0/accept_redirects";
    forwarding(1)?;
    change("add")?;
    peer.sh(&format!(
        "echo 0 >{REDIRECTS}; ip netns add far
        ip link add link ib0 name far type ipoib; ip link set far netns far
        {IN_FAR} sh -ec 'echo 0 >/proc/sys/net/ipv6/conf/far/accept_redirects
            ethtool -K far rx off || true
            ip address add {FAR}/24 dev far; ip address add {FAR6}/64 dev far nodad
            ip link set far up
            ip route add default via 203.0.113.1; ip route add default via 2001:db8:f::1'"
    ))?;
    let server = peer.daemon(&format!("{IN_FAR} {LOAD} serve"))?;
    wait_for("the server", || {
        check::contains(&peer.sh(&format!("exec {IN_FAR} ss -Hlun"))?, ":47000 ")
    })?;
    guest::wait_for_answer(peer, FAR, "")?;
    test()?;
    drop(server);
    peer.sh(&format!(
        "ip -n far link del far; ip netns del far; echo 1 >{REDIRECTS}"
    ))?;
    change("del")?;
    // The next such interface will have another QP.
    subject.sh(&format!("ip neigh flush {FAR}; exec ip neigh flush {FAR6}"))?;
    forwarding(0).map(drop)
}

/// A router finishes what it has joined, or has been given unfinished.
pub fn through_router(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let join_udp = |state| {
        subject.sh(&format!(
            "exec ethtool -K ib0 rx-udp-gro-forwarding {state}"
        ))
    };
    behind_router(bed, || {
        join_udp("on")?;
        send_all_kinds(peer, [FAR, FAR6])?;
        join_udp("off")?;
        send_all_kinds(peer, [FAR, FAR6])?;
        in_connected_mode(bed, || send_all_kinds(peer, [FAR, FAR6]).map(drop))?;
        for name in ["TcpInCsumErrors", "UdpInCsumErrors", "Udp6InCsumErrors"] {
            check::equal(name, counter(peer, IN_FAR, name)?, 0)?;
        }
        Ok(())
    })
}

/// A program on the peer plays an interface. The lab's verdict covers the subject's kernel.
pub fn mutated(bed @ Bed { lab, subject, peer }: Bed) -> Result<()> {
    guest::share_program(lab, "unfinished")?;
    let gid = |node: Node| node.read(&guest::port_file(node, 1, "gids/0"));
    let qpn = subject.read("/sys/class/net/ib0/address")?[3..11].replace(':', "");
    let program = format!(
        "exec /share/unfinished {} {} {qpn}",
        gid(peer)?,
        gid(subject)?
    );
    let send = |terms: &str, to: &str, mutants: u64, seed: u32| {
        peer.sh(&format!(
            "{program} {terms} {} {to} {mutants} {seed}",
            peer.ipv4()
        ))
    };
    let hears_datagrams = |node: Node, prefix: &str, to: &str| {
        node.sh(": >/tmp/heard")?;
        let _listener =
            node.daemon(&format!("{prefix} socat -u UDP4-RECV:5010 OPEN:/tmp/heard"))?;
        wait_for("the listener", || {
            check::contains(&node.sh(&format!("exec {prefix} ss -Hlun"))?, ":5010 ")
        })?;
        let before = counter(node, prefix, "UdpInDatagrams")?;
        check::equal("the answer", send("ask", to, 0, 0)?, "agreed")?;
        guest::wait_for_file(node, "/tmp/heard", "one.two.six.")?;
        check::equal(
            "the datagrams",
            counter(node, prefix, "UdpInDatagrams")? - before,
            3,
        )
    };

    // Only then does a card that has no checksums of its own take any on trust.
    connected::set_mode(subject, "connected")?;
    subject.sh("exec ethtool -K ib0 rx on")?;
    behind_router(bed, || {
        for (node, prefix, to) in [(subject, "", &*subject.ipv4()), (peer, IN_FAR, FAR)] {
            hears_datagrams(node, prefix, to)?;
        }
        let before = counter(subject, "", "UdpInCsumErrors")?;
        check::equal("the answer", send("plain", &subject.ipv4(), 0, 0)?, "plain")?;
        wait_for("a checksum to be checked", || {
            check::equal(
                "the errors",
                counter(subject, "", "UdpInCsumErrors")?,
                before + 1,
            )
        })?;

        let counts = || {
            anyhow::Ok([
                statistic(subject, "rx_errors")?,
                statistic(subject, "rx_packets")?,
            ])
        };
        for (seed, to) in (1..).zip([&*subject.ipv4(), FAR].repeat(3)) {
            let before = counts()?;
            send("ask", to, MUTANTS, seed)?;
            let refused = wait_for("the mutants", || {
                let [refused, taken] = counts()?;
                let (refused, taken) = (refused - before[0], taken - before[1]);
                ensure!(refused + taken > MUTANTS, "{refused} and {taken} so far");
                Ok(refused)
            })?;
            ensure!(
                (MUTANTS / 4..MUTANTS * 3 / 4).contains(&refused),
                "{refused} were refused"
            );
        }
        Ok(())
    })?;
    connected::set_modes(bed, "datagram")
}
