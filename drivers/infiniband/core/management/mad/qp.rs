// SPDX-License-Identifier: GPL-2.0

//! One management QP with its CQs and buffers, and its recovery from errors.

use super::{
    params,
    send_backlog::{Egress, SendContext},
    DropReason, MadPort, SpecialQp,
};
use crate::{
    driver::GRH_LEN,
    verbs::{
        Ah, Completion, CompletionHandler, Doorbell, Notify, OwnedCq, OwnedQp, Pd, QpAttr, QpCap,
        QpInitAttr, QpState, QpType, SendDest, SendWr, UdDest, WcStatus, WorkCompletion, WrOpcode,
    },
};
use ib_wire::{
    mad::{padded, Mad, MAD_LEN},
    Pkey,
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{Delta, Instant, Monotonic},
};
use kernel_ext::{
    dma::{Buffer, FromDevice, Tagged, ToDevice},
    print::may_log,
};

/// The most completions that are taken from one CQ before the others have their turn.
pub(super) const BATCH: usize = 32;

/// The least time between two restarts of a QP.
const RESTART_PAUSE: Delta = Delta::from_secs(1);

type SendBuffer = Tagged<Buffer<ToDevice>, SendContext>;

/// A datagram as it lies in its receive buffer.
pub(super) struct RecvMad<'a> {
    pub(super) wc: &'a WorkCompletion,
    pub(super) grh: Option<&'a [u8; GRH_LEN]>,
    pub(super) mad: &'a Mad,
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
    mad_port: Arc<MadPort>,
    qp_type: SpecialQp,
    qp: OwnedQp<SendBuffer, Buffer<FromDevice>>,
    send_cq: OwnedCq<SendBuffer>,
    recv_cq: OwnedCq<Buffer<FromDevice>>,
    sent: KVec<Completion<SendBuffer>>,
    received: KVec<Completion<Buffer<FromDevice>>>,
    /// The receive buffers that are not posted. It has room for all of them.
    idle: KVec<KBox<Buffer<FromDevice>>>,
    health: Health,
    last_restart: Option<Instant<Monotonic>>,
}

