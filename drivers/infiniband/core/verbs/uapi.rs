// SPDX-License-Identifier: GPL-2.0

//! The numbers by which programs know the types, states and rights of QPs.

use crate::verbs::{MigState, QpState, QpType, RemoteAccess};
use rdma_uapi::user_verbs::{access, qp_type};

impl QpType {
    /// The number that programs use.
    pub fn code(self) -> u8 {
        match self {
            Self::Smi(_) => qp_type::SMI,
            Self::Gsi(_) => qp_type::GSI,
            Self::Rc => qp_type::RC,
            Self::Uc => qp_type::UC,
            Self::Ud => qp_type::UD,
            Self::XrcIni => qp_type::XRC_INITIATOR,
            Self::XrcTgt => qp_type::XRC_TARGET,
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

    /// The flags for these rights.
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

            /// The number that programs use.
            pub fn code(self) -> u8 {
                Self::BY_CODE.iter().take_while(|&&other| other != self).count() as u8
            }
        }
    };
}

numbered_in_order!(MigState: Migrated, Rearm, Armed);
numbered_in_order!(
    QpState: Reset, Init, Rtr, Rts, Sqd, Sqe, Error
);
