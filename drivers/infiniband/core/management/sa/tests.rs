// SPDX-License-Identifier: GPL-2.0

//! What the SA client's suites share. A test plays the administrator.

use super::*;
use crate::{
    device::{Event, PortEvent},
    mad::tests::{response_to, wait_for, Subnet, PORT},
    testing::Sent,
    verbs::AhAttr,
};
use core::cell::Cell;
use ib_wire::{
    mad::{padded, Class, Header, Mad, Method},
    Gid, Lid, Mtu, Pkey, PortState, ServiceLevel,
};
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel_ext::{
    kunit::eventually,
    new_worker,
    workqueue::{OrderedQueue, Worker},
};

mod multicast;
mod path;
mod service;

/// Where the test device's ports have their manager.
const MANAGER: Lid = Lid(100);

/// Where the record starts in a datagram.
const RECORD: usize = 56;

/// A user of the client, and the subnet that it is on.
struct Bench {
    subnet: Subnet,
    worker: Worker,
    runs: Arc<Atomic<u32>>,
    last_tid: Cell<u64>,
}

impl Bench {
    fn new() -> Result<Self> {
        let mut worker = new_worker!(&OrderedQueue::new(c"ib_test")?, "ib_core::sa_test")?;
        let runs = Arc::new(Atomic::new(0), GFP_KERNEL)?;
        let counter = runs.clone();
        worker.start(move || counter.store(1, Relaxed))?;
        let subnet = Subnet::new()?;
        let this = Self {
            subnet,
            worker,
            runs,
            last_tid: Cell::new(0),
        };
        this.was_notified();
        Ok(this)
    }

    fn notify(&self) -> Trigger {
        self.worker.trigger().clone()
    }

    /// Whether the trigger has been scheduled since the last call.
    fn was_notified(&self) -> bool {
        self.worker.flush();
        self.runs.xchg(0, Relaxed) != 0
    }

    /// The next datagram that is no retry, of which a slow machine sees more.
    fn next_sent(&self) -> Result<Sent> {
        loop {
            let sent = self.subnet.next_sent()?;
            let header = *Header::of(&padded(&sent.bytes));
            let tid = header.tid.get();
            if header.is_response() || self.last_tid.replace(tid) != tid {
                return Ok(sent);
            }
        }
    }

    fn next_mad(&self) -> Result<Mad> {
        Ok(padded(&self.next_sent()?.bytes))
    }

    /// Whether the port asks nothing more for what has happened so far.
    fn is_quiet(&self) -> Result<bool> {
        Ok(self.subnet.probe(Class::SA)? == self.next_mad()?)
    }

    fn refuse(&self, request: &Mad, status: u16) -> Result {
        let mut answer = response_to(request);
        Header::of_mut(&mut answer).status.set(status);
        self.subnet.deliver(MANAGER, &answer)
    }

    fn report(&self, event: PortEvent) {
        self.subnet.card.report(Event::Port(PORT, event));
    }

    fn set_state(&self, state: PortState, event: PortEvent) -> Result {
        let card = &self.subnet.card;
        card.change_port(PORT, |port| port.attr.state = state);
        self.report(event);
        let port = card.device().port(PORT)?;
        wait_for(|| (port.attr().state == state).then_some(()))
    }
}
