// SPDX-License-Identifier: GPL-2.0

//! What the core itself runs on every device: the C API's view, management, sysfs and netlink.

use crate::{
    c_api,
    device::{Device, Name},
    management,
    netlink::monitor,
    registry::Services,
    sysfs,
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::class::{self, Class};

/// The services of one device. Fields drop in order, each before those that it uses.
struct DeviceServices {
    /// Absent while the class is being replaced, or if that has failed.
    sysfs: Option<class::Device>,
    _management: KVec<management::Running>,
    device: Arc<Device>,
}

pub(crate) struct CoreServices {
    devices: KVec<DeviceServices>,
    /// Absent only if it could not be replaced.
    class: Option<Arc<Class>>,
}

impl CoreServices {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            devices: KVec::new(),
            class: Some(sysfs::new_class()?),
        })
    }

    fn class(&mut self) -> Result<Arc<Class>> {
        let class = self.class.take().map_or_else(sysfs::new_class, Ok)?;
        Ok(self.class.insert(class).clone())
    }

    fn sysfs_of(&mut self, device: &Device) -> Option<&mut class::Device> {
        let mut all = self.devices.iter_mut();
        let services = all.find(|it| it.device.index == device.index)?;
        services.sysfs.as_mut()
    }
}

impl Services for CoreServices {
    fn start(&mut self, device: &Arc<Device>) -> Result {
        c_api::attach(device)?;
        let mut ports = KVec::new();
        for port in device.ports().filter(|port| port.has_mad()) {
            ports.push(management::Running::start(device, port)?, GFP_KERNEL)?;
        }
        let services = DeviceServices {
            sysfs: Some(sysfs::add(device, &self.class()?)?),
            _management: ports,
            device: device.clone(),
        };
        Ok(self.devices.push(services, GFP_KERNEL)?)
    }

    fn announce(&mut self, device: &Device) {
        if let Some(sysfs) = self.sysfs_of(device) {
            sysfs.announce();
        }
        monitor::on_register(device);
    }

    fn rename(&mut self, device: &Device, name: Name) -> Result {
        if let Some(sysfs) = self.sysfs_of(device) {
            sysfs.rename(&name)?;
        }
        device.rename(name);
        monitor::on_rename(device);
        Ok(())
    }

    fn stop(&mut self, device: &Device) {
        let mut all = self.devices.iter();
        if let Some(position) = all.position(|it| it.device.index == device.index) {
            drop(self.devices.remove(position));
        }
        monitor::on_unregister(device);
    }

    /// Whether sysfs sorts a class's devices by namespace is settled when the class is made.
    fn on_netns_mode_change(&mut self) -> Result {
        for sysfs in self.devices.iter_mut().filter_map(|it| it.sysfs.take()) {
            sysfs.remove_unannounced();
        }
        self.class = None;
        let class = self.class()?;
        for services in &mut self.devices {
            services.sysfs = Some(sysfs::add(&services.device, &class)?);
        }
        Ok(())
    }
}
