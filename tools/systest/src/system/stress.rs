// SPDX-License-Identifier: MIT OR Apache-2.0

//! Checksummed streams, through upheavals in a random order. OpenSM must be on the peer.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use ironband_harness::{Node, PATIENCE, Process, wait_for};

use super::{Bed, Test, connected, failures, guest, modules, recovery, settings};
use crate::check;

/// For the debug kernel.
pub const TESTS: &[Test] = &[("stress", stress)];

/// Each leaves the subject with a configured interface.
const UPHEAVALS: &[Test] = &[
    ("cable pull", pull_cable),
    ("SM restart", |bed| recovery::replace_sm(bed, bed.peer, "")),
    ("mode switch", switch_mode),
    ("killed program", kill_program),
    ("unbind", rebind),
    ("reload", |bed| modules::reload(bed.subject)),
    ("fatal error", |bed| failures::dies(bed, 1)),
];

const PORT: u16 = 5006;

/// A TCP connection that carries random bytes until it is told to end.
struct Stream {
    sender: Process,
    receiver: Process,
}

impl Stream {
    fn start(from: Node, to: Node) -> Result<Self> {
        let receive = format!("socat -u TCP4-LISTEN:{PORT},reuseaddr STDOUT | cksum");
        let receiver = Process::start(&mut to.command(&receive))?;
        guest::wait_for_listener(to, PORT)?;
        // It is to try often, and never give up. The pause leaves the guests time for the rest.
        let sender = Process::start(&mut from.command(&format!(
            "sysctl -q net.ipv4.tcp_rto_max_ms=2000 net.ipv4.tcp_retries2=255
            rm -f /tmp/enough
            until test -e /tmp/enough; do head -c 256K /dev/urandom; sleep 1; done |
                {{ tee /proc/self/fd/3 | socat -u STDIN TCP4:{}:{PORT}; }} 3>&1 | cksum",
            to.ipv4()
        )))?;
        wait_for("the connection", || {
            check::contains(&to.sh(&format!("exec ss -Htn sport = {PORT}"))?, "ESTAB")
        })?;
        Ok(Self { sender, receiver })
    }

    /// Returns how many bytes it has carried.
    fn finish(self, from: Node) -> Result<u64> {
        from.sh("touch /tmp/enough")?;
        let sent = self.sender.finish(PATIENCE)?.success()?;
        check::equal(
            "what arrived",
            &self.receiver.finish(PATIENCE)?.success()?,
            &sent,
        )?;
        Ok(sent
            .split_whitespace()
            .last()
            .context("no count")?
            .parse()?)
    }
}

fn stress(bed: Bed) -> Result<()> {
    let time = Duration::from_secs(60 * settings::number("MINUTES", 1)?);
    let mut random = settings::chance()?;
    let streams = bed.both_ways().map(|(from, to)| Stream::start(from, to));
    let streams = streams.into_iter().collect::<Result<Vec<_>>>()?;

    let (start, mut counts) = (Instant::now(), BTreeMap::new());
    while start.elapsed() < time {
        let (name, upheaval) = UPHEAVALS[random.usize(..UPHEAVALS.len())];
        *counts.entry(name).or_insert(0) += 1;
        let outcome = upheaval(bed).and_then(|()| guest::wait_for_traffic(bed));
        outcome.with_context(|| format!("at the last {name} of {counts:?}"))?;
    }
    for (stream, (from, _)) in streams.into_iter().zip(bed.both_ways()) {
        let bytes = stream.finish(from)?;
        println!("{bytes} bytes from {from} came through {counts:?}");
        ensure!(bytes >= 1 << 20, "the stream has hardly flowed");
    }
    connected::set_modes(bed, "datagram")?;
    modules::no_leak(bed.subject)
}

fn pull_cable(Bed { subject, .. }: Bed) -> Result<()> {
    subject.set_link(1, false)?;
    guest::wait_for_carrier(subject, "ib0", false)?;
    subject.set_link(1, true)
}

fn switch_mode(bed: Bed) -> Result<()> {
    let is_connected = bed.subject.read("/sys/class/net/ib0/mode")? == "connected";
    connected::set_modes(
        bed,
        if is_connected {
            "datagram"
        } else {
            "connected"
        },
    )
}

/// The peer is reading and writing its memory at that moment.
fn kill_program(Bed { subject, peer, .. }: Bed) -> Result<()> {
    let wait_for_state = |state| {
        wait_for("rping", || {
            check::contains(&peer.sh("exec rdma resource show cm_id")?, state)
        })
    };
    let _server = peer.daemon(&format!("rping -s -a {}", peer.ipv4()))?;
    wait_for_state(" LISTEN ")?;
    // After a reset it may get a QPN that the peer thinks connected. Either stack rejects that as
    // stale, and ends the old connection.
    let _client = subject.daemon(&format!(
        "sh -c 'while rping -c -V -a {} 2>&1 | grep -q \"REJECTED, error 10$\"; do :; done'",
        peer.ipv4()
    ))?;
    wait_for_state(" CONNECT ")?;
    subject.sh("exec pkill -KILL -x rping")?;
    wait_for("its end", || subject.sh("! pgrep -x rping").map(drop))
}

fn rebind(Bed { subject, .. }: Bed) -> Result<()> {
    let slot = subject.slot()?;
    guest::tell_driver(subject, "unbind", &slot)?;
    guest::tell_driver(subject, "bind", &slot)?;
    guest::configure(subject)
}
