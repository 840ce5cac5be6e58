// SPDX-License-Identifier: GPL-2.0

//! InfiniHost's part of a QP's context.

use super::QpPlacement;
use crate::mode::Basics;
use ib_core::{
    driver::QpSpec,
    verbs::{AhAttr, QpAttr, QpState, QpType},
};
use ib_mellanox::{
    flag, layout,
    layout::Layout,
    qp::{Context, Path, Transition},
};
use ib_wire::{Mtu, PortNum, Qpn};

const PATH: usize = 0x20;
const ALTERNATE_PATH: usize = 0x40;

const CHANGE_PORT: u32 = 1 << 11;
/// Of both paths.
const CHANGE_RNR_RETRIES: u32 = (1 << 13) | (1 << 15);
const CHANGE_SCHEDULE: u32 = 1 << 16;

/// The queues of the card's scheduler for reliable QPs.
pub(crate) const KERNEL_SCHEDULE: u8 = 1;
pub(crate) const USER_SCHEDULE: u8 = 2;

const RAISES_EVENTS: u32 = 1 << 8;
const LOG_MAX_DATAGRAM: u8 = 11;
const LOG_MAX_MESSAGE: u8 = 31;

/// The ACK frequency, the flight limit, and the right to write, which even a datagram QP is given.
const SEND_FLAGS: u32 = (10 << 28) | (9 << 24) | (1 << 14);
const MAY_READ_AND_USE_ATOMICS: u32 = (1 << 15) | (1 << 13);
/// In the flags for sending, or in those for receiving.
const SIGNAL_ALL: u32 = 1 << 3;

layout! {
    /// The start of the send queue and the records are for mem-free mode.
    #[derive(Clone, Copy)]
    pub(crate) struct Own[0xf8] {
        0x07 => tavor_schedule: u8,
        0x0b => memfree_schedule: u8,
        0x20 => port: u8,
        0x22 => pkey_index: u16,
        0x24 => rnr_retries: u8,
        0x40 => alternate_port: u8,
        0x42 => alternate_pkey_index: u16,
        0x44 => alternate_rnr_retries: u8,
        0x64 => pd: u32,
        0x6c => queue_key: u32,
        0x80 => send_start: u32,
        0x84 => send_record: u32,
        0x98 => rdma_entry: u32,
        0xa4 => recv_record: u32,
    }
}

/// What stays the same for all of a QP's life.
pub(crate) struct Fixed {
    qp_type: QpType,
    pub(crate) common: Context,
    pub(crate) own: Own,
}

impl Fixed {
    /// The context of a QP, as far as both modes have it alike.
    pub(super) fn new(basics: &Basics, spec: &QpSpec, number: Qpn, place: &QpPlacement) -> Self {
        let mut common = Context {
            mtu_and_log_message: if spec.init.qp_type.is_connected() {
                LOG_MAX_MESSAGE
            } else {
                (Mtu::Bytes2048.code() << 5) | LOG_MAX_DATAGRAM
            },
            uar: place.uar,
            send_flags: SEND_FLAGS | flag(spec.init.sq_sig_all, SIGNAL_ALL),
            ..Context::new(spec, number)
        };
        common.state_and_transport |= RAISES_EVENTS;
        common.recv_flags |= SIGNAL_ALL;
        let rdma = basics.profile.rdma;
        let own = Own {
            pd: spec.pd,
            queue_key: place.key,
            rdma_entry: (rdma.base + rdma.offset_of(number.get())) as u32,
            ..Own::ZERO
        };
        Self {
            qp_type: spec.init.qp_type,
            common,
            own,
        }
    }

    /// Adds the fields that a transition needs beside the common ones. `rate` gives a path's code.
    pub(super) fn complete(
        &self,
        to: &mut Transition,
        port: PortNum,
        attr: &QpAttr,
        rate: impl Fn(&AhAttr) -> u8,
    ) {
        let names_port = attr.port.is_some() || self.qp_type.special_port().is_some();
        let schedules = self.qp_type == QpType::Rc && attr.state == QpState::Rtr;
        let rnr_retries = attr.rnr_retry.unwrap_or_default().get() << 5;
        to.options |= flag(attr.port.is_some(), CHANGE_PORT)
            | flag(attr.rnr_retry.is_some(), CHANGE_RNR_RETRIES)
            | flag(schedules, CHANGE_SCHEDULE);
        to.common.send_flags |= flag(attr.max_rd_atomic > Some(0), MAY_READ_AND_USE_ATOMICS);

        let mut own = Own {
            tavor_schedule: flag(schedules, self.own.tavor_schedule),
            memfree_schedule: flag(schedules, self.own.memfree_schedule),
            port: flag(names_port, port.get()),
            pkey_index: attr.pkey_index.unwrap_or(0),
            rnr_retries,
            alternate_rnr_retries: rnr_retries,
            ..self.own
        };
        to.add(
            PATH,
            &Path::new(attr.ah_attr.as_ref(), attr.ack_timeout, &rate),
        );
        if let Some(alternate) = &attr.alt_path {
            let path = Path::new(Some(&alternate.ah_attr), Some(alternate.ack_timeout), &rate);
            to.add(ALTERNATE_PATH, &path);
            own.alternate_port = alternate.ah_attr.port.get();
            own.alternate_pkey_index = alternate.pkey_index;
        }
        to.add(0, &own);
    }
}
