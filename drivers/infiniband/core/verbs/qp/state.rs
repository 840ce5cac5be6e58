// SPDX-License-Identifier: GPL-2.0

//! The states of a QP, and the moves between them.

use super::{change::bits::*, QpChange, QpKind};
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
    /// It receives, and finishes the sends that it has begun. Others wait in its queue.
    SendQueueDrained,
    /// An unreliable send has failed. It receives, and flushes sends until it is made ready again.
    SendQueueError,
    /// It flushes every request.
    Error,
}

impl QpKind {
    /// The attributes that a move needs, and the others that it allows.
    fn attributes_of(self, from: QpState, to: QpState) -> Option<(u32, u32)> {
        use QpState::*;

        let when = |condition: bool, bits: u32| if condition { bits } else { 0 };
        let (is_datagram, is_connected) = (!self.is_connected(), self.is_connected());
        // A reliable QP has these for its requests, and those for its answers.
        let requests = matches!(self, Self::Reliable | Self::XrcInitiator);
        let answers = matches!(self, Self::Reliable | Self::XrcTarget);
        let retrying = when(self.is_reliable(), ACK_TIMEOUT)
            | when(requests, RETRIES | RNR_RETRIES | MAX_READS);
        let answering = when(answers, MAX_PEER_READS | RNR_TIMER);

        let guard = if is_datagram { QKEY } else { ACCESS };
        let placing = when(self.special_port().is_none(), PORT) | PKEY_INDEX | guard;
        let running = guard | when(is_connected, ALTERNATE | MIGRATION) | when(answers, RNR_TIMER);
        Some(match (from, to) {
            (_, Reset) => (0, 0),
            (Reset, Init) => (placing, 0),
            (Reset, _) => return None,
            (_, Error) => (0, 0),
            (Init, Init) => (0, placing),
            (Init, ReadyToReceive) => (
                when(is_connected, PATH | MTU | REMOTE_QPN | RECV_PSN) | answering,
                PKEY_INDEX | guard | when(is_connected, ALTERNATE),
            ),
            (ReadyToReceive, ReadyToSend) => (SEND_PSN | retrying, running),
            (ReadyToSend | SendQueueDrained, ReadyToSend) => (0, running),
            (ReadyToSend, SendQueueDrained) => (0, ANNOUNCE_DRAIN),
            (SendQueueDrained, SendQueueDrained) => {
                let rerouting = when(is_connected, PATH) | when(self.is_reliable(), PORT);
                (0, running | PKEY_INDEX | rerouting | retrying | answering)
            }
            (SendQueueError, ReadyToSend) => (0, guard),
            _ => return None,
        })
    }
}

impl QpChange {
    /// Fails with `EINVAL` unless the move exists, and has the attributes that it needs and no
    /// others than it allows.
    pub(in crate::verbs) fn check(&self, kind: QpKind, from: QpState) -> Result {
        match kind.attributes_of(from, self.state) {
            Some((required, optional)) if self.given() & !optional == required => Ok(()),
            _ => Err(EINVAL),
        }
    }
}

impl QpState {
    pub(super) fn takes_receives(self) -> bool {
        self != Self::Reset
    }

    pub(super) fn takes_sends(self) -> bool {
        !matches!(self, Self::Reset | Self::Init | Self::ReadyToReceive)
    }
}
