// SPDX-License-Identifier: GPL-2.0

//! Which ports the core gets, and the files through which an administrator changes that.

use crate::{
    device,
    hca::Hca,
    port::{Port, PortType},
};
use ib_core::device::{EventSink, Registration};
use ib_mellanox::limits::MAX_PORTS;
use ib_wire::{Mtu, PortNum};
use kernel::{
    new_mutex,
    prelude::*,
    str::{parse_int::ParseInt, BStr},
    sync::{Arc, Mutex},
};
use kernel_ext::{
    new_directory,
    pci::{ProbeError, Step},
    sysfs::{Directory, Output},
};

/// What has been written to a port's files.
#[derive(Clone, Copy, Default)]
pub(crate) struct PortSetting {
    port_type: Option<PortType>,
    mtu: Option<Mtu>,
}

pub(crate) type PortSettings = [PortSetting; MAX_PORTS];

impl PortSetting {
    fn port_type(self, port: &Port) -> PortType {
        self.port_type.unwrap_or(port.default_type)
    }

    /// The port's largest MTU, or `None` if it is an Ethernet port.
    fn infiniband_mtu(self, port: &Port) -> Option<Mtu> {
        (self.port_type(port) != PortType::Ethernet).then_some(self.mtu())
    }

    fn mtu(self) -> Mtu {
        self.mtu.unwrap_or(Mtu::Bytes4096)
    }
}

/// A card, as the device that its InfiniBand ports make up. Its lock comes before the core's.
#[pin_data]
pub(crate) struct PortConfig {
    #[pin]
    state: Mutex<State>,
    events: EventSink,
    pub(crate) hca: Arc<Hca>,
}

struct State {
    settings: PortSettings,
    /// `None` if no port is InfiniBand, or after a failed change.
    registration: Option<Registration>,
}

impl Unpin for State {}

impl PortConfig {
    pub(crate) fn new(
        hca: Arc<Hca>,
        events: EventSink,
        settings: PortSettings,
    ) -> Result<Arc<Self>, ProbeError> {
        let state = State {
            registration: register(&hca, &events, &settings)?,
            settings,
        };
        let this = pin_init!(Self {
            state <- new_mutex!(state, "mlx4::port_config"),
            events,
            hca,
        });
        Arc::pin_init(this, GFP_KERNEL).step("keep the card's state")
    }

    pub(crate) fn settings(&self) -> PortSettings {
        self.state.lock().settings
    }

    /// `mlx4_portN` and `mlx4_portN_mtu`.
    pub(crate) fn files(self: &Arc<Self>) -> Result<Directory> {
        let mut files = new_directory!();
        for &port in self.hca.ports.iter() {
            let number = port.number.get();
            let [reader, writer] = [self, self].map(Arc::clone);
            files.read_write(
                fmt!("mlx4_port{number}"),
                move |out| reader.show_type(&port, out),
                move |text| writer.store_type(&port, text.trim_ascii_end()),
            )?;
            let [reader, writer] = [self, self].map(Arc::clone);
            files.read_write(
                fmt!("mlx4_port{number}_mtu"),
                move |out| out.line(fmt!("{}", reader.setting(port.number).mtu().bytes())),
                move |text| writer.store_mtu(&port, text.trim_ascii_end()),
            )?;
        }
        Ok(files)
    }

    fn setting(&self, port: PortNum) -> PortSetting {
        self.settings()[port.index()]
    }

    fn show_type(&self, port: &Port, out: &mut Output<'_>) -> Result {
        out.raw_line(match self.setting(port.number).port_type(port) {
            PortType::InfiniBand => b"ib",
            PortType::Ethernet => b"eth",
            PortType::Auto => b"auto (ib)",
        })
    }

    fn store_type(&self, port: &Port, text: &[u8]) -> Result {
        let port_type = match text {
            b"ib" => PortType::InfiniBand,
            b"eth" => PortType::Ethernet,
            b"auto" => PortType::Auto,
            _ => return Err(EINVAL),
        };
        let problem = match port_type {
            PortType::Ethernet => "this driver has no Ethernet ports",
            _ if !port.can_be(port_type) => "the firmware does not offer that type",
            _ => return self.change(port, |setting| setting.port_type = Some(port_type)),
        };
        let card = self.hca.commands.device();
        let number = port.number.get();
        dev_err!(card, "cannot change port {number}: {problem}\n");
        Err(EOPNOTSUPP)
    }

    fn store_mtu(&self, port: &Port, text: &[u8]) -> Result {
        self.setting(port.number)
            .infiniband_mtu(port)
            .ok_or(EINVAL)?;
        let bytes = u32::from_str(BStr::from_bytes(text)).map_err(|_| EINVAL)?;
        let mut mtus = (1..).map_while(Mtu::from_code);
        let mtu = mtus.find(|mtu| mtu.bytes() == bytes).ok_or(EINVAL)?;
        self.change(port, |setting| setting.mtu = Some(mtu))
    }

    /// A device's ports are fixed, so a change that matters takes a new device.
    fn change(&self, port: &Port, edit: impl FnOnce(&mut PortSetting)) -> Result {
        let state = &mut *self.state.lock();
        let setting = &mut state.settings[port.number.index()];
        let before = setting.infiniband_mtu(port);
        edit(setting);
        if setting.infiniband_mtu(port) != before || state.registration.is_none() {
            state.registration = None;
            state.registration = register(&self.hca, &self.events, &state.settings)
                .map_err(|error| error.report(self.hca.commands.device()))?;
        }
        Ok(())
    }
}

/// Sets up the InfiniBand ports, which must be closed, and registers them if there are any.
fn register(
    hca: &Arc<Hca>,
    events: &EventSink,
    settings: &PortSettings,
) -> Result<Option<Registration>, ProbeError> {
    let mut numbers = KVec::new();
    for (port, setting) in hca.ports.iter().zip(settings) {
        let Some(mtu) = setting.infiniband_mtu(port) else {
            dev_warn!(
                hca.commands.device(),
                "port {} is set to Ethernet, which this driver does not support\n",
                port.number.get()
            );
            continue;
        };
        port.configure(&hca.commands, mtu)
            .step("configure the ports")?;
        hca.sl2vl.read(port.agent(&hca.commands));
        numbers
            .push(port.number, GFP_KERNEL)
            .step("list the ports")?;
    }
    let registration = (!numbers.is_empty()).then(|| device::register(hca, events, &numbers));
    registration.transpose().step("register the device")
}
