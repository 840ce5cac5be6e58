// SPDX-License-Identifier: GPL-2.0

//! `rdma system` and `rdma dev set`.

use super::device_of;
use crate::{
    device::{access, Name},
    registry::Registry,
};
use kernel::prelude::*;
use kernel_ext::{
    net::ip::Namespace,
    netlink::{Request, Writer},
    netns::Weak,
};
use rdma_uapi::netlink::attr;

pub(super) fn describe_system(out: &mut Writer<'_>) -> Result {
    out.put(attr::NETNS_MODE, access::are_devices_shared())?;
    out.put(attr::PRIVILEGED_QKEY_MODE, access::are_qkeys_open())?;
    out.put(attr::MONITOR_MODE, true)?;
    // `fork` copies pinned pages at once.
    out.put(attr::COPY_ON_FORK, true)
}

pub(super) fn set_system(request: &Request<'_>) -> Result {
    if let Some(is_shared) = request.switch(attr::NETNS_MODE)? {
        return Registry::get()?.lock().share_devices(is_shared);
    }
    access::open_qkeys(request.switch(attr::PRIVILEGED_QKEY_MODE)?.ok_or(EINVAL)?);
    Ok(())
}

pub(super) fn set_device(request: &Request<'_>) -> Result {
    let device = device_of(request)?;
    let name = request.text(attr::DEV_NAME)?.map(Name::new).transpose()?;
    if let Some(fd) = request.number(attr::NET_NS_FD)? {
        // Held until the device is there, so that its end cannot miss the device.
        let namespace = Namespace::from_fd(fd)?;
        let netns = Weak::of(&namespace);
        if netns != device.netns {
            let moved = Registry::get()?.lock().change_netns(&device, netns, name);
            return moved.map_err(|error| match error {
                EOPNOTSUPP => request.refuse(error, c"Devices are shared among namespaces"),
                EEXIST => request.refuse(error, c"That namespace has a device of this name"),
                _ => error,
            });
        }
    }
    if let Some(name) = name {
        return Registry::get()?.lock().rename(&device, name);
    }
    match request.switch(attr::DEV_DIM)? {
        Some(true) => Err(request.refuse(EOPNOTSUPP, c"No CQ has adaptive moderation")),
        _ => Ok(()),
    }
}
