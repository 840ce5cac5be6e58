// SPDX-License-Identifier: GPL-2.0

//! A device's statistics.

// The kernel's atomics are calls of C helpers, and these are counted for each packet.
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A count that has one writer at a time and any number of readers, and needs no locked
/// instruction. Writers that race lose counts.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Counts `amount` more.
    #[inline]
    pub fn add(&self, amount: usize) {
        self.0
            .store(self.get().wrapping_add(amount as u64), Relaxed);
    }

    /// The count.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The figures that `ip -s link` shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    /// Packets passed up.
    pub rx_packets: u64,
    /// Their bytes.
    pub rx_bytes: u64,
    /// Bad packets received.
    pub rx_errors: u64,
    /// Good packets that could not be passed up.
    pub rx_dropped: u64,
    /// Multicast packets passed up.
    pub multicast: u64,
    /// Packets given to the device.
    pub tx_packets: u64,
    /// Their bytes.
    pub tx_bytes: u64,
    /// Packets that were bad, or that the device failed to send.
    pub tx_errors: u64,
    /// Packets that were not given to the device.
    pub tx_dropped: u64,
}
