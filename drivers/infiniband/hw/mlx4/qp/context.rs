// SPDX-License-Identifier: GPL-2.0

//! A QP's context, and the commands that change its state.

use super::geometry::Geometry;
use crate::{
    caps::{Caps, Feature},
    context::{flag, pages_word},
    hca::KERNEL_UAR,
};
use ib_core::{
    driver::QpSpec,
    verbs::{QpChange, QpKind, QpState},
};
use ib_mellanox::{
    command::{Commands, Request},
    commands, layout,
    layout::Layout,
    mtt::Translation,
    ring::Shape,
};
use ib_wire::{Mtu, PortNum, Psn, Qpn};
use kernel::prelude::*;

const CHANGE_PKEY_INDEX: u32 = 1 << 4;
const CHANGE_QKEY: u32 = 1 << 5;
const CHANGE_COUNTER: u32 = 1 << 20;

const TRANSPORT_DATAGRAM: u32 = 3 << 16;
const TRANSPORT_RAW: u32 = 7 << 16;
const PATH_MIGRATED: u32 = 3 << 11;

const ACK_FREQUENCY: u32 = 8 << 28;
const FAST_REGISTRATION: u32 = 1 << 11;
const RESERVED_KEY: u8 = 1 << 4;

const QP0_SCHEDULE: u8 = 0x3f;
const DEFAULT_SCHEDULE: u8 = 0x83;

const LOG_SPECIAL_MESSAGE: u8 = 11;
const LOG_DATAGRAM_MESSAGE: u8 = 13;

layout! {
    /// Each transition takes the fields that it needs, and those of its options that are marked.
    #[derive(Clone, Copy)]
    struct QpContext[0xf8] {
        0x00 => state_and_transport: u32,
        0x04 => pd: u32,
        0x08 => mtu_and_log_message: u8,
        0x09 => recv_shape: u8,
        0x0a => send_shape: u8,
        0x0b => key_flags: u8,
        0x0c => uar: u32,
        0x10 => number: u32,
        0x1b => pkey_index: u8,
        0x1c => counter: u8,
        0x38 => port_and_schedule: u8,
        0x70 => send_flags: u32,
        0x78 => send_psn: u32,
        0x7c => send_cq: u32,
        0x9c => recv_cq: u32,
        0xa0 => record: u64,
        0xa8 => qkey: u32,
        0xc8 => pages: u64,
    }

    struct Move[0x100] {
        0x00 => options: u32,
        0x08 => context: QpContext,
    }
}

impl Move {
    fn request(&self) -> Request<'_> {
        Request::mailbox(self).on(self.context.number)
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
    pub(super) struct Reset { number: Qpn } = (0x021, "2RST_QP") -> (),
        |this| Request::NONE.on(this.number.get()).variant(2);
}

/// What stays the same for all of a QP's life.
pub(super) struct Fixed {
    pub(super) number: Qpn,
    pub(super) kind: QpKind,
    /// The fields that every transition has.
    common: QpContext,
    record: u64,
    pages: u64,
}

fn shape_byte(shape: Shape) -> u8 {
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

impl Fixed {
    pub(super) fn new(
        caps: &Caps,
        spec: &QpSpec,
        number: Qpn,
        geometry: &Geometry,
        translation: &Translation,
        record: u64,
    ) -> Self {
        let segmented = caps.log_segmented_send();
        let segmented = segmented.filter(|_| spec.options.segmentation_offload);
        let (transport, log_message) = match spec.kind {
            QpKind::Datagram => (
                TRANSPORT_DATAGRAM,
                segmented.unwrap_or(LOG_DATAGRAM_MESSAGE),
            ),
            _ => (TRANSPORT_RAW, LOG_SPECIAL_MESSAGE),
        };
        let common = QpContext {
            state_and_transport: transport | PATH_MIGRATED,
            pd: spec.pd,
            mtu_and_log_message: (Mtu::Bytes4096.code() << 5) | log_message,
            recv_shape: shape_byte(geometry.recv),
            send_shape: shape_byte(geometry.send),
            uar: KERNEL_UAR,
            number: number.get(),
            send_flags: ACK_FREQUENCY | FAST_REGISTRATION,
            send_cq: spec.send_cq,
            recv_cq: spec.recv_cq,
            ..QpContext::ZERO
        };
        Self {
            number,
            kind: spec.kind,
            common,
            record,
            pages: pages_word(translation),
        }
    }

    /// Makes any move but a reset.
    pub(super) fn transition(
        &self,
        commands: &Commands,
        caps: &Caps,
        port: PortNum,
        from: QpState,
        change: &QpChange,
    ) -> Result {
        use QpState::{Error, Init, ReadyToReceive, ReadyToSend, SendQueueError};

        let mut to = Move {
            options: flag(change.pkey_index.is_some(), CHANGE_PKEY_INDEX)
                | flag(change.qkey.is_some(), CHANGE_QKEY),
            context: QpContext {
                pkey_index: change.pkey_index.unwrap_or(0).try_into()?,
                qkey: change.qkey.unwrap_or_default().0,
                send_psn: change.send_psn.map_or(0, Psn::get),
                ..self.common
            },
        };
        to.context.state_and_transport |= state_code(change.state) << 28;

        match (from, change.state) {
            (QpState::Reset, Init) => {
                to.context.key_flags = RESERVED_KEY;
                (to.context.record, to.context.pages) = (self.record, self.pages);
                commands.execute(&ResetToInit { to })
            }
            (Init, Init) => commands.execute(&InitToInit { to }),
            (Init, ReadyToReceive) => {
                self.choose_port(&mut to, caps, port);
                commands.execute(&InitToReceive { to })
            }
            (ReadyToReceive, ReadyToSend) => commands.execute(&ReceiveToSend { to }),
            (ReadyToSend, ReadyToSend) => commands.execute(&SendToSend { to }),
            (SendQueueError, ReadyToSend) => commands.execute(&Recover { to }),
            (_, Error) => commands.execute(&Fail { to }),
            _ => Err(EINVAL),
        }
    }

    fn choose_port(&self, to: &mut Move, caps: &Caps, port: PortNum) {
        let index = port.index() as u8;
        to.context.port_and_schedule = (index << 6)
            | match self.kind {
                QpKind::SubnetManagement(_) => QP0_SCHEDULE,
                _ => DEFAULT_SCHEDULE,
            };
        // Each port has a flow counter. The last one counts what nobody wants to know.
        to.context.counter = u8::MAX;
        if caps.has(Feature::FlowCounters) {
            to.context.counter = index.min(caps.counters.wrapping_sub(1) as u8);
            to.options |= CHANGE_COUNTER;
        }
    }
}
