// SPDX-License-Identifier: GPL-2.0

//! One send, from its first datagram to its outcome.

use super::{
    agent_table::AgentEntry,
    send_backlog::{Backlog, Egress},
    Destination, Outcome, Outgoing, Rmpp, SendId, SpecialQp, MAX_MESSAGE_LEN,
};
use ib_wire::{
    mad::{padded, Class, Header, Mad, HEADER_LEN, MAD_LEN, RMPP_HEADER_END},
    rmpp::{self, Ack, Progress, Sender},
};
use kernel::{prelude::*, time::Delta};

/// How long a datagram may take to leave the card.
const CARD_TIMEOUT: Delta = Delta::from_secs(30);

/// The longest wait for an RMPP acknowledgement.
const ACK_TIMEOUT: Delta = Delta::from_secs(2);

/// A timeout below this would be noticeably longer if it started only when the send is reaped.
const SHORT_TIMEOUT_MS: u32 = 200;

/// The most segments of one transfer that are queued at a time, so that transfers take turns.
const BURST: u32 = 16;

/// What follows from something that has happened to a [`Transaction`].
pub(super) enum Action {
    /// The timer runs on.
    KeepTimer,
    /// The timer starts again.
    Wait(Delta),
    Finish(Outcome),
}

#[doc(alias = "ib_mad_send_wr_private")]
pub(super) struct Transaction {
    pub(super) send: Outgoing,
    pub(super) header: Header,
    pub(super) qp_type: SpecialQp,
    transfer: Option<Sender>,
    is_local: bool,
    /// Whether the agent matches the answer itself.
    is_verbatim: bool,
    /// Whether it is a segment of a transfer that the agent runs.
    is_agents_segment: bool,
    retries_left: u32,
    /// How many datagrams have been queued and have not left.
    queued: u32,
}

impl Transaction {
    /// Checks `send`, and gives a request its agent's number. `window` is the window with which an
    /// RMPP transfer starts, given the header.
    pub(super) fn new(
        agent: &AgentEntry,
        mut send: Outgoing,
        window: impl FnOnce(&Header, &Destination) -> u32,
    ) -> Result<Self> {
        let mut first = padded(&send.bytes);
        let mut header = *Header::of(&first);
        let class = header.class;
        let len = send.bytes.len();
        let runs_rmpp = agent.rmpp == Rmpp::Kernel;
        let is_transfer = runs_rmpp && rmpp::is_active(&first);
        let max_len = if is_transfer {
            MAX_MESSAGE_LEN
        } else {
            MAD_LEN
        };
        if !(class.data_offset()..=max_len).contains(&len) || (runs_rmpp && !class.has_rmpp()) {
            return Err(EINVAL);
        }

        if !header.is_response() {
            let own_half = header.tid.get() as u32;
            header
                .tid
                .set((u64::from(agent.id) << 32) | u64::from(own_half));
            send.bytes[..HEADER_LEN].copy_from_slice(header.as_bytes());
        }
        let mut transfer = None;
        if is_transfer {
            transfer = Some(Sender::new(class, len, window(&header, &send.to)).ok_or(EINVAL)?);
        } else if runs_rmpp {
            send.bytes[HEADER_LEN..RMPP_HEADER_END].fill(0);
        }
        Ok(Self {
            is_local: Egress::route(&mut first, agent.qp_type, &send.to)? == Egress::Local,
            is_verbatim: false,
            is_agents_segment: !runs_rmpp && rmpp::is_active(&first),
            header,
            qp_type: agent.qp_type,
            transfer,
            retries_left: send.retries,
            queued: 0,
            send,
        })
    }

    /// Checks `send`, which is one datagram that only waits for its turn and for its timeout.
    pub(super) fn verbatim(agent: &AgentEntry, send: Outgoing) -> Result<Self> {
        if send.timeout_ms == 0 || !(HEADER_LEN..=MAD_LEN).contains(&send.bytes.len()) {
            return Err(EINVAL);
        }
        let mut header = *Header::of(&padded(&send.bytes));
        // No agent has the number 0, so no response finds it.
        header.tid.set(0);
        Ok(Self {
            is_local: false,
            is_verbatim: true,
            is_agents_segment: false,
            header,
            qp_type: agent.qp_type,
            transfer: None,
            retries_left: send.retries,
            queued: 0,
            send,
        })
    }

    /// Whether other sends may have its transaction id, as the segments do of a transfer that the
    /// agent runs.
    pub(super) fn may_share_tid(&self) -> bool {
        self.is_verbatim || self.is_agents_segment
    }

    /// Whether it is a request of the kind that an agent could swamp a peer with.
    pub(super) fn is_paced(&self) -> bool {
        let class = self.header.class;
        self.send.timeout_ms > 0
            && !self.header.is_response()
            && (class.is_subnet_management() || matches!(class, Class::SA | Class::CM))
    }

