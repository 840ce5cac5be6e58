// SPDX-License-Identifier: GPL-2.0

//! The commands that change a QP's state, and their mailbox.

use super::context::{state_bits, Context};
use crate::{
    command::{Commands, Request},
    commands, flag,
    layout::{Encode, Layout},
};
use ib_core::verbs::{QpAttr, QpState, RemoteAccess};
use ib_wire::{PortNum, ServiceLevel};
use kernel::prelude::*;

/// Where the context is in a mailbox.
pub(super) const CONTEXT_OFFSET: usize = 8;

const CHANGE_ALTERNATE_PATH: u32 = 1 << 0;
const CHANGE_RIGHTS: u32 = 7 << 1;
const CHANGE_PKEY_INDEX: u32 = 1 << 4;
const CHANGE_QKEY: u32 = 1 << 5;
const CHANGE_RNR_TIMER: u32 = 1 << 6;
const CHANGE_PATH: u32 = 1 << 7;
const CHANGE_READS: u32 = 1 << 8;
const CHANGE_PEER_READS: u32 = 1 << 9;
const CHANGE_MIGRATION: u32 = 1 << 10;
const CHANGE_RETRIES: u32 = 1 << 12;
const CHANGE_ACK_TIMEOUT: u32 = 1 << 14;

const PEER_MAY_READ: u32 = 1 << 15;
const PEER_MAY_WRITE: u32 = 1 << 14;
const PEER_MAY_USE_ATOMICS: u32 = 1 << 13;

/// Beside the QP's number: the end of draining raises an event.
const ANNOUNCE: u32 = 1 << 31;

commands! {
    struct Rst2Init { to: Transition } = (0x019, "RST2INIT_QP") -> (), |this| this.to.request();
    struct Init2Init { to: Transition } = (0x02d, "INIT2INIT_QP") -> (), |this| this.to.request();
    struct Init2Rtr { to: Transition } = (0x01a, "INIT2RTR_QP") -> (), |this| this.to.request();
    struct Rtr2Rts { to: Transition } = (0x01b, "RTR2RTS_QP") -> (), |this| this.to.request();
    struct Rts2Rts { to: Transition } = (0x01c, "RTS2RTS_QP") -> (), |this| this.to.request();
    struct Rts2Sqd { to: Transition } = (0x01f, "RTS2SQD_QP") -> (), |this| this.to.request();
    struct Sqd2Sqd { to: Transition } = (0x038, "SQD2SQD_QP") -> (), |this| this.to.request();
    struct Sqd2Rts { to: Transition } = (0x020, "SQD2RTS_QP") -> (), |this| this.to.request();
    struct Sqe2Rts { to: Transition } = (0x01d, "SQERR2RTS_QP") -> (), |this| this.to.request();
    struct ToError { to: Transition } = (0x01e, "2ERR_QP") -> (), |this| this.to.request();
}

/// The attributes that share a field with others, and so are needed again when those change.
#[derive(Clone, Copy)]
pub struct SavedAttr {
    /// The QP's port.
    pub port: PortNum,
    /// The service level of its path.
    pub sl: ServiceLevel,
    pkey_index: u16,
    access: RemoteAccess,
    max_dest_rd_atomic: u8,
}

impl SavedAttr {
    /// Those of a QP that has not been given any.
    pub fn new(port: PortNum) -> Self {
        Self {
            port,
            sl: ServiceLevel::default(),
            pkey_index: 0,
            access: RemoteAccess::default(),
            max_dest_rd_atomic: 0,
        }
    }

    /// What they are after `attr`.
    pub fn after(self, attr: &QpAttr) -> Self {
        // A migration may have taken the QP to another port.
        let port = attr.port.or(attr.ah_attr.map(|path| path.port));
        Self {
            port: port.unwrap_or(self.port),
            sl: attr.ah_attr.map_or(self.sl, |path| path.sl),
            pkey_index: attr.pkey_index.unwrap_or(self.pkey_index),
            access: attr.access.unwrap_or(self.access),
            max_dest_rd_atomic: attr.max_dest_rd_atomic.unwrap_or(self.max_dest_rd_atomic),
        }
    }

    /// Whether `other` has the same port and partition.
    pub(super) fn has_place_of(&self, other: &Self) -> bool {
        (self.port, self.pkey_index) == (other.port, other.pkey_index)
    }

    /// A count is given as a power of two, so a peer that may have no reads must lack the right.
    fn rights(&self) -> u32 {
        let may_fetch = self.max_dest_rd_atomic > 0;
        flag(self.access.write, PEER_MAY_WRITE)
            | flag(self.access.read && may_fetch, PEER_MAY_READ)
            | flag(self.access.atomic && may_fetch, PEER_MAY_USE_ATOMICS)
    }
}

