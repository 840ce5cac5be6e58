// SPDX-License-Identifier: GPL-2.0

//! `NETLINK_RDMA`, through which `rdma`, udev and libibverbs find and rename devices.
//!
//! Every network namespace sees every device.

use crate::{
    device::{Device, Name, Port},
    registry::Registry,
};
use ib_wire::PortNum;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{
    kmod,
    netlink::{Protocol, Request, Writer},
};
use rdma_uapi::netlink::{attr, command, DEVICE_COMMANDS, UNIT};

mod resources;

const CHANNEL_ADAPTER: u8 = 1;

pub(crate) struct Rdma;

#[vtable]
impl Protocol for Rdma {
    const UNIT: u32 = UNIT;

    fn answer(request: &Request<'_>, next: &mut u64, out: &mut Writer<'_>) -> Result {
        match request.kind().checked_sub(DEVICE_COMMANDS).ok_or(EINVAL)? {
            command::GET => about_devices(request, next, out, describe_device),
            command::RES_GET => about_devices(request, next, out, resources::summarise),
            command::PORT_GET => about_ports(request, out),
            command::SET => set(request),
            command::SYS_GET => out.message(describe_system),
            command::GET_CHARDEV => find_char_device(request, out),
            other => resources::list(other, request, next, out),
        }
    }
}

/// The device that `request` names, or `EINVAL`.
fn device_of(request: &Request<'_>) -> Result<Arc<Device>> {
    let index = request.number(attr::DEV_INDEX)?.ok_or(EINVAL)?;
    let device = Registry::get()?.lock().device_from(index);
    device.filter(|device| device.index == index).ok_or(EINVAL)
}

/// The port that it names, if it names any.
fn port_of<'a>(request: &Request<'_>, device: &'a Device) -> Result<Option<&'a Port>> {
    let find = |number: u32| device.port(PortNum::new(number.try_into()?).ok_or(EINVAL)?);
    request.number(attr::PORT_INDEX)?.map(find).transpose()
}

