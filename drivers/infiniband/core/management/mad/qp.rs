// SPDX-License-Identifier: GPL-2.0

//! One management QP with its CQs and buffers, and its recovery from errors.
//!
//! A send that has left raises no interrupt unless others wait for that. It is found by the next
//! send or receive, or else by a timer.

use super::{
    params,
    send_backlog::{Egress, SendContext},
    send_resources::{SendBuffer, SendResources},
    send_table::SendTable,
    MadPort, SpecialQp,
};
use crate::{
    driver::GRH_LEN,
    verbs::{
        Completion, CompletionHandler, Doorbell, Notify, OwnedCq, OwnedQp, Pd, QpAttr, QpCap,
        QpInitAttr, QpState, QpType, SendDest, SendWr, UdDest, WcStatus, WrOpcode,
    },
};
use ib_wire::{
    mad::{padded, Mad, MAD_LEN},
    Pkey,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Full},
        Arc,
    },
    time::{Delta, Instant, Monotonic},
};
use kernel_ext::{
    dma::{Buffer, FromDevice},
    print::may_log,
    workqueue::Trigger,
};

/// The most completions that are taken from one CQ before the others have their turn.
pub(super) const BATCH: usize = 32;

/// The least time between two restarts of a QP.
const RESTART_PAUSE: Delta = Delta::from_secs(1);

/// How long a send that has left may go unnoticed. Its timeout starts only then.
pub(super) const REAP_DELAY: Delta = Delta::from_millis(20);

type SharedQp = OwnedQp<SendBuffer, Buffer<FromDevice>>;

pub(super) type Arrival = Completion<Buffer<FromDevice>>;
pub(super) type Arrivals = KVec<Arrival>;

/// Hears of a receive CQ's events, so that the worker need not poll and arm the other QP's too.
struct RecvEvents {
    is_pending: Atomic<bool>,
    worker: Trigger,
}

