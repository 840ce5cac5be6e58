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
    mad::{Class, Method},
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
#[doc(alias = "IB_PORT_CM_SUP")]
const IS_CM_SUPPORTED: u32 = 1 << 16;

/// The lock is a leaf.
type CmDevices = Mutex<KVec<Arc<CmDevice>>>;

static CM_DEVICES: Global<CmDevices> = Global::empty();

/// Keeps the list of devices in place while the module is loaded.
pub(crate) struct Installed {
    _published: Published<CmDevices>,
}

impl Installed {
    pub(crate) fn new() -> Result<Self> {
        let devices = Arc::pin_init(new_mutex!(KVec::new(), "ib_cm::devices"), GFP_KERNEL)?;
        Ok(Self {
            _published: CM_DEVICES.publish(devices)?,
        })
    }
}

/// A device's CM. Once the device has gone, whatever would send gives `ENODEV`.
#[doc(alias = "cm_device")]
#[pin_data]
pub(crate) struct CmDevice {
    pub(crate) device: Arc<Device>,
    #[pin]
    pub(crate) table: Mutex<Table>,
}

impl CmDevice {
    /// The CM of `device`, or `ENODEV`.
    pub(crate) fn of(device: &Arc<Device>) -> Result<Arc<Self>> {
        let all = CM_DEVICES.get().ok_or(ENODEV)?;
        let found = all
            .lock()
            .iter()
            .find(|it| Arc::ptr_eq(&it.device, device))
            .cloned();
        found.ok_or(ENODEV)
    }
}

impl Handler for CmDevice {
    fn on_receive(&self, mad: Received) -> Result<(), DropReason> {
        let bytes = mad.bytes.first_chunk().ok_or(DropReason::Malformed)?;
        self.table.lock().receive(bytes, &mad.from)
    }

    fn on_finish(&self, send: Outgoing, _outcome: Outcome) {
        self.table.lock().on_paced_send_done(send.context);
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

/// Keeps a device's CM running.
pub(crate) struct Running {
    cm_dev: Arc<CmDevice>,
    all: Arc<CmDevices>,
    timer: Worker,
}

impl Running {
    #[doc(alias = "cm_add_one")]
    pub(crate) fn start(device: &Arc<Device>) -> Result<Self> {
        let timer = new_worker!(&OrderedQueue::for_reclaim(c"ib_cm")?, "ib_cm::timer")?;
        let table = Table::new(device.clone(), timer.trigger().clone());
        let cm_dev = pin_init!(CmDevice {
            device: device.clone(),
            table <- new_mutex!(table, "ib_cm::table"),
        });
        let cm_dev = Arc::pin_init(cm_dev, GFP_KERNEL)?;
        let all = CM_DEVICES.get().ok_or(ENODEV)?;
        let mut this = Self {
            cm_dev: cm_dev.clone(),
            all,
            timer,
        };

        let filter = Filter {
            class: Class::CM,
            class_version: CLASS_VERSION,
            methods: Method::SEND.bit(),
            oui: [0; 3],
        };
        for port in device.ports().filter(|port| port.has_mad()) {
            let port = port.number();
            let config = AgentConfig {
                port,
                qp_type: SpecialQp::Gsi,
                filter: Some(filter),
                rmpp: Rmpp::Off,
            };
            // The room comes first, since an agent must not be dropped under the lock.
            cm_dev.table.lock().agents.reserve(1, GFP_KERNEL)?;
            let agent = Agent::new(device, &config, cm_dev.clone())?;
            cm_dev.table.lock().agents.push((port, agent), GFP_KERNEL)?;
            device.modify_port_capabilities(port, IS_CM_SUPPORTED, 0)?;
        }
        this.all.lock().push(cm_dev.clone(), GFP_KERNEL)?;
        this.timer.start(move || cm_dev.table.lock().expire())?;
        Ok(this)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.all
            .lock()
            .retain(|other| !Arc::ptr_eq(other, &self.cm_dev));
        let agents = mem::take(&mut self.cm_dev.table.lock().agents);
        for (port, _agent) in agents {
            // A card that fails here offers nothing any more.
            let _ = self
                .cm_dev
                .device
                .modify_port_capabilities(port, 0, IS_CM_SUPPORTED);
        }
    }
}
