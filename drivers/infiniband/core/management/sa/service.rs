// SPDX-License-Identifier: GPL-2.0

//! Queries for the services that have registered with the SA.

use super::{
    client::{errno_of, RetryPolicy},
    query::{current_tenant, Query, QueryHandler},
    ServiceRecord, ServiceRequest,
};
use crate::device::Device;
use ib_wire::{mad::Mad, PortNum};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::Delta,
};
use kernel_ext::workqueue::Trigger;

const TIMEOUT: Delta = Delta::from_secs(2);

/// The lock is a leaf.
#[pin_data]
struct ServiceLookup {
    request: ServiceRequest,
    #[pin]
    result: Mutex<Option<Result<KVVec<ServiceRecord>>>>,
    notify: Trigger,
}

impl QueryHandler for ServiceLookup {
    fn request(&self) -> Mad {
        self.request.to_mad()
    }

    fn complete(&self, answer: Result<KVVec<u8>>) {
        let result = answer.and_then(|message| records_in(&message));
        *self.result.lock() = Some(result);
        self.notify.schedule();
    }
}

fn records_in(message: &[u8]) -> Result<KVVec<ServiceRecord>> {
    let mut records = KVVec::new();
    for record in ServiceRecord::from_response(message).map_err(errno_of)? {
        records.push(record, GFP_KERNEL)?;
    }
    if records.is_empty() {
        return Err(ENODATA);
    }
    Ok(records)
}

/// A query for services, which is tried for two seconds. Dropping it cancels it.
pub struct ServiceQuery {
    lookup: Arc<ServiceLookup>,
    _query: Query,
}

impl ServiceQuery {
    /// Asks on behalf of the calling process, and schedules `notify` when there is a result.
    ///
    /// Fails with `EAGAIN` unless the port is active.
    pub fn start(
        device: &Device,
        port: PortNum,
        request: &ServiceRequest,
        notify: Trigger,
    ) -> Result<Self> {
        let lookup = pin_init!(ServiceLookup {
            request: *request,
            result <- new_mutex!(None, "ib_core::sa_services"),
            notify,
        });
        let lookup = Arc::pin_init(lookup, GFP_KERNEL)?;
        let retry = RetryPolicy::spread_over(TIMEOUT);
        let query = Query::open(device.port(port)?, lookup.clone(), current_tenant(), retry)?;
        query.send()?;
        Ok(Self {
            lookup,
            _query: query,
        })
    }

    /// Takes the result, once there is one. It is `ENODATA` if no service matches. Sleeps.
    pub fn take_result(&self) -> Option<Result<KVVec<ServiceRecord>>> {
        self.lookup.result.lock().take()
    }
}
