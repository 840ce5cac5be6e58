// SPDX-License-Identifier: GPL-2.0

//! The commands that change a QP's state, and their mailbox.

use super::context::{state_bits, Context};
use crate::{
    command::{Commands, Request},
    commands, flag,
    layout::{Encode, Layout},
};
use ib_core::verbs::{QpChange, QpState, RemoteAccess};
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
    struct ResetToInit { to: Move } = (0x019, "RST2INIT_QP") -> (), |this| this.to.request();
    struct InitToInit { to: Move } = (0x02d, "INIT2INIT_QP") -> (), |this| this.to.request();
    struct InitToReceive { to: Move } = (0x01a, "INIT2RTR_QP") -> (), |this| this.to.request();
    struct ReceiveToSend { to: Move } = (0x01b, "RTR2RTS_QP") -> (), |this| this.to.request();
    struct SendToSend { to: Move } = (0x01c, "RTS2RTS_QP") -> (), |this| this.to.request();
    struct Drain { to: Move } = (0x01f, "RTS2SQD_QP") -> (), |this| this.to.request();
    struct StayDrained { to: Move } = (0x038, "SQD2SQD_QP") -> (), |this| this.to.request();
    struct Resume { to: Move } = (0x020, "SQD2RTS_QP") -> (), |this| this.to.request();
    struct Recover { to: Move } = (0x01d, "SQERR2RTS_QP") -> (), |this| this.to.request();
    struct Fail { to: Move } = (0x01e, "2ERR_QP") -> (), |this| this.to.request();
}

/// The attributes that share a field with others, and so are needed again when those change.
#[derive(Clone, Copy)]
pub struct Standing {
    /// The QP's port.
    pub port: PortNum,
    /// The service level of its path.
    pub sl: ServiceLevel,
    access: RemoteAccess,
    max_peer_reads: u8,
}

impl Standing {
    /// Those of a QP that has not been given any.
    pub fn new(port: PortNum) -> Self {
        Self {
            port,
            sl: ServiceLevel::default(),
            access: RemoteAccess::default(),
            max_peer_reads: 0,
        }
    }

    /// What they are after `change`.
    pub fn after(self, change: &QpChange) -> Self {
        // A migration may have taken the QP to another port.
        let port = change.port.or(change.path.map(|path| path.port));
        Self {
            port: port.unwrap_or(self.port),
            sl: change.path.map_or(self.sl, |path| path.sl),
            access: change.access.unwrap_or(self.access),
            max_peer_reads: change.max_peer_reads.unwrap_or(self.max_peer_reads),
        }
    }

    /// A count is given as a power of two, so a peer that may have no reads must lack the right.
    fn rights(&self) -> u32 {
        let may_fetch = self.max_peer_reads > 0;
        flag(self.access.write, PEER_MAY_WRITE)
            | flag(self.access.read && may_fetch, PEER_MAY_READ)
            | flag(self.access.atomic && may_fetch, PEER_MAY_USE_ATOMICS)
    }
}

/// The mailbox of a transition, which takes the fields that it needs and the marked options.
pub struct Move {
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

impl Move {
    /// The common part of `change`, for a QP that has `fixed` and will have `standing`.
    pub fn new(fixed: &Context, standing: &Standing, change: &QpChange) -> Self {
        let changes_rights = change.access.is_some() || change.max_peer_reads.is_some();
        let state = state_bits(change.state, change.migration.unwrap_or_default());
        let common = Context {
            state_and_transport: fixed.state_and_transport | state,
            mtu_and_log_message: fixed.mtu_and_log_message
                | change.mtu.map_or(0, |mtu| mtu.code() << 5),
            remote_qpn: change.remote_qpn.unwrap_or_default().get(),
            send_flags: fixed.send_flags
                | reads_field(change.max_reads)
                | (u32::from(change.retries.unwrap_or_default().get()) << 16),
            send_psn: change.send_psn.unwrap_or_default().get(),
            recv_flags: fixed.recv_flags
                | reads_field(change.max_peer_reads)
                | flag(changes_rights, standing.rights()),
            timer_and_recv_psn: (u32::from(change.rnr_timer.unwrap_or_default().get()) << 24)
                | change.recv_psn.unwrap_or_default().get(),
            qkey: change.qkey.unwrap_or_default().0,
            ..*fixed
        };
        Self {
            options: flag(change.alternate.is_some(), CHANGE_ALTERNATE_PATH)
                | flag(changes_rights, CHANGE_RIGHTS)
                | flag(change.pkey_index.is_some(), CHANGE_PKEY_INDEX)
                | flag(change.qkey.is_some(), CHANGE_QKEY)
                | flag(change.rnr_timer.is_some(), CHANGE_RNR_TIMER)
                | flag(change.path.is_some(), CHANGE_PATH)
                | flag(change.max_reads.is_some(), CHANGE_READS)
                | flag(change.max_peer_reads.is_some(), CHANGE_PEER_READS)
                | flag(change.migration.is_some(), CHANGE_MIGRATION)
                | flag(change.retries.is_some(), CHANGE_RETRIES)
                | flag(change.ack_timeout.is_some(), CHANGE_ACK_TIMEOUT),
            common,
            own: [0; Context::LEN],
            announces_drain: change.announce_drain == Some(true),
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

    /// Makes any move but a reset.
    pub(super) fn execute(self, commands: &Commands, from: QpState, state: QpState) -> Result {
        use QpState::*;

        let to = self;
        match (from, state) {
            (Reset, Init) => commands.execute(&ResetToInit { to }),
            (Init, Init) => commands.execute(&InitToInit { to }),
            (Init, ReadyToReceive) => commands.execute(&InitToReceive { to }),
            (ReadyToReceive, ReadyToSend) => commands.execute(&ReceiveToSend { to }),
            (ReadyToSend, ReadyToSend) => commands.execute(&SendToSend { to }),
            (ReadyToSend, SendQueueDrained) => commands.execute(&Drain { to }),
            (SendQueueDrained, SendQueueDrained) => commands.execute(&StayDrained { to }),
            (SendQueueDrained, ReadyToSend) => commands.execute(&Resume { to }),
            (SendQueueError, ReadyToSend) => commands.execute(&Recover { to }),
            (_, Error) => commands.execute(&Fail { to }),
            _ => Err(EINVAL),
        }
    }
}

impl Encode for Move {
    fn encode(&self, bytes: &mut [u8]) {
        self.options.encode(bytes);
        self.own.encode_at(bytes, CONTEXT_OFFSET);
        self.common.encode_at(bytes, CONTEXT_OFFSET);
    }
}
