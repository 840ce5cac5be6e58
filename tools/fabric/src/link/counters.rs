// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a port counts.

use super::{Packet, is_multicast};

#[derive(Clone, Copy)]
pub enum Counter {
    LinkDowned,
    ReceiveErrors,
    RelayErrors,
    TransmitDiscards,
    Vl15Dropped,
    TransmitWords,
    ReceiveWords,
    TransmitPackets,
    ReceivePackets,
    UnicastTransmitted,
    UnicastReceived,
    MulticastTransmitted,
    MulticastReceived,
}

const COUNTERS: usize = Counter::MulticastReceived as usize + 1;

/// The basic and the extended counters see the same events, but are cleared apart.
#[derive(Default)]
pub struct Counters {
    pub basic: [u64; COUNTERS],
    pub extended: [u64; COUNTERS],
}

impl Counters {
    pub fn count(&mut self, counter: Counter) {
        self.add(counter, 1);
    }

    pub(super) fn transmitted(&mut self, packet: &Packet) {
        self.add(Counter::TransmitWords, packet.words());
        self.count(Counter::TransmitPackets);
        self.count(if is_multicast(packet.dlid()) {
            Counter::MulticastTransmitted
        } else {
            Counter::UnicastTransmitted
        });
    }

    pub(super) fn received(&mut self, packet: &Packet) {
        self.add(Counter::ReceiveWords, packet.words());
        self.count(Counter::ReceivePackets);
        self.count(if is_multicast(packet.dlid()) {
            Counter::MulticastReceived
        } else {
            Counter::UnicastReceived
        });
    }

    fn add(&mut self, counter: Counter, amount: u64) {
        self.basic[counter as usize] += amount;
        self.extended[counter as usize] += amount;
    }
}
