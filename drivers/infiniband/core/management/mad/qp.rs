// SPDX-License-Identifier: GPL-2.0

//! One management QP with its CQs and buffers, and its recovery from errors.

use super::{
    params,
    send_backlog::{Exit, Label},
    Interface, Loss, Service,
};
use crate::{
    driver::GRH_LEN,
    verbs::{
        Ah, Completion, CompletionHandler, Cq, Doorbell, Mr, Notify, Pd, Qp, QpChange, QpConfig,
        QpKind, QpOptions, QpState, QueueSize, Receives, Status, UdSend, WorkCompletion,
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

type SendBuffer = Tagged<Buffer<ToDevice>, Label>;

/// A datagram as it lies in its receive buffer.
pub(super) struct Arrival<'a> {
    pub(super) work: &'a WorkCompletion,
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

pub(super) struct Queues {
    service: Arc<Service>,
    interface: Interface,
    qp: Qp<SendBuffer, Buffer<FromDevice>>,
    send_cq: Cq<SendBuffer>,
    recv_cq: Cq<Buffer<FromDevice>>,
    send_depth: u32,
    sent: KVec<Completion<SendBuffer>>,
    received: KVec<Completion<Buffer<FromDevice>>>,
    /// The receive buffers that are not posted. It has room for all of them.
    idle: KVec<Buffer<FromDevice>>,
    health: Health,
    last_restart: Option<Instant<Monotonic>>,
}

impl Queues {
    pub(super) fn new(service: &Arc<Service>, interface: Interface, mr: &Mr) -> Result<Self> {
        let device = &service.device;
        let max_depth = device.attr().max_queue_depth;
        let [send, recv] = [params::send_depth(), params::recv_depth()].map(|depth| QueueSize {
            depth: depth.min(max_depth),
            segments: 1,
        });
        let handler: Arc<dyn CompletionHandler> = Arc::new(service.worker.clone(), GFP_KERNEL)?;
        let send_cq = Cq::new(device, send.depth, 0, handler.clone())?;
        let recv_cq = Cq::new(device, recv.depth, 0, handler)?;
        send_cq.set_user(c"ib_core");
        recv_cq.set_user(c"ib_core");
        let qp = Qp::new(QpConfig {
            kind: match interface {
                Interface::Subnet => QpKind::SubnetManagement(service.port),
                Interface::General => QpKind::GeneralServices(service.port),
            },
            mr,
            send_cq: &send_cq,
            recv_cq: &recv_cq,
            send,
            recv: Receives::Own(recv),
            options: QpOptions::default(),
        })?;

        let mut idle = KVec::with_capacity(recv.depth as usize, GFP_KERNEL)?;
        for _ in 0..recv.depth {
            let buffer = Buffer::new(device.parent(), GRH_LEN + MAD_LEN, GFP_KERNEL)?;
            idle.push(buffer, GFP_KERNEL)?;
        }
        let mut this = Self {
            service: service.clone(),
            interface,
            qp,
            send_cq,
            recv_cq,
            send_depth: send.depth,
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
        let port = self.service.device.port(self.service.port)?;
        let pkey_index = port.find_pkey(Pkey::DEFAULT).unwrap_or(0);
        self.qp
            .make_ready(port.number(), pkey_index, self.interface.qkey())?;
        self.qp.post_recv(&mut self.idle)
    }

    fn exit(&self) -> Exit {
        Exit::Wire(self.interface)
    }

    /// Hands a batch of datagrams to `take`, and posts their buffers again.
    pub(super) fn receive(&mut self, mut take: impl FnMut(Interface, Arrival<'_>)) {
        if self.recv_cq.poll(&mut self.received, BATCH) == BATCH {
            self.service.worker.schedule();
        }
        for Completion { payload, work } in self.received.drain_all() {
            // Any peer can cause that, and restarting QP0 takes the link down. A card that stops
            // the QP for it flushes the next receive.
            let is_too_long = work.status == Status::LocalLength;
            if work.status != Status::Success && !is_too_long {
                self.health = Health::Broken;
            } else if is_too_long || (work.len as usize) < GRH_LEN + MAD_LEN {
                self.service.lose(work.source_lid, Loss::Malformed);
            } else if let (Some(grh), Some(mad)) = (payload.first_chunk(), payload.last_chunk()) {
                let (work, grh) = (&work, work.has_grh.then_some(grh));
                take(self.interface, Arrival { work, grh, mad });
            }
            let _ = self.idle.push_within_capacity(payload);
        }
        if self.health != Health::Broken && self.qp.post_recv(&mut self.idle).is_err() {
            self.health = Health::Broken;
        }
    }

    /// Reports a batch of sends that have left. Those that were flushed through no fault of their
    /// own go back into the outbox.
    pub(super) fn complete_sends(&mut self) {
        match self.send_cq.poll(&mut self.sent, BATCH) {
            0 => return,
            BATCH => self.service.worker.schedule(),
            _ => {}
        }
        let exit = self.exit();
        let sends = &mut self.service.exchange.lock().sends;
        for Completion { payload, work } in self.sent.drain_all() {
            let label = payload.tag;
            match (work.status, self.health) {
                (Status::Success, _) => sends.on_departure(label.owner, Ok(())),
                (Status::Flushed, Health::Draining) => {
                    if let Err(error) = sends.outbox.put_back(exit, padded(&payload.buffer), label)
                    {
                        sends.on_departure(label.owner, Err(error));
                    }
                }
                (status, health) => {
                    sends.on_departure(label.owner, Err(EIO));
                    self.health = match (status, health) {
                        (Status::Flushed, _) | (_, Health::Broken) => Health::Broken,
                        _ => Health::Draining,
                    };
                }
            }
        }
    }

    /// Puts the QP back to work if it needs that. Returns the time until it should try again.
    pub(super) fn recover(&mut self) -> Option<Delta> {
        if self.health == Health::Draining && self.qp.send_room() >= self.send_depth {
            self.health = match self.qp.modify(&QpChange::to(QpState::ReadyToSend)) {
                Ok(()) => Health::Working,
                Err(_) => Health::Broken,
            };
        }
        if self.health != Health::Broken || self.service.device.has_failed() {
            return None;
        }
        if self
            .last_restart
            .is_none_or(|last| last.elapsed() >= RESTART_PAUSE)
        {
            self.last_restart = Some(Instant::now());
            let outcome = self.restart();
            if may_log() {
                let (qpn, port) = (self.interface.qpn().get(), self.service.port.get());
                let device = self.service.device.parent();
                dev_warn!(device, "restarting QP{qpn} of port {port}: {outcome:?}\n");
            }
        }
        (self.health == Health::Broken).then_some(RESTART_PAUSE)
    }

    fn restart(&mut self) -> Result {
        let (exchange, idle) = (&self.service.exchange, &mut self.idle);
        self.qp.reset(
            |unsent| {
                let sends = &mut exchange.lock().sends;
                sends.on_departure(unsent.tag.owner, Err(EIO));
            },
            |unfilled| drop(idle.push_within_capacity(unfilled)),
        )?;
        self.open()?;
        self.health = Health::Working;
        Ok(())
    }

    /// Moves datagrams from the outbox to the send queue, while there is room.
    pub(super) fn transmit(&mut self, pd: &Pd) {
        // A failed card refuses them, which tells their senders.
        if self.health != Health::Working && !self.service.device.has_failed() {
            return;
        }
        let exchange = &self.service.exchange;
        let mut room = self.qp.send_room();
        while room > 0 {
            let Some((mad, label)) = exchange.lock().sends.outbox.pop(self.exit()) else {
                break;
            };
            room -= 1;
            if let Err(error) = self.post(pd, &mad, label) {
                exchange.lock().sends.on_departure(label.owner, Err(error));
                // It will make no completion that brings the worker back for the rest.
                self.service.worker.schedule();
            }
        }
        self.qp.ring_doorbell();
    }

    fn post(&self, pd: &Pd, mad: &Mad, label: Label) -> Result {
        let ah = Ah::new(pd, &label.to.address, GFP_KERNEL)?;
        let mut buffer = Buffer::new(self.service.device.parent(), MAD_LEN, GFP_KERNEL)?;
        buffer.copy_from_slice(mad);
        let send = UdSend {
            pkey_index: label.to.pkey_index,
            ..UdSend::new(&ah, label.to.qpn, self.interface.qkey())
        };
        let payload = Tagged { buffer, tag: label };
        self.qp.post_send(&send, payload, Doorbell::Later)?;
        Ok(())
    }

    /// Asks for the worker to be run when there is a completion, be it there already.
    pub(super) fn arm(&self) {
        let armed = [
            self.send_cq.arm(Notify::Next),
            self.recv_cq.arm(Notify::Next),
        ];
        if armed.contains(&false) {
            self.service.worker.schedule();
        }
    }
}
