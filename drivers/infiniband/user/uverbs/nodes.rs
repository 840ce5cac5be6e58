// SPDX-License-Identifier: GPL-2.0

//! The class `infiniband_verbs`, and which device each of its nodes leads to.

use crate::{file::Uverbs, node::Node};
use ib_core::{
    client::{self, CharDevice},
    device::{Device, Subscription},
};
use ib_wire::PortNum;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    str::CString,
    sync::{Arc, Mutex},
};
use kernel_ext::{
    chrdev::{self, Number, Region},
    class::{self, Class},
    new_directory,
    sync::{Global, Published},
};
use rdma_uapi::{user_verbs::ABI_VERSION, MAJOR};

const CLASS_NAME: &CStr = c"infiniband_verbs";

/// How many devices get nodes.
const MAX_DEVICES: u32 = 8192;

/// How many of them have the well-known numbers.
const FIXED_DEVICES: u32 = 32;
const DYNAMIC_DEVICES: u32 = MAX_DEVICES - FIXED_DEVICES;
const FIRST_FIXED: Number = Number::new(MAJOR, 192);

static TABLE: Global<Table> = Global::empty();

#[pin_data]
struct Table {
    class: Arc<Class>,
    first_dynamic: Number,
    /// By the N of `uverbsN`.
    #[pin]
    nodes: Mutex<RBTree<u32, Arc<Node>>>,
}

impl Table {
    fn number_of(&self, index: u32) -> Number {
        match index.checked_sub(FIXED_DEVICES) {
            None => FIRST_FIXED.plus(index),
            Some(beyond) => self.first_dynamic.plus(beyond),
        }
    }

    /// Gives `node` the lowest free index.
    fn insert(&self, node: &Arc<Node>) -> Result<u32> {
        let mut nodes = self.nodes.lock();
        let index = (0..MAX_DEVICES)
            .find(|index| nodes.get(index).is_none())
            .ok_or(ENOSPC)?;
        nodes.try_create_and_insert(index, node.clone(), GFP_KERNEL)?;
        Ok(index)
    }

    fn find(&self, is_wanted: impl Fn(u32, &Node) -> bool) -> Option<(u32, Arc<Node>)> {
        let nodes = self.nodes.lock();
        let (&index, node) = nodes.iter().find(|(&index, node)| is_wanted(index, node))?;
        Some((index, node.clone()))
    }
}

fn name_of(index: u32) -> Result<CString> {
    CString::try_from_fmt(fmt!("uverbs{index}"))
}

/// The node with this number, or `ENXIO`.
pub(crate) fn find(number: Number) -> Result<Arc<Node>> {
    let table = TABLE.get().ok_or(ENXIO)?;
    let found = table.find(|index, _| table.number_of(index) == number);
    Ok(found.ok_or(ENXIO)?.1)
}

/// Keeps the class and the device numbers while the module is loaded. Fields drop in order.
pub(crate) struct Installed {
    _served: [chrdev::Registration; 2],
    _table: Published<Table>,
    _regions: [Region; 2],
}

impl Installed {
    pub(crate) fn new() -> Result<Self> {
        let fixed = Region::fixed(CLASS_NAME, FIRST_FIXED, FIXED_DEVICES)?;
        let dynamic = Region::dynamic(CLASS_NAME, DYNAMIC_DEVICES)?;
        let mut attributes = new_directory!();
        attributes.constant(fmt!("abi_version"), fmt!("{ABI_VERSION}"))?;
        let (class, first_dynamic) = (Class::new(CLASS_NAME, attributes)?, dynamic.first());
        let table = pin_init!(Table {
            class,
            first_dynamic,
            nodes <- new_mutex!(RBTree::new(), "ib_uverbs::table"),
        });
        Ok(Self {
            _table: TABLE.publish(Arc::pin_init(table, GFP_KERNEL)?)?,
            _served: [
                chrdev::Registration::new::<Uverbs>(fixed.first(), FIXED_DEVICES)?,
                chrdev::Registration::new::<Uverbs>(dynamic.first(), DYNAMIC_DEVICES)?,
            ],
            _regions: [fixed, dynamic],
        })
    }
}

/// Gives a node to every device that programs can use.
pub(crate) struct Client;

impl client::Client for Client {
    const NAME: &'static CStr = c"ib_uverbs";
    const NODES: &'static [&'static str] = &["uverbs"];
    type Data = Shown;

    fn add(&self, device: &Arc<Device>) -> Result<Shown> {
        let abi_version = device.attr().user.as_ref().ok_or(EOPNOTSUPP)?.abi_version;
        let (table, node) = (TABLE.get().ok_or(ENODEV)?, Node::new(device)?);
        let mut shown = Shown {
            _events: device.subscribe(node.clone())?,
            index: table.insert(&node)?,
            class_device: None,
            table,
            node,
        };
        let (name, named) = (name_of(shown.index)?, device.clone());
        let mut attributes = new_directory!();
        attributes.read_only(fmt!("ibdev"), move |out| {
            out.raw_line(named.name().to_bytes())
        })?;
        attributes.constant(fmt!("abi_version"), fmt!("{abi_version}"))?;
        let description = class::Description {
            name: &name,
            parent: device.parent(),
            node: Some(class::Node {
                number: shown.table.number_of(shown.index),
                path: CString::try_from_fmt(fmt!("infiniband/{}", &*name))?,
                is_public: true,
            }),
            announces_name: false,
            attributes,
        };
        shown.class_device = Some(class::Device::new(&shown.table.class, description)?);
        Ok(shown)
    }

    fn char_device(
        &self,
        device: &Arc<Device>,
        kind: &[u8],
        port: Option<PortNum>,
    ) -> Result<CharDevice> {
        let table = TABLE
            .get()
            .filter(|_| kind == b"uverbs")
            .ok_or(EOPNOTSUPP)?;
        let found = table.find(|_, node| Arc::ptr_eq(&node.device, device));
        let ((index, _), user) = found.zip(device.attr().user.as_ref()).ok_or(EOPNOTSUPP)?;
        if port.is_some() {
            return Err(EINVAL);
        }
        Ok(CharDevice {
            name: name_of(index)?,
            number: table.number_of(index),
            abi_version: user.abi_version,
            driver_id: Some(user.driver_id),
        })
    }
}

/// A device's node. Dropping it cuts off the files that are open.
pub(crate) struct Shown {
    _events: Subscription,
    class_device: Option<class::Device>,
    index: u32,
    table: Arc<Table>,
    node: Arc<Node>,
}

impl Drop for Shown {
    fn drop(&mut self) {
        // The name goes before the index is free for another device.
        self.class_device = None;
        self.table.nodes.lock().remove(&self.index);
        self.node.disconnect();
    }
}
