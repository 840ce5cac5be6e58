// SPDX-License-Identifier: GPL-2.0

//! What a file has once its program has asked for a context.

use crate::{
    events::{Queue, Source},
    node::{Member, Membership, Node},
    objects::Objects,
};
use ib_core::{
    device::{Device, Event, PortEvent},
    verbs::{Ucontext, Udata},
};
use ib_wire::PortNum;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::cgroup::{Charge, Resource};
use rdma_uapi::user_verbs::event;

/// Fields drop in order.
pub(crate) struct Session {
    pub(crate) objects: Objects,
    _membership: Membership,
    pub(crate) context: Ucontext,
    /// The events of the device, and of every object.
    pub(crate) events: Arc<Queue>,
    pub(crate) node: Arc<Node>,
    _charge: Charge,
}

impl Session {
    pub(crate) fn new(node: &Arc<Node>, udata: &mut Udata) -> Result<Self> {
        let device = &node.device;
        let charge = device.charge(Resource::Handle)?;
        let context = Ucontext::new(device, udata)?;
        let events = Queue::new()?;
        let mut ports = KVec::new();
        for port in device.ports().map(|port| port.number()) {
            ports.push((port, events.source(port.get().into())?), GFP_KERNEL)?;
        }
        let watcher = Watcher {
            context: context.clone(),
            device: events.source(0)?,
            ports,
        };
        Ok(Self {
            objects: Objects::new(device)?,
            _membership: node.join(Arc::new(watcher, GFP_KERNEL)?)?,
            context,
            events,
            node: node.clone(),
            _charge: charge,
        })
    }

    pub(crate) fn device(&self) -> &Arc<Device> {
        &self.node.device
    }
}

/// Passes on the events of the device and its ports.
struct Watcher {
    context: Ucontext,
    device: Source,
    ports: KVec<(PortNum, Source)>,
}

impl Member for Watcher {
    fn on_event(&self, event: Event) {
        let Event::Port(number, change) = event else {
            return self.device.raise(event::DEVICE_FATAL);
        };
        let kind = match change {
            PortEvent::Down => event::PORT_ERROR,
            PortEvent::LidChange => event::LID_CHANGE,
            PortEvent::GidChange => event::GID_CHANGE,
            PortEvent::PkeyChange => event::PKEY_CHANGE,
            PortEvent::SmChange => event::SM_CHANGE,
            PortEvent::ClientReregister => event::CLIENT_REREGISTER,
            PortEvent::Active => event::PORT_ACTIVE,
        };
        if let Some((_, port)) = self.ports.iter().find(|(port, _)| *port == number) {
            port.raise(kind);
        }
    }

    fn disconnect(&self) {
        // Before its queues go, for which the card must get no more doorbells.
        self.context.revoke_mmaps();
        self.device.raise(event::DEVICE_FATAL);
    }
}
