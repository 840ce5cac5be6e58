// SPDX-License-Identifier: GPL-2.0

//! The part of a port's MAD layer that its agents share with its worker.

use super::{dispatch::Exchange, params, worker::Engine, Destination, Loss};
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

#[pin_data]
pub(crate) struct Service {
    pub(super) device: Arc<Device>,
    pub(super) port: PortNum,
    pub(super) worker: Trigger,
    #[pin]
    pub(super) exchange: Mutex<Exchange>,
}

impl Service {
    /// Locks the exchange for an agent, or fails with `ENODEV` once the service has stopped.
    pub(super) fn enter(&self) -> Result<MutexGuard<'_, Exchange>> {
        let exchange = self.exchange.lock();
        if exchange.is_closed {
            return Err(ENODEV);
        }
        Ok(exchange)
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
    pub(super) fn lose(&self, sender: Lid, loss: Loss) {
        let Ok(port) = self.device.port(self.port) else {
            return;
        };
        // Not by `may_log`, whose budget a flood would take from messages that matter more.
        let count = port.mad_losses.count(loss);
        if !loss.is_routine() && count.is_power_of_two() {
            let (port, sender, why) = (self.port.get(), sender.0, loss.name());
            let card = self.device.parent();
            dev_warn!(
                card,
                "port {port}: {count} MADs dropped as {why}, the last from LID {sender}\n"
            );
        }
    }

    /// Tells the agents of their sends that have finished.
    pub(super) fn report_finished(&self) {
        // The closure unlocks the exchange before a handler runs.
        let next = || self.exchange.lock().take_finished();
        while let Some((mailbox, send, outcome)) = next() {
            mailbox.tell(|handler| handler.on_finish(send, outcome));
        }
    }
}

/// Keeps a port's MAD layer running. Dropping it fails the open sends, and waits for no peer.
pub(crate) struct Running {
    service: Arc<Service>,
    worker: Option<Worker>,
    _attached: Attached<Service>,
}

impl Running {
    pub(crate) fn start(device: &Arc<Device>, port: &Port) -> Result<Self> {
        params::settle();
        let mut worker = new_worker!(&OrderedQueue::for_reclaim(c"ib_mad")?, "ib_core::mad")?;
        let trigger = worker.trigger().clone();
        let service = pin_init!(Service {
            device: device.clone(),
            port: port.number(),
            worker: trigger,
            exchange <- new_mutex!(Exchange::new(), "ib_core::mad_exchange"),
        });
        let service = Arc::pin_init(service, GFP_KERNEL)?;
        let mut engine = Engine::new(&service, port)?;
        worker.start(move || engine.run())?;
        Ok(Self {
            _attached: port.mad.attach(&service)?,
            worker: Some(worker),
            service,
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(worker) = self.worker.take() {
            // Gives the clients' last words, such as leaving a group, a chance to go out.
            worker.run_and_wait();
        }
        self.service.exchange.lock().is_closed = true;
        self.service.report_finished();
    }
}
