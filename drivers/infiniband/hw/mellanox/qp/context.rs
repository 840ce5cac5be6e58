// SPDX-License-Identifier: GPL-2.0

//! The part of a QP's context that both families lay out alike.

use crate::{ah::Vector, flag, layout, layout::Layout, ring::Shape};
use ib_core::{
    driver::{QpProgress, QpSpec},
    verbs::{AhAttr, MigState, QpState, QpType},
};
use ib_wire::{AckTimeout, Psn, Qpn};

const HAS_SRQ: u32 = 1 << 24;
/// Among the options for receiving: the requests are an SRQ's.
const SHARES_RECEIVES: u32 = 1 << 4;

/// The states, by their codes.
const STATES: [QpState; 8] = [
    QpState::Reset,
    QpState::Init,
    QpState::Rtr,
    QpState::Rts,
    QpState::Sqe,
    QpState::Sqd,
    QpState::Error,
    QpState::Sqd,
];
const DRAINING: u32 = 7;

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
        /// Its peer's.
        0x14 => remote_qpn: u32,
        /// The limits on its reads and retries, and the family's options for sending.
        0x70 => send_flags: u32,
        /// The sequence number of its next packet.
        0x78 => send_psn: u32,
        /// Where sends complete.
        0x7c => send_cq: u32,
        /// What its peer may do, and the family's options for receiving.
        0x90 => recv_flags: u32,
        /// The RNR timer in the top byte, and the sequence number that it expects.
        0x94 => timer_and_recv_psn: u32,
        /// Where receives complete.
        0x9c => recv_cq: u32,
        /// The key that datagrams must carry.
        0xa8 => qkey: u32,
        /// Its SRQ.
        0xac => srq: u32,
    }

    /// The way to a QP's peer. The bytes before and behind are the family's own.
    pub struct Path[0x20] {
        /// As in a [`Vector`].
        0x05 => grh_and_path_bits: u8,
        /// The peer's LID.
        0x06 => dlid: u16,
        /// In the top five bits.
        0x08 => ack_timeout: u8,
        /// The source's GID, in the table of its own port.
        0x09 => sgid_index: u8,
        /// The static rate, in the chip's own code.
        0x0a => rate: u8,
        /// How many routers a packet may cross.
        0x0b => hop_limit: u8,
        /// As in a [`Vector`]. ConnectX has the service level elsewhere.
        0x0c => sl_class_and_flow: u32,
        /// The peer's GID.
        0x10 => dgid: [u8; 16],
    }
}

/// How a context gives the number of a queue's entries and their stride.
pub fn shape_byte(shape: Shape) -> u8 {
    ((shape.entries.checked_ilog2().unwrap_or(0) << 3) | (shape.stride / 16).trailing_zeros()) as u8
}

/// What the first word of a context says of a state and a path.
pub(super) fn state_bits(state: QpState, migration: MigState) -> u32 {
    let state = STATES.iter().position(|&known| known == state).unwrap_or(0) as u32;
    let migration = match migration {
        MigState::Armed => 0,
        MigState::Rearm => 1,
        MigState::Migrated => 3,
    };
    (state << 28) | (migration << 11)
}

impl Context {
    /// What follows from `spec` alone. The rest is zero.
    pub fn new(spec: &QpSpec, number: Qpn) -> Self {
        let transport = match spec.init.qp_type {
            QpType::Rc => 0,
            QpType::Uc => 1,
            QpType::Ud => 3,
            QpType::XrcIni | QpType::XrcTgt => 6,
            QpType::Smi(_) | QpType::Gsi(_) => 7,
        };
        Self {
            state_and_transport: transport << 16,
            number: number.get(),
            send_cq: spec.send_cq,
            recv_flags: flag(spec.srq.is_some(), SHARES_RECEIVES),
            recv_cq: spec.recv_cq,
            srq: spec.srq.map_or(0, |number| HAS_SRQ | number),
            ..Self::ZERO
        }
    }

    /// What the card's own copy shows.
    pub(super) fn progress(&self) -> QpProgress {
        let code = self.state_and_transport >> 28;
        QpProgress {
            state: STATES.get(code as usize).copied().unwrap_or(QpState::Error),
            sq_draining: code == DRAINING,
            path_mig_state: match (self.state_and_transport >> 11) & 3 {
                0 => MigState::Armed,
                1 => MigState::Rearm,
                _ => MigState::Migrated,
            },
            sq_psn: Psn::from_low_bits(self.send_psn),
            rq_psn: Psn::from_low_bits(self.timer_and_recv_psn),
        }
    }
}

impl Path {
    /// The fields of what a change has. `rate` gives the card's code for the rate of the path.
    pub fn new(
        path: Option<&AhAttr>,
        ack_timeout: Option<AckTimeout>,
        rate: impl FnOnce(&AhAttr) -> u8,
    ) -> Self {
        let vector = path.map_or(Vector::ZERO, |path| Vector::new(0, path, rate(path)));
        Self {
            grh_and_path_bits: vector.grh_and_path_bits,
            dlid: vector.dlid,
            ack_timeout: ack_timeout.unwrap_or_default().get() << 3,
            sgid_index: vector.sgid_index,
            rate: vector.rate,
            hop_limit: vector.hop_limit,
            sl_class_and_flow: vector.sl_class_and_flow,
            dgid: vector.dgid,
        }
    }
}
