// SPDX-License-Identifier: GPL-2.0

//! Where devices are found: their names, and their network namespaces.

use super::Members;
use crate::device::{access, Device, Name};
use kernel::{prelude::*, str::CString, sync::Arc};
use kernel_ext::netns::Weak;

impl Members {
    fn has_device_named(&self, netns: &Weak, name: Name) -> bool {
        self.devices()
            .any(|known| known.netns == *netns && known.name() == name)
    }

    /// `prefix` and the lowest number from `first` on that makes a name which is free in `netns`.
    pub(crate) fn free_name(&self, netns: &Weak, prefix: &str, first: u32) -> Result<Name> {
        for number in first..=u32::MAX {
            let name = Name::new(CString::try_from_fmt(fmt!("{prefix}{number}"))?.to_bytes())?;
            if !self.has_device_named(netns, name) {
                return Ok(name);
            }
        }
        Err(ENFILE)
    }

    /// Fails with `EEXIST` if another device of its namespace has `name`.
    pub(crate) fn rename(&mut self, device: &Arc<Device>, name: Name) -> Result {
        self.position_of(device)?;
        if device.name() == name {
            return Ok(());
        }
        if self.has_device_named(&device.netns, name) {
            return Err(EEXIST);
        }
        self.services.rename(device, name)
    }

    /// Moves `device` to `netns`, as `name` if one is given. Its users lose it as if it had gone.
    ///
    /// Fails with `EOPNOTSUPP` while devices are shared, and with `EEXIST` if the name is taken.
    pub(crate) fn change_netns(
        &mut self,
        device: &Arc<Device>,
        netns: Weak,
        name: Option<Name>,
    ) -> Result {
        let position = self.position_of(device)?;
        let name = name.unwrap_or(device.name());
        if access::are_devices_shared() {
            return Err(EOPNOTSUPP);
        }
        if self.has_device_named(&netns, name) {
            return Err(EEXIST);
        }
        let running = self.devices.remove(position)?.disable(&mut *self.services);
        let moved = running
            .restart_in(netns, name)
            .and_then(|running| self.add_device(running));
        moved.inspect_err(|error| {
            dev_err!(
                device.parent(),
                "{name} is lost until its driver is bound again: {error:?}\n"
            );
        })
    }

    /// Returns the devices of a namespace that is ending to the initial one.
    pub(crate) fn return_to_init_net(&mut self, ending: &Weak) {
        let next = |this: &Self| this.devices().find(|it| it.netns == *ending).cloned();
        while let Some(device) = next(self) {
            let netns = Weak::initial();
            let moved = match self.change_netns(&device, netns.clone(), None) {
                Err(EEXIST) => {
                    let name = self.free_name(&netns, "ibdev", device.index);
                    name.and_then(|name| self.change_netns(&device, netns, Some(name)))
                }
                other => other,
            };
            if moved.is_err() {
                self.remove_device(device.index);
            }
        }
    }

    /// Changes whether all namespaces see each device. Fails with `EBUSY` while there are several.
    pub(crate) fn share_devices(&mut self, is_shared: bool) -> Result {
        if is_shared == access::are_devices_shared() {
            return Ok(());
        }
        access::share_devices(is_shared)?;
        self.services.on_netns_mode_change()
    }
}
