// SPDX-License-Identifier: GPL-2.0

//! The numbers by which programs know the kinds, states and rights of QPs.

use crate::verbs::{Migration, QpKind, QpState, RemoteAccess};
use rdma_uapi::user_verbs::{access, qp_type};

impl QpKind {
    /// Its number.
    pub fn code(self) -> u8 {
        match self {
            Self::SubnetManagement(_) => qp_type::SMI,
            Self::GeneralServices(_) => qp_type::GSI,
            Self::Reliable => qp_type::RC,
            Self::Unreliable => qp_type::UC,
            Self::Datagram => qp_type::UD,
            Self::XrcInitiator => qp_type::XRC_INITIATOR,
            Self::XrcTarget => qp_type::XRC_TARGET,
        }
    }
}

impl RemoteAccess {
    /// The rights among `flags`.
    pub fn from_flags(flags: u32) -> Self {
        Self {
            read: flags & access::REMOTE_READ != 0,
            write: flags & access::REMOTE_WRITE != 0,
            atomic: flags & access::REMOTE_ATOMIC != 0,
        }
    }

    /// Its flags.
    pub fn flags(self) -> u32 {
        (u32::from(self.read) * access::REMOTE_READ)
            | (u32::from(self.write) * access::REMOTE_WRITE)
            | (u32::from(self.atomic) * access::REMOTE_ATOMIC)
    }
}

macro_rules! numbered_in_order {
    ($name:ident: $($variant:ident),*) => {
        impl $name {
            const BY_CODE: &[Self] = &[$(Self::$variant),*];

            /// The one that programs know by `code`.
            pub fn from_code(code: u8) -> Option<Self> {
                Self::BY_CODE.get(usize::from(code)).copied()
            }

            /// Its number.
            pub fn code(self) -> u8 {
                Self::BY_CODE.iter().take_while(|&&other| other != self).count() as u8
            }
        }
    };
}

numbered_in_order!(Migration: Migrated, Rearm, Armed);
numbered_in_order!(
    QpState: Reset, Init, ReadyToReceive, ReadyToSend, SendQueueDrained, SendQueueError, Error
);
