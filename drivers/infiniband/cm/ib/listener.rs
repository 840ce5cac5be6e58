// SPDX-License-Identifier: GPL-2.0

//! Waiting for peers to ask.

use crate::{manager::Manager, table::Arrival, terms::Terms, Endpoint};
use core::ops::RangeInclusive;
use ib_core::device::Device;
use ib_wire::{
    cm::{Body, Lookup, Request, State},
    Pkey, PortNum,
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::workqueue::Trigger;

/// What a peer asks for.
pub enum Wish {
    /// A connection. The port has the GID and the partition of its path.
    Connection(Request),
    /// The place of a datagram service.
    Lookup(Lookup),
}

/// A peer that waits for an answer. Dropping it refuses.
pub struct Incoming {
    /// What answers it. It tells nobody of its events until it is [watched](Endpoint::watch).
    pub endpoint: Endpoint,
    /// Where it has asked.
    pub port: PortNum,
    /// What for.
    pub wish: Wish,
}

impl Wish {
    /// The service that it is for.
    pub fn service_id(&self) -> u64 {
        match self {
            Self::Connection(request) => request.service_id,
            Self::Lookup(lookup) => lookup.service_id,
        }
    }

    /// The partition that it names.
    pub fn pkey(&self) -> Pkey {
        match self {
            Self::Connection(request) => request.path.pkey,
            Self::Lookup(lookup) => lookup.pkey,
        }
    }

    /// What it tells the service.
    pub fn private(&self) -> &[u8] {
        match self {
            Self::Connection(request) => &request.private.0,
            Self::Lookup(lookup) => &lookup.private.0,
        }
    }
}

/// Takes the requests for some services, on all ports of a device.
///
/// While 1,024 of one peer's wait, more go unanswered. Dropping it refuses those that wait.
pub struct Listener {
    manager: Arc<Manager>,
    last: u64,
}

impl Listener {
    /// Schedules `notify` for each request. Fails with `EBUSY` if one of `services` is taken.
    pub fn new(
        device: &Arc<Device>,
        services: RangeInclusive<u64>,
        notify: Trigger,
    ) -> Result<Self> {
        let manager = Manager::of(device)?;
        manager.table.lock().services.add(&services, notify)?;
        Ok(Self {
            manager,
            last: *services.end(),
        })
    }

    /// The oldest request that its peer has not given up.
    pub fn next_request(&self) -> Option<KBox<Incoming>> {
        loop {
            let arrival = self.manager.table.lock().services.pop(self.last)?;
            if let Ok(incoming) = self.take(&arrival) {
                return Some(incoming);
            }
        }
    }

    fn take(&self, Arrival { id, message, from }: &Arrival) -> Result<KBox<Incoming>> {
        let (mut endpoint, port) = (Endpoint::of(self.manager.clone(), *id), from.address.port);
        let wish = match (message.body, endpoint.state()) {
            (Body::Request(request), State::RequestReceived) => {
                let port = self.manager.device.port(port)?;
                endpoint.terms = Some(Terms::of_responder(port, &request, &from.address));
                Wish::Connection(request)
            }
            (Body::Lookup(lookup), _) => Wish::Lookup(lookup),
            _ => return Err(ECONNRESET),
        };
        Ok(KBox::new(
            Incoming {
                endpoint,
                port,
                wish,
            },
            GFP_KERNEL,
        )?)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut table = self.manager.table.lock();
        while let Some(arrival) = table.services.pop(self.last) {
            table.release(arrival.id);
        }
        table.services.remove(self.last);
    }
}
