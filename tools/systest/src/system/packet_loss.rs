// SPDX-License-Identifier: MIT OR Apache-2.0

//! A reliable connection over a cable that loses packets.

use anyhow::{Result, ensure};
use ironband_harness::{Node, PATIENCE, Process};

use super::{Bed, Test, guest};
use crate::check;

pub const TESTS: &[Test] = &[("rc-under-loss", rc_under_loss)];

/// Copies `/tmp/stream` from one node to the other.
fn stream(from: Node, to: Node) -> Result<()> {
    let start = |node: Node, role| {
        Process::start(&mut node.command(&format!("exec /share/rc-stream {role} /tmp/stream")))
    };
    let (mut sender, mut receiver) = (start(from, "send")?, start(to, "receive")?);
    let addresses = [sender.read_line(PATIENCE)?, receiver.read_line(PATIENCE)?];
    receiver.write(&addresses[0])?;
    check::equal("the receiver", receiver.read_line(PATIENCE)?, "connected\n")?;
    sender.write(&addresses[1])?;
    // The receiver stays until now, since its last ACK may be lost.
    sender.finish(PATIENCE)?.success()?;
    receiver.finish(PATIENCE)?.success().map(drop)
}

fn rc_under_loss(bed @ Bed { lab, subject, .. }: Bed) -> Result<()> {
    const DIGEST: &str = "sha256sum /tmp/stream; rm /tmp/stream";
    guest::share_program(lab, "rc-stream")?;
    subject.fault("drop=5")?;
    for (from, to) in bed.both_ways() {
        from.sh("exec head -c 1M /dev/urandom >/tmp/stream")?;
        let totals = || anyhow::Ok([subject.stats()?.lost_packets, from.stats()?.resent_packets]);
        let before = totals()?;
        stream(from, to)?;
        check::equal("what arrived", to.sh(DIGEST)?, from.sh(DIGEST)?)?;
        // The stream has over 1000 packets.
        let after = totals()?;
        let (lost, resent) = (after[0] - before[0], after[1] - before[1]);
        ensure!(
            lost >= 10 && resent >= 10,
            "{lost} packets were lost, and {resent} sent again"
        );
    }
    subject.fault("clear")?;
    guest::wait_for_traffic(bed)
}
