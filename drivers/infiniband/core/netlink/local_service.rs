// SPDX-License-Identifier: GPL-2.0

//! Asking a daemon such as ibacm for paths, which spares the subnet administrator.
//!
//! The daemon runs in the initial network namespace, and has `CAP_NET_ADMIN`.

use super::SOCKETS;
use crate::device::{Device, Name};
use ib_wire::{
    sa::{IbPathRecord, PathRequest, Qos, PATH_RECORD_LEN},
    PortNum,
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
    time::{Delta, Instant, Monotonic},
};
use kernel_ext::{
    netlink::{Notice, Request, Writer},
    new_worker,
    sync::{Global, Published},
    workqueue::{OrderedQueue, Trigger, Worker},
};
use rdma_uapi::netlink::{group::LOCAL_SERVICE, local_service::*};

const DEFAULT_TIMEOUT: Delta = Delta::from_secs(2);
/// The bounds of the timeout that the daemon can set.
const SHORTEST_TIMEOUT_MS: i32 = 100;
const LONGEST_TIMEOUT_MS: i32 = 200_000;

static SERVICE: Global<LocalService> = Global::empty();

/// Waits for a path.
pub(crate) trait ResolveHandler: Send + Sync {
    /// Called at most once, in process context with no lock held. There is no path if the daemon
    /// has none, is silent or talks nonsense.
    fn on_response(&self, path: Option<IbPathRecord>);
}

struct Pending {
    handler: Arc<dyn ResolveHandler>,
    /// The flags that a record must have.
    wanted: u32,
    since: Instant<Monotonic>,
}

struct Table {
    /// Oldest first. The low half of the key is the request's sequence number.
    pending: RBTree<u64, Pending>,
    latest: u64,
    timeout: Delta,
}

/// The lock is a leaf.
#[pin_data]
struct LocalService {
    #[pin]
    table: Mutex<Table>,
    timer: Trigger,
}

impl LocalService {
    fn insert(&self, handler: Arc<dyn ResolveHandler>, wanted: u32) -> Result<u64> {
        let mut table = self.table.lock();
        table.latest += 1;
        let key = table.latest;
        let entry = Pending {
            handler,
            wanted,
            since: Instant::now(),
        };
        table
            .pending
            .try_create_and_insert(key, entry, GFP_KERNEL)?;
        self.timer.schedule_after(table.timeout);
        Ok(key)
    }

    fn take(&self, key: u64) -> Option<Pending> {
        self.table.lock().pending.remove(&key)
    }

    fn take_by_sequence(&self, sequence: u32) -> Option<Pending> {
        let latest = self.table.lock().latest;
        self.take(latest.checked_sub((latest as u32).wrapping_sub(sequence).into())?)
    }

    /// Takes the oldest request if its time is up, and otherwise sets the timer for it.
    fn take_overdue(&self) -> Option<Pending> {
        let mut table = self.table.lock();
        let (&key, oldest) = table.pending.iter().next()?;
        let left_us = table.timeout.as_micros_ceil() - oldest.since.elapsed().as_micros_ceil();
        if left_us > 0 {
            self.timer.schedule_after(Delta::from_micros(left_us));
            return None;
        }
        table.pending.remove(&key)
    }
}

/// A request that the daemon has been sent. Dropping it withdraws it, and sleeps.
pub(crate) struct ResolveRequest {
    service: Arc<LocalService>,
    key: u64,
}

impl ResolveRequest {
    /// Asks the daemon for a path. With `None` no daemon has taken it, and `handler` hears nothing.
    pub(crate) fn send(
        device: &Device,
        port: PortNum,
        request: &PathRequest,
        handler: Arc<dyn ResolveHandler>,
    ) -> Option<Self> {
        let sockets = SOCKETS.get()?;
        let namespace = device.namespace().ok()?;
        if !device.netns.is_initial() || !sockets.has_listeners(&namespace, LOCAL_SERVICE) {
            return None;
        }
        let (usage, wanted) = match request.service_id {
            Some(_) => (USE_ALL, PATH_PRIMARY | PATH_GMP),
            None => (USE_UNIDIRECTIONAL, PATH_PRIMARY | PATH_OUTBOUND),
        };
        let service = SERVICE.get()?;
        let key = service.insert(handler, wanted).ok()?;
        let notice = Notice {
            group: LOCAL_SERVICE,
            kind: RESOLVE,
            sequence: Some(key as u32),
        };
        let sent = sockets.multicast(&namespace, notice, |out| {
            write_request(&device.name(), port, usage, request, out)
        });
        // If it is gone from the table already, the handler has been told.
        if sent.is_err() && service.take(key).is_some() {
            return None;
        }
        Some(Self { service, key })
    }
}

