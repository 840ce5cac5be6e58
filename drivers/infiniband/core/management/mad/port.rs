// SPDX-License-Identifier: GPL-2.0

//! The part of a port's MAD layer that its agents share with its worker.

use super::{
    dispatch::Dispatcher, drops::DropCounters, params, qp::MadQp, send_backlog::Egress,
    worker::PortWorker, Destination, DropReason,
};
use crate::device::{Attached, Device, Port};
use ib_wire::{Lid, PortNum};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex, MutexGuard},
};
use kernel_ext::{
    new_worker,
    workqueue::{OrderedQueue, Trigger, Worker},
};

#[doc(alias = "ib_mad_port_private")]
#[pin_data]
pub(crate) struct MadPort {
    pub(super) device: Arc<Device>,
    pub(super) port: PortNum,
    pub(super) worker: Trigger,
    pub(crate) drops: DropCounters,
    /// QP0 and QP1, until the worker stops.
    #[pin]
    pub(super) qps: Mutex<KVec<MadQp>>,
    #[pin]
    pub(super) dispatcher: Mutex<Dispatcher>,
}

impl MadPort {
    /// Locks the dispatcher for an agent, or fails with `ENODEV` once the service has stopped.
    pub(super) fn lock_dispatcher(&self) -> Result<MutexGuard<'_, Dispatcher>> {
        let dispatcher = self.dispatcher.lock();
        if dispatcher.is_closed {
            return Err(ENODEV);
        }
        Ok(dispatcher)
    }

    /// Runs `action` on a dispatcher that knows of every send that has left, and then posts what is
    /// queued.
    pub(super) fn send_with<T>(&self, action: impl FnOnce(&mut Dispatcher) -> T) -> T {
        let mut qps = self.qps.lock();
        let mut dispatcher = self.dispatcher.lock();
        for qp in qps.iter_mut() {
            qp.complete_sends(&mut dispatcher.sends);
        }
        let outcome = action(&mut dispatcher);
        let posted = [0, 1].map(|index| qps.get_mut(index)?.transmit(self, &mut dispatcher.sends));
        if !dispatcher.sends.backlog.is_empty(Egress::Local) {
            self.worker.schedule();
        }
        // An answer can be there within microseconds, and the worker needs both locks for it.
        drop(dispatcher);
        drop(qps);
        posted.iter().flatten().for_each(|qp| qp.ring_doorbell());
        outcome
    }

    /// Fails with `EINVAL` unless this port can send to `to`.
    pub(super) fn check(&self, to: &Destination) -> Result {
        if to.address.port != self.port {
            return Err(EINVAL);
        }
        to.address.resolve(&self.device)?;
        self.device.port(self.port)?.pkey(to.pkey_index).map(drop)
    }

    /// Counts a datagram from `sender` that is dropped. Only the worker may call it.
    pub(super) fn count_drop(&self, sender: Lid, reason: DropReason) {
        // Not by `may_log`, whose budget a flood would take from messages that matter more.
        let count = self.drops.count(reason);
        if !reason.is_routine() && count.is_power_of_two() {
            dev_warn!(
                self.device.parent(),
                "port {}: {count} MADs dropped as {}, the last from LID {}\n",
                self.port.get(),
                reason.name(),
                sender.0
            );
        }
    }

    /// Tells the agents of their sends that have finished.
    pub(super) fn report_finished(&self) {
        // The closure unlocks the dispatcher before a handler runs.
        let next = || self.dispatcher.lock().take_finished();
        while let Some((slot, send, outcome)) = next() {
            slot.call(|handler| handler.on_finish(send, outcome));
        }
    }
}

/// Keeps a port's MAD layer running. Dropping it fails the open sends, and waits for no peer.
pub(crate) struct Running {
    mad_port: Arc<MadPort>,
    worker: Option<Worker>,
    _attached: Attached,
}

impl Running {
    pub(crate) fn start(device: &Arc<Device>, port: &Port) -> Result<Self> {
        params::clamp_to_range();
        let mut worker = new_worker!(&OrderedQueue::for_reclaim(c"ib_mad")?, "ib_core::mad")?;
        let trigger = worker.trigger().clone();
        let mad_port = pin_init!(MadPort {
            device: device.clone(),
            port: port.number(),
            worker: trigger,
            drops: DropCounters::default(),
            qps <- new_mutex!(KVec::new(), "ib_core::mad_qps"),
            dispatcher <- new_mutex!(Dispatcher::new(), "ib_core::mad_dispatcher"),
        });
        let mad_port = Arc::pin_init(mad_port, GFP_KERNEL)?;
        let mut port_worker = PortWorker::new(&mad_port, port)?;
        worker.start(move || port_worker.run())?;
        Ok(Self {
            _attached: port.attach(mad_port.clone())?,
            worker: Some(worker),
            mad_port,
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(worker) = self.worker.take() {
            // Gives the clients' last words, such as leaving a group, a chance to go out.
            worker.run_and_wait();
        }
        self.mad_port.dispatcher.lock().is_closed = true;
        self.mad_port.report_finished();
    }
}
