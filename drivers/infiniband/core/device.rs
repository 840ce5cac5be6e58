// SPDX-License-Identifier: GPL-2.0

//! Devices and their ports.

use crate::driver::DeviceOps;
use attachment::Attachments;
use ib_wire::PortNum;
use kernel::{
    new_mutex, new_spinlock_irq,
    prelude::*,
    sync::{aref::ARef, Arc, Mutex, SpinLockIrq},
};
use kernel_ext::{
    cgroup::{self, Account, Charge},
    netns::Weak,
    sync::{SrcuGuard, SrcuRevocable},
    workqueue::OrderedQueue,
};

pub(crate) mod access;
mod attachment;
mod attr;
pub mod cm;
mod event;
mod name;
mod object_event;
pub(crate) mod objects;
mod port;
mod registration;
pub(crate) mod resource;
#[cfg(ironband_kunit)]
mod tests;

pub use attachment::Attached;
pub use attr::*;
pub use event::{Event, EventListener, EventSink, PortEvent, Subscription};
pub use name::Name;
pub use object_event::{ObjectEvent, ObjectEvents, ObjectListener, Subject};
pub use port::Port;
pub use registration::{Description, Registration};
pub(crate) use registration::{Identity, Running};

/// A channel adapter.
///
/// A handle keeps neither the card nor its driver alive. Once the driver has unregistered it,
/// whatever would reach the card fails with `ENODEV`. The same holds once the card has moved to
/// another network namespace, where it is a new device. Dropping the last handle sleeps.
#[doc(alias = "ib_device")]
#[pin_data]
pub struct Device {
    /// The name, and whether an administrator has chosen it. The lock is a leaf.
    #[pin]
    name: SpinLockIrq<(Name, bool)>,
    pub(crate) index: u32,
    pub(crate) netns: Weak,
    account: Arc<Account>,
    parent: ARef<kernel::device::Device>,
    attr: DeviceAttr,
    ports: KVec<Pin<KBox<Port>>>,
    #[pin]
    ops: SrcuRevocable<Arc<dyn DeviceOps>>,
    #[pin]
    node_description: Mutex<NodeDescription>,
    #[pin]
    listeners: event::Listeners,
    events: EventSink,
    #[pin]
    pub(crate) objects: objects::Objects,
    #[pin]
    pub(crate) address_handles: crate::verbs::AhTable,
    pub(crate) releases: Arc<OrderedQueue>,
    pub(crate) attachments: Attachments,
}

impl Device {
    fn new(
        identity: Identity,
        description: Description<'_>,
        releases: Arc<OrderedQueue>,
    ) -> Result<Arc<Self>> {
        let mut ports = KVec::new();
        for &number in description.ports {
            ports.push(Port::new(number, &*description.ops)?, GFP_KERNEL)?;
        }
        let device = try_pin_init!(Self {
            name <- new_spinlock_irq!((identity.name, identity.is_renamed), "ib_core::name"),
            index: identity.index,
            netns: identity.netns,
            account: identity.account,
            parent: description.parent.into(),
            attr: description.attr,
            ports,
            ops <- SrcuRevocable::new(description.ops),
            node_description <- new_mutex!(description.node_description),
            listeners <- event::Listeners::new(),
            events: description.events,
            objects <- objects::Objects::new(),
            address_handles <- crate::verbs::AhTable::new(),
            releases,
            attachments: Attachments::new()?,
        });
        Arc::pin_init(device, GFP_KERNEL)
    }

    /// The driver's table, which stays while the guard lives. Any context.
    pub(crate) fn ops(&self) -> Result<SrcuGuard<'_, Arc<dyn DeviceOps>>> {
        self.ops.try_access().ok_or(ENODEV)
    }

    /// The name that user space knows it by for now. Any context.
    pub fn name(&self) -> Name {
        self.name.lock().0
    }

    /// The number by which netlink knows it.
    pub fn index(&self) -> u32 {
        self.index
    }

    pub(crate) fn is_renamed(&self) -> bool {
        self.name.lock().1
    }

    /// The caller holds the registry's lock, and has seen that no other device has `name`.
    pub(crate) fn rename(&self, name: Name) {
        *self.name.lock() = (name, true);
        self.account.rename(&name);
    }

    /// Counts something of a program's against its cgroup, or fails with `EAGAIN`. Sleeps.
    pub fn charge(&self, resource: cgroup::Resource) -> Result<Charge> {
        self.account.charge(resource)
    }

    /// The bus device, for which buffers are mapped.
    #[inline]
    pub fn parent(&self) -> &kernel::device::Device {
        &self.parent
    }

    /// Whether the addresses of `buffer` are this device's.
    #[inline]
    pub(crate) fn has_mapped(&self, buffer: &impl kernel_ext::dma::Mapped) -> bool {
        core::ptr::eq(buffer.device(), self.parent())
    }

    /// What the device is and can do.
    #[inline]
    pub fn attr(&self) -> &DeviceAttr {
        &self.attr
    }

    /// The ports that the driver has registered, by rising number. There may be gaps.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().map(|port| &**port)
    }

    /// The highest number of a port, which programs take for the count.
    pub fn last_port(&self) -> u8 {
        self.ports().last().map_or(0, |port| port.number().get())
    }

    /// Every number up to [`Self::last_port`], whether or not its port is registered.
    pub(crate) fn port_numbers(&self) -> impl Iterator<Item = PortNum> {
        (1..=self.last_port()).filter_map(PortNum::new)
    }

    /// The registered port with this number, or `EINVAL`.
    pub fn port(&self, number: PortNum) -> Result<&Port> {
        let port = self.ports().find(|port| port.number() == number);
        port.ok_or(EINVAL)
    }

    /// Asks the card for a port's state, where [`Port::attr`] gives the cached one. Sleeps.
    ///
    /// A port up to [`Self::last_port`] that is not registered is Ethernet, down and disabled.
    pub fn query_port(&self, number: PortNum) -> Result<PortAttr> {
        let ops = self.ops()?;
        match self.port(number) {
            Ok(_) => ops.query_port(number),
            Err(_) if number.get() < self.last_port() => Ok(PortAttr::unused()),
            Err(error) => Err(error),
        }
    }

    /// Sets and clears bits of the capability mask that a port shows the subnet. Sleeps.
    pub fn modify_port_capabilities(&self, number: PortNum, set: u32, clear: u32) -> Result {
        let port = self.port(number)?.number();
        self.ops()?.modify_port_capabilities(port, set, clear)
    }

    /// The text that the node shows the subnet. Sleeps.
    pub fn node_description(&self) -> NodeDescription {
        *self.node_description.lock()
    }

    /// Changes the text that the node shows the subnet. Sleeps.
    pub fn set_node_description(&self, text: &NodeDescription) -> Result {
        let mut current = self.node_description.lock();
        self.ops()?.set_node_description(text)?;
        *current = *text;
        Ok(())
    }

    /// Where the core reports what it learns of the device other than from its driver.
    pub fn events(&self) -> &EventSink {
        &self.events
    }
}
