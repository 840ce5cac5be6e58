// SPDX-License-Identifier: GPL-2.0

//! `/sys/class/infiniband`, where programs find devices and read their state.

use crate::device::{access, Device, NodeDescription};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{
    class::{self, Class},
    new_directory,
    print::Shown,
    sysfs::Directory,
};

mod cm_counters;
mod counters;
mod hw_counters;
mod mad_drops;
mod port;
#[cfg(ironband_kunit)]
mod tests;

/// Creates the class that suits the present mode.
///
/// One class whose devices all can see spares every namespace a copy of each device's files.
pub(crate) fn new_class() -> Result<Arc<Class>> {
    if access::are_devices_shared() {
        return Class::new(c"infiniband", new_directory!());
    }
    Class::per_namespace(c"infiniband")
}

/// Shows `device` in `class` until the result is dropped. User space has yet to be told.
pub(crate) fn add(device: &Arc<Device>, class: &Arc<Class>) -> Result<class::Device> {
    let description = class::Description {
        name: &device.name(),
        parent: device.parent(),
        node: None,
        announces_name: true,
        attributes: attributes(device)?,
    };
    class::Device::unannounced(class, description, device.netns.clone())
}

fn attributes(device: &Arc<Device>) -> Result<Directory> {
    let attr = device.attr();
    let mut top = new_directory!();
    top.constant(fmt!("node_type"), fmt!("1: CA"))?;
    top.constant(fmt!("node_guid"), fmt!("{}", Shown(attr.node_guid)))?;
    let system = Shown(attr.sys_image_guid);
    top.constant(fmt!("sys_image_guid"), fmt!("{}", system))?;
    top.constant(fmt!("fw_ver"), fmt!("{}", &*attr.firmware_version))?;
    top.constant(fmt!("hw_rev"), fmt!("{:x}", attr.hw_ver))?;
    top.constant(fmt!("hca_type"), fmt!("{}", &*attr.hca_type))?;
    top.constant(fmt!("board_id"), fmt!("{}", &*attr.board_id))?;

    let (reader, writer) = (device.clone(), device.clone());
    top.read_write(
        fmt!("node_desc"),
        move |out| out.raw_line(without_padding(&reader.node_description())),
        move |text| writer.set_node_description(&padded(text)),
    )?;

    hw_counters::add(&mut top, device, None)?;
    top.directory(fmt!("ports"), |ports| {
        device.port_numbers().try_for_each(|number| {
            ports.directory(fmt!("{}", number.get()), |files| {
                let Ok(port) = device.port(number) else {
                    return port::fill_unused(files, device, number);
                };
                port::fill(files, device, port)?;
                if !port.has_mad() {
                    return Ok(());
                }
                counters::add(files, device, number)?;
                mad_drops::add(files, device, number)?;
                cm_counters::add(files, device, number)
            })
        })
    })?;
    Ok(top)
}

fn without_padding(description: &NodeDescription) -> &[u8] {
    description.split(|&byte| byte == 0).next().unwrap_or(&[])
}

/// Cuts `text` to length. A final newline is part of it, which is why scripts use `echo -n`.
fn padded(text: &[u8]) -> NodeDescription {
    core::array::from_fn(|index| text.get(index).copied().unwrap_or(0))
}
