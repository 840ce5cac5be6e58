// SPDX-License-Identifier: GPL-2.0

//! A port's open queries, whatever they are about.
//!
//! Their number has no limit of its own: each lives only as long as its user's handle.

use super::client::{message_in, Administrator, Patience, Question};
use crate::{
    device::{Attached, Device, Event, EventListener, Port, PortEvent, Subscription},
    mad::{Handler, Loss, Outcome, Outgoing, Party, Received},
};
use ib_wire::{mad::Mad, PortNum};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
    task::Kuid,
};

/// What a query is about.
pub(super) trait Topic: Send + Sync {
    fn question(&self) -> Mad;

    /// Takes the administrator's whole answer, or why there is none. The table may be locked.
    fn conclude(&self, answer: Result<KVVec<u8>>);
}

/// The user that the calling process runs as.
pub fn calling_party() -> Party {
    Party((1 << 32) | u64::from(Kuid::current_euid().into_raw().val))
}

struct Open {
    topic: Arc<dyn Topic>,
    party: Party,
    patience: Patience,
    /// There once the administrator has been asked.
    question: Option<Question>,
}

#[derive(Default)]
struct Table {
    /// There only while the service runs.
    administrator: Option<Administrator>,
    open: RBTree<u64, Open>,
}

impl Table {
    fn close(&mut self, number: u64) -> Option<Arc<dyn Topic>> {
        let open = self.open.remove(&number)?;
        if let (Some(administrator), Some(question)) = (&self.administrator, open.question) {
            administrator.withdraw(question);
        }
        Some(open.topic)
    }

    /// Goes from the newest, since withdrawing an old question lets a newer one out.
    fn fail_all(&mut self, error: Error) {
        while let Some(number) = self.open.cursor_back().map(|newest| *newest.current().0) {
            if let Some(topic) = self.close(number) {
                topic.conclude(Err(error));
            }
        }
    }
}

#[pin_data]
pub(crate) struct Queries {
    port: PortNum,
    #[pin]
    table: Mutex<Table>,
}

impl Handler for Queries {
    fn on_receive(&self, _mad: Received) -> Result<(), Loss> {
        Err(Loss::Unclaimed)
    }

    fn on_finish(&self, send: Outgoing, outcome: Outcome) {
        if let Some(topic) = self.table.lock().close(send.context) {
            topic.conclude(message_in(outcome));
        }
    }
}

impl EventListener for Queries {
    fn on_event(&self, event: Event) {
        // New queries should not queue behind those to a manager that is gone.
        let is_ours = |change| event == Event::Port(self.port, change);
        if is_ours(PortEvent::Down) || is_ours(PortEvent::SmChange) {
            self.table.lock().fail_all(EAGAIN);
        }
    }
}

/// An entry in a port's table. Dropping it cancels the query. Every method sleeps.
pub(super) struct Query {
    queries: Arc<Queries>,
    number: u64,
}

impl Query {
    /// Enters a query that has yet to be asked. Fails with `EAGAIN` unless the port is active.
    pub(super) fn open(
        port: &Port,
        topic: Arc<dyn Topic>,
        party: Party,
        patience: Patience,
    ) -> Result<Self> {
        let queries = port.queries.get()?;
        let mut table = queries.table.lock();
        let administrator = table.administrator.as_mut().ok_or(ENODEV)?;
        if !administrator.is_reachable() {
            return Err(EAGAIN);
        }
        let number = administrator.next_number();
        let open = Open {
            topic,
            party,
            patience,
            question: None,
        };
        table.open.try_create_and_insert(number, open, GFP_KERNEL)?;
        drop(table);
        Ok(Self { queries, number })
    }

    /// Puts it to the administrator, unless it has ended meanwhile. That is done only once.
    pub(super) fn ask(&self) -> Result {
        let Table {
            administrator,
            open,
        } = &mut *self.queries.table.lock();
        if let (Some(administrator), Some(open)) = (administrator, open.get_mut(&self.number)) {
            let request = open.topic.question();
            let question = administrator.ask_as(self.number, open.party, request, open.patience);
            open.question = Some(question?);
        }
        Ok(())
    }

    /// Ends it without a word to its topic. Returns whether it was still open.
    pub(super) fn close(&self) -> bool {
        self.queries.table.lock().close(self.number).is_some()
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        self.close();
    }
}

pub(super) struct Running {
    queries: Arc<Queries>,
    _subscription: Subscription,
    _attached: Attached<Queries>,
}

impl Running {
    pub(super) fn start(device: &Arc<Device>, port: &Port) -> Result<Self> {
        let queries = pin_init!(Queries {
            port: port.number(),
            table <- new_mutex!(Table::default(), "ib_core::sa_queries"),
        });
        let queries = Arc::pin_init(queries, GFP_KERNEL)?;
        let this = Self {
            _subscription: device.subscribe(queries.clone())?,
            _attached: port.queries.attach(&queries)?,
            queries,
        };
        let administrator = Administrator::new(device, port.number(), this.queries.clone())?;
        this.queries.table.lock().administrator = Some(administrator);
        Ok(this)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut table = self.queries.table.lock();
        table.fail_all(ENODEV);
        let administrator = table.administrator.take();
        // Dropping it waits for the handler, which takes the lock.
        drop(table);
        drop(administrator);
    }
}
