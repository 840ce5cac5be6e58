// SPDX-License-Identifier: GPL-2.0

//! How a driver gives the core a device, and takes it back.

use super::{Device, DeviceAttr, EventSink, Name, NodeDescription};
use crate::{driver::DeviceOps, registry::Registry};
use ib_wire::PortNum;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{
    cgroup::Account,
    netns::Weak,
    workqueue::{OrderedQueue, Worker},
};

/// What a driver tells the core of a new device.
pub struct Description<'a> {
    /// The name without its number, such as `mlx4_`. The lowest free number is appended.
    pub name_prefix: &'a str,
    /// The bus device.
    pub parent: &'a kernel::device::Device,
    /// The device's fixed facts.
    pub attr: DeviceAttr,
    /// The description that the node starts with.
    pub node_description: NodeDescription,
    /// The ports that can be used for RDMA, in rising order; at least one.
    pub ports: &'a [PortNum],
    /// Where the driver reports events.
    pub events: EventSink,
    /// The op table.
    pub ops: Arc<dyn DeviceOps>,
}

/// A registered device.
///
/// Dropping it removes the clients and then destroys every driver object that is left. The driver
/// must work until then, and is not called afterwards. The core does the same, and starts again,
/// when the device moves to another network namespace.
pub struct Registration {
    /// As it was first registered.
    device: Arc<Device>,
    registry: Arc<Registry>,
}

impl Registration {
    /// Registers a device that is ready for every verb, and offers it to the clients.
    #[doc(alias = "ib_register_device")]
    pub fn new(description: Description<'_>) -> Result<Self> {
        let ports = description.ports;
        if ports.is_empty() || !ports.is_sorted_by(|a, b| a < b) {
            return Err(EINVAL);
        }

        let registry = Registry::get()?;
        let mut members = registry.lock();
        let netns = Weak::initial();
        let index = members.take_index();
        let name = members.free_name(&netns, description.name_prefix, 0)?;
        let identity = Identity {
            name,
            is_renamed: false,
            index,
            netns,
            account: Account::open(&name, index)?,
        };
        let running = Running::start(identity, description, registry.releases.clone())?;
        let device = running.device.clone();
        members.add_device(running)?;
        drop(members);
        Ok(Self { device, registry })
    }

    /// The device, until it moves.
    #[cfg(ironband_kunit)]
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut members = self.registry.lock();
        let running = members.remove_device(self.device.index);
        // Before another device can take the name.
        self.device.account.close();
        drop(members);
        drop(running);
    }
}

/// What the core knows a device by.
pub(crate) struct Identity {
    pub(super) name: Name,
    pub(super) is_renamed: bool,
    pub(super) index: u32,
    pub(super) netns: Weak,
    pub(super) account: Arc<Account>,
}

/// Keeps a device's verbs and events working. Dropping it destroys every driver object.
pub(crate) struct Running {
    pub(crate) device: Arc<Device>,
    events: Option<Worker>,
}

impl Running {
    fn start(
        identity: Identity,
        description: Description<'_>,
        releases: Arc<OrderedQueue>,
    ) -> Result<Self> {
        let mut this = Self {
            device: Device::new(identity, description, releases)?,
            events: None,
        };
        this.events = Some(this.device.start_events()?);
        Ok(this)
    }

    /// Ends the device and makes a new one of its card, so that no handle reaches across.
    pub(crate) fn restart_in(self, netns: Weak, name: Name) -> Result<Self> {
        let old = self.device.clone();
        let ops = Arc::clone(&*old.ops()?);
        drop(self);

        let mut ports = KVec::new();
        for port in old.ports() {
            ports.push(port.number(), GFP_KERNEL)?;
        }
        let description = Description {
            name_prefix: "",
            parent: old.parent(),
            attr: old.attr.try_clone()?,
            node_description: old.node_description(),
            ports: &ports,
            events: old.events.clone(),
            ops,
        };
        old.account.rename(&name);
        let identity = Identity {
            name,
            is_renamed: old.is_renamed() || name != old.name(),
            index: old.index,
            netns,
            account: old.account.clone(),
        };
        Self::start(identity, description, old.releases.clone())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.events = None;

        // From here on no object is created.
        let ops = self.device.ops.revoke();
        self.device.objects.revoke_all();
        self.device.address_handles.revoke_all();
        drop(ops);
    }
}
