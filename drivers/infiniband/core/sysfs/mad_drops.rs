// SPDX-License-Identifier: GPL-2.0

//! A port's `mad_drops` directory, which counts the management datagrams that it has dropped.

use crate::{
    device::Device,
    mad::{DropReason, MadPort},
};
use ib_wire::PortNum;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::sysfs::Directory;

pub(super) fn add(parent: &mut Directory, device: &Arc<Device>, port: PortNum) -> Result {
    parent.directory(fmt!("mad_drops"), |files| {
        DropReason::ALL.into_iter().try_for_each(|reason| {
            let device = device.clone();
            files.read_only(fmt!("{}", reason.name()), move |out| {
                let mad_port = device.port(port)?.attached::<MadPort>()?;
                out.line(fmt!("{}", mad_port.drops.get(reason)))
            })
        })
    })
}
