// SPDX-License-Identifier: MIT OR Apache-2.0

//! The ports as the driver sees them: their commands, MAD_IFC, and the events of their changes.

use super::{
    eq::{Eqs, Event},
    profile::Profile,
};
use crate::{
    CardKind, Chip,
    agent::{Change, Identity, Mad, Node, NodeType, Status as MadStatus, attribute, class, method},
    control::PortState,
    engine::{
        Host,
        hcr::{Command, Outcome, Status},
        warm_up::WarmUp,
    },
    fields::{Fields, bit},
    link::{Datagram, Port, PortInfo, capability},
    rules::{Checked, require},
};

const OWN_CAPABILITIES: u32 = capability::TRAPS
    | capability::SL_MAPPING
    | capability::SYSTEM_IMAGE_GUID
    | capability::MASK_NOTICE
    | capability::CLIENT_REREGISTER
    | capability::LOCAL_CHANGE_NOTICE;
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
    pub fn new(profile: &Profile) -> Self {
        let pci = profile.pci();
        let identity = Identity {
            node_type: NodeType::Adapter,
            guid: profile.guid,
            vendor: 0x0002c9,
            device: pci.device,
            revision: pci.revision,
        };
        let ports = (1..=profile.kind.ports()).map(|number| {
            let mut port = Port::new(profile.port_guid(number), OWN_CAPABILITIES);
            // Until SET_PORT raises it.
            port.info.set_mtu_cap(4);
            port
        });
        let description = if profile.is_cx3() {
            "Ironband ConnectX-3 model"
        } else {
            "Ironband ConnectX-2 model"
        };
        Self {
            node: Node::new(identity, description, ports.collect()),
            kind: profile.kind,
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
        if !port.open && !self.kind.is_ethernet(number) {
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

    pub fn set_port(&mut self, host: &Host, command: &Command) -> Outcome {
        const RESET_QKEY_VIOLATIONS: u32 = 0;
        const CHANGE_VL_CAP: u32 = 21;
        const CHANGE_MTU_CAP: u32 = 22;
        let number = self.check_port(command.modifier & 0xff)?;
        if command.op_modifier != 0 {
            log::warn!("{}: Ethernet is not modelled", host.ledger.node());
            return Err(Status::BadParameter.into());
        }
        require!(
            !self.kind.is_ethernet(number),
            EthernetPort,
            "InfiniBand settings for port {number}"
        );
        let mailbox: [u8; 8] = command.read_mailbox(host)?;
        let flags = mailbox.be32(0);
        let mtu = bit(flags, CHANGE_MTU_CAP).then_some(mailbox[2] >> 4);
        let lanes = bit(flags, CHANGE_VL_CAP).then_some(mailbox[3] >> 4);
        require!(
            mtu.is_none_or(|mtu| (1..=5).contains(&mtu)),
            CommandParameter,
            "MTU code {}",
            mailbox[2] >> 4
        );
        require!(
            lanes.is_none_or(u8::is_power_of_two),
            CommandParameter,
            "{} VLs",
            mailbox[3] >> 4
        );
        // ConnectX-2 has too little buffer space for this.
        if self.kind.chip() == Chip::Cx2 && (mtu, lanes) == (Some(5), Some(8)) {
            return Err(Status::BadSize.into());
        }

        let info = &mut self.node.port(number).info;
        mtu.into_iter().for_each(|mtu| info.set_mtu_cap(mtu));
        lanes.into_iter().for_each(|lanes| info.set_vl_cap(lanes));
        if bit(flags, RESET_QKEY_VIOLATIONS) {
            info.clear_q_key_violations();
        }
        let capabilities =
            OWN_CAPABILITIES | mailbox.be32(4) & (capability::IS_SM | capability::HOST_SERVICES);
        if capabilities != info.capabilities() {
            info.set_capabilities(capabilities);
            self.raise_trap(number, false);
        }
        Ok(())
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
                // None of the speeds that this attribute is for.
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

    /// Raises the events for what has happened to the ports.
    pub fn report_changes(&mut self, host: &mut Host, eqs: &mut Eqs) {
        let changes = std::mem::take(&mut self.node.changes);
        // ConnectX-2 leaves it to the driver to see these in the SMPs that pass through it.
        for (port, change) in changes
            .into_iter()
            .filter(|_| self.kind.chip() == Chip::Cx3)
        {
            let table = |block: u32, entries: u32| {
                let mut details = [0; 20];
                details.put32(0, block);
                details.put32(4, entries);
                Some(details)
            };
            let (attribute, details) = match change {
                Change::Info { old, reregister } => (
                    attribute::PORT_INFO,
                    info_change(&old, &self.node.port(port).info, reregister),
                ),
                Change::Pkeys { block, entries } => (attribute::PKEY_TABLE, table(block, entries)),
                Change::Guids { block, entries } => (attribute::GUID_INFO, table(block, entries)),
            };
            if let Some(details) = details {
                eqs.raise(
                    host,
                    Event::Management {
                        port,
                        attribute,
                        details,
                    },
                );
            }
        }
        for (port, reported) in (1..).zip(&mut self.reported_active) {
            let active = self.node.port(port).state() == PortState::Active;
            if std::mem::replace(reported, active) != active {
                eqs.raise(host, Event::Port { port, active });
            }
        }
    }
}

fn info_change(old: &PortInfo, new: &PortInfo, reregister: bool) -> Option<[u8; 20]> {
    let changes = [
        old.sm_lid() != new.sm_lid(),
        old.gid_prefix() != new.gid_prefix(),
        old.lid() != new.lid(),
        reregister,
        old.sm_sl() != new.sm_sl(),
    ];
    let mask = changes
        .into_iter()
        .rev()
        .fold(0, |mask, changed| (mask << 1) | u32::from(changed));
    let mut details = [0; 20];
    details.put16(0, new.sm_lid());
    details.put16(2, new.lid());
    details.put32(4, mask);
    details[11] = new.sm_sl();
    details.put64(12, new.gid_prefix());
    (mask != 0).then_some(details)
}
