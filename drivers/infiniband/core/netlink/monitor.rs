// SPDX-License-Identifier: GPL-2.0

//! `rdma monitor`: telling a device's namespace what has become of it.

use super::{put_device, put_netdev, SOCKETS};
use crate::device::{Device, Port};
use kernel::prelude::*;
use kernel_ext::{
    net,
    netlink::{Notice, Writer},
};
use rdma_uapi::netlink::{attr, command, event, group, DEVICE_COMMANDS};

/// Also tells of the netdevs that clients have given the device. Takes RTNL.
pub(crate) fn on_register(device: &Device) {
    notify(device, event::REGISTER, |_| Ok(()));
    let has_netdev = |port: &&Port| port.attached::<net::Device>().is_ok();
    for port in device.ports().filter(has_netdev) {
        notify(device, event::NETDEV_ATTACH, |out| {
            out.put(attr::PORT_INDEX, u32::from(port.number().get()))?;
            put_netdev(port, out)
        });
    }
}

pub(crate) fn on_rename(device: &Device) {
    notify(device, event::RENAME, |_| Ok(()));
}

pub(crate) fn on_unregister(device: &Device) {
    notify(device, event::UNREGISTER, |_| Ok(()));
}

fn notify(device: &Device, event: u8, fill: impl FnOnce(&mut Writer<'_>) -> Result) {
    let (Some(sockets), Ok(namespace)) = (SOCKETS.get(), device.namespace()) else {
        return;
    };
    if !sockets.has_listeners(&namespace, group::NOTIFY) {
        return;
    }
    let notice = Notice {
        group: group::NOTIFY,
        kind: DEVICE_COMMANDS + command::MONITOR,
        sequence: None,
    };
    let sent = sockets.multicast(&namespace, notice, |out| {
        put_device(device, out)?;
        fill(out)?;
        out.put(attr::EVENT_TYPE, event)
    });
    // A listener whose socket is full learns that from the socket.
    if sent.is_err_and(|error| error != ESRCH) {
        dev_warn!(device.parent(), "cannot send a monitor event\n");
    }
}
