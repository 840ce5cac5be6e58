// SPDX-License-Identifier: GPL-2.0

//! A QP's context, and the commands that change its state.

use crate::{
    command::{Commands, Request},
    commands, flag, layout,
    layout::{bytes_of, Encode, Layout},
    ring::Shape,
};
use ib_core::{
    driver::QpSpec,
    verbs::{QpChange, QpKind, QpState},
};
use ib_wire::{Psn, Qpn};
use kernel::prelude::*;

const CHANGE_PKEY_INDEX: u32 = 1 << 4;
const CHANGE_QKEY: u32 = 1 << 5;

const TRANSPORT_DATAGRAM: u32 = 3 << 16;
const TRANSPORT_RAW: u32 = 7 << 16;
const PATH_MIGRATED: u32 = 3 << 11;

layout! {
    /// The fields that both families have in the same place.
    #[derive(Clone, Copy)]
    pub struct Context[0xf8] {
        /// The state in the top four bits, the transport, and flags.
        0x00 => state_and_transport: u32,
        /// The MTU's code in the top three bits, and the longest message as a power of two.
        0x08 => mtu_and_log_message: u8,
        /// See [`shape_byte`].
        0x09 => recv_shape: u8,
        /// See [`shape_byte`].
        0x0a => send_shape: u8,
        /// The page from which its doorbells come.
        0x0c => uar: u32,
        /// Its number.
        0x10 => number: u32,
        /// The family's options for sending.
        0x70 => send_flags: u32,
        /// The sequence number of its next packet.
        0x78 => send_psn: u32,
        /// Where sends complete.
        0x7c => send_cq: u32,
        /// Where receives complete.
        0x9c => recv_cq: u32,
        /// The key that datagrams must carry.
        0xa8 => qkey: u32,
    }

    /// The mailbox of a transition, which takes the fields that it needs and the marked options.
    pub struct Move[0x100] {
        /// A bit for each optional field that is to change.
        0x00 => options: u32,
        /// The context.
        0x08 => context: [u8; 0xf8],
    }
}

commands! {
    struct ResetToInit { to: Move } = (0x019, "RST2INIT_QP") -> (), |this| this.to.request();
    struct InitToInit { to: Move } = (0x02d, "INIT2INIT_QP") -> (), |this| this.to.request();
    struct InitToReceive { to: Move } = (0x01a, "INIT2RTR_QP") -> (), |this| this.to.request();
    struct ReceiveToSend { to: Move } = (0x01b, "RTR2RTS_QP") -> (), |this| this.to.request();
    struct SendToSend { to: Move } = (0x01c, "RTS2RTS_QP") -> (), |this| this.to.request();
    struct Recover { to: Move } = (0x01d, "SQERR2RTS_QP") -> (), |this| this.to.request();
    struct Fail { to: Move } = (0x01e, "2ERR_QP") -> (), |this| this.to.request();
}

/// How a context gives the number of a queue's entries and their stride.
pub fn shape_byte(shape: Shape) -> u8 {
    ((shape.entries.trailing_zeros() << 3) | (shape.stride / 16).trailing_zeros()) as u8
}

fn state_code(state: QpState) -> u32 {
    match state {
        QpState::Reset => 0,
        QpState::Init => 1,
        QpState::ReadyToReceive => 2,
        QpState::ReadyToSend => 3,
        QpState::SendQueueError => 4,
        QpState::Error => 6,
    }
}

impl Context {
    /// What follows from `spec` alone. The rest is zero.
    pub fn new(spec: &QpSpec, number: Qpn) -> Self {
        let transport = match spec.kind {
            QpKind::Datagram => TRANSPORT_DATAGRAM,
            _ => TRANSPORT_RAW,
        };
        Self {
            state_and_transport: transport | PATH_MIGRATED,
            number: number.get(),
            send_cq: spec.send_cq,
            recv_cq: spec.recv_cq,
            ..Self::ZERO
        }
    }
}

impl Move {
    pub(super) fn new(fixed: &Context, change: &QpChange) -> Self {
        let context = Context {
            state_and_transport: fixed.state_and_transport | (state_code(change.state) << 28),
            qkey: change.qkey.unwrap_or_default().0,
            send_psn: change.send_psn.map_or(0, Psn::get),
            ..*fixed
        };
        Self {
            options: flag(change.pkey_index.is_some(), CHANGE_PKEY_INDEX)
                | flag(change.qkey.is_some(), CHANGE_QKEY),
            context: bytes_of(&context),
        }
    }

    /// Writes a family's own `fields` into the gaps of the [`Context`].
    pub fn add(&mut self, fields: &dyn Encode) {
        fields.encode(&mut self.context);
    }

    fn request(&self) -> Request<'_> {
        Request::mailbox(self).on(Context::decode(&self.context).number)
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
            (SendQueueError, ReadyToSend) => commands.execute(&Recover { to }),
            (_, Error) => commands.execute(&Fail { to }),
            _ => Err(EINVAL),
        }
    }
}
