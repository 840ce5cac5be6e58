// SPDX-License-Identifier: MIT OR Apache-2.0

//! A card that dies, hangs, stalls or is pulled out. OpenSM must be on the peer.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ironband_harness::{Node, PATIENCE, Process, wait_for};

use super::{Bed, Test, guest, programs};
use crate::check;

pub const TESTS: &[Test] = &[
    ("card-dies", |bed| dies(bed, 1)),
    ("card-stalls", stalls),
    ("card-dies-under-program", dies_under_program),
    ("card-stalls-while-closing", stalls_while_closing),
    ("card-talks-nonsense", talks_nonsense),
    ("card-unplugged", unplugged),
    ("card-hangs", hangs),
];
pub const SHORT: &[Test] = TESTS.split_at(1).0;
/// For the debug kernel.
pub const REPEATED: &[Test] = &[("twenty-deaths", |bed| dies(bed, 20))];

/// Sets `fault` off under traffic, and waits until a new `ib0` carries some.
fn recover(bed @ Bed { subject, peer, .. }: Bed, fault: impl FnOnce() -> Result<()>) -> Result<()> {
    let index = || subject.read_number("/sys/class/net/ib0/ifindex");
    let old = index()?;
    let traffic = [(subject, peer), (peer, subject)]
        .map(|(from, to)| from.daemon(&format!("ping -q -i 0.05 -s 4000 {}", to.ipv4())));
    let traffic = traffic.into_iter().collect::<Result<Vec<_>>>()?;
    fault()?;
    wait_for("a new interface", || {
        ensure!(index()? != old, "the old one is still there");
        Ok(())
    })?;
    drop(traffic);
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}

pub fn dies(bed: Bed, rounds: u32) -> Result<()> {
    (1..=rounds).try_for_each(|round| {
        recover(bed, || bed.subject.fault("fatal")).with_context(|| format!("in round {round}"))
    })
}

fn dies_under_program(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let (mut holder, _) = programs::hold(bed, "unbound")?;
    subject.sh("exec dmesg --clear")?;
    dies(bed, 1)?;
    check::contains(
        &subject.sh("exec dmesg")?,
        "the firmware has died: [deadf00d, ",
    )?;
    check::equal("its news", holder.read_line(PATIENCE)?, "fatal\n")?;
    holder.write("\n")?;
    holder.finish(PATIENCE)?.success().map(drop)
}

/// Reading a counter takes a command, which is given a minute.
fn hangs(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let counter = guest::port_file(subject, 1, "counters/port_xmit_data");
    recover(bed, || {
        subject.fault("hang-commands")?;
        let reader = Process::start(&mut subject.command(&format!("exec cat {counter}")))?;
        reader.finish(PATIENCE)?.failure().map(drop)
    })?;
    check::contains(&subject.sh("exec dmesg")?, "no answer from the firmware")
}

fn unplugged(bed @ Bed { subject, .. }: Bed) -> Result<()> {
    let slot = subject.slot()?;
    recover(bed, || {
        subject.fault("unplug")?;
        wait_for("the device to go", || {
            subject.sh(&format!("test ! -e {}", subject.device_path()))
        })?;
        subject.sh(&format!("echo 1 >/sys/bus/pci/devices/{slot}/remove"))?;
        subject.fault("clear")?;
        subject.sh("echo 1 >/sys/bus/pci/rescan").map(drop)
    })
}

/// No request can be trusted to have completed after that, so the card is bound anew.
fn talks_nonsense(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let slot = subject.slot()?;
    subject.sh("exec dmesg --clear")?;
    subject.fault("corrupt-completions")?;
    for (from, to) in bed.both_ways() {
        from.attempt(&format!(
            "ping -q -c 300 -i 0.01 -W 1 -s 4000 {}",
            to.ipv4()
        ))?;
    }
    let lid = guest::lid(subject, 1)?;
    peer.attempt(&format!(
        "for round in $(seq 10); do perfquery -t 50 {lid} 1 || :; done"
    ))?;
    check::contains(
        &subject.sh("exec dmesg")?,
        "has no request for a completion",
    )?;
    guest::tell_driver(subject, "unbind", &slot)?;
    subject.fault("clear")?;
    guest::tell_driver(subject, "bind", &slot)?;
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}

/// Stalls the card, and sends until packets queue up before the interface.
fn clog(subject: Node, peer: Node) -> Result<()> {
    guest::ping(subject, &peer.ipv4(), "")?;
    subject.fault("stall-sends")?;
    let taken = || subject.read_number("/sys/class/net/ib0/statistics/tx_packets");
    wait_for("a full queue", || {
        let before = taken()?;
        subject.attempt(&format!("ping -q -c 50 -l 50 -W 0.1 {}", peer.ipv4()))?;
        ensure!(taken()? - before < 50, "the card has been given them all");
        Ok(())
    })
}

fn stalls(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    clog(subject, peer)?;
    guest::wait_for_traffic(bed)?;
    check::contains(&subject.sh("exec dmesg")?, "the queues are stuck")
}

fn stalls_while_closing(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    const PROMISED: Duration = Duration::from_secs(10);
    clog(subject, peer)?;
    peer.sh("pkill -STOP opensm")?;
    let start = Instant::now();
    subject.sh("exec ip link set ib0 down")?;
    let time = start.elapsed();
    peer.sh("pkill -CONT opensm")?;
    ensure!(time < PROMISED, "closing took {time:?}");
    guest::configure(subject)?;
    guest::wait_for_traffic(bed)
}
