// SPDX-License-Identifier: GPL-2.0

//! `rdma_cm/DEVICE/ports/N` in configfs, which an administrator makes with `mkdir rdma_cm/DEVICE`.

use core::fmt::Write;
use ib_wire::PortNum;
use kernel::{
    configfs::{configfs_attrs, AttributeOperations, Group, GroupOperations, ItemType, Subsystem},
    fmt,
    page::PAGE_SIZE,
    prelude::*,
    str::{parse_int::ParseInt, BStr, CString, Formatter},
    sync::{atomic::Relaxed, Arc},
};
use kernel_ext::configfs::DefaultGroups;
use rdma_cm::{Cma, CmaDevice};

/// The only kind of GID that an InfiniBand port has.
const MODE: &str = "IB/RoCE v1";

pub(crate) type Registration = Pin<KBox<Subsystem<Root>>>;

type PortsDirectory = DefaultGroups<PortDirectory>;
type DeviceDirectory = DefaultGroups<PortsDirectory>;

pub(crate) struct Root {
    cma: Arc<Cma>,
    device_type: &'static ItemType<Group<DeviceDirectory>, DeviceDirectory>,
    ports_type: &'static ItemType<Group<PortsDirectory>, PortsDirectory>,
    port_type: &'static ItemType<Group<PortDirectory>, PortDirectory>,
}

pub(crate) fn register(cma: &Arc<Cma>) -> Result<Registration> {
    let root_type = configfs_attrs! {
        container: Subsystem<Root>,
        data: Root,
        child: DeviceDirectory,
        attributes: [],
    };
    let root = Root {
        cma: cma.clone(),
        device_type: configfs_attrs! {
            container: Group<DeviceDirectory>,
            data: DeviceDirectory,
            attributes: [],
        },
        ports_type: configfs_attrs! {
            container: Group<PortsDirectory>,
            data: PortsDirectory,
            attributes: [],
        },
        port_type: configfs_attrs! {
            container: Group<PortDirectory>,
            data: PortDirectory,
            attributes: [default_roce_mode: 0, default_roce_tos: 1],
        },
    };
    KBox::pin_init(Subsystem::new(c"rdma_cm", root_type, Ok(root)), GFP_KERNEL)
}

#[vtable]
impl GroupOperations for Root {
    type Child = DeviceDirectory;

    fn make_group(&self, name: &CStr) -> Result<impl PinInit<Group<DeviceDirectory>, Error>> {
        let mut ports = PortsDirectory::default();
        for number in
            (1..=self.cma.device_by_name(name)?.device().last_port()).filter_map(PortNum::new)
        {
            let port = PortDirectory {
                cma: self.cma.clone(),
                device: name.try_into()?,
                number,
            };
            let name = CString::try_from_fmt(fmt!("{}", number.get()))?;
            ports.push(Group::new(name, self.port_type, Ok(port)))?;
        }
        let mut device = DeviceDirectory::default();
        device.push(ports.into_group(c"ports".try_into()?, self.ports_type)?)?;
        device.into_group(name.try_into()?, self.device_type)
    }
}

/// It may outlive its device, and then serves the next one of that name.
pub(crate) struct PortDirectory {
    cma: Arc<Cma>,
    device: CString,
    number: PortNum,
}

impl PortDirectory {
    fn cma_dev(&self) -> Result<Arc<CmaDevice>> {
        self.cma.device_by_name(&self.device)
    }
}

fn show_line(page: &mut [u8], line: fmt::Arguments<'_>) -> Result<usize> {
    let mut page = Formatter::new(page);
    page.write_fmt(fmt!("{line}\n"))?;
    Ok(page.bytes_written())
}

fn without_newline(page: &[u8]) -> &BStr {
    BStr::from_bytes(page.strip_suffix(b"\n").unwrap_or(page))
}

/// `default_roce_mode`.
#[vtable]
impl AttributeOperations<0> for PortDirectory {
    type Data = Self;

    fn show(this: &Self, page: &mut [u8; PAGE_SIZE]) -> Result<usize> {
        this.cma_dev()?;
        show_line(page, fmt!("{MODE}"))
    }

    fn store(this: &Self, page: &[u8]) -> Result {
        this.cma_dev()?;
        (**without_newline(page) == *MODE.as_bytes())
            .then_some(())
            .ok_or(EINVAL)
    }
}

/// `default_roce_tos`.
#[vtable]
impl AttributeOperations<1> for PortDirectory {
    type Data = Self;

    fn show(this: &Self, page: &mut [u8; PAGE_SIZE]) -> Result<usize> {
        let tos = this.cma_dev()?.roce_tos(this.number)?.load(Relaxed);
        show_line(page, fmt!("{tos}"))
    }

    fn store(this: &Self, page: &[u8]) -> Result {
        let tos = u8::try_from(<u64 as ParseInt>::from_str(without_newline(page))?)
            .map_err(|_| ERANGE)?;
        this.cma_dev()?
            .roce_tos(this.number)?
            .store(tos.into(), Relaxed);
        Ok(())
    }
}
