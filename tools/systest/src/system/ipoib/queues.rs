// SPDX-License-Identifier: MIT OR Apache-2.0

//! What keeps a bulk transfer from delaying other packets.

use anyhow::{Result, ensure};
use ironband_harness::{Node, wait_for};

use crate::{
    check,
    system::{Bed, connected, guest, traffic},
};

const LIMITS: &str = "/sys/class/net/ib0/queues/tx-0/byte_queue_limits";
const TIMEOUTS: &str = "/sys/class/net/ib0/queues/tx-0/tx_timeout";

fn in_flight(node: Node) -> Result<u64> {
    node.read_number(&format!("{LIMITS}/inflight"))
}

/// Bursts get their interrupts held back, and the pings that follow them do not.
pub fn adaptive_moderation(Bed { subject, peer, .. }: Bed) -> Result<()> {
    let is_adaptive = |state: &str| {
        check::contains(
            &subject.sh("exec ethtool -c ib0")?,
            &format!("Adaptive RX: {state} "),
        )
    };
    let delayed_in = |workload, count| {
        let before = subject.stats()?.delayed_events;
        guest::load(peer, subject, workload, count)?;
        anyhow::Ok(subject.stats()?.delayed_events - before)
    };
    is_adaptive("on")?;
    wait_for("a delay", || {
        ensure!(delayed_in("burst", 16384)? > 0, "there was none");
        Ok(())
    })?;
    wait_for("the end of the delays", || {
        check::equal("the delayed events", delayed_in("echo", 64)?, 0)
    })?;

    subject.sh("ethtool -C ib0 rx-usecs 10")?;
    is_adaptive("off")?;
    subject.sh("ethtool -C ib0 rx-usecs 0")?;
    check::equal("the delayed events", delayed_in("burst", 16384)?, 0)?;
    subject.sh("ethtool -C ib0 adaptive-rx on")?;
    is_adaptive("on")
}

fn send_datagrams(from: Node, to: Node, count: u64, len: u64) -> Result<()> {
    from.sh(&format!(
        "head -c {} /dev/zero >/tmp/burst; exec socat -b{len} -u /tmp/burst UDP4-SENDTO:{}:9",
        count * len,
        to.ipv4()
    ))
    .map(drop)
}

/// What the card has is counted, and comes off again. However low the limit is, traffic passes.
pub fn byte_limit(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let least = subject.read(&format!("{LIMITS}/limit_min"))?;
    let limit = |min: &str, max: &str| {
        subject.sh(&format!(
            "cd {LIMITS}; echo {min} >limit_min; echo {max} >limit_max"
        ))
    };
    let is_empty = || {
        wait_for("the last completion", || {
            check::equal("the bytes", in_flight(subject)?, 0)
        })
    };
    for mode in ["connected", "datagram"] {
        connected::set_modes(bed, mode)?;
        subject.fault("stall-sends")?;
        send_datagrams(subject, peer, 20, 1000)?;
        let bytes = in_flight(subject)?;
        ensure!(
            (21_000..24_000).contains(&bytes),
            "{bytes} bytes are counted"
        );
        subject.fault("clear")?;
        is_empty()?;

        limit("0", "0")?;
        traffic::send_all_kinds(subject, [&peer.ipv4(), &peer.ipv6()])?;
        is_empty()?;
        limit(&least, "max")?;
        // The limit returns to its range at the next completion.
        guest::ping(subject, &peer.ipv4(), "-s 1000")?;
        is_empty()?;
    }
    Ok(())
}

/// The sends of a connection that is stuck must not close the queue to datagrams.
pub fn stuck_connection(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    connected::set_modes(bed, "connected")?;
    subject.sh(&format!(
        "cd {LIMITS}; echo $(cat limit_min) | tee limit >limit_max"
    ))?;
    let timeouts = subject.read(TIMEOUTS)?;
    subject.fault("stall-sends")?;
    let before = guest::statistic(subject, "tx_packets")?;
    send_datagrams(subject, peer, 12, 60000)?;
    wait_for("the packets behind the limit", || {
        let sent = guest::statistic(subject, "tx_packets")? - before;
        ensure!(sent >= 12, "{sent} have been posted");
        Ok(())
    })?;
    // The watchdog would let them through too, with a reset.
    check::equal("the timeouts", subject.read(TIMEOUTS)?, timeouts)?;
    subject.fault("clear")?;
    subject.sh(&format!("echo max >{LIMITS}/limit_max"))?;
    connected::set_modes(bed, "datagram")
}