impl MadQp {
    pub(super) fn new(mad_port: &Arc<MadPort>, qp_type: SpecialQp, pd: &Pd) -> Result<Self> {
        let device = &mad_port.device;
        let max_qp_wr = device.attr().max_qp_wr;
        let cap = QpCap {
            max_send_wr: params::send_depth().min(max_qp_wr),
            max_recv_wr: params::recv_depth().min(max_qp_wr),
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let handler: Arc<dyn CompletionHandler> = Arc::new(mad_port.worker.clone(), GFP_KERNEL)?;
        let send_cq = OwnedCq::new(device, cap.max_send_wr, 0, handler.clone())?;
        let recv_cq = OwnedCq::new(device, cap.max_recv_wr, 0, handler)?;
        send_cq.set_user(c"ib_core");
        recv_cq.set_user(c"ib_core");
        let init = match qp_type {
            SpecialQp::Smi => QpInitAttr::new(QpType::Smi(mad_port.port), cap),
            SpecialQp::Gsi => QpInitAttr::new(QpType::Gsi(mad_port.port), cap),
        };
        let qp = OwnedQp::new(pd, &send_cq, &recv_cq, None, &init)?;

        let mut idle = KVec::with_capacity(cap.max_recv_wr as usize, GFP_KERNEL)?;
        for _ in 0..cap.max_recv_wr {
            let buffer = Buffer::new(device.parent(), GRH_LEN + MAD_LEN, GFP_KERNEL)?;
            idle.push(KBox::new(buffer, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        let mut this = Self {
            mad_port: mad_port.clone(),
            qp_type,
            qp,
            send_cq,
            recv_cq,
            sent: KVec::with_capacity(BATCH, GFP_KERNEL)?,
            received: KVec::with_capacity(BATCH, GFP_KERNEL)?,
            idle,
            health: Health::Working,
            last_restart: None,
        };
        this.open()?;
        Ok(this)
    }

    /// Takes the QP from the reset state into use.
    fn open(&mut self) -> Result {
        let port = self.mad_port.device.port(self.mad_port.port)?;
        let pkey_index = port.find_pkey(Pkey::DEFAULT).unwrap_or(0);
        self.qp
            .make_ready(port.number(), pkey_index, self.qp_type.qkey())?;
        self.qp.post_recv(&mut self.idle)
    }

    fn egress(&self) -> Egress {
        Egress::Wire(self.qp_type)
    }

    /// Hands a batch of datagrams to `take`, and posts their buffers again.
    pub(super) fn receive(&mut self, mut take: impl FnMut(SpecialQp, RecvMad<'_>)) {
        if self.recv_cq.poll(&mut self.received, BATCH) == BATCH {
            self.mad_port.worker.schedule();
        }
        for Completion { payload, wc } in self.received.drain_all() {
            // Any peer can cause that, and restarting QP0 takes the link down. A card that stops
            // the QP for it flushes the next receive.
            let is_too_long = wc.status == WcStatus::LocalLength;
            if wc.status != WcStatus::Success && !is_too_long {
                self.health = Health::Broken;
            } else if is_too_long || (wc.byte_len as usize) < GRH_LEN + MAD_LEN {
                self.mad_port.count_drop(wc.slid, DropReason::Malformed);
            } else if let (Some(grh), Some(mad)) = (payload.first_chunk(), payload.last_chunk()) {
                let grh = wc.has_grh.then_some(grh);
                take(self.qp_type, RecvMad { wc: &wc, grh, mad });
            }
            let _ = self.idle.push_within_capacity(payload);
        }
        if self.health != Health::Broken && self.qp.post_recv(&mut self.idle).is_err() {
            self.health = Health::Broken;
        }
    }

    /// Reports a batch of sends that have left. Those that were flushed through no fault of their
    /// own go back into the backlog.
    pub(super) fn complete_sends(&mut self) {
        match self.send_cq.poll(&mut self.sent, BATCH) {
            0 => return,
            BATCH => self.mad_port.worker.schedule(),
            _ => {}
        }
        let egress = self.egress();
        let sends = &mut self.mad_port.dispatcher.lock().sends;
        for Completion { payload, wc } in self.sent.drain_all() {
            let context = payload.tag;
            match (wc.status, self.health) {
                (WcStatus::Success, _) => sends.on_send_done(context.owner, Ok(())),
                (WcStatus::Flushed, Health::Draining) => {
                    if let Err(error) =
                        sends
                            .backlog
                            .requeue(egress, padded(&payload.buffer), context)
                    {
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
        }
    }

    /// Puts the QP back to work if it needs that. Returns the time until it should try again.
    pub(super) fn recover(&mut self) -> Option<Delta> {
        if self.health == Health::Draining
            && self.qp.send_room() >= self.qp.init_attr().cap.max_send_wr
        {
            self.health = match self.qp.modify(&QpAttr::to(QpState::Rts)) {
                Ok(()) => Health::Working,
                Err(_) => Health::Broken,
            };
        }
        if self.health != Health::Broken || self.mad_port.device.has_failed() {
            return None;
        }
        if self
            .last_restart
            .is_none_or(|last| last.elapsed() >= RESTART_PAUSE)
        {
            self.last_restart = Some(Instant::now());
            let outcome = self.restart();
            if may_log() {
                let (qpn, port) = (self.qp_type.qpn().get(), self.mad_port.port.get());
                let device = self.mad_port.device.parent();
                dev_warn!(device, "restarting QP{qpn} of port {port}: {outcome:?}\n");
            }
        }
        (self.health == Health::Broken).then_some(RESTART_PAUSE)
    }

    fn restart(&mut self) -> Result {
        let (dispatcher, idle) = (&self.mad_port.dispatcher, &mut self.idle);
        self.qp.reset(
            |unsent| {
                let sends = &mut dispatcher.lock().sends;
                sends.on_send_done(unsent.tag.owner, Err(EIO));
            },
            |unfilled| drop(idle.push_within_capacity(unfilled)),
        )?;
        self.open()?;
        self.health = Health::Working;
        Ok(())
    }

    /// Moves datagrams from the backlog to the send queue, while there is room.
    pub(super) fn transmit(&mut self) {
        // A failed card refuses them, which tells their senders.
        if self.health != Health::Working && !self.mad_port.device.has_failed() {
            return;
        }
        let dispatcher = &self.mad_port.dispatcher;
        let mut room = self.qp.send_room();
        while room > 0 {
            let Some((mad, context)) = dispatcher.lock().sends.backlog.pop(self.egress()) else {
                break;
            };
            room -= 1;
            if let Err(error) = self.post(&mad, context) {
                dispatcher
                    .lock()
                    .sends
                    .on_send_done(context.owner, Err(error));
                // It will make no completion that brings the worker back for the rest.
                self.mad_port.worker.schedule();
            }
        }
        self.qp.ring_doorbell();
    }

    fn post(&self, mad: &Mad, context: SendContext) -> Result {
        let ah = Ah::new(self.qp.pd(), &context.to.address, GFP_KERNEL)?;
        let mut buffer = Buffer::new(self.mad_port.device.parent(), MAD_LEN, GFP_KERNEL)?;
        buffer.copy_from_slice(mad);
        let wr = SendWr {
            dest: SendDest::Ud(UdDest {
                ah: &ah,
                remote_qpn: context.to.qpn,
                remote_qkey: self.qp_type.qkey(),
                pkey_index: context.to.pkey_index,
            }),
            ..SendWr::new(WrOpcode::SEND)
        };
        let payload = Tagged {
            buffer,
            tag: context,
        };
        self.qp
            .post_send(wr, KBox::new(payload, GFP_KERNEL)?, Doorbell::Later)?;
        Ok(())
    }

    /// Asks for the worker to be run when there is a completion, be it there already.
    pub(super) fn arm(&self) {
        let armed = [
            self.send_cq.arm(Notify::Next),
            self.recv_cq.arm(Notify::Next),
        ];
        if armed.contains(&false) {
            self.mad_port.worker.schedule();
        }
    }
}
