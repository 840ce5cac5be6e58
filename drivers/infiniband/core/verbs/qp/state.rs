// SPDX-License-Identifier: GPL-2.0

//! The states of a QP, and the moves between them.

use super::QpKind;
use ib_wire::{PortNum, Psn, Qkey};
use kernel::prelude::*;

/// The state of a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpState {
    /// Idle and empty.
    Reset,
    /// Receives may be posted.
    Init,
    /// It receives.
    ReadyToReceive,
    /// It receives and sends.
    ReadyToSend,
    /// A send has failed. It receives, and flushes sends until it is made ready to send again.
    SendQueueError,
    /// It flushes every request.
    Error,
}

/// A move to `state`, and the attributes that change with it.
#[derive(Clone, Copy, Debug)]
pub struct QpChange {
    /// The new state.
    pub state: QpState,
    /// The port. QP0 and QP1 have theirs from the start.
    pub port: Option<PortNum>,
    /// The entry of the port's P_Key table.
    pub pkey_index: Option<u16>,
    /// The key that datagrams must carry to be received.
    pub qkey: Option<Qkey>,
    /// The sequence number of the first packet sent.
    pub send_psn: Option<Psn>,
}

const PORT: u8 = 1 << 0;
const PKEY_INDEX: u8 = 1 << 1;
const QKEY: u8 = 1 << 2;
const SEND_PSN: u8 = 1 << 3;

impl QpChange {
    /// A move that changes no attribute.
    pub const fn to(state: QpState) -> Self {
        Self {
            state,
            port: None,
            pkey_index: None,
            qkey: None,
            send_psn: None,
        }
    }

    /// Fails with `EINVAL` unless the move exists, and has the attributes that it needs and no
    /// others than it allows.
    pub(super) fn check(&self, kind: QpKind, from: QpState) -> Result {
        use QpState::*;

        let port = if kind == QpKind::Datagram { PORT } else { 0 };
        let (required, optional) = match (from, self.state) {
            (_, Reset) => (0, 0),
            (Reset, Init) => (port | PKEY_INDEX | QKEY, 0),
            (Reset, _) => return Err(EINVAL),
            (_, Error) => (0, 0),
            (Init, Init) => (0, port | PKEY_INDEX | QKEY),
            (Init, ReadyToReceive) => (0, PKEY_INDEX | QKEY),
            (ReadyToReceive, ReadyToSend) => (SEND_PSN, QKEY),
            (ReadyToSend | SendQueueError, ReadyToSend) => (0, QKEY),
            _ => return Err(EINVAL),
        };
        let given = self.port.map_or(0, |_| PORT)
            | self.pkey_index.map_or(0, |_| PKEY_INDEX)
            | self.qkey.map_or(0, |_| QKEY)
            | self.send_psn.map_or(0, |_| SEND_PSN);
        if given & !optional != required {
            return Err(EINVAL);
        }
        Ok(())
    }
}

impl QpState {
    pub(super) fn takes_receives(self) -> bool {
        self != Self::Reset
    }

    pub(super) fn takes_sends(self) -> bool {
        matches!(self, Self::ReadyToSend | Self::SendQueueError | Self::Error)
    }
}
