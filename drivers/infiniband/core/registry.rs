// SPDX-License-Identifier: GPL-2.0

//! Pairs every device with every client, whichever came first.

use crate::{
    client::{AnyClient, CharDevice},
    device::{Device, Name},
    services::Services,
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

static REGISTRY: Global<Registry> = Global::empty();

/// The devices and clients of the whole system.
///
/// `members` is the outermost lock of the stack: it is held while clients add and remove devices,
/// and they take RTNL and every other lock under it.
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

#[derive(Default)]
pub(crate) struct Members {
    /// Oldest first.
    devices: KVec<Member>,
    clients: KVec<Arc<dyn AnyClient>>,
    next_index: u32,
}

/// A device and what runs on it.
struct Member {
    device: Arc<Device>,
    /// In the order in which the clients came.
    uses: KVec<Use>,
    services: Services,
}

/// One client's state for one device.
struct Use {
    client: Arc<dyn AnyClient>,
    _data: KBox<dyn Send>,
}

impl Member {
    /// A client that fails costs only itself the device.
    fn offer_to(&mut self, client: &Arc<dyn AnyClient>) {
        let outcome = client.add(&self.device).and_then(|data| {
            let new = Use {
                client: client.clone(),
                _data: data,
            };
            Ok(self.uses.push(new, GFP_KERNEL)?)
        });
        match outcome {
            Err(error) if error != EOPNOTSUPP => dev_warn!(
                self.device.parent(),
                "{} cannot use {}: {:?}\n",
                client.name(),
                self.device.name(),
                error
            ),
            _ => {}
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // Later clients may depend on earlier ones.
        while self.uses.pop().is_some() {}
    }
}

impl Members {
    /// A number for a new device, by which netlink names it.
    pub(crate) fn take_index(&mut self) -> u32 {
        let index = self.next_index;
        self.next_index = index.wrapping_add(1);
        index
    }

    /// The first device whose index is at least `index`.
    pub(crate) fn device_from(&self, index: u32) -> Option<Arc<Device>> {
        let mut devices = self.devices.iter().map(|member| &member.device);
        devices.find(|device| device.index >= index).cloned()
    }

    /// Fails with `EEXIST` if another device has `name`.
    pub(crate) fn rename(&mut self, device: &Arc<Device>, name: Name) -> Result {
        if device.name() == name {
            return Ok(());
        }
        if self.has_device_named(name) {
            return Err(EEXIST);
        }
        let mut members = self.devices.iter_mut();
        let member = members.find(|member| Arc::ptr_eq(&member.device, device));
        member.ok_or(ENODEV)?.services.sysfs.rename(&name)?;
        device.rename(name);
        Ok(())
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
        let mut answers = self
            .clients
            .iter()
            .map(|client| client.char_device(device, kind, port));
        answers
            .find(|answer| !matches!(answer, Err(EOPNOTSUPP)))
            .ok_or(EOPNOTSUPP)?
    }

    pub(crate) fn has_device_named(&self, name: Name) -> bool {
        self.devices.iter().any(|known| known.device.name() == name)
    }

    pub(crate) fn add_device(&mut self, device: &Arc<Device>) -> Result {
        let member = Member {
            device: device.clone(),
            uses: KVec::new(),
            services: Services::start(device)?,
        };
        self.devices.push(member, GFP_KERNEL)?;
        if let Some(member) = self.devices.last_mut() {
            self.clients
                .iter()
                .for_each(|client| member.offer_to(client));
        }
        Ok(())
    }

    pub(crate) fn remove_device(&mut self, device: &Arc<Device>) {
        self.devices
            .retain(|member| !Arc::ptr_eq(&member.device, device));
    }

    pub(crate) fn add_client(&mut self, client: &Arc<dyn AnyClient>) -> Result {
        self.clients.push(client.clone(), GFP_KERNEL)?;
        for member in &mut self.devices {
            member.offer_to(client);
        }
        Ok(())
    }

    pub(crate) fn remove_client(&mut self, client: &Arc<dyn AnyClient>) {
        for member in &mut self.devices {
            member
                .uses
                .retain(|used| !Arc::ptr_eq(&used.client, client));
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
    pub(crate) fn new() -> Result<Self> {
        let releases = OrderedQueue::new(c"ib_release")?;
        let shared = releases.clone();
        let registry = pin_init!(Registry {
            members <- new_mutex!(Members::default(), "ib_core::registry"),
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
