// SPDX-License-Identifier: GPL-2.0

//! What all IDs share: the devices, the ports, and hearing of changes.

use crate::{dispatch, ports::Ports, PortSpace};
use ib_cm::Listener;
use ib_core::{client, device::Device};
use ib_wire::PortNum;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use kernel_ext::{
    id_map::IdMap,
    net::ip::LinkWatch,
    new_worker,
    workqueue::{OrderedQueue, Trigger, Worker},
};

/// How many requests are dispatched before the IDs that share the queue have their turn.
const BATCH: usize = 64;

/// A device, which IDs may know for longer than it is there.
#[doc(alias = "cma_device")]
pub struct CmaDevice {
    pub(crate) device: Arc<Device>,
    is_gone: Atomic<bool>,
    roce_tos: KVec<Atomic<u32>>,
}

impl CmaDevice {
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
struct Registry {
    cma_devs: KVec<Arc<CmaDevice>>,
    /// What wakes each ID, by its number.
    ids: IdMap<Trigger>,
}

/// The RDMA CM's state that all IDs share.
#[pin_data]
pub struct Cma {
    #[pin]
    registry: Mutex<Registry>,
    #[pin]
    pub(crate) ports: Mutex<Ports>,
    pub(crate) interfaces: LinkWatch,
    queue: Arc<OrderedQueue>,
}

impl Cma {
    /// A queue for work that takes IDs' events.
    pub fn queue(&self) -> &Arc<OrderedQueue> {
        &self.queue
    }

    /// The first device of this name, in whichever namespace, or `ENODEV`.
    pub fn device_by_name(&self, name: &CStr) -> Result<Arc<CmaDevice>> {
        self.find_device(|it| (*it.device.name() == *name).then(|| it.clone()))
            .ok_or(ENODEV)
    }

    /// The first thing that `look` finds.
    pub(crate) fn find_device<T>(
        &self,
        look: impl FnMut(&Arc<CmaDevice>) -> Option<T>,
    ) -> Option<T> {
        self.registry.lock().cma_devs.iter().find_map(look)
    }

    /// The devices that are wanted, as far as there is memory for them.
    pub(crate) fn devices(&self, is_wanted: impl Fn(&Arc<Device>) -> bool) -> KVec<Arc<Device>> {
        let mut devices = KVec::new();
        for cma_dev in self
            .registry
            .lock()
            .cma_devs
            .iter()
            .filter(|it| is_wanted(&it.device))
        {
            let _ = devices.push(cma_dev.device.clone(), GFP_KERNEL);
        }
        devices
    }

    /// Gives an ID a number that no other has.
    pub(crate) fn add_id(&self, notify: Trigger) -> Result<u32> {
        self.registry
            .lock()
            .ids
            .insert_with(|_| Ok(notify), GFP_KERNEL)
    }

    pub(crate) fn remove_id(&self, number: u32) {
        self.registry.lock().ids.remove(number);
    }

    fn wake_all(&self) {
        self.registry
            .lock()
            .ids
            .values()
            .for_each(Trigger::schedule);
    }
}

/// Keeps a [`Cma`] supplied with devices and link changes. Fields drop in order.
pub struct Running {
    _client: client::Registration,
    _waker: Worker,
    cma: Arc<Cma>,
}

impl Running {
    /// Starts the RDMA CM. There can be no second, since it listens for all port spaces.
    #[doc(alias = "cma_init")]
    pub fn new() -> Result<Self> {
        let queue = OrderedQueue::new(c"rdma_cm")?;
        let mut waker = new_worker!(&queue, "rdma_cm::waker")?;
        let interfaces = LinkWatch::new(c"ipoib", waker.trigger().clone())?;
        let cma = pin_init!(Cma {
            interfaces,
            registry <- new_mutex!(Registry::default(), "rdma_cm::registry"),
            ports <- new_mutex!(Ports::default(), "rdma_cm::ports"),
            queue,
        });
        let cma = Arc::pin_init(cma, GFP_KERNEL)?;
        let woken = cma.clone();
        waker.start(move || woken.wake_all())?;
        Ok(Self {
            _client: client::Registration::new(Client(cma.clone()))?,
            _waker: waker,
            cma,
        })
    }

    /// The shared state.
    pub fn cma(&self) -> &Arc<Cma> {
        &self.cma
    }
}

struct Client(Arc<Cma>);

impl client::Client for Client {
    const NAME: &'static CStr = c"rdma_cm";
    type Data = ClientData;

    fn add(&self, device: &Arc<Device>) -> Result<ClientData> {
        #[cfg(ironband_kunit)]
        if ib_core::testing::is_test_device(device) {
            return Err(EOPNOTSUPP);
        }
        let mut roce_tos = KVec::new();
        for _ in 0..device.last_port() {
            roce_tos.push(Atomic::new(0), GFP_KERNEL)?;
        }
        let cma_dev = CmaDevice {
            roce_tos,
            device: device.clone(),
            is_gone: Atomic::new(false),
        };
        let cma = self.0.clone();
        let cma_dev = Arc::new(cma_dev, GFP_KERNEL)?;
        let dispatcher = new_worker!(&cma.queue, "rdma_cm::dispatcher")?;
        let services = PortSpace::Ipoib.service_id(0)..=PortSpace::Ib.service_id(u16::MAX);
        let listener = Listener::new(device, services, dispatcher.trigger().clone())?;
        cma.registry
            .lock()
            .cma_devs
            .push(cma_dev.clone(), GFP_KERNEL)?;

        let mut data = ClientData {
            dispatcher,
            cma: cma.clone(),
            cma_dev: cma_dev.clone(),
        };
        let again = data.dispatcher.trigger().clone();
        data.dispatcher.start(move || {
            for _ in 0..BATCH {
                let Some(incoming) = listener.next_request() else {
                    return;
                };
                dispatch::dispatch(&cma, &cma_dev, incoming);
            }
            again.schedule();
        })?;
        Ok(data)
    }
}

/// Keeps a device in the [`Cma`]. Its IDs let go of it in their own time.
struct ClientData {
    dispatcher: Worker,
    cma: Arc<Cma>,
    cma_dev: Arc<CmaDevice>,
}

impl Drop for ClientData {
    fn drop(&mut self) {
        self.cma_dev.is_gone.store(true, Relaxed);
        self.cma
            .registry
            .lock()
            .cma_devs
            .retain(|other| !Arc::ptr_eq(other, &self.cma_dev));
        self.cma.wake_all();
    }
}
