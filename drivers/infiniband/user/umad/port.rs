// SPDX-License-Identifier: GPL-2.0

//! A port as its open files know it, which may be for longer than its device is there.

use crate::agents::Agents;
use ib_core::device::Device;
use ib_wire::PortNum;
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, Mutex},
};

/// The bit of a port's capability mask that says that a subnet manager runs there.
#[doc(alias = "IB_PORT_SM")]
pub(crate) const IS_SM: u32 = 1 << 1;

#[doc(alias = "ib_umad_port")]
#[pin_data]
pub(crate) struct Port {
    number: PortNum,
    #[pin]
    state: Mutex<State>,
    /// Announces that the subnet manager or the device has gone.
    #[pin]
    sm_released: CondVar,
}

struct State {
    device: Option<Arc<Device>>,
    files: KVVec<Arc<Agents>>,
    has_sm: bool,
}

impl State {
    /// Fails with `ENXIO` if it has gone, and with `EPERM` if it is another network namespace's.
    fn device_to_open(&self) -> Result<&Arc<Device>> {
        let device = self.device.as_ref().ok_or(ENXIO)?;
        device.is_visible_to_caller().then_some(device).ok_or(EPERM)
    }
}

impl Port {
    pub(crate) fn new(device: &Arc<Device>, number: PortNum) -> Result<Arc<Self>> {
        let state = State {
            device: Some(device.clone()),
            files: KVVec::new(),
            has_sm: false,
        };
        let port = pin_init!(Self {
            number,
            state <- new_mutex!(state, "ib_umad::port"),
            sm_released <- new_condvar!("ib_umad::sm_released"),
        });
        Arc::pin_init(port, GFP_KERNEL)
    }

    /// Whether this is port `number` of `device`.
    pub(crate) fn is(&self, device: &Arc<Device>, number: PortNum) -> bool {
        let own = &self.state.lock().device;
        self.number == number && own.as_ref().is_some_and(|own| Arc::ptr_eq(own, device))
    }

    /// Starts a file's set of agents, which must be given to [`Self::close`].
    pub(crate) fn open(&self) -> Result<Arc<Agents>> {
        let mut state = self.state.lock();
        let agents = Agents::new(state.device_to_open()?.clone(), self.number)?;
        state.files.push(agents.clone(), GFP_KERNEL)?;
        Ok(agents)
    }

    pub(crate) fn close(&self, agents: &Arc<Agents>) {
        // While it is still listed, so that no agent outlasts `disconnect`.
        agents.disconnect();
        let files = &mut self.state.lock().files;
        files.retain(|open| !Arc::ptr_eq(open, agents));
    }

    /// Tells the subnet that a manager runs here. If one does already, waits or gives `EAGAIN`.
    #[doc(alias = "ib_umad_sm_open")]
    pub(crate) fn claim_for_sm(&self, may_wait: bool) -> Result {
        let mut state = self.state.lock();
        state.device_to_open()?;
        while state.has_sm && state.device.is_some() {
            if !may_wait {
                return Err(EAGAIN);
            }
            if self.sm_released.wait_interruptible(&mut state) {
                return Err(ERESTARTSYS);
            }
        }
        let device = state.device_to_open()?;
        device.modify_port_capabilities(self.number, IS_SM, 0)?;
        state.has_sm = true;
        Ok(())
    }

    #[doc(alias = "ib_umad_sm_close")]
    pub(crate) fn release_from_sm(&self) {
        let mut state = self.state.lock();
        if let Some(device) = &state.device {
            if let Err(error) = device.modify_port_capabilities(self.number, 0, IS_SM) {
                let port = self.number.get();
                dev_warn!(device.parent(), "port {port} still says IsSM: {error:?}\n");
            }
        }
        state.has_sm = false;
        self.sm_released.notify_all();
    }

    /// Lets go of the device. Open files get errors from now on, and those that wait wake up.
    #[doc(alias = "ib_umad_kill_port")]
    pub(crate) fn disconnect(&self) {
        let mut state = self.state.lock();
        state.device = None;
        state.files.iter().for_each(|agents| agents.disconnect());
        self.sm_released.notify_all();
    }
}