impl Drop for ResolveRequest {
    fn drop(&mut self) {
        self.service.take(self.key);
    }
}

fn write_request(
    device: &Name,
    port: PortNum,
    usage: u8,
    request: &PathRequest,
    out: &mut Writer<'_>,
) -> Result {
    out.append(device.padded())?;
    out.append(&[port.get(), usage, 0, 0])?;
    if let Some(id) = request.service_id {
        out.put(MANDATORY | SERVICE_ID, id)?;
    }
    out.put(MANDATORY | DGID, request.dgid.0)?;
    out.put(MANDATORY | SGID, request.sgid.0)?;
    out.put(MANDATORY | PKEY, request.pkey.0)?;
    match request.qos {
        Qos::TrafficClass(class) => out.put(MANDATORY | TCLASS, class),
        Qos::QosClass(class) => out.put(MANDATORY | QOS_CLASS, u16::from(class)),
    }
}

/// The first record of `reply` that has the `wanted` flags, if nothing up to there is malformed.
pub(super) fn path_in(reply: &Request<'_>, wanted: u32) -> Option<IbPathRecord> {
    if reply.flags() & FAILED != 0 {
        return None;
    }
    for contents in reply.attributes(PATH_RECORD) {
        let ([flags, _reserved], rest) = <[u32; 2]>::read_from_prefix(contents.ok()?).ok()?;
        let record = rest.first_chunk::<PATH_RECORD_LEN>()?;
        if flags & wanted == wanted {
            return IbPathRecord::from_bytes(record).ok();
        }
    }
    None
}

/// Takes a message of the daemon's.
pub(super) fn receive(message: &Request<'_>) -> Result {
    if !message.namespace().is_initial() {
        return Err(EINVAL);
    }
    if !message.may_administer() || message.is_reply() == (message.kind() == SET_TIMEOUT) {
        return Err(EPERM);
    }
    let service = SERVICE.get().ok_or(ENODEV)?;
    match message.kind() {
        SET_TIMEOUT => {
            let ms = message.number(TIMEOUT)?.ok_or(EINVAL)? as i32;
            let ms = ms.clamp(SHORTEST_TIMEOUT_MS, LONGEST_TIMEOUT_MS);
            service.table.lock().timeout = Delta::from_millis(ms.into());
            service.timer.schedule();
        }
        RESOLVE => {
            if let Some(Pending {
                handler, wanted, ..
            }) = service.take_by_sequence(message.sequence())
            {
                handler.on_response(path_in(message, wanted));
            }
        }
        // No address is ever asked for, so such a reply is to nothing.
        _ => {}
    }
    Ok(())
}

/// Keeps the table and its timer in place while the module is loaded.
pub(super) struct Installed {
    _published: Published<LocalService>,
    _timer: Worker,
}

impl Installed {
    pub(super) fn new() -> Result<Self> {
        let queue = OrderedQueue::for_reclaim(c"ib_local_service")?;
        let mut timer = new_worker!(&queue, "ib_core::local_service_timer")?;
        let table = Table {
            pending: RBTree::new(),
            latest: 0,
            timeout: DEFAULT_TIMEOUT,
        };
        let trigger = timer.trigger().clone();
        let service = pin_init!(LocalService {
            table <- new_mutex!(table, "ib_core::local_service"),
            timer: trigger,
        });
        let service = Arc::pin_init(service, GFP_KERNEL)?;
        let published = SERVICE.publish(service.clone())?;
        timer.start(move || {
            while let Some(overdue) = service.take_overdue() {
                overdue.handler.on_response(None);
            }
        })?;
        Ok(Self {
            _published: published,
            _timer: timer,
        })
    }
}
