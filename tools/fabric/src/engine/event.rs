// SPDX-License-Identifier: MIT OR Apache-2.0

//! Events, and their entries in an EQ.

use crate::fields::Fields;

pub enum Event {
    Completion {
        cqn: u32,
    },
    PathMigrated {
        qpn: u32,
    },
    /// The peer has migrated to a path that is not this QP's alternate one.
    MigrationFailed {
        qpn: u32,
    },
    /// A connected QP has had its first request, and cannot send yet.
    Established {
        qpn: u32,
    },
    SendQueueDrained {
        qpn: u32,
    },
    CqOverflow {
        cqn: u32,
    },
    QpFatal {
        qpn: u32,
    },
    Port {
        port: u8,
        active: bool,
    },
    Command {
        token: u16,
        status: u8,
        output: u64,
    },
    EqOverflow {
        eqn: u32,
    },
    InvalidRequest {
        qpn: u32,
    },
    AccessViolation {
        qpn: u32,
    },
    SrqFatal {
        srqn: u32,
    },
    LastWqe {
        qpn: u32,
    },
    SrqLimit {
        srqn: u32,
    },
    /// The subtype is the SMP attribute that changed.
    Management {
        port: u8,
        attribute: u16,
        details: [u8; 20],
    },
}

pub const COMMAND_EVENT: u8 = 0x0a;

impl Event {
    pub fn kind(&self) -> u8 {
        match self {
            Self::Completion { .. } => 0x00,
            Self::PathMigrated { .. } => 0x01,
            Self::Established { .. } => 0x02,
            Self::SendQueueDrained { .. } => 0x03,
            Self::CqOverflow { .. } => 0x04,
            Self::QpFatal { .. } => 0x05,
            Self::MigrationFailed { .. } => 0x07,
            Self::Port { .. } => 0x09,
            Self::Command { .. } => COMMAND_EVENT,
            Self::EqOverflow { .. } => 0x0f,
            Self::InvalidRequest { .. } => 0x10,
            Self::AccessViolation { .. } => 0x11,
            Self::SrqFatal { .. } => 0x12,
            Self::LastWqe { .. } => 0x13,
            Self::SrqLimit { .. } => 0x14,
            Self::Management { .. } => 0x1d,
        }
    }

    /// Writes the event's fields over `entry`, which holds junk.
    pub fn encode(&self, mut entry: [u8; 32]) -> [u8; 32] {
        entry[1] = self.kind();
        entry[3] = 0;
        entry[28] = 0; // the function that it is for
        match *self {
            Self::Completion { cqn: number }
            | Self::SendQueueDrained { qpn: number }
            | Self::QpFatal { qpn: number }
            | Self::PathMigrated { qpn: number }
            | Self::MigrationFailed { qpn: number }
            | Self::Established { qpn: number }
            | Self::InvalidRequest { qpn: number }
            | Self::AccessViolation { qpn: number }
            | Self::LastWqe { qpn: number }
            | Self::EqOverflow { eqn: number }
            | Self::SrqFatal { srqn: number }
            | Self::SrqLimit { srqn: number } => entry.put32(4, number),
            Self::CqOverflow { cqn } => {
                entry.put32(4, cqn);
                entry[15] = 1;
            }
            Self::Port { port, active } => {
                entry[3] = if active { 4 } else { 1 };
                entry.put32(12, u32::from(port) << 28);
            }
            Self::Command {
                token,
                status,
                output,
            } => {
                entry.put16(6, token);
                entry[15] = status;
                entry.put64(16, output);
            }
            Self::Management {
                port,
                attribute,
                details,
            } => {
                entry[3] = attribute as u8;
                entry[7] = port;
                entry.put(8, &details);
            }
        }
        entry
    }
}
