// SPDX-License-Identifier: GPL-2.0

//! `NETLINK_RDMA`, through which `rdma`, udev and libibverbs find and manage devices.

use crate::{
    device::{Device, LinkLayer, Port},
    registry::Registry,
};
use ib_wire::PortNum;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{
    cred::{self, Capability},
    kmod, net,
    netlink::{Protocol, Registration, Request, Writer},
    netns::Weak,
    sync::{Global, Published},
};
use rdma_uapi::netlink::{
    attr, command, group,
    local_service::{IP_RESOLVE, RESOLVE},
    DEVICE_COMMANDS, UNIT,
};

pub(crate) mod local_service;
pub(crate) mod monitor;
mod resources;
mod settings;
mod statistics;
#[cfg(ironband_kunit)]
mod tests;

const NODE_TYPE_CA: u8 = 1;

/// The commands that need `CAP_NET_ADMIN`.
const PRIVILEGED: &[u16] = &[
    command::SET,
    command::NEWLINK,
    command::DELLINK,
    command::SYS_SET,
    command::STAT_SET,
    command::STAT_DEL,
    command::RES_QP_GET_RAW,
    command::RES_CQ_GET_RAW,
    command::RES_MR_GET_RAW,
    command::RES_SRQ_GET_RAW,
    command::NEWDEV,
    command::DELDEV,
    command::FRMR_POOLS_SET,
];

static SOCKETS: Global<Registration<Rdma>> = Global::empty();

/// Serves the protocol while the module is loaded. Fields drop in order.
pub(crate) struct Installed {
    _sockets: Published<Registration<Rdma>>,
    _local_service: local_service::Installed,
}

impl Installed {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            _local_service: local_service::Installed::new()?,
            _sockets: SOCKETS.publish(Arc::new(Registration::new()?, GFP_KERNEL)?)?,
        })
    }
}

struct Rdma;

#[vtable]
impl Protocol for Rdma {
    const UNIT: u32 = UNIT;

    /// A local service that never answers would hold up everyone's path queries.
    fn may_join(namespace: &Weak, group: u32) -> bool {
        group != group::LOCAL_SERVICE || !namespace.is_initial() || cred::has(Capability::NetAdmin)
    }

    fn can_dump(kind: u16) -> bool {
        use command::*;
        matches!(
            kind.wrapping_sub(DEVICE_COMMANDS),
            GET | PORT_GET
                | RES_GET..=RES_PD_GET
                | STAT_GET
                | RES_QP_GET_RAW..=RES_SRQ_GET
                | RES_SRQ_GET_RAW
                | FRMR_POOLS_GET
        )
    }

    fn answer(request: &Request<'_>, next: &mut u64, out: &mut Writer<'_>) -> Result {
        if let RESOLVE..=IP_RESOLVE = request.kind() {
            return local_service::receive(request);
        }
        if request.is_reply() {
            return Ok(());
        }
        let command = request.kind().checked_sub(DEVICE_COMMANDS).ok_or(EINVAL)?;
        if PRIVILEGED.contains(&command) && !request.may_administer() {
            return Err(EPERM);
        }
        match command {
            command::GET => get_devices(request, next, out, describe_device),
            command::RES_GET => get_devices(request, next, out, resources::summarise),
            command::PORT_GET => get_ports(request, next, out),
            command::SET => settings::set_device(request),
            command::SYS_GET => out.message(settings::describe_system),
            command::SYS_SET => settings::set_system(request),
            command::GET_CHARDEV => find_char_device(request, out),
            command::STAT_GET => statistics::get(request, next, out),
            command::STAT_GET_STATUS => statistics::get_status(request, out),
            command::STAT_SET => statistics::set(request, out),
            // No driver has sub-devices, or pools of regions to list.
            command::NEWDEV | command::DELDEV => device_of(request).and(Err(EOPNOTSUPP)),
            command::FRMR_POOLS_GET if request.is_dump() => device_of(request).map(drop),
            other => resources::list(other, request, next, out),
        }
    }
}

/// The first device from `index` on that the sender of `request` can see.
fn device_from(request: &Request<'_>, index: u64) -> Result<Option<Arc<Device>>> {
    let registry = Registry::get()?;
    let members = registry.lock();
    let is_wanted = |device: &&Arc<Device>| {
        u64::from(device.index) >= index && device.is_seen_from(request.namespace())
    };
    let device = members.devices().find(is_wanted).cloned();
    Ok(device)
}

/// The device that `request` names, or `EINVAL`.
fn device_of(request: &Request<'_>) -> Result<Arc<Device>> {
    let index = request.number(attr::DEV_INDEX)?.ok_or(EINVAL)?;
    let device = device_from(request, index.into())?;
    device.filter(|device| device.index == index).ok_or(EINVAL)
}

/// The port that it names, if it names any. The driver need not have registered that port.
fn port_of(request: &Request<'_>, device: &Device) -> Result<Option<PortNum>> {
    let find = |number: u32| {
        let mut ports = device.port_numbers();
        ports
            .find(|port| u32::from(port.get()) == number)
            .ok_or(EINVAL)
    };
    request.number(attr::PORT_INDEX)?.map(find).transpose()
}

