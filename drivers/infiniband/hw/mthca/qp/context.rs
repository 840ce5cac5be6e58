// SPDX-License-Identifier: GPL-2.0

//! InfiniHost's part of a QP's context.

use crate::mode::Basics;
use ib_core::{
    driver::QpSpec,
    verbs::{QpChange, QpKind},
};
use ib_mellanox::{
    flag, layout,
    layout::Layout,
    qp::{Context, Move},
};
use ib_wire::{Mtu, PortNum, Qpn};

const CHANGE_PORT: u32 = 1 << 11;

const RAISES_EVENTS: u32 = 1 << 8;
const LOG_MAX_MESSAGE: u8 = 11;

/// The ACK frequency, the flight limit, and the right to write, which even a datagram QP is given.
const SEND_FLAGS: u32 = (10 << 28) | (9 << 24) | (1 << 14);
const SIGNAL_ALL_RECEIVES: u32 = 1 << 3;

layout! {
    /// The start of the send queue and the records are for mem-free mode.
    #[derive(Clone, Copy)]
    pub(crate) struct Own[0xf8] {
        0x20 => port: u8,
        0x22 => pkey_index: u16,
        0x64 => pd: u32,
        0x6c => queue_key: u32,
        0x80 => send_start: u32,
        0x84 => send_record: u32,
        0x90 => recv_flags: u32,
        0x98 => rdma_entry: u32,
        0xa4 => recv_record: u32,
    }
}

/// What stays the same for all of a QP's life.
pub(crate) struct Fixed {
    kind: QpKind,
    pub(crate) common: Context,
    pub(crate) own: Own,
}

impl Fixed {
    /// The context of a QP whose queues lie in the region of `queue_key`.
    pub(super) fn new(basics: &Basics, spec: &QpSpec, number: Qpn, queue_key: u32) -> Self {
        let mut common = Context {
            mtu_and_log_message: (Mtu::Bytes2048.code() << 5) | LOG_MAX_MESSAGE,
            uar: basics.uar_number,
            send_flags: SEND_FLAGS,
            ..Context::new(spec, number)
        };
        common.state_and_transport |= RAISES_EVENTS;
        let rdma = basics.profile.rdma;
        let own = Own {
            pd: spec.pd,
            queue_key,
            recv_flags: SIGNAL_ALL_RECEIVES,
            rdma_entry: (rdma.base + rdma.offset_of(number.get())) as u32,
            ..Own::ZERO
        };
        let kind = spec.kind;
        Self { kind, common, own }
    }

    /// Adds the fields that a move needs beside the common ones.
    pub(super) fn complete(&self, to: &mut Move, port: PortNum, change: &QpChange) {
        let names_port = change.port.is_some() || self.kind != QpKind::Datagram;
        to.options |= flag(change.port.is_some(), CHANGE_PORT);
        to.add(&Own {
            port: flag(names_port, port.get()),
            pkey_index: change.pkey_index.unwrap_or(0),
            ..self.own
        });
    }
}
