// SPDX-License-Identifier: MIT OR Apache-2.0

//! A datagram that finds no receive buffer is lost, so the card must have them.

use anyhow::{Result, ensure};
use ironband_harness::{Node, wait_for};

use crate::system::{Bed, guest};

const AN_HOUR_NS: u64 = 3_600_000_000_000;

/// After its next packet, the interface is left unpolled for `nanoseconds`.
fn defer_polls(node: Node, nanoseconds: u64) -> Result<()> {
    node.sh(&format!(
        "cd /sys/class/net/ib0; echo {nanoseconds} >gro_flush_timeout
        echo {} >napi_defer_hard_irqs",
        nanoseconds.min(1)
    ))
    .map(drop)
}

/// Wherever in a batch the driver stops, the card takes a whole queue's worth without it.
pub fn stay_with_card(bed @ Bed { subject, peer, .. }: Bed) -> Result<()> {
    let depth = subject.read_number("/sys/module/ib_ipoib/parameters/recv_queue_size")?;
    let address = subject.ipv4();
    for earlier in [7, 14] {
        peer.sh(&format!("exec ping -q -c{earlier} -A -w60 {address}"))?;
        defer_polls(subject, AN_HOUR_NS)?;
        // Some other packet may have been the last to be answered.
        peer.attempt(&format!("exec ping -c1 -W2 {address}"))?;

        let before = subject.stats()?;
        peer.sh(&format!(
            "head -c {} /dev/zero >/tmp/burst
            exec socat -b64 -u /tmp/burst UDP4-SENDTO:{address}:9",
            2 * depth * 64
        ))?;
        let taken = wait_for("the buffers to run out", || {
            let after = subject.stats()?;
            ensure!(
                after.starved_packets > before.starved_packets,
                "some are left"
            );
            Ok(after.rx_packets - before.rx_packets)
        })?;
        ensure!(taken >= depth, "the card had {taken} buffers of {depth}");

        defer_polls(subject, 0)?;
        subject.sh("ip link set ib0 down")?;
        guest::configure(subject)?;
        guest::wait_for_traffic(bed)?;
    }
    Ok(())
}
