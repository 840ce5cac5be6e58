// SPDX-License-Identifier: GPL-2.0

//! What all identifiers share: the devices, the ports, and hearing of changes.

use crate::{dispatch, ports::Ports, Space};
use ib_cm::Listener;
use ib_core::{client, device::Device};
use ib_wire::PortNum;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use kernel_ext::{
    net::ip::LinkWatch,
    new_worker,
    workqueue::{OrderedQueue, Trigger, Worker},
};

/// How many requests are dispatched before the identifiers that share the queue have their turn.
const BATCH: usize = 64;

/// A device, which identifiers may know for longer than it is there.
pub struct Adapter {
    pub(crate) device: Arc<Device>,
    is_gone: Atomic<bool>,
    roce_tos: KVec<Atomic<u32>>,
}

impl Adapter {
    /// The device.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// The type of service that a port gives RoCE connections, and so none over InfiniBand.
    pub fn roce_tos(&self, port: PortNum) -> Result<&Atomic<u32>> {
        self.roce_tos.get(usize::from(port.get()) - 1).ok_or(EINVAL)
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.is_gone.load(Relaxed)
    }
}

#[derive(Default)]
struct Members {
    adapters: KVec<Arc<Adapter>>,
    /// What wakes each identifier, by its number.
    ids: RBTree<u32, Trigger>,
    last_number: u32,
}

/// What all identifiers share.
#[pin_data]
pub struct Hub {
    #[pin]
    members: Mutex<Members>,
    #[pin]
    pub(crate) ports: Mutex<Ports>,
    pub(crate) interfaces: LinkWatch,
    queue: Arc<OrderedQueue>,
}

impl Hub {
    /// A queue for work that takes identifiers' events.
    pub fn queue(&self) -> &Arc<OrderedQueue> {
        &self.queue
    }

    /// The first device of this name, in whichever namespace, or `ENODEV`.
    pub fn adapter(&self, name: &CStr) -> Result<Arc<Adapter>> {
        self.find_adapter(|it| (*it.device.name() == *name).then(|| it.clone()))
            .ok_or(ENODEV)
    }

    /// The first thing that `look` finds.
    pub(crate) fn find_adapter<T>(
        &self,
        look: impl FnMut(&Arc<Adapter>) -> Option<T>,
    ) -> Option<T> {
        self.members.lock().adapters.iter().find_map(look)
    }

    /// The devices that are wanted, as far as there is memory for them.
    pub(crate) fn devices(&self, is_wanted: impl Fn(&Arc<Device>) -> bool) -> KVec<Arc<Device>> {
        let mut devices = KVec::new();
        for adapter in self
            .members
            .lock()
            .adapters
            .iter()
            .filter(|it| is_wanted(&it.device))
        {
            let _ = devices.push(adapter.device.clone(), GFP_KERNEL);
        }
        devices
    }

    /// Gives an identifier a number that no other has.
    pub(crate) fn enrol(&self, notify: Trigger) -> Result<u32> {
        let members = &mut *self.members.lock();
        loop {
            members.last_number = members.last_number.wrapping_add(1);
            let number = members.last_number;
            if members.ids.get(&number).is_none() {
                return members
                    .ids
                    .try_create_and_insert(number, notify, GFP_KERNEL)
                    .map(|_| number);
            }
        }
    }

    pub(crate) fn dismiss(&self, number: u32) {
        self.members.lock().ids.remove(&number);
    }

    fn wake_all(&self) {
        self.members.lock().ids.values().for_each(Trigger::schedule);
    }
}

/// Keeps a hub supplied with devices and news. Fields drop in order.
pub struct Running {
    _client: client::Registration,
    _waker: Worker,
    hub: Arc<Hub>,
}

impl Running {
    /// Starts one. There can be no second, since each listens for all of the spaces.
    pub fn new() -> Result<Self> {
        let queue = OrderedQueue::new(c"rdma_cm")?;
        let mut waker = new_worker!(&queue, "rdma_cm::waker")?;
        let interfaces = LinkWatch::new(c"ipoib", waker.trigger().clone())?;
        let hub = pin_init!(Hub {
            interfaces,
            members <- new_mutex!(Members::default(), "rdma_cm::members"),
            ports <- new_mutex!(Ports::default(), "rdma_cm::ports"),
            queue,
        });
        let hub = Arc::pin_init(hub, GFP_KERNEL)?;
        let woken = hub.clone();
        waker.start(move || woken.wake_all())?;
        Ok(Self {
            _client: client::Registration::new(Client(hub.clone()))?,
            _waker: waker,
            hub,
        })
    }

    /// The hub.
    pub fn hub(&self) -> &Arc<Hub> {
        &self.hub
    }
}

struct Client(Arc<Hub>);

impl client::Client for Client {
    const NAME: &'static CStr = c"rdma_cm";
    type Data = Served;

    fn add(&self, device: &Arc<Device>) -> Result<Served> {
        #[cfg(ironband_kunit)]
        if ib_core::testing::is_test_device(device) {
            return Err(EOPNOTSUPP);
        }
        let mut roce_tos = KVec::new();
        for _ in 0..device.last_port() {
            roce_tos.push(Atomic::new(0), GFP_KERNEL)?;
        }
        let adapter = Adapter {
            roce_tos,
            device: device.clone(),
            is_gone: Atomic::new(false),
        };
        let (hub, adapter) = (self.0.clone(), Arc::new(adapter, GFP_KERNEL)?);
        let dispatcher = new_worker!(&hub.queue, "rdma_cm::dispatcher")?;
        let services = Space::Ipoib.service_id(0)..=Space::Ib.service_id(u16::MAX);
        let listener = Listener::new(device, services, dispatcher.trigger().clone())?;
        hub.members
            .lock()
            .adapters
            .push(adapter.clone(), GFP_KERNEL)?;

        let mut served = Served {
            dispatcher,
            hub: hub.clone(),
            adapter: adapter.clone(),
        };
        let again = served.dispatcher.trigger().clone();
        served.dispatcher.start(move || {
            for _ in 0..BATCH {
                let Some(incoming) = listener.next_request() else {
                    return;
                };
                dispatch::dispatch(&hub, &adapter, incoming);
            }
            again.schedule();
        })?;
        Ok(served)
    }
}

/// A device's part in the hub. Its identifiers let go of it in their own time.
struct Served {
    dispatcher: Worker,
    hub: Arc<Hub>,
    adapter: Arc<Adapter>,
}

impl Drop for Served {
    fn drop(&mut self) {
        self.adapter.is_gone.store(true, Relaxed);
        self.hub
            .members
            .lock()
            .adapters
            .retain(|other| !Arc::ptr_eq(other, &self.adapter));
        self.hub.wake_all();
    }
}
