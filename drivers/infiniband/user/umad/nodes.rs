// SPDX-License-Identifier: GPL-2.0

//! The class `infiniband_mad`, and which port each of its nodes leads to.

use crate::{file::Umad, issm::Issm, port::Port};
use ib_core::{
    client::{self, CharDevice},
    device::Device,
};
use ib_wire::PortNum;
use kernel::{
    new_mutex,
    prelude::*,
    str::CString,
    sync::{Arc, Mutex},
};
use kernel_ext::{
    chrdev::{self, Number, Region},
    class::{self, Class},
    new_directory,
    sync::{Global, Published},
};
use rdma_uapi::{user_mad::ABI_VERSION, MAJOR};

const CLASS_NAME: &CStr = c"infiniband_mad";
/// How many ports get nodes.
const MAX_PORTS: u32 = 8192;
/// How many of them have the well-known major.
const FIXED_PORTS: u32 = 64;

static TABLE: Global<Table> = Global::empty();

/// The numbers of a port's two nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Numbers {
    pub(crate) umad: Number,
    pub(crate) issm: Number,
}

/// The numbers of a run of ports: all their `umad` nodes, and then all their `issm` nodes.
#[derive(Clone, Copy)]
pub(crate) struct Range {
    pub(crate) first: Number,
    pub(crate) ports: u32,
}

impl Range {
    fn at(self, index: u32) -> Numbers {
        Numbers {
            umad: self.first.plus(index),
            issm: self.first.plus(self.ports + index),
        }
    }

    fn serve(self) -> Result<[chrdev::Registration; 2]> {
        let first = self.at(0);
        Ok([
            chrdev::Registration::new::<Umad>(first.umad, self.ports)?,
            chrdev::Registration::new::<Issm>(first.issm, self.ports)?,
        ])
    }
}

/// The numbers of `umadN` and `issmN`, where N is `index`.
pub(crate) fn numbers_of(ranges: [Range; 2], index: u32) -> Numbers {
    let [fixed, dynamic] = ranges;
    match index.checked_sub(fixed.ports) {
        None => fixed.at(index),
        Some(beyond) => dynamic.at(beyond),
    }
}

#[pin_data]
struct Table {
    class: Arc<Class>,
    ranges: [Range; 2],
    /// Entry N is the port of `umadN`.
    #[pin]
    ports: Mutex<KVVec<Option<Arc<Port>>>>,
}

impl Table {
    /// Gives `port` the lowest free index.
    fn insert(&self, port: Arc<Port>) -> Result<u32> {
        let mut ports = self.ports.lock();
        let free = (0..).zip(ports.iter_mut()).find(|(_, slot)| slot.is_none());
        if let Some((index, slot)) = free {
            *slot = Some(port);
            return Ok(index);
        }
        let index = u32::try_from(ports.len())?;
        if index == MAX_PORTS {
            return Err(ENOSPC);
        }
        ports.push(Some(port), GFP_KERNEL)?;
        Ok(index)
    }

    fn remove(&self, index: u32) -> Option<Arc<Port>> {
        self.ports.lock().get_mut(index as usize)?.take()
    }
}

/// The port behind the node with this number, or `ENXIO`.
pub(crate) fn port_of(number: Number) -> Result<Arc<Port>> {
    let table = TABLE.get().ok_or(ENXIO)?;
    let ports = table.ports.lock();
    let entry = (0..).zip(ports.iter()).find(|&(index, _)| {
        let Numbers { umad, issm } = numbers_of(table.ranges, index);
        number == umad || number == issm
    });
    entry.and_then(|(_, port)| port.clone()).ok_or(ENXIO)
}

/// Keeps the class and the device numbers while the module is loaded. Fields drop in order.
pub(crate) struct Installed {
    _served: [[chrdev::Registration; 2]; 2],
    _table: Published<Table>,
    _regions: [Region; 2],
}

