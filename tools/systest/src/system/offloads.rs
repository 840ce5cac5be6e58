// SPDX-License-Identifier: MIT OR Apache-2.0

//! The work that the card and GRO take off the network stack.

use anyhow::Result;
use ironband_harness::{Node, Stack};

use super::{Bed, Test, guest::net_counter, traffic};
use crate::check;

pub const TESTS: &[Test] = &[("offloads-on", offloads_on), ("offloads-off", offloads_off)];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Offloads {
    rx_checksum: bool,
    checksum: bool,
    segmentation: bool,
    merging: bool,
}

impl Offloads {
    fn of_card(node: Node) -> Self {
        Self {
            rx_checksum: node.card.has_checksums,
            checksum: node.card.has_checksums,
            segmentation: node.card.family.has_segmentation,
            merging: true,
        }
    }

    /// Ironband does for its sends what the card cannot.
    fn offered_by(node: Node) -> Self {
        let card = Self::of_card(node);
        Self {
            checksum: card.checksum || node.stack == Stack::Rust,
            segmentation: card.segmentation || node.stack == Stack::Rust,
            ..card
        }
    }

    /// Each feature as `ethtool -k` names it, and its state.
    fn features(self) -> [(&'static str, &'static str); 4] {
        [
            ("rx-checksumming", self.rx_checksum),
            ("tx-checksumming", self.checksum),
            ("tcp-segmentation-offload", self.segmentation),
            ("generic-receive-offload", self.merging),
        ]
        .map(|(name, is_on)| (name, if is_on { "on" } else { "off" }))
    }

    fn set(self, node: Node) -> Result<()> {
        let words = self
            .features()
            .map(|(name, state)| format!("{name} {state}"));
        node.sh(&format!("exec ethtool -K ib0 {}", words.join(" ")))
            .map(drop)
    }

    /// Checks that `ethtool` shows these on the subject, and that transfers use those of `card`.
    fn check(self, card: Self, bed: Bed) -> Result<()> {
        let shown = bed
            .subject
            .sh("exec ethtool -k ib0")?
            .replace(" [fixed]", "")
            .replace(" [requested on]", "");
        check::has_fields(&shown, &self.features())?;
        check::has_fields(&shown, &[("scatter-gather", "on")])?;
        let expected = [card.checksum, card.segmentation, card.merging];
        check::equal("the use of checksums, LSO and GRO", used(bed)?, expected)
    }
}

/// What a transfer in each direction used on the subject. The peer checks every checksum in
/// software meanwhile.
fn used(Bed { subject, peer, .. }: Bed) -> Result<[bool; 3]> {
    Offloads::default().set(peer)?;
    let start = subject.stats()?;
    traffic::transfer(subject, peer, 4_000_000)?;
    let sent = subject.stats()?;
    traffic::send_all_kinds(subject, [&peer.ipv4(), &peer.ipv6()])?;
    Offloads::offered_by(peer).set(peer)?;

    let handed_up_before = net_counter(subject, "IpInReceives")?;
    traffic::transfer(peer, subject, 4_000_000)?;
    let handed_up = net_counter(subject, "IpInReceives")? - handed_up_before;
    for node in [subject, peer] {
        for name in ["TcpInCsumErrors", "Udp6InCsumErrors"] {
            check::equal(name, net_counter(node, name)?, 0)?;
        }
    }
    Ok([
        sent.checksum_sends > start.checksum_sends,
        sent.lso_sends > start.lso_sends,
        handed_up < 4_000_000 / 2044,
    ])
}

fn offloads_on(bed: Bed) -> Result<()> {
    Offloads::offered_by(bed.subject).check(Offloads::of_card(bed.subject), bed)
}

fn offloads_off(bed: Bed) -> Result<()> {
    Offloads::default().set(bed.subject)?;
    Offloads::default().check(Offloads::default(), bed)?;
    Offloads::offered_by(bed.subject).set(bed.subject)
}
