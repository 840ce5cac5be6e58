// SPDX-License-Identifier: GPL-2.0

//! The QP state table: the transitions, and the attributes that each needs and allows.

use super::{attr::mask::*, QpAttr, QpType};

/// The state of a QP.
#[doc(alias = "ib_qp_state")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpState {
    /// The QP is idle and empty.
    Reset,
    /// Receives may be posted.
    Init,
    /// Ready to receive (RTR).
    Rtr,
    /// Ready to send (RTS), and to receive.
    Rts,
    /// Send queue drained (SQD): the QP receives, and finishes the sends that it has begun. Others
    /// wait in its queue.
    Sqd,
    /// Send queue error (SQE): an unreliable send has failed. The QP receives, and flushes sends
    /// until it is back in RTS.
    Sqe,
    /// The QP flushes every request.
    Error,
}

/// The attributes that a transition needs, and the others that it allows.
fn qp_state_table(qp_type: QpType, from: QpState, to: QpState) -> Option<(u32, u32)> {
    use QpState::*;

    let when = |condition: bool, bits: u32| if condition { bits } else { 0 };
    let connected = |bits| when(qp_type.is_connected(), bits);
    let reliable = |bits| when(qp_type.is_reliable(), bits);
    let requester = |bits| when(matches!(qp_type, QpType::Rc | QpType::XrcIni), bits);
    let responder = |bits| when(matches!(qp_type, QpType::Rc | QpType::XrcTgt), bits);

    let requesting = reliable(ACK_TIMEOUT) | requester(RETRY_CNT | RNR_RETRY | MAX_RD_ATOMIC);
    let responding = responder(MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER);
    let protection = if qp_type.is_connected() { ACCESS } else { QKEY };
    let placing = when(qp_type.special_port().is_none(), PORT) | PKEY_INDEX | protection;
    let running = protection | connected(ALT_PATH | PATH_MIG_STATE) | responder(MIN_RNR_TIMER);
    Some(match (from, to) {
        (_, Reset) => (0, 0),
        (Reset, Init) => (placing, 0),
        (Reset, _) => return None,
        (_, Error) => (0, 0),
        (Init, Init) => (0, placing),
        (Init, Rtr) => (
            connected(AV | PATH_MTU | DEST_QPN | RQ_PSN) | responding,
            PKEY_INDEX | protection | connected(ALT_PATH),
        ),
        (Rtr, Rts) => (SQ_PSN | requesting, running),
        (Rts | Sqd, Rts) => (0, running),
        (Rts, Sqd) => (0, EN_SQD_ASYNC_NOTIFY),
        (Sqd, Sqd) => {
            let rerouting = PKEY_INDEX | connected(AV) | reliable(PORT);
            (0, running | rerouting | requesting | responding)
        }
        (Sqe, Rts) => (0, protection),
        _ => return None,
    })
}

impl QpAttr {
    /// Whether the transition exists, and has the attributes that it needs and no others than it
    /// allows.
    #[doc(alias = "ib_modify_qp_is_ok")]
    pub(in crate::verbs) fn is_legal(&self, qp_type: QpType, from: QpState) -> bool {
        qp_state_table(qp_type, from, self.state)
            .is_some_and(|(required, optional)| self.mask() & !optional == required)
    }
}

impl QpState {
    pub(in crate::verbs) fn takes_receives(self) -> bool {
        self != Self::Reset
    }

    pub(in crate::verbs) fn takes_sends(self) -> bool {
        !matches!(self, Self::Reset | Self::Init | Self::Rtr)
    }
}
