// SPDX-License-Identifier: GPL-2.0

//! Which ports the core is offered, and the files through which an administrator changes that.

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
pub(crate) struct Choice {
    port_type: Option<PortType>,
    mtu: Option<Mtu>,
}

pub(crate) type Choices = [Choice; MAX_PORTS];

impl Choice {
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
pub(crate) struct Offer {
    #[pin]
    state: Mutex<State>,
    events: EventSink,
    pub(crate) hca: Arc<Hca>,
}

struct State {
    choices: Choices,
    /// `None` if no port is InfiniBand, or after a failed change.
    registration: Option<Registration>,
}

impl Unpin for State {}

impl Offer {
    pub(crate) fn new(
        hca: Arc<Hca>,
        events: EventSink,
        choices: Choices,
    ) -> Result<Arc<Self>, ProbeError> {
        let state = State {
            registration: register(&hca, &events, &choices)?,
            choices,
        };
        let this = pin_init!(Self {
            state <- new_mutex!(state, "mlx4::offer"),
            events,
            hca,
        });
        Arc::pin_init(this, GFP_KERNEL).step("keep the card's state")
    }

    pub(crate) fn choices(&self) -> Choices {
        self.state.lock().choices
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
                move |out| out.line(fmt!("{}", reader.choice(port.number).mtu().bytes())),
                move |text| writer.store_mtu(&port, text.trim_ascii_end()),
            )?;
        }
        Ok(files)
    }

    fn choice(&self, port: PortNum) -> Choice {
        self.choices()[port.index()]
    }

    fn show_type(&self, port: &Port, out: &mut Output<'_>) -> Result {
        out.raw_line(match self.choice(port.number).port_type(port) {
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
            _ => return self.change(port, |choice| choice.port_type = Some(port_type)),
        };
        let (card, number) = (self.hca.commands.device(), port.number.get());
        dev_err!(card, "cannot change port {number}: {problem}\n");
        Err(EOPNOTSUPP)
    }

    fn store_mtu(&self, port: &Port, text: &[u8]) -> Result {
        self.choice(port.number)
            .infiniband_mtu(port)
            .ok_or(EINVAL)?;
        let bytes = u32::from_str(BStr::from_bytes(text)).map_err(|_| EINVAL)?;
        let mut mtus = (1..).map_while(Mtu::from_code);
        let mtu = mtus.find(|mtu| mtu.bytes() == bytes).ok_or(EINVAL)?;
        self.change(port, |choice| choice.mtu = Some(mtu))
    }

    /// A device's ports are fixed, so a change that matters takes a new device.
    fn change(&self, port: &Port, edit: impl FnOnce(&mut Choice)) -> Result {
        let state = &mut *self.state.lock();
        let choice = &mut state.choices[port.number.index()];
        let before = choice.infiniband_mtu(port);
        edit(choice);
        if choice.infiniband_mtu(port) != before || state.registration.is_none() {
            state.registration = None;
            state.registration = register(&self.hca, &self.events, &state.choices)
                .map_err(|error| error.report(self.hca.commands.device()))?;
        }
        Ok(())
    }
}

/// Sets up the InfiniBand ports, which must be closed, and registers them if there are any.
fn register(
    hca: &Arc<Hca>,
    events: &EventSink,
    choices: &Choices,
) -> Result<Option<Registration>, ProbeError> {
    let mut numbers = KVec::new();
    for (port, choice) in hca.ports.iter().zip(choices) {
        let Some(mtu) = choice.infiniband_mtu(port) else {
            dev_warn!(
                hca.commands.device(),
                "port {} is set to Ethernet, which this driver does not support\n",
                port.number.get()
            );
            continue;
        };
        (port.configure(&hca.commands, mtu)).step("configure the ports")?;
        hca.sl2vl.read(port.agent(&hca.commands));
        (numbers.push(port.number, GFP_KERNEL)).step("list the ports")?;
    }
    let registration = (!numbers.is_empty()).then(|| device::register(hca, events, &numbers));
    registration.transpose().step("register the device")
}
