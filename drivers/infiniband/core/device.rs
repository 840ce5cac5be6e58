// SPDX-License-Identifier: GPL-2.0

//! Devices and their ports.

use crate::driver::DeviceOps;
use ib_wire::PortNum;
use kernel::{
    new_mutex,
    prelude::*,
    str::CString,
    sync::{aref::ARef, Arc, Mutex},
};
use kernel_ext::{
    sync::{SrcuGuard, SrcuRevocable},
    workqueue::OrderedQueue,
};

mod attachment;
mod attr;
mod event;
mod object_event;
pub(crate) mod objects;
mod port;
mod registration;
#[cfg(ironband_kunit)]
mod tests;

pub use attachment::{Attached, Attachment};
pub use attr::*;
pub use event::{Event, EventListener, EventSink, PortEvent, Subscription};
pub(crate) use object_event::Unwatched;
pub use object_event::{ObjectEvent, ObjectEvents, ObjectListener, Subject};
pub use port::Port;
pub use registration::{Description, Registration};

/// A channel adapter.
///
/// A handle keeps neither the card nor its driver alive. Once the driver has unregistered it,
/// whatever would reach the card fails with `ENODEV`. Dropping the last handle sleeps.
#[pin_data]
pub struct Device {
    name: CString,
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
    #[pin]
    pub(crate) c_view: crate::c_api::DeviceView,
}

impl Device {
    fn new(
        name: CString,
        description: Description<'_>,
        releases: Arc<OrderedQueue>,
    ) -> Result<Arc<Self>> {
        let mut ports = KVec::new();
        for &number in description.ports {
            ports.push(Port::new(number, &*description.ops)?, GFP_KERNEL)?;
        }
        let c_view = crate::c_api::DeviceView::new(crate::c_api::describe(&name, &description));
        let device = try_pin_init!(Self {
            name,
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
            c_view <- c_view,
        });
        Arc::pin_init(device, GFP_KERNEL)
    }

    /// The driver's table, which stays while the guard lives. Any context.
    pub(crate) fn ops(&self) -> Result<SrcuGuard<'_, Arc<dyn DeviceOps>>> {
        self.ops.try_access().ok_or(ENODEV)
    }

    /// The name that user space knows, such as `mlx4_0`.
    pub fn name(&self) -> &CStr {
        &self.name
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

    /// The ports in rising order. Their numbers may have gaps.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().map(|port| &**port)
    }

    /// The port with this number, or `EINVAL`.
    pub fn port(&self, number: PortNum) -> Result<&Port> {
        let port = self.ports().find(|port| port.number() == number);
        port.ok_or(EINVAL)
    }

    /// Asks the card for a port's state, where [`Port::attr`] gives the cached one. Sleeps.
    pub fn query_port(&self, number: PortNum) -> Result<PortAttr> {
        self.ops()?.query_port(self.port(number)?.number())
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