/// The mailbox of a transition, which takes the fields that it needs and the marked options.
pub struct Transition {
    /// A bit for each optional field that is to change.
    pub options: u32,
    /// The fields that both families have.
    pub common: Context,
    own: [u8; Context::LEN],
    announces_drain: bool,
}

/// A limit on reads as either word of flags has it, rounded up.
fn reads_field(count: Option<u8>) -> u32 {
    u32::from(count.unwrap_or(0))
        .next_power_of_two()
        .trailing_zeros()
        << 21
}

impl Transition {
    /// The common part of `attr`, for a QP that has `fixed` and will have `saved`.
    pub fn new(fixed: &Context, saved: &SavedAttr, attr: &QpAttr) -> Self {
        let changes_rights = attr.access.is_some() || attr.max_dest_rd_atomic.is_some();
        let state = state_bits(attr.state, attr.path_mig_state.unwrap_or_default());
        let common = Context {
            state_and_transport: fixed.state_and_transport | state,
            mtu_and_log_message: fixed.mtu_and_log_message
                | attr.path_mtu.map_or(0, |mtu| mtu.code() << 5),
            remote_qpn: attr.dest_qpn.unwrap_or_default().get(),
            send_flags: fixed.send_flags
                | reads_field(attr.max_rd_atomic)
                | (u32::from(attr.retry_cnt.unwrap_or_default().get()) << 16),
            send_psn: attr.sq_psn.unwrap_or_default().get(),
            recv_flags: fixed.recv_flags
                | reads_field(attr.max_dest_rd_atomic)
                | flag(changes_rights, saved.rights()),
            timer_and_recv_psn: (u32::from(attr.min_rnr_timer.unwrap_or_default().get()) << 24)
                | attr.rq_psn.unwrap_or_default().get(),
            qkey: attr.qkey.unwrap_or_default().0,
            ..*fixed
        };
        Self {
            options: flag(attr.alt_path.is_some(), CHANGE_ALTERNATE_PATH)
                | flag(changes_rights, CHANGE_RIGHTS)
                | flag(attr.pkey_index.is_some(), CHANGE_PKEY_INDEX)
                | flag(attr.qkey.is_some(), CHANGE_QKEY)
                | flag(attr.min_rnr_timer.is_some(), CHANGE_RNR_TIMER)
                | flag(attr.ah_attr.is_some(), CHANGE_PATH)
                | flag(attr.max_rd_atomic.is_some(), CHANGE_READS)
                | flag(attr.max_dest_rd_atomic.is_some(), CHANGE_PEER_READS)
                | flag(attr.path_mig_state.is_some(), CHANGE_MIGRATION)
                | flag(attr.retry_cnt.is_some(), CHANGE_RETRIES)
                | flag(attr.ack_timeout.is_some(), CHANGE_ACK_TIMEOUT),
            common,
            own: [0; Context::LEN],
            announces_drain: attr.en_sqd_async_notify == Some(true),
        }
    }

    /// Writes a family's own `fields` into the gaps of the [`Context`], from `offset` on.
    pub fn add(&mut self, offset: usize, fields: &impl Layout) {
        fields.encode_at(&mut self.own, offset);
    }

    fn request(&self) -> Request<'_> {
        Request::mailbox(self)
            .in_modifier(self.common.number | flag(self.announces_drain, ANNOUNCE))
    }

    /// Makes any transition but a reset.
    pub(super) fn execute(self, commands: &Commands, from: QpState, state: QpState) -> Result {
        use QpState::*;

        let to = self;
        match (from, state) {
            (Reset, Init) => commands.execute(&Rst2Init { to }),
            (Init, Init) => commands.execute(&Init2Init { to }),
            (Init, Rtr) => commands.execute(&Init2Rtr { to }),
            (Rtr, Rts) => commands.execute(&Rtr2Rts { to }),
            (Rts, Rts) => commands.execute(&Rts2Rts { to }),
            (Rts, Sqd) => commands.execute(&Rts2Sqd { to }),
            (Sqd, Sqd) => commands.execute(&Sqd2Sqd { to }),
            (Sqd, Rts) => commands.execute(&Sqd2Rts { to }),
            (Sqe, Rts) => commands.execute(&Sqe2Rts { to }),
            (_, Error) => commands.execute(&ToError { to }),
            _ => Err(EINVAL),
        }
    }
}

impl Encode for Transition {
    fn encode(&self, bytes: &mut [u8]) {
        self.options.encode(bytes);
        self.own.encode_at(bytes, CONTEXT_OFFSET);
        self.common.encode_at(bytes, CONTEXT_OFFSET);
    }

    fn encoded_len(&self) -> usize {
        CONTEXT_OFFSET + Context::LEN
    }
}
