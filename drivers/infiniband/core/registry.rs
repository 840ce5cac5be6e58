// SPDX-License-Identifier: GPL-2.0

//! Pairs every device with every client, whichever came first.

use crate::{
    client::{AnyClient, CharDevice},
    device::{Device, Name, Running},
};
use ib_wire::PortNum;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex, MutexGuard},
};
use kernel_ext::{
    sync::{Global, Published},
    workqueue::OrderedQueue,
};

mod naming;

static REGISTRY: Global<Registry> = Global::empty();

/// The devices and clients of the whole system.
///
/// `members` is the outermost lock of the stack: it is held while clients add and remove devices,
/// and they take RTNL and every other lock under it. Only a network namespace that is ending
/// takes it under a lock of its own.
#[pin_data]
pub(crate) struct Registry {
    #[pin]
    members: Mutex<Members>,
    /// Destroys objects whose last user left in atomic context. It is not the device's own, since
    /// such an object may hold the last reference to its device.
    pub(crate) releases: Arc<OrderedQueue>,
}

impl Registry {
    pub(crate) fn get() -> Result<Arc<Self>> {
        REGISTRY.get().ok_or(ENODEV)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Members> {
        self.members.lock()
    }
}

/// What the core runs on each device below its clients. The registry is locked during each call.
pub(crate) trait Services: Send {
    /// Called before any client sees `device`. An error fails the registration.
    fn start(&mut self, device: &Arc<Device>) -> Result;

    /// Tells user space of `device`, once the clients have made the nodes that udev looks for.
    fn announce(&mut self, device: &Device);

    /// Gives `device` a name that is free, or leaves everything as it was.
    fn rename(&mut self, device: &Device, name: Name) -> Result;

    /// Called when the last client has left `device`, which still works.
    fn stop(&mut self, device: &Device);

    /// Called when devices have become shared among namespaces, or exclusive to one.
    fn on_netns_mode_change(&mut self) -> Result;
}

pub(crate) struct Members {
    /// By rising index.
    devices: KVec<DeviceEntry>,
    clients: KVec<Arc<dyn AnyClient>>,
    next_index: u32,
    services: KBox<dyn Services>,
}

/// A device and its clients. Fields drop in order.
struct DeviceEntry {
    contexts: ClientContexts,
    running: Running,
}

/// In the order in which the clients came.
struct ClientContexts(KVec<ClientContext>);

/// One client's state for one device.
struct ClientContext {
    client: Arc<dyn AnyClient>,
    _data: KBox<dyn Send>,
}

impl DeviceEntry {
    fn device(&self) -> &Arc<Device> {
        &self.running.device
    }

    /// Removes the clients and the services.
    fn disable(self, services: &mut dyn Services) -> Running {
        drop(self.contexts);
        services.stop(&self.running.device);
        self.running
    }

    /// A client that fails costs only itself the device.
    fn add_client_context(&mut self, client: &Arc<dyn AnyClient>) {
        let outcome = client.add(self.device()).and_then(|data| {
            let new = ClientContext {
                client: client.clone(),
                _data: data,
            };
            Ok(self.contexts.0.push(new, GFP_KERNEL)?)
        });
        match outcome {
            Err(error) if error != EOPNOTSUPP => dev_warn!(
                self.device().parent(),
                "{} cannot use {}: {:?}\n",
                client.name(),
                self.device().name(),
                error
            ),
            _ => {}
        }
    }
}

impl Drop for ClientContexts {
    fn drop(&mut self) {
        // Later clients may depend on earlier ones.
        while self.0.pop().is_some() {}
    }
}

impl Members {
    /// A number for a new device, by which netlink names it.
    pub(crate) fn take_index(&mut self) -> u32 {
        let index = self.next_index;
        self.next_index = index.wrapping_add(1);
        index
    }

    /// The devices of all namespaces, by rising index.
    pub(crate) fn devices(&self) -> impl Iterator<Item = &Arc<Device>> {
        self.devices.iter().map(DeviceEntry::device)
    }

    /// Fails with `ENODEV` if it has gone or moved.
    fn position_of(&self, device: &Arc<Device>) -> Result<usize> {
        let position = self.devices().position(|known| Arc::ptr_eq(known, device));
        position.ok_or(ENODEV)
    }

    pub(crate) fn has_client_for(&self, kind: &[u8]) -> bool {
        let mut kinds = self.clients.iter().flat_map(|client| client.nodes());
        kinds.any(|own| own.as_bytes() == kind)
    }

    /// Asks the clients for a node of `kind`.
    pub(crate) fn char_device(
        &self,
        device: &Arc<Device>,
        kind: &[u8],
        port: Option<PortNum>,
    ) -> Result<CharDevice> {
        self.first_answer(|client| client.char_device(device, kind, port))
    }

    /// Asks the clients for a node of `kind` that belongs to no device.
    pub(crate) fn global_char_device(&self, kind: &[u8]) -> Result<CharDevice> {
        self.first_answer(|client| client.global_char_device(kind))
    }

    fn first_answer<T>(&self, ask: impl Fn(&dyn AnyClient) -> Result<T>) -> Result<T> {
        let mut answers = self.clients.iter().map(|client| ask(&**client));
        let answer = answers.find(|answer| !matches!(answer, Err(EOPNOTSUPP)));
        answer.ok_or(EOPNOTSUPP)?
    }

    pub(crate) fn add_device(&mut self, running: Running) -> Result {
        self.devices.reserve(1, GFP_KERNEL)?;
        self.services.start(&running.device)?;
        let mut entry = DeviceEntry {
            contexts: ClientContexts(KVec::new()),
            running,
        };
        for client in &self.clients {
            entry.add_client_context(client);
        }
        self.services.announce(entry.device());

        let index = entry.device().index;
        let position = self.devices().take_while(|it| it.index < index).count();
        Ok(self.devices.insert_within_capacity(position, entry)?)
    }

    /// Takes the device with `index` from its users.
    pub(crate) fn remove_device(&mut self, index: u32) -> Option<Running> {
        let position = self.devices().position(|device| device.index == index)?;
        let entry = self.devices.remove(position).ok()?;
        Some(entry.disable(&mut *self.services))
    }

    pub(crate) fn add_client(&mut self, client: &Arc<dyn AnyClient>) -> Result {
        self.clients.push(client.clone(), GFP_KERNEL)?;
        for entry in &mut self.devices {
            entry.add_client_context(client);
        }
        Ok(())
    }

    pub(crate) fn remove_client(&mut self, client: &Arc<dyn AnyClient>) {
        for entry in &mut self.devices {
            entry
                .contexts
                .0
                .retain(|context| !Arc::ptr_eq(&context.client, client));
        }
        self.clients.retain(|known| !Arc::ptr_eq(known, client));
    }
}

/// Keeps the registry in place while the module is loaded.
pub(crate) struct Installed {
    _published: Published<Registry>,
    releases: Arc<OrderedQueue>,
}

impl Installed {
    pub(crate) fn new(services: impl Services + 'static) -> Result<Self> {
        let releases = OrderedQueue::new(c"ib_release")?;
        let shared = releases.clone();
        let members = Members {
            devices: KVec::new(),
            clients: KVec::new(),
            next_index: 0,
            services: KBox::new(services, GFP_KERNEL)?,
        };
        let registry = pin_init!(Registry {
            members <- new_mutex!(members, "ib_core::registry"),
            releases: shared,
        });
        Ok(Self {
            _published: REGISTRY.publish(Arc::pin_init(registry, GFP_KERNEL)?)?,
            releases,
        })
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        // A queued object holds the queue, which must not lose its last reference to its own item.
        self.releases.flush();
    }
}