/// Writes a message that names `device`, and has what `fill` adds.
fn about(
    device: &Device,
    out: &mut Writer<'_>,
    fill: impl FnOnce(&mut Writer<'_>) -> Result,
) -> Result {
    out.message(|out| {
        out.put(attr::DEV_INDEX, device.index)?;
        out.put_text(attr::DEV_NAME, &device.name())?;
        fill(out)
    })
}

fn about_devices(
    request: &Request<'_>,
    next: &mut u64,
    out: &mut Writer<'_>,
    describe: fn(&Device, &mut Writer<'_>) -> Result,
) -> Result {
    let mut write = |device: &Device| about(device, out, |out| describe(device, out));
    if !request.is_dump() {
        return write(&*device_of(request)?);
    }
    let registry = Registry::get()?;
    let device_from = |index: u64| registry.lock().device_from(index.try_into().ok()?);
    while let Some(device) = device_from(*next) {
        write(&device)?;
        *next = u64::from(device.index) + 1;
    }
    Ok(())
}

fn describe_device(device: &Device, out: &mut Writer<'_>) -> Result {
    let facts = device.attr();
    let abilities = facts.user.as_ref().map_or(0, |user| user.abilities);
    out.put(attr::PORT_INDEX, u32::from(device.last_port()))?;
    out.put(attr::CAP_FLAGS, u64::from(abilities))?;
    out.put_text(attr::FW_VERSION, &facts.firmware_version)?;
    out.put(attr::NODE_GUID, facts.node_guid.0)?;
    out.put(attr::SYS_IMAGE_GUID, facts.system_image_guid.0)?;
    out.put(attr::DEV_NODE_TYPE, CHANNEL_ADAPTER)?;
    out.put(attr::DEV_DIM, false)?;
    out.put(attr::NAME_ASSIGN_TYPE, device.is_renamed())?;
    out.put_text(attr::DEV_PROTOCOL, c"ib")
}

/// A dump is of one device, whose ports fit in one part.
fn about_ports(request: &Request<'_>, out: &mut Writer<'_>) -> Result {
    let device = device_of(request)?;
    let mut write = |port: &Port| about(&device, out, |out| describe_port(&device, port, out));
    match request.is_dump() {
        true => device
            .ports()
            .try_for_each(write)
            .map_err(|error| match error {
                EMSGSIZE => ENOBUFS,
                _ => error,
            }),
        false => write(port_of(request, &device)?.ok_or(EINVAL)?),
    }
}

fn describe_port(device: &Device, port: &Port, out: &mut Writer<'_>) -> Result {
    let state = device.query_port(port.number())?;
    out.put(attr::PORT_INDEX, u32::from(port.number().get()))?;
    out.put(attr::CAP_FLAGS, u64::from(state.capabilities))?;
    out.put(attr::SUBNET_PREFIX, port.gid(0)?.prefix())?;
    out.put(attr::LID, u32::from(state.lid.0))?;
    out.put(attr::SM_LID, u32::from(state.sm_lid.0))?;
    out.put(attr::LMC, state.lmc)?;
    out.put(attr::PORT_STATE, state.state.code())?;
    out.put(attr::PORT_PHYS_STATE, state.physical_state)?;
    if let Some((index, name)) = port
        .interface
        .get()
        .map_or(Ok(None), |own| own.identify())?
    {
        out.put(attr::NDEV_INDEX, index)?;
        out.put_text(attr::NDEV_NAME, &name)?;
    }
    Ok(())
}

fn set(request: &Request<'_>) -> Result {
    if !request.may_administer() {
        return Err(EPERM);
    }
    let device = device_of(request)?;
    if request
        .attribute(attr::NET_NS_FD)?
        .or(request.attribute(attr::DEV_DIM)?)
        .is_some()
    {
        return Err(EOPNOTSUPP);
    }
    match request.text(attr::DEV_NAME)? {
        Some(name) => Registry::get()?.lock().rename(&device, Name::new(name)?),
        None => Ok(()),
    }
}

fn describe_system(out: &mut Writer<'_>) -> Result {
    // Devices are shared among namespaces, and `fork` copies pinned pages at once.
    out.put(attr::NETNS_MODE, true)?;
    out.put(attr::PRIVILEGED_QKEY_MODE, false)?;
    out.put(attr::MONITOR_MODE, false)?;
    out.put(attr::COPY_ON_FORK, true)
}

/// Loads the module for a kind of node, if none that is loaded has it.
fn summon_client(kind: &[u8]) -> Result {
    let alias = match kind {
        b"issm" => c"rdma-client-issm",
        b"rdma_cm" => c"rdma-client-rdma_cm",
        b"umad" => c"rdma-client-umad",
        b"uverbs" => c"rdma-client-uverbs",
        _ => return Ok(()),
    };
    let is_loaded = Registry::get()?.lock().has_client_for(kind);
    if !is_loaded {
        kmod::request(alias);
    }
    Ok(())
}

fn find_char_device(request: &Request<'_>, out: &mut Writer<'_>) -> Result {
    let kind = request.text(attr::CHARDEV_TYPE)?.ok_or(EINVAL)?;
    summon_client(kind)?;
    request.attribute(attr::DEV_INDEX)?.ok_or(EOPNOTSUPP)?;
    let device = device_of(request)?;
    let port = port_of(request, &device)?.map(Port::number);
    let node = Registry::get()?.lock().char_device(&device, kind, port)?;
    out.message(|out| {
        if let Some(driver) = node.driver_id {
            out.put(attr::UVERBS_DRIVER_ID, driver)?;
        }
        out.put(attr::CHARDEV, node.number.encoded())?;
        out.put(attr::CHARDEV_ABI, u64::from(node.abi_version))?;
        out.put_text(attr::CHARDEV_NAME, &node.name)
    })
}
