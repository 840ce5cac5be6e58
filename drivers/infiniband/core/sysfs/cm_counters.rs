// SPDX-License-Identifier: GPL-2.0

//! A port's `cm_*` directories, which count the connection manager's messages.

use crate::{
    cm_counters::{CounterGroup, Counters},
    device::Device,
};
use ib_wire::{cm::AttrId, PortNum};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::sysfs::Directory;

pub(super) fn add(parent: &mut Directory, device: &Arc<Device>, port: PortNum) -> Result {
    let mut add = |name: &str, group: fn(&Counters) -> &CounterGroup| {
        parent.directory(fmt!("cm_{name}"), |files| {
            AttrId::NAMES
                .iter()
                .enumerate()
                .try_for_each(|(index, kind)| {
                    let device = device.clone();
                    files.read_only(fmt!("{kind}"), move |out| {
                        let counters = device.port(port)?.attached::<Counters>()?;
                        out.line(fmt!("{}", group(&counters).0[index].get()))
                    })
                })
        })
    };
    add("tx_msgs", |all| &all.sent)?;
    add("tx_retries", |all| &all.resent)?;
    add("rx_msgs", |all| &all.received)?;
    add("rx_duplicates", |all| &all.duplicates)
}
