// SPDX-License-Identifier: GPL-2.0

//! Where the families of cards differ in what this crate does for them.

/// A family of cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Tavor, Arbel and Sinai, which `mthca` drives.
    InfiniHost,
    /// What `mlx4` drives.
    ConnectX,
}

impl Family {
    /// Whether each command flips a bit that the card echoes.
    pub(crate) fn toggles_commands(self) -> bool {
        self == Self::ConnectX
    }

    /// Whether a reset must wait for a semaphore that flash tools hold.
    pub(crate) fn locks_reset(self) -> bool {
        self == Self::ConnectX
    }

    /// Whether the card needs a mailbox for the context of an EQ, CQ or SRQ that it gives back.
    pub(crate) fn returns_contexts(self) -> bool {
        self == Self::InfiniHost
    }

    /// Whether the firmware knows congestion control, and Mellanox's own subnet attributes.
    pub(crate) fn has_extended_agents(self) -> bool {
        self == Self::ConnectX
    }

    /// Whether the firmware looks for a datagram's source LID in the mailbox too.
    pub(crate) fn reads_source_from_mailbox(self) -> bool {
        self == Self::InfiniHost
    }

    /// Whether the firmware's figure for a port's speed is wrong without a link.
    pub(crate) fn misreports_idle_speed(self) -> bool {
        self == Self::ConnectX
    }

    /// The opcode modifier that resets a QP from any state, and returns nothing.
    pub(crate) fn qp_reset_op_modifier(self) -> u8 {
        match self {
            Self::InfiniHost => 3,
            Self::ConnectX => 2,
        }
    }

    /// The opcode modifier that resizes a CQ. On ConnectX the other one moderates it.
    pub(crate) fn cq_resize_op_modifier(self) -> u8 {
        (self == Self::InfiniHost).into()
    }
}
