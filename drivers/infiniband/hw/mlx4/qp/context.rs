// SPDX-License-Identifier: GPL-2.0

//! ConnectX's part of a QP's context.

use super::geometry::Geometry;
use crate::{
    caps::{Caps, Feature},
    hca::KERNEL_UAR,
};
use ib_core::{
    driver::QpSpec,
    verbs::{QpChange, QpKind, QpState},
};
use ib_mellanox::{
    layout,
    layout::Layout,
    qp::{shape_byte, Context, Move},
};
use ib_wire::{Mtu, PortNum, Qpn};
use kernel::prelude::*;

const CHANGE_COUNTER: u32 = 1 << 20;

const ACK_FREQUENCY: u32 = 8 << 28;
const FAST_REGISTRATION: u32 = 1 << 11;
const RESERVED_KEY: u8 = 1 << 4;

const QP0_SCHEDULE: u8 = 0x3f;
const DEFAULT_SCHEDULE: u8 = 0x83;

const LOG_SPECIAL_MESSAGE: u8 = 11;
const LOG_DATAGRAM_MESSAGE: u8 = 13;

layout! {
    struct Own[0xf8] {
        0x04 => pd: u32,
        0x0b => key_flags: u8,
        0x1b => pkey_index: u8,
        0x1c => counter: u8,
        0x38 => port_and_schedule: u8,
        0xa0 => record: u64,
        0xc8 => pages: u64,
    }
}

/// The fields that InfiniHost has too.
pub(super) fn common(caps: &Caps, spec: &QpSpec, number: Qpn, geometry: &Geometry) -> Context {
    let segmented = caps.log_segmented_send();
    let segmented = segmented.filter(|_| spec.options.segmentation_offload);
    let log_message = match spec.kind {
        QpKind::Datagram => segmented.unwrap_or(LOG_DATAGRAM_MESSAGE),
        _ => LOG_SPECIAL_MESSAGE,
    };
    Context {
        mtu_and_log_message: (Mtu::Bytes4096.code() << 5) | log_message,
        recv_shape: shape_byte(geometry.recv),
        send_shape: shape_byte(geometry.send),
        uar: KERNEL_UAR,
        send_flags: ACK_FREQUENCY | FAST_REGISTRATION,
        ..Context::new(spec, number)
    }
}

/// What stays the same for all of a QP's life.
pub(super) struct Fixed {
    pub(super) kind: QpKind,
    pub(super) pd: u32,
    pub(super) record: u64,
    pub(super) pages: u64,
}

impl Fixed {
    /// Adds the other fields that a move needs.
    pub(super) fn complete(
        &self,
        to: &mut Move,
        caps: &Caps,
        port: PortNum,
        from: QpState,
        change: &QpChange,
    ) -> Result {
        let mut own = Own {
            pd: self.pd,
            pkey_index: change.pkey_index.unwrap_or(0).try_into()?,
            ..Own::ZERO
        };
        match (from, change.state) {
            (QpState::Reset, QpState::Init) => {
                (own.key_flags, own.record, own.pages) = (RESERVED_KEY, self.record, self.pages);
            }
            (QpState::Init, QpState::ReadyToReceive) => {
                to.options |= self.choose_port(&mut own, caps, port);
            }
            _ => {}
        }
        to.add(&own);
        Ok(())
    }

    /// Returns the options that it has used.
    fn choose_port(&self, own: &mut Own, caps: &Caps, port: PortNum) -> u32 {
        let index = port.index() as u8;
        own.port_and_schedule = (index << 6)
            | match self.kind {
                QpKind::SubnetManagement(_) => QP0_SCHEDULE,
                _ => DEFAULT_SCHEDULE,
            };
        // Each port has a flow counter. The last one counts what nobody wants to know.
        own.counter = u8::MAX;
        if !caps.has(Feature::FlowCounters) {
            return 0;
        }
        own.counter = index.min(caps.own.counters.wrapping_sub(1) as u8);
        CHANGE_COUNTER
    }
}
