// SPDX-License-Identifier: GPL-2.0

//! A port's open queries, whatever they are about.
//!
//! Their number has no limit of its own: each lives only as long as its user's handle.

use super::client::{response_of, RetryPolicy, SaClient, SaRequest};
use crate::{
    device::{Attached, Device, Event, EventListener, Port, PortEvent, Subscription},
    mad::{DropReason, Handler, Outcome, Outgoing, Received, Tenant},
};
use ib_wire::{mad::Mad, PortNum};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
    task::Kuid,
};

/// Builds a query's request, and takes its response.
pub(super) trait QueryHandler: Send + Sync {
    fn request(&self) -> Mad;

    /// Takes the SA's whole response, or why there is none. The table may be locked.
    fn complete(&self, answer: Result<KVVec<u8>>);
}

/// The user that the calling process runs as.
pub fn current_tenant() -> Tenant {
    Tenant((1 << 32) | u64::from(Kuid::current_euid().into_raw().val))
}

struct QueryEntry {
    handler: Arc<dyn QueryHandler>,
    tenant: Tenant,
    retry: RetryPolicy,
    /// There once the SA has been asked.
    sent: Option<SaRequest>,
}

#[derive(Default)]
struct Table {
    /// There only while the service runs.
    client: Option<SaClient>,
    open: RBTree<u64, QueryEntry>,
}

impl Table {
    fn close(&mut self, tid: u64) -> Option<Arc<dyn QueryHandler>> {
        let open = self.open.remove(&tid)?;
        if let (Some(client), Some(sent)) = (&self.client, open.sent) {
            client.cancel(sent);
        }
        Some(open.handler)
    }

    /// Goes from the newest, since cancelling an old request lets a newer one out.
    fn fail_all(&mut self, error: Error) {
        while let Some(tid) = self.open.cursor_back().map(|newest| *newest.current().0) {
            if let Some(handler) = self.close(tid) {
                handler.complete(Err(error));
            }
        }
    }
}

#[pin_data]
struct QueryPort {
    port: PortNum,
    #[pin]
    table: Mutex<Table>,
}

impl Handler for QueryPort {
    fn on_receive(&self, _mad: Received) -> Result<(), DropReason> {
        Err(DropReason::Unclaimed)
    }

    fn on_finish(&self, send: Outgoing, outcome: Outcome) {
        if let Some(handler) = self.table.lock().close(send.context) {
            handler.complete(response_of(outcome));
        }
    }
}

impl EventListener for QueryPort {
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
    queries: Arc<QueryPort>,
    tid: u64,
}

impl Query {
    /// Enters a query that has yet to be asked. Fails with `EAGAIN` unless the port is active.
    pub(super) fn open(
        port: &Port,
        handler: Arc<dyn QueryHandler>,
        tenant: Tenant,
        retry: RetryPolicy,
    ) -> Result<Self> {
        let queries = port.attached::<QueryPort>()?;
        let mut table = queries.table.lock();
        let client = table.client.as_mut().ok_or(ENODEV)?;
        if !client.is_reachable() {
            return Err(EAGAIN);
        }
        let tid = client.next_tid();
        let open = QueryEntry {
            handler,
            tenant,
            retry,
            sent: None,
        };
        table.open.try_create_and_insert(tid, open, GFP_KERNEL)?;
        drop(table);
        Ok(Self { queries, tid })
    }

    /// Sends the query to the SA, unless it has ended meanwhile. That is done only once.
    pub(super) fn send(&self) -> Result {
        let Table { client, open } = &mut *self.queries.table.lock();
        if let (Some(client), Some(open)) = (client, open.get_mut(&self.tid)) {
            let request = open.handler.request();
            let sent = client.send_with_tid(self.tid, open.tenant, request, open.retry);
            open.sent = Some(sent?);
        }
        Ok(())
    }

    /// Ends the query without calling its handler. Returns whether it was still open.
    pub(super) fn close(&self) -> bool {
        self.queries.table.lock().close(self.tid).is_some()
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        self.close();
    }
}

pub(super) struct Running {
    queries: Arc<QueryPort>,
    _subscription: Subscription,
    _attached: Attached,
}

impl Running {
    pub(super) fn start(device: &Arc<Device>, port: &Port) -> Result<Self> {
        let queries = pin_init!(QueryPort {
            port: port.number(),
            table <- new_mutex!(Table::default(), "ib_core::sa_queries"),
        });
        let queries = Arc::pin_init(queries, GFP_KERNEL)?;
        let this = Self {
            _subscription: device.subscribe(queries.clone())?,
            _attached: port.attach(queries.clone())?,
            queries,
        };
        let client = SaClient::new(device, port.number(), this.queries.clone())?;
        this.queries.table.lock().client = Some(client);
        Ok(this)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut table = self.queries.table.lock();
        table.fail_all(ENODEV);
        let client = table.client.take();
        // Dropping it waits for the handler, which takes the lock.
        drop(table);
        drop(client);
    }
}
