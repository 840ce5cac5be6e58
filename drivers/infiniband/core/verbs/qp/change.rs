// SPDX-License-Identifier: GPL-2.0

//! The attributes of a QP, which change as it moves between its states.

use super::QpState;
use crate::{
    device::Device,
    verbs::{AhAttr, RemoteAccess},
};
use ib_wire::{AckTimeout, Mtu, PortNum, Psn, Qkey, Qpn, Retries, RnrTimer};
use kernel::prelude::*;

/// The path that a connection moves to when its own fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AlternatePath {
    /// Its port and its other end.
    pub path: AhAttr,
    /// The entry of that port's P_Key table.
    pub pkey_index: u16,
    /// How long to wait for an ACK on it.
    pub ack_timeout: AckTimeout,
}

/// Whether a connection can move to its [`AlternatePath`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Migration {
    /// It cannot: it has none, or has moved already.
    #[default]
    Migrated,
    /// It can once its peer is ready too.
    Rearm,
    /// It can.
    Armed,
}

/// Declares [`QpChange`], and a bit for each of its attributes.
macro_rules! attributes {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $bit:ident,)*) => {
        /// A move to `state`, and the attributes that change with it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct QpChange {
            /// The new state.
            pub state: QpState,
            $($(#[$doc])* pub $field: Option<$type>,)*
        }

        pub(super) mod bits {
            #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
            enum Place { $($bit,)* }
            $(pub(in crate::verbs::qp) const $bit: u32 = 1 << Place::$bit as u32;)*
        }

        impl QpChange {
            /// A move that changes no attribute.
            pub const fn to(state: QpState) -> Self {
                Self { state, $($field: None,)* }
            }

            /// The bits of the attributes that it has.
            pub(super) fn given(&self) -> u32 {
                0 $(| self.$field.map_or(0, |_| bits::$bit))*
            }

            /// Takes on the state and the attributes of a later change.
            pub(in crate::verbs) fn apply(&mut self, later: &Self) {
                if self.migration == Some(Migration::Armed) {
                    self.follow_migration(later.migration.unwrap_or(Migration::Armed));
                }
                self.state = later.state;
                $(self.$field = later.$field.or(self.$field);)*
            }
        }
    };
}

attributes! {
    /// The port. QP0 and QP1 have theirs from the start.
    port: PortNum = PORT,
    /// The entry of the port's P_Key table.
    pkey_index: u16 = PKEY_INDEX,
    /// The key that datagrams must carry to be received.
    qkey: Qkey = QKEY,
    /// The sequence number of the first packet sent.
    send_psn: Psn = SEND_PSN,
    /// What the peer may do.
    access: RemoteAccess = ACCESS,
    /// The way to the peer, from the QP's port.
    path: AhAttr = PATH,
    /// The largest payload of a packet on that way.
    mtu: Mtu = MTU,
    /// The peer's QP.
    remote_qpn: Qpn = REMOTE_QPN,
    /// The sequence number of the peer's first packet.
    recv_psn: Psn = RECV_PSN,
    /// How many reads and atomic operations the peer may have under way.
    max_peer_reads: u8 = MAX_PEER_READS,
    /// How long the peer is to wait when it finds no receive.
    rnr_timer: RnrTimer = RNR_TIMER,
    /// How many reads and atomic operations the QP may have under way.
    max_reads: u8 = MAX_READS,
    /// How long it waits for an ACK.
    ack_timeout: AckTimeout = ACK_TIMEOUT,
    /// How often it sends again for want of one.
    retries: Retries = RETRIES,
    /// How often it sends again to a peer that has no receive.
    rnr_retries: Retries = RNR_RETRIES,
    /// Another way to the peer.
    alternate: AlternatePath = ALTERNATE,
    /// Whether it may move there.
    migration: Migration = MIGRATION,
    /// Whether the end of draining raises [`Drained`](crate::device::ObjectEvent::Drained).
    announce_drain: bool = ANNOUNCE_DRAIN,
}

impl QpChange {
    /// Whether the card may move the QP to its alternate path without being told.
    pub(in crate::verbs) fn may_migrate(&self) -> bool {
        matches!(self.migration, Some(Migration::Rearm | Migration::Armed))
    }

    /// Takes on the next migration state. Migrating makes the alternate path the primary one.
    pub(super) fn follow_migration(&mut self, next: Migration) {
        self.migration = Some(next);
        if let (Migration::Migrated, Some(alternate)) = (next, self.alternate) {
            self.port = Some(alternate.path.port);
            self.path = Some(alternate.path);
            self.pkey_index = Some(alternate.pkey_index);
            self.ack_timeout = Some(alternate.ack_timeout);
        }
    }

    /// Fails with `EINVAL` if `device` cannot do what this asks of a QP that is on `port` so far.
    pub(in crate::verbs) fn check_values(&self, device: &Device, port: Option<PortNum>) -> Result {
        let (attr, port) = (
            device.attr(),
            device.port(self.port.or(port).ok_or(EINVAL)?)?,
        );
        port.pkey(self.pkey_index.unwrap_or(0))?;
        if let Some(path) = &self.path {
            path.resolve(device)?;
        }
        if let Some(alternate) = &self.alternate {
            alternate.path.resolve(device)?;
            device
                .port(alternate.path.port)?
                .pkey(alternate.pkey_index)?;
        }
        if self.path.is_some_and(|path| path.port != port.number())
            || self
                .mtu
                .is_some_and(|mtu| mtu.code() > port.attr().max_mtu.code())
            || self.max_reads > Some(attr.max_reads)
            || self.max_peer_reads > Some(attr.max_peer_reads)
        {
            return Err(EINVAL);
        }
        Ok(())
    }
}