impl CompletionHandler for RecvEvents {
    fn on_completion(&self) {
        self.is_pending.xchg(true, Full);
        self.worker.schedule();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Working,
    /// A send has failed, and the card is flushing those behind it.
    Draining,
    /// Only a reset will help.
    Broken,
}

pub(super) struct MadQp {
    qp_type: SpecialQp,
    qp: Arc<SharedQp>,
    send_cq: OwnedCq<SendBuffer>,
    recv_cq: OwnedCq<Buffer<FromDevice>>,
    sent: KVec<Completion<SendBuffer>>,
    resources: SendResources,
    /// How many sends the card has.
    outstanding: u32,
    /// Whether the end of one of those is waited for.
    has_urgent: bool,
    recv_events: Arc<RecvEvents>,
    /// The receive buffers that are not posted. It has room for all of them.
    idle: KVec<KBox<Buffer<FromDevice>>>,
    health: Health,
    last_restart: Option<Instant<Monotonic>>,
}

impl MadQp {
    pub(super) fn new(mad_port: &MadPort, qp_type: SpecialQp, pd: &Pd) -> Result<Self> {
        let device = &mad_port.device;
        let max_qp_wr = device.attr().max_qp_wr;
        let cap = QpCap {
            max_send_wr: params::send_depth().min(max_qp_wr),
            max_recv_wr: params::recv_depth().min(max_qp_wr),
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let on_sent = Arc::new(mad_port.worker.clone(), GFP_KERNEL)?;
        let send_cq = OwnedCq::new(device, cap.max_send_wr, 0, on_sent)?;
        let recv_events = RecvEvents {
            is_pending: Atomic::new(true),
            worker: mad_port.worker.clone(),
        };
        let recv_events = Arc::new(recv_events, GFP_KERNEL)?;
        let recv_cq = OwnedCq::new(device, cap.max_recv_wr, 0, recv_events.clone())?;
        send_cq.set_user(c"ib_core");
        recv_cq.set_user(c"ib_core");
        let init = match qp_type {
            SpecialQp::Smi => QpInitAttr::new(QpType::Smi(mad_port.port), cap),
            SpecialQp::Gsi => QpInitAttr::new(QpType::Gsi(mad_port.port), cap),
        };
        let qp = Arc::new(
            OwnedQp::new(pd, &send_cq, &recv_cq, None, &init)?,
            GFP_KERNEL,
        )?;

        let mut idle = KVec::with_capacity(cap.max_recv_wr as usize, GFP_KERNEL)?;
        for _ in 0..cap.max_recv_wr {
            let buffer = Buffer::new(device.parent(), GRH_LEN + MAD_LEN, GFP_KERNEL)?;
            idle.push(KBox::new(buffer, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        let mut this = Self {
            qp_type,
            qp,
            send_cq,
            recv_cq,
            sent: KVec::with_capacity(BATCH, GFP_KERNEL)?,
            resources: SendResources::new()?,
            outstanding: 0,
            has_urgent: false,
            recv_events,
            idle,
            health: Health::Working,
            last_restart: None,
        };
        this.open(mad_port)?;
        Ok(this)
    }

    /// Takes the QP from the reset state into use.
    fn open(&mut self, mad_port: &MadPort) -> Result {
        let port = mad_port.device.port(mad_port.port)?;
        let pkey_index = port.find_pkey(Pkey::DEFAULT).unwrap_or(0);
        self.qp
            .make_ready(port.number(), pkey_index, self.qp_type.qkey())?;
        self.qp.post_recv(&mut self.idle)
    }

    fn egress(&self) -> Egress {
        Egress::Wire(self.qp_type)
    }

    /// Takes a batch of receives into `arrivals`, and says whether there were any.
    pub(super) fn poll_receives(&mut self, arrivals: &mut Arrivals) -> bool {
        if !self.recv_events.is_pending.xchg(false, Full) {
            return false;
        }
        if self.recv_cq.poll(arrivals, BATCH) == BATCH || !self.recv_cq.arm(Notify::Next) {
            self.recv_events.on_completion();
        }
        !arrivals.is_empty()
    }

    /// Gives the card the buffers of `arrivals` back.
    pub(super) fn post_again(&mut self, arrivals: &mut Arrivals) {
        for Completion { payload, wc } in arrivals.drain_all() {
            // Any peer can send too much, and restarting QP0 takes the link down. A card that stops
            // the QP for it flushes the next receive.
            if !matches!(wc.status, WcStatus::Success | WcStatus::LocalLength) {
                self.health = Health::Broken;
            }
            let _ = self.idle.push_within_capacity(payload);
        }
        if self.health != Health::Broken && self.qp.post_recv(&mut self.idle).is_err() {
            self.health = Health::Broken;
        }
    }

    /// Reports the sends that have left. Those that were flushed through no fault of their own go
    /// back into the backlog.
    pub(super) fn complete_sends(&mut self, sends: &mut SendTable) {
        let egress = self.egress();
        let mut may_have_more = true;
        while self.outstanding > 0 && may_have_more {
            may_have_more = self.send_cq.poll(&mut self.sent, BATCH) == BATCH;
            for Completion { payload, wc } in self.sent.drain_all() {
                self.outstanding -= 1;
                let context = payload.tag;
                match (wc.status, self.health) {
                    (WcStatus::Success, _) => sends.on_send_done(context.owner, Ok(())),
                    (WcStatus::Flushed, Health::Draining) => {
                        let mad = padded(&payload.buffer);
                        if let Err(error) = sends.backlog.requeue(egress, &mad, context) {
                            sends.on_send_done(context.owner, Err(error));
                        }
                    }
                    (status, health) => {
                        sends.on_send_done(context.owner, Err(EIO));
                        self.health = match (status, health) {
                            (WcStatus::Flushed, _) | (_, Health::Broken) => Health::Broken,
                            _ => Health::Draining,
                        };
                    }
                }
                self.resources.recycle(payload);
            }
        }
        self.has_urgent &= self.outstanding > 0;
    }

    /// Has the worker run when the next send has left, if any is outstanding.
    pub(super) fn await_sends(&self, mad_port: &MadPort) {
        if self.outstanding > 0 && !self.send_cq.arm(Notify::Next) {
            mad_port.worker.schedule();
        }
    }

    /// Puts the QP back to work if it needs that. Returns the time until it should try again.
    pub(super) fn recover(&mut self, mad_port: &MadPort) -> Option<Delta> {
        if self.health == Health::Draining && self.outstanding == 0 {
            self.health = match self.qp.modify(&QpAttr::to(QpState::Rts)) {
                Ok(()) => Health::Working,
                Err(_) => Health::Broken,
            };
        }
        if self.health != Health::Broken || mad_port.device.has_failed() {
            return None;
        }
        if self
            .last_restart
            .is_none_or(|last| last.elapsed() >= RESTART_PAUSE)
        {
            self.last_restart = Some(Instant::now());
            let outcome = self.restart(mad_port);
            if may_log() {
                let (qpn, port) = (self.qp_type.qpn().get(), mad_port.port.get());
                let device = mad_port.device.parent();
                dev_warn!(device, "restarting QP{qpn} of port {port}: {outcome:?}\n");
            }
        }
        (self.health == Health::Broken).then_some(RESTART_PAUSE)
    }

    fn restart(&mut self, mad_port: &MadPort) -> Result {
        self.qp.reset(
            |unsent| {
                self.outstanding -= 1;
                let sends = &mut mad_port.dispatcher.lock().sends;
                sends.on_send_done(unsent.tag.owner, Err(EIO));
            },
            |unfilled| drop(self.idle.push_within_capacity(unfilled)),
        )?;
        self.open(mad_port)?;
        self.health = Health::Working;
        Ok(())
    }

    /// Moves datagrams from the backlog to the send queue while there is room, and arranges for the
    /// worker to see them leave. Returns the QP if its doorbell is to be rung.
    pub(super) fn transmit(
        &mut self,
        mad_port: &MadPort,
        sends: &mut SendTable,
    ) -> Option<Arc<SharedQp>> {
        let egress = self.egress();
        // A failed card refuses them, which tells their senders.
        let is_open = self.health == Health::Working || mad_port.device.has_failed();
        let posts = is_open && !sends.backlog.is_empty(egress);
        if posts {
            for _ in self.outstanding..self.qp.init_attr().cap.max_send_wr {
                let post =
                    |mad: &Mad, context: SendContext| (context.owner, self.post(mad, context));
                let Some((owner, outcome)) = sends.backlog.pop(egress, post) else {
                    break;
                };
                self.has_urgent |= sends.is_urgent(owner);
                if outcome.is_err() {
                    sends.on_send_done(owner, outcome);
                    // It will make no completion that brings the worker back.
                    mad_port.worker.schedule();
                }
            }
            mad_port.worker.schedule_after(REAP_DELAY);
        }
        match self.health {
            Health::Working if !self.has_urgent && sends.backlog.is_empty(egress) => {}
            Health::Draining if self.outstanding == 0 => mad_port.worker.schedule(),
            Health::Broken if !is_open => mad_port.worker.schedule_after(RESTART_PAUSE),
            _ => self.await_sends(mad_port),
        }
        posts.then(|| self.qp.clone())
    }

    fn post(&mut self, mad: &Mad, context: SendContext) -> Result {
        let ah = self.resources.ah(self.qp.pd(), &context.to.address)?;
        let payload = self.resources.buffer(self.qp.pd(), mad, context)?;
        let wr = SendWr {
            dest: SendDest::Ud(UdDest {
                ah: &ah,
                remote_qpn: context.to.qpn,
                remote_qkey: self.qp_type.qkey(),
                pkey_index: context.to.pkey_index,
            }),
            ..SendWr::new(WrOpcode::SEND)
        };
        self.qp.post_send(wr, payload, Doorbell::Later)?;
        self.outstanding += 1;
        Ok(())
    }
}
