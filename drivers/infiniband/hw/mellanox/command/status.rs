// SPDX-License-Identifier: GPL-2.0

//! How a command can fail.

use kernel::{fmt, prelude::*};

/// The firmware's verdict on a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u8);

impl Status {
    /// Success.
    pub const OK: Self = Self(0);
    /// A window is bound to the region.
    pub const REGION_BOUND: Self = Self(0x21);
    /// The board has no memory of its own.
    pub const NO_ATTACHED_MEMORY: Self = Self(0x22);
    /// The management datagram is to be dropped.
    pub const BAD_PACKET: Self = Self(0x30);
    /// A CQ has more entries than its new ring would hold.
    pub const BAD_SIZE: Self = Self(0x40);

    fn meaning(self) -> (&'static str, Error) {
        match self.0 {
            0x01 => ("internal error", EIO),
            0x02 => ("unknown command", EPERM),
            0x03 => ("bad parameter", EINVAL),
            0x04 => ("wrong system state", ENXIO),
            0x05 => ("reserved or unallocated resource", EBADF),
            0x06 => ("resource busy", EBUSY),
            0x07 => ("error in the card's memory", ENOMEM),
            0x08 => ("beyond the card's limits", ENOMEM),
            0x09 => ("wrong resource state", EBADF),
            0x0a => ("index out of range", EBADF),
            0x0b => ("corrupt firmware image", EFAULT),
            0x0c => ("context memory error", ENFILE),
            0x10 => ("wrong QP state", EINVAL),
            0x20 => ("bad segment", EFAULT),
            0x21 => ("region has windows", EBUSY),
            0x22 => ("no attached memory", EAGAIN),
            0x30 => ("bad management packet", EINVAL),
            0x40 => ("bad size", ENOMEM),
            0x50 => ("not the primary function", EACCES),
            _ => ("unknown", EIO),
        }
    }
}

/// Why a command has no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The firmware said no.
    Refused(Status),
    /// The firmware said nothing.
    TimedOut,
    /// The card has failed, and so has been stopped.
    Stopped,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(status) => status.meaning().1,
            Failure::TimedOut | Failure::Stopped => EIO,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(status) => {
                write!(
                    f,
                    "firmware status {:#04x} ({})",
                    status.0,
                    status.meaning().0
                )
            }
            Self::TimedOut => f.write_str("no answer from the firmware"),
            Self::Stopped => f.write_str("the card has failed"),
        }
    }
}
