// SPDX-License-Identifier: GPL-2.0

//! How a driver gives the core a device, and takes it back.

use super::{Device, DeviceAttr, EventSink, Name, NodeDescription};
use crate::{
    driver::DeviceOps,
    registry::{Members, Registry},
};
use ib_wire::PortNum;
use kernel::{prelude::*, str::CString, sync::Arc};
use kernel_ext::workqueue::Worker;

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
    /// The InfiniBand ports, in rising order; at least one.
    pub ports: &'a [PortNum],
    /// Where the driver reports events.
    pub events: EventSink,
    /// The op table.
    pub ops: Arc<dyn DeviceOps>,
}

/// A registered device.
///
/// Dropping it removes the clients and then destroys every driver object that is left. The driver
/// must work until then, and is not called afterwards.
pub struct Registration {
    device: Arc<Device>,
    events: Option<Worker>,
    registry: Arc<Registry>,
}

impl Registration {
    /// Registers a device that is ready for every verb, and offers it to the clients.
    pub fn new(description: Description<'_>) -> Result<Self> {
        let ports = description.ports;
        if ports.is_empty() || !ports.is_sorted_by(|a, b| a < b) {
            return Err(EINVAL);
        }

        let registry = Registry::get()?;
        let mut members = registry.lock();
        let name = free_name(&members, description.name_prefix)?;
        let mut this = Self {
            device: Device::new(
                name,
                members.take_index(),
                description,
                registry.releases.clone(),
            )?,
            events: None,
            registry: registry.clone(),
        };
        let outcome = this.device.start_events().and_then(|worker| {
            this.events = Some(worker);
            members.add_device(&this.device)
        });
        // Dropping `this` takes the lock.
        drop(members);
        outcome.map(|()| this)
    }

    /// The device.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }
}

fn free_name(members: &Members, prefix: &str) -> Result<Name> {
    for number in 0..=u16::MAX {
        let name = Name::new(CString::try_from_fmt(fmt!("{prefix}{number}"))?.to_bytes())?;
        if !members.has_device_named(name) {
            return Ok(name);
        }
    }
    Err(ENFILE)
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut members = self.registry.lock();
        members.remove_device(&self.device);
        // Before another device can take the name.
        self.device.account.close();
        drop(members);
        self.events = None;

        // From here on no object is created.
        let ops = self.device.ops.revoke();
        self.device.objects.revoke_all();
        self.device.address_handles.revoke_all();
        drop(ops);
    }
}
