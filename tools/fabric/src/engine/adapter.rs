// SPDX-License-Identifier: MIT OR Apache-2.0

//! The ports as the driver sees them: their commands, MAD_IFC, and the events of their changes.

use super::{
    Host,
    device::Spec,
    eq::Eqs,
    event::Event,
    hcr::{Command, Outcome, Status},
    warm_up::WarmUp,
};
use crate::{
    CardKind, PortType,
    agent::{Identity, Mad, Node, NodeType, Status as MadStatus, attribute, class, method},
    control::PortState,
    fields::{Fields, bit},
    link::{Datagram, Port, capability},
    rules::{Checked, require},
};

const OWN_CAPABILITIES: u32 = capability::TRAPS
    | capability::SL_MAPPING
    | capability::SYSTEM_IMAGE_GUID
    | capability::MASK_NOTICE
    | capability::CLIENT_REREGISTER
    | capability::LOCAL_CHANGE_NOTICE;
const HOST_CAPABILITIES: u32 = capability::IS_SM | capability::HOST_SERVICES;
const LOCAL_CHANGE_TRAP: u16 = 144;

pub struct Adapter {
    pub node: Node,
    pub warm_up: WarmUp,
    kind: CardKind,
    /// Whether each port was active when the driver was last told.
    reported_active: [bool; 2],
    traps: u64,
}

impl Adapter {
    pub fn new(spec: &Spec) -> Self {
        let pci = spec.pci;
        let identity = Identity {
            node_type: NodeType::Adapter,
            guid: spec.guid,
            vendor: 0x0002c9,
            device: pci.device,
            revision: pci.revision,
        };
        let ports = (1..=spec.kind.ports()).map(|number| {
            let mut port = Port::new(spec.port_guid(number), OWN_CAPABILITIES);
            // Until SET_PORT raises it.
            port.info.set_mtu_cap(4);
            port.info.set_speeds(spec.speeds);
            port.pkeys.resize(spec.pkeys, 0);
            port
        });
        Self {
            node: Node::new(identity, spec.description, ports.collect()),
            kind: spec.kind,
            warm_up: WarmUp::default(),
            reported_active: [false; 2],
            traps: 0,
        }
    }

    pub fn check_port(&self, number: u32) -> Checked<u8> {
        require!(
            (1..=self.kind.ports().into()).contains(&number),
            CommandParameter,
            "there is no port {number}"
        );
        Ok(number as u8)
    }

    pub fn open_port(&mut self, host: &Host, number: u32) -> Checked {
        let number = self.check_port(number)?;
        let port = self.node.port(number);
        if !port.open && self.kind.port_type(number) != PortType::Ethernet {
            port.open = true;
            self.warm_up.start(port, host.now);
        }
        Ok(())
    }

    /// Closing a closed port is fine: drivers do.
    pub fn close_port(&mut self, number: u32) -> Checked {
        let number = self.check_port(number)?;
        self.node.port(number).open = false;
        Ok(())
    }

    /// Takes the capability mask from the mailbox of SET_PORT, and may reset a counter.
    pub fn set_capabilities(&mut self, number: u8, mailbox: [u8; 8]) {
        const RESET_QKEY_VIOLATIONS: u32 = 0;
        let info = &mut self.node.port(number).info;
        if bit(mailbox.be32(0), RESET_QKEY_VIOLATIONS) {
            info.clear_q_key_violations();
        }
        let capabilities =
            info.capabilities() & !HOST_CAPABILITIES | mailbox.be32(4) & HOST_CAPABILITIES;
        if capabilities != info.capabilities() {
            info.set_capabilities(capabilities);
            self.raise_trap(number, false);
        }
    }

    pub fn set_description(&mut self, description: [u8; 64]) {
        self.node.description = description;
        (1..=self.kind.ports()).for_each(|number| self.raise_trap(number, true));
    }

    /// A trap reaches the driver as an SMP from LID 0, which it forwards to the subnet manager.
    fn raise_trap(&mut self, number: u8, new_description: bool) {
        let port = &self.node.ports[usize::from(number - 1)];
        if port.state() != PortState::Active {
            return;
        }
        let mut details = [0; 12];
        details.put16(2, port.info.lid());
        details[5] = new_description.into();
        details.put32(6, port.info.capabilities());
        details[11] = new_description.into();
        self.traps += 1;
        let trap = Mad::trap(&self.node, port, self.traps, LOCAL_CHANGE_TRAP, &details);
        let packet = Datagram::smp(0, port.info.lid()).packet(&trap.0);
        self.node.port(number).inbound.push(packet);
    }

    /// MAD_IFC. The agents answer nothing by themselves: each request comes through the driver.
    pub fn process_mad(&mut self, host: &Host, command: &Command) -> Outcome {
        let number = self.check_port(command.modifier & 0xff)?;
        let mut mad = Mad(command.read_mailbox(host)?);
        require!(
            !mad.is_smp() || mad.attribute() != attribute::SM_INFO,
            ManagementRequest,
            "SMInfo is for the subnet manager"
        );
        let repress = mad.is_smp() && mad.method() == method::TRAP_REPRESS;
        require!(
            mad.is_request() || repress,
            ManagementRequest,
            "method {:#x} is not for an agent",
            mad.method()
        );
        let skips_key_check = bit(command.op_modifier, 0);
        if mad.is_smp() && !skips_key_check && !self.node.admits(number, &mad) {
            return Err(Status::BadPacket.into());
        }
        match mad.class() {
            _ if repress => {}
            class::LID_ROUTED | class::DIRECTED_ROUTE => mad.respond(|smp| match smp.attribute() {
                // It is for FDR10, which only Mellanox's own switches have.
                attribute::MELLANOX_PORT_INFO => Ok([0; 64]),
                _ => self.node.subnet_attribute(number, smp),
            }),
            class::PERFORMANCE => {
                mad.respond(|request| self.node.performance_attribute(number, request))
            }
            _ => mad.respond::<0>(|_| Err(MadStatus::Unsupported)),
        }
        Ok(command.write_mailbox(host, &mad.0)?)
    }

    /// Raises an event for each port that has become active or ceased to be.
    pub fn report_states(&mut self, host: &mut Host, eqs: &mut Eqs) {
        for (port, reported) in (1..=self.kind.ports()).zip(&mut self.reported_active) {
            let active = self.node.port(port).state() == PortState::Active;
            if std::mem::replace(reported, active) != active {
                eqs.raise(host, Event::Port { port, active });
            }
        }
    }
}
