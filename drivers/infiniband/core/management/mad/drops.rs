// SPDX-License-Identifier: GPL-2.0

//! Why a datagram that arrived was dropped, and how many were.

use kernel_ext::net::Counter;

/// Why a datagram that has arrived is dropped. Its sender may get a refusal all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropReason {
    /// The MAD breaks the rules of its format.
    Malformed,
    /// No agent takes the request, or the card has refused its key.
    Unclaimed,
    /// Nothing waits for the MAD: it is late, repeated or out of order, or was never asked for.
    Unexpected,
    /// There is no memory for it, or a limit has been reached.
    NoRoom,
}

impl DropReason {
    pub(crate) const ALL: [Self; 4] = [
        Self::Malformed,
        Self::Unclaimed,
        Self::Unexpected,
        Self::NoRoom,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::Unclaimed => "unclaimed",
            Self::Unexpected => "unexpected",
            Self::NoRoom => "no_room",
        }
    }

    /// Whether a healthy subnet has such drops too, so that they are not worth logging.
    pub(super) fn is_routine(self) -> bool {
        matches!(self, Self::Unclaimed | Self::Unexpected)
    }
}

/// A port's count of each [`DropReason`]. Only its worker counts, and anybody may read.
#[derive(Default)]
pub(crate) struct DropCounters([Counter; DropReason::ALL.len()]);

impl DropCounters {
    /// Counts one, and returns how many there have been.
    pub(super) fn count(&self, reason: DropReason) -> u64 {
        self.0[reason as usize].add(1);
        self.get(reason)
    }

    pub(crate) fn get(&self, reason: DropReason) -> u64 {
        self.0[reason as usize].get()
    }
}
