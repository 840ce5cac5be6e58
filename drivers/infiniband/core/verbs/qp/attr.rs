// SPDX-License-Identifier: GPL-2.0

//! The attributes of a QP, which change as it moves between its states.

use super::QpState;
use crate::{
    device::Device,
    driver::QpProgress,
    verbs::{require, AhAttr, RemoteAccess},
};
use ib_wire::{AckTimeout, Mtu, PortNum, Psn, Qkey, Qpn, Retries, RnrTimer};
use kernel::prelude::*;

/// The path that a connection migrates to when its primary one fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AltPath {
    /// The path's port and its other end.
    pub ah_attr: AhAttr,
    /// The entry of that port's P_Key table.
    pub pkey_index: u16,
    /// How long to wait for an ACK on the path.
    pub ack_timeout: AckTimeout,
}

/// Whether a connection can migrate to its [`AltPath`].
#[doc(alias = "ib_mig_state")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MigState {
    /// It cannot: it has none, or has migrated already.
    #[default]
    Migrated,
    /// It can once its peer is ready too.
    Rearm,
    /// It can.
    Armed,
}

/// Declares [`QpAttr`], and a bit of the attribute mask for each of its fields.
macro_rules! attributes {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $bit:ident,)*) => {
        /// A transition to `state`, and the attributes that change with it.
        #[doc(alias = "ib_qp_attr")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct QpAttr {
            /// The new state.
            pub state: QpState,
            $($(#[$doc])* pub $field: Option<$type>,)*
        }

        pub(super) mod mask {
            #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
            enum Bit { $($bit,)* }
            $(pub(in crate::verbs::qp) const $bit: u32 = 1 << Bit::$bit as u32;)*
        }

        impl QpAttr {
            /// A transition that changes no attribute.
            pub const fn to(state: QpState) -> Self {
                Self { state, $($field: None,)* }
            }

            /// The bits of the attributes that are given.
            pub(super) fn mask(&self) -> u32 {
                0 $(| self.$field.map_or(0, |_| mask::$bit))*
            }

            /// Takes on the state and the attributes of a later transition.
            pub(super) fn apply(&mut self, later: &Self) {
                if self.path_mig_state == Some(MigState::Armed) {
                    self.follow_migration(later.path_mig_state.unwrap_or(MigState::Armed));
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
    sq_psn: Psn = SQ_PSN,
    /// What the peer may do.
    access: RemoteAccess = ACCESS,
    /// The primary path to the peer, from the QP's port.
    ah_attr: AhAttr = AV,
    /// The largest payload of a packet on that path.
    path_mtu: Mtu = PATH_MTU,
    /// The peer's QP.
    dest_qpn: Qpn = DEST_QPN,
    /// The sequence number of the peer's first packet.
    rq_psn: Psn = RQ_PSN,
    /// How many reads and atomic operations the peer may have under way: the responder resources.
    max_dest_rd_atomic: u8 = MAX_DEST_RD_ATOMIC,
    /// How long the peer is to wait when it finds no receive.
    min_rnr_timer: RnrTimer = MIN_RNR_TIMER,
    /// How many reads and atomic operations the QP may have under way: the initiator depth.
    max_rd_atomic: u8 = MAX_RD_ATOMIC,
    /// How long the QP waits for an ACK.
    ack_timeout: AckTimeout = ACK_TIMEOUT,
    /// How often it sends again for want of one.
    retry_cnt: Retries = RETRY_CNT,
    /// How often it sends again to a peer that has no receive.
    rnr_retry: Retries = RNR_RETRY,
    /// Another path to the peer.
    alt_path: AltPath = ALT_PATH,
    /// Whether the QP may migrate there.
    path_mig_state: MigState = PATH_MIG_STATE,
    /// Whether the end of draining raises [`SqDrained`](crate::device::ObjectEvent::SqDrained).
    en_sqd_async_notify: bool = EN_SQD_ASYNC_NOTIFY,
}

/// The answer to a query of a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpStatus {
    /// The state, and every attribute that the QP has been given since its reset. The sequence
    /// numbers are the next ones.
    pub attr: QpAttr,
    /// Whether the QP is in [`QpState::Sqd`], and has sends left to finish.
    pub sq_draining: bool,
}

impl QpAttr {
    /// Takes note of a failure or a migration that the card reports, and answers the query.
    pub(super) fn catch_up(&mut self, progress: Option<QpProgress>) -> QpStatus {
        let Some(progress) = progress else {
            return QpStatus {
                attr: *self,
                sq_draining: false,
            };
        };
        // Any other change would be a false report, and must not make a reset look done.
        if matches!(progress.state, QpState::Sqe | QpState::Error) {
            self.state = progress.state;
        }
        if self.may_migrate() {
            self.follow_migration(progress.path_mig_state);
        }
        QpStatus {
            attr: Self {
                sq_psn: self.sq_psn.and(Some(progress.sq_psn)),
                rq_psn: self.rq_psn.and(Some(progress.rq_psn)),
                ..*self
            },
            sq_draining: progress.sq_draining,
        }
    }

    /// Whether the card may move the QP to its alternate path without being told.
    pub(super) fn may_migrate(&self) -> bool {
        matches!(self.path_mig_state, Some(MigState::Rearm | MigState::Armed))
    }

    /// Takes on the next migration state. Migrating makes the alternate path the primary one.
    fn follow_migration(&mut self, next: MigState) {
        self.path_mig_state = Some(next);
        if let (MigState::Migrated, Some(alt)) = (next, self.alt_path) {
            self.port = Some(alt.ah_attr.port);
            self.ah_attr = Some(alt.ah_attr);
            self.pkey_index = Some(alt.pkey_index);
            self.ack_timeout = Some(alt.ack_timeout);
        }
    }

    /// Fails with `EINVAL` if `device` cannot do what this asks of a QP that is on `port` so far.
    pub(super) fn check_values(&self, device: &Device, port: Option<PortNum>) -> Result {
        let port = device.port(self.port.or(port).ok_or(EINVAL)?)?;
        let expect = |holds, otherwise| require(device, holds, EINVAL, otherwise);
        port.pkey(self.pkey_index.unwrap_or(0))?;
        if let Some(path) = &self.ah_attr {
            path.resolve(device)?;
            expect(
                path.port == port.number(),
                "the path leaves by another port",
            )?;
        }
        if let Some(alt) = &self.alt_path {
            alt.ah_attr.resolve(device)?;
            device.port(alt.ah_attr.port)?.pkey(alt.pkey_index)?;
        }
        let max_mtu = port.attr().max_mtu.code();
        expect(
            self.path_mtu.is_none_or(|mtu| mtu.code() <= max_mtu),
            "the MTU is too large",
        )?;
        let limits = device.attr();
        let reads_fit = self.max_rd_atomic <= Some(limits.max_qp_init_rd_atom)
            && self.max_dest_rd_atomic <= Some(limits.max_qp_rd_atom);
        expect(reads_fit, "too many reads and atomic operations at once")
    }
}