impl Installed {
    pub(crate) fn new() -> Result<Self> {
        const DYNAMIC_PORTS: u32 = MAX_PORTS - FIXED_PORTS;
        let fixed = Region::fixed(CLASS_NAME, Number::new(MAJOR, 0), 2 * FIXED_PORTS)?;
        let dynamic = Region::dynamic(CLASS_NAME, 2 * DYNAMIC_PORTS)?;
        let ranges = [(&fixed, FIXED_PORTS), (&dynamic, DYNAMIC_PORTS)].map(|(region, ports)| {
            let first = region.first();
            Range { first, ports }
        });

        let mut attributes = new_directory!();
        attributes.constant(fmt!("abi_version"), fmt!("{ABI_VERSION}"))?;
        let class = Class::new(CLASS_NAME, attributes)?;
        let table = pin_init!(Table {
            class,
            ranges,
            ports <- new_mutex!(KVVec::new(), "ib_umad::table"),
        });
        Ok(Self {
            _table: TABLE.publish(Arc::pin_init(table, GFP_KERNEL)?)?,
            _served: [ranges[0].serve()?, ranges[1].serve()?],
            _regions: [fixed, dynamic],
        })
    }
}

/// Gives every port its nodes.
pub(crate) struct Client;

impl client::Client for Client {
    const NAME: &'static CStr = c"ib_umad";
    const NODES: &'static [&'static str] = &["umad", "issm"];

    type Data = KVec<Nodes>;

    fn add(&self, device: &Arc<Device>) -> Result<Self::Data> {
        let mut all = KVec::new();
        for port in device.ports().filter(|port| port.has_mad()) {
            all.push(Nodes::new(device, port.number())?, GFP_KERNEL)?;
        }
        Ok(all)
    }

    fn char_device(
        &self,
        device: &Arc<Device>,
        kind: &[u8],
        port: Option<PortNum>,
    ) -> Result<CharDevice> {
        let kind = ["umad", "issm"]
            .into_iter()
            .find(|own| own.as_bytes() == kind);
        let kind = kind.ok_or(EOPNOTSUPP)?;
        let table = TABLE.get().ok_or(EOPNOTSUPP)?;
        let number = port.ok_or(EINVAL)?;
        let ports = table.ports.lock();
        let is_wanted =
            |slot: &Option<Arc<Port>>| slot.as_ref().is_some_and(|port| port.is(device, number));
        let index = u32::try_from(ports.iter().position(is_wanted).ok_or(EOPNOTSUPP)?)?;
        let Numbers { umad, issm } = numbers_of(table.ranges, index);
        Ok(CharDevice {
            name: CString::try_from_fmt(fmt!("{kind}{index}"))?,
            number: if kind == "umad" { umad } else { issm },
            abi_version: ABI_VERSION,
            driver_id: None,
        })
    }
}

/// A port's two nodes. Dropping them cuts off the files that are open.
pub(crate) struct Nodes {
    table: Arc<Table>,
    index: u32,
    devices: KVec<class::Device>,
}

impl Nodes {
    fn new(device: &Arc<Device>, port: PortNum) -> Result<Self> {
        let table = TABLE.get().ok_or(ENODEV)?;
        let mut this = Self {
            index: table.insert(Port::new(device, port)?)?,
            table,
            devices: KVec::new(),
        };
        let numbers = numbers_of(this.table.ranges, this.index);
        for (kind, number) in [("umad", numbers.umad), ("issm", numbers.issm)] {
            let name = CString::try_from_fmt(fmt!("{kind}{}", this.index))?;
            let path = CString::try_from_fmt(fmt!("infiniband/{}", &*name))?;
            let mut attributes = new_directory!();
            let named = device.clone();
            attributes.read_only(fmt!("ibdev"), move |out| {
                out.raw_line(named.name().to_bytes())
            })?;
            attributes.constant(fmt!("port"), fmt!("{}", port.get()))?;
            let description = class::Description {
                name: &name,
                parent: device.parent(),
                node: Some(class::Node {
                    number,
                    path,
                    is_public: false,
                }),
                announces_name: false,
                attributes,
            };
            let added = class::Device::new(&this.table.class, description)?;
            this.devices.push(added, GFP_KERNEL)?;
        }
        Ok(this)
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        // The names go before the index is free for another port.
        self.devices.clear();
        if let Some(port) = self.table.remove(self.index) {
            port.disconnect();
        }
    }
}