    /// Whether it is a request that a response would finish. The port's own agents are answered
    /// even without a timeout, since they answer before the request counts as sent.
    pub(super) fn awaits_response(&self) -> bool {
        !self.header.is_response() && (self.send.timeout_ms > 0 || self.is_local)
    }

    pub(super) fn is_transfer(&self) -> bool {
        self.transfer.is_some()
    }

    /// Whether it must hear at once that a datagram has left: to send more, or to start a timer.
    pub(super) fn is_urgent(&self) -> bool {
        self.is_transfer() || (1..SHORT_TIMEOUT_MS).contains(&self.send.timeout_ms)
    }

    /// Queues what may be sent now, and fails if that leaves nothing queued.
    pub(super) fn start(&mut self, id: SendId, backlog: &mut Backlog) -> Result<Delta> {
        match self.queue(id, backlog) {
            Err(error) if self.queued == 0 => Err(error),
            _ => Ok(CARD_TIMEOUT),
        }
    }

    /// Queues what may be sent now. What cannot be queued counts as lost, and is tried again.
    pub(super) fn resume(&mut self, id: SendId, backlog: &mut Backlog) -> Action {
        let _ = self.queue(id, backlog);
        self.wait()
    }

    fn queue(&mut self, id: SendId, backlog: &mut Backlog) -> Result {
        let Outgoing { to, bytes, .. } = &self.send;
        let Some(transfer) = &mut self.transfer else {
            backlog.push(self.qp_type, bytes, to, Some(id))?;
            self.queued += 1;
            return Ok(());
        };
        while self.queued < BURST {
            let Some(segment) = transfer.next_segment(bytes) else {
                break;
            };
            backlog.push(self.qp_type, &segment, to, Some(id))?;
            transfer.mark_sent();
            self.queued += 1;
        }
        Ok(())
    }

    /// Waits for whatever comes next: the card, an acknowledgement or the response.
    pub(super) fn wait(&self) -> Action {
        let timeout = Some(self.send.timeout_ms).filter(|&ms| ms > 0);
        let timeout = timeout.map(|ms| Delta::from_millis(ms.into()));
        match (&self.transfer, timeout) {
            _ if self.queued > 0 => Action::Wait(CARD_TIMEOUT),
            (Some(transfer), _) if !transfer.is_done() => {
                Action::Wait(timeout.map_or(ACK_TIMEOUT, |timeout| timeout.min(ACK_TIMEOUT)))
            }
            (_, Some(timeout)) => Action::Wait(timeout),
            (_, None) => Action::Finish(Outcome::Sent),
        }
    }

    /// One of its datagrams has left, or has failed to.
    pub(super) fn on_send_done(
        &mut self,
        id: SendId,
        backlog: &mut Backlog,
        status: Result,
    ) -> Action {
        self.queued = self.queued.saturating_sub(1);
        match status {
            Err(error) => Action::Finish(Outcome::Failed(error)),
            Ok(()) if self.is_transfer() => self.resume(id, backlog),
            Ok(()) => self.wait(),
        }
    }

    pub(super) fn on_timeout(&mut self, id: SendId, backlog: &mut Backlog) -> Action {
        // A peer that has acknowledged a whole request would not act on it a second time.
        let is_delivered = self.transfer.as_ref().is_some_and(Sender::is_done);
        if self.queued > 0 || self.retries_left == 0 || is_delivered {
            return Action::Finish(Outcome::TimedOut);
        }
        self.retries_left -= 1;
        if let Some(transfer) = &mut self.transfer {
            transfer.rewind();
        }
        self.resume(id, backlog)
    }

    /// Takes in `ack`, which is what `mad` says.
    pub(super) fn on_ack(
        &mut self,
        id: SendId,
        backlog: &mut Backlog,
        ack: Ack,
        mad: &Mad,
    ) -> Action {
        let Some(transfer) = &mut self.transfer else {
            return Action::KeepTimer;
        };
        let progress = transfer.on_ack(ack);
        if progress.is_ok() && transfer.is_done() && self.awaits_response() {
            backlog.reply(Ack::TURN_AROUND.in_reply_to(mad), &self.send.to);
        }
        match progress {
            Ok(Progress::None) => Action::KeepTimer,
            Ok(Progress::WindowOpened) => self.resume(id, backlog),
            Ok(Progress::Acknowledged) => {
                self.retries_left = self.send.retries;
                self.resume(id, backlog)
            }
            Err(fault) => {
                backlog.reply(fault.in_reply_to(mad), &self.send.to);
                Action::Finish(Outcome::Failed(EPROTO))
            }
        }
    }

    /// The peer has given up, or has broken the protocol.
    pub(super) fn on_abort(&self) -> Action {
        match &self.transfer {
            Some(transfer) if !transfer.is_done() => Action::Finish(Outcome::Failed(ECONNABORTED)),
            _ => Action::KeepTimer,
        }
    }
}
