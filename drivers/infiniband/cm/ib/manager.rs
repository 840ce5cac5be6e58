// SPDX-License-Identifier: GPL-2.0

//! Running a [`Table`] on each device.

use crate::table::Table;
use core::mem;
use ib_core::{
    client,
    device::Device,
    mad::{
        Agent, AgentConfig, DropReason, Filter, Handler, Outcome, Outgoing, Received, Rmpp,
        SpecialQp,
    },
};
use ib_wire::{
    cm::CLASS_VERSION,
    mad::{padded, Class, Method},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use kernel_ext::{
    new_worker,
    sync::{Global, Published},
    workqueue::{OrderedQueue, Worker},
};

/// The bit of a port's capability mask that says that it has a connection manager.
const IS_CM_SUPPORTED: u32 = 1 << 16;

/// The lock is a leaf.
type Managers = Mutex<KVec<Arc<Manager>>>;

static MANAGERS: Global<Managers> = Global::empty();

/// Keeps the list of managers in place while the module is loaded.
pub(crate) struct Installed {
    _published: Published<Managers>,
}

impl Installed {
    pub(crate) fn new() -> Result<Self> {
        let managers = Arc::pin_init(new_mutex!(KVec::new(), "ib_cm::managers"), GFP_KERNEL)?;
        Ok(Self {
            _published: MANAGERS.publish(managers)?,
        })
    }
}

/// A device's connection manager. Once the device has gone, whatever would send gives `ENODEV`.
#[pin_data]
pub(crate) struct Manager {
    pub(crate) device: Arc<Device>,
    #[pin]
    pub(crate) table: Mutex<Table>,
}

impl Manager {
    /// That of `device`, or `ENODEV`.
    pub(crate) fn of(device: &Arc<Device>) -> Result<Arc<Self>> {
        let all = MANAGERS.get().ok_or(ENODEV)?;
        let found = all
            .lock()
            .iter()
            .find(|it| Arc::ptr_eq(&it.device, device))
            .cloned();
        found.ok_or(ENODEV)
    }
}

impl Handler for Manager {
    fn on_receive(&self, mad: Received) -> Result<(), DropReason> {
        self.table.lock().receive(&padded(&mad.bytes), &mad.from)
    }

    fn on_finish(&self, send: Outgoing, _outcome: Outcome) {
        self.table.lock().on_turn_over(send.context);
    }
}

pub(crate) struct Client;

impl client::Client for Client {
    const NAME: &'static CStr = c"ib_cm";
    type Data = Running;

    fn add(&self, device: &Arc<Device>) -> Result<Running> {
        // Built in, this is there before the core's suites, which watch all that their card does.
        #[cfg(ironband_kunit)]
        if ib_core::testing::is_test_device(device) {
            return Err(EOPNOTSUPP);
        }
        Running::start(device)
    }
}

/// Keeps a device's manager running.
pub(crate) struct Running {
    manager: Arc<Manager>,
    all: Arc<Managers>,
    timer: Worker,
}

impl Running {
    pub(crate) fn start(device: &Arc<Device>) -> Result<Self> {
        let timer = new_worker!(&OrderedQueue::for_reclaim(c"ib_cm")?, "ib_cm::timer")?;
        let table = Table::new(device.clone(), timer.trigger().clone());
        let manager = pin_init!(Manager {
            device: device.clone(),
            table <- new_mutex!(table, "ib_cm::table"),
        });
        let (manager, all) = (
            Arc::pin_init(manager, GFP_KERNEL)?,
            MANAGERS.get().ok_or(ENODEV)?,
        );
        let mut this = Self {
            manager: manager.clone(),
            all,
            timer,
        };

        let filter = Filter {
            class: Class::CM,
            class_version: CLASS_VERSION,
            methods: Method::SEND.bit(),
            oui: [0; 3],
        };
        for port in device.ports().map(|port| port.number()) {
            let (qp_type, filter) = (SpecialQp::Gsi, Some(filter));
            let config = AgentConfig {
                port,
                qp_type,
                filter,
                rmpp: Rmpp::Off,
            };
            // The room comes first, since an agent must not be dropped under the lock.
            manager.table.lock().agents.reserve(1, GFP_KERNEL)?;
            let agent = Agent::new(device, &config, manager.clone())?;
            manager
                .table
                .lock()
                .agents
                .push((port, agent), GFP_KERNEL)?;
            device.modify_port_capabilities(port, IS_CM_SUPPORTED, 0)?;
        }
        this.all.lock().push(manager.clone(), GFP_KERNEL)?;
        this.timer.start(move || manager.table.lock().expire())?;
        Ok(this)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.all
            .lock()
            .retain(|other| !Arc::ptr_eq(other, &self.manager));
        let agents = mem::take(&mut self.manager.table.lock().agents);
        for (port, _agent) in agents {
            // A card that fails here offers nothing any more.
            let _ = self
                .manager
                .device
                .modify_port_capabilities(port, 0, IS_CM_SUPPORTED);
        }
    }
}