fn put_device(device: &Device, out: &mut Writer<'_>) -> Result {
    out.put(attr::DEV_INDEX, device.index)?;
    out.put_text(attr::DEV_NAME, &device.name())
}

/// Names the port's netdev, if it has one in the caller's namespace.
fn put_netdev(port: &Port, out: &mut Writer<'_>) -> Result {
    let netdev = port.attached::<net::Device>();
    let Some((index, name)) = netdev.map_or(Ok(None), |own| own.identify())? else {
        return Ok(());
    };
    out.put(attr::NDEV_INDEX, index)?;
    out.put_text(attr::NDEV_NAME, &name)
}

/// Writes a message that names `device`, and has what `fill` adds.
fn device_message(
    device: &Device,
    out: &mut Writer<'_>,
    fill: impl FnOnce(&mut Writer<'_>) -> Result,
) -> Result {
    out.message(|out| {
        put_device(device, out)?;
        fill(out)
    })
}

fn get_devices(
    request: &Request<'_>,
    next: &mut u64,
    out: &mut Writer<'_>,
    describe: fn(&Device, &mut Writer<'_>) -> Result,
) -> Result {
    let mut write = |device: &Device| device_message(device, out, |out| describe(device, out));
    if !request.is_dump() {
        return write(&*device_of(request)?);
    }
    while let Some(device) = device_from(request, *next)? {
        write(&device)?;
        *next = u64::from(device.index) + 1;
    }
    Ok(())
}

fn describe_device(device: &Device, out: &mut Writer<'_>) -> Result {
    let device_attr = device.attr();
    let device_cap_flags = device_attr
        .user
        .as_ref()
        .map_or(0, |user| user.device_cap_flags);
    out.put(attr::PORT_INDEX, u32::from(device.last_port()))?;
    out.put(attr::CAP_FLAGS, u64::from(device_cap_flags))?;
    out.put_text(attr::FW_VERSION, &device_attr.firmware_version)?;
    out.put(attr::NODE_GUID, device_attr.node_guid.0)?;
    out.put(attr::SYS_IMAGE_GUID, device_attr.sys_image_guid.0)?;
    out.put(attr::DEV_NODE_TYPE, NODE_TYPE_CA)?;
    out.put(attr::DEV_DIM, false)?;
    out.put(attr::NAME_ASSIGN_TYPE, device.is_renamed())?;
    match device.ports().next().map(Port::link_layer) {
        Some(LinkLayer::InfiniBand) => out.put_text(attr::DEV_PROTOCOL, c"ib"),
        _ => Ok(()),
    }
}

/// A dump is of one device.
fn get_ports(request: &Request<'_>, next: &mut u64, out: &mut Writer<'_>) -> Result {
    let device = device_of(request)?;
    let mut write = |port| device_message(&device, out, |out| describe_port(&device, port, out));
    if !request.is_dump() {
        return write(port_of(request, &device)?.ok_or(EINVAL)?);
    }
    for port in device.port_numbers().skip(*next as usize) {
        write(port)?;
        *next += 1;
    }
    Ok(())
}

fn describe_port(device: &Device, number: PortNum, out: &mut Writer<'_>) -> Result {
    let state = device.query_port(number)?;
    out.put(attr::PORT_INDEX, u32::from(number.get()))?;
    out.put(attr::PORT_STATE, state.state.code())?;
    out.put(attr::PORT_PHYS_STATE, state.physical_state)?;
    let Ok(port) = device.port(number) else {
        return Ok(());
    };
    if state.link_layer == LinkLayer::InfiniBand {
        out.put(attr::CAP_FLAGS, u64::from(state.capabilities))?;
        out.put(attr::SUBNET_PREFIX, port.gid(0)?.prefix())?;
        out.put(attr::LID, u32::from(state.lid.0))?;
        out.put(attr::SM_LID, u32::from(state.sm_lid.0))?;
        out.put(attr::LMC, state.lmc)?;
    }
    put_netdev(port, out)
}

/// Loads the module for a kind of node, if none that is loaded has it.
fn request_client_module(kind: &[u8]) -> Result {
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
    request_client_module(kind)?;
    let node = if request.attribute(attr::DEV_INDEX)?.is_some() {
        let device = device_of(request)?;
        let port = port_of(request, &device)?;
        Registry::get()?.lock().char_device(&device, kind, port)?
    } else if request.attribute(attr::PORT_INDEX)?.is_some() {
        return Err(EINVAL);
    } else {
        Registry::get()?.lock().global_char_device(kind)?
    };
    out.message(|out| {
        if let Some(driver) = node.driver_id {
            out.put(attr::UVERBS_DRIVER_ID, driver)?;
        }
        out.put(attr::CHARDEV, node.number.encoded())?;
        out.put(attr::CHARDEV_ABI, u64::from(node.abi_version))?;
        out.put_text(attr::CHARDEV_NAME, &node.name)
    })
}
