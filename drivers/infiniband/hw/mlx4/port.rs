// SPDX-License-Identifier: GPL-2.0

//! The card's ports.

use crate::{
    caps::{Caps, Feature},
    firmware::Firmware,
    params,
};
use ib_mellanox::{
    command::{Command, Commands, Request},
    commands, layout,
    layout::Layout,
    limits::MAX_PORTS,
    management::Agent,
};
use ib_wire::{Mtu, PortNum, ServiceLevel};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

const INFINIBAND: u8 = 1 << 0;
const ETHERNET: u8 = 1 << 1;
const PREFERS_ETHERNET: u8 = 1 << 3;
const SENSES_BY_DEFAULT: u8 = 1 << 4;

const CHANGE_LANES: u32 = 1 << 21;
const CHANGE_MTU: u32 = 1 << 22;

layout! {
    struct Info[0x100] {
        0x00 => link_types: u8,
        0x07 => log_gids_and_pkeys: u8,
    }

    struct Settings[0x100] {
        0x00 => changes: u32,
        0x04 => capabilities: u32,
        0x08 => old_capabilities: u32,
    }

    /// What old firmware must be told of a port, though it has just said so itself.
    struct OldLimits[0x100] {
        0x02 => width: u8,
        0x03 => lanes: u8,
        0x04 => mtu: u16,
        0x06 => gids: u16,
        0x0a => pkeys: u16,
    }
}

commands! {
    struct QueryPort { port: u8 } = (0x043, "QUERY_PORT") -> Info,
        |this| Request::NONE.in_modifier(this.port.into());
    struct SetPort { port: u8, settings: Settings } = (0x00c, "SET_PORT") -> (),
        |this| Request::mailbox(&this.settings).in_modifier(this.port.into());
    struct InitPort { port: u8, limits: Option<OldLimits> } = (0x009, "INIT_PORT") -> (),
        |this| match &this.limits {
            Some(limits) => Request::mailbox(limits),
            None => Request::NONE,
        }.in_modifier(this.port.into());
}

/// Each port's map from service levels to virtual lanes, which QP1's headers need. Any context.
pub(crate) struct Sl2Vl([Atomic<u64>; MAX_PORTS]);

impl Default for Sl2Vl {
    fn default() -> Self {
        Self([const { Atomic::new(0) }; MAX_PORTS])
    }
}

impl Sl2Vl {
    /// Takes a map in the form of [`Agent::sl2vl`].
    pub(crate) fn set(&self, port: PortNum, map: u64) {
        if let Some(slot) = self.0.get(port.index()) {
            slot.store(map, Relaxed);
        }
    }

    /// Asks the firmware. Lane 0 serves if that fails, which is logged. Sleeps.
    pub(crate) fn read(&self, agent: Agent<'_>) {
        self.set(agent.port, agent.sl2vl().unwrap_or(0));
    }

    pub(crate) fn get(&self, port: PortNum, sl: ServiceLevel) -> u8 {
        let map = self.0.get(port.index()).map_or(0, |map| map.load(Relaxed));
        (map >> (60 - 4 * sl.get())) as u8 & 0xf
    }
}

/// The link layer that a port is set to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PortType {
    InfiniBand,
    Ethernet,
    /// Whichever its cable has. Only InfiniBand is of use to this driver, so the port is opened as
    /// that without sensing, and comes up whenever such a cable does.
    Auto,
}

impl PortType {
    /// The type of a port with `link_types`, for which `port_type_array` has `code`.
    pub(crate) fn choose(link_types: u8, can_sense: bool, code: i32) -> Self {
        match (link_types & (INFINIBAND | ETHERNET), code) {
            (ETHERNET, _) => Self::Ethernet,
            (0 | INFINIBAND, _) => Self::InfiniBand,
            _ if can_sense && link_types & SENSES_BY_DEFAULT != 0 => Self::Auto,
            (_, 0) if link_types & PREFERS_ETHERNET != 0 => Self::Ethernet,
            (_, 0 | 1) => Self::InfiniBand,
            (_, 2) => Self::Ethernet,
            _ => Self::Auto,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Port {
    pub(crate) number: PortNum,
    pub(crate) gids: u16,
    pub(crate) pkeys: u16,
    /// What the firmware and the module's parameter make it.
    pub(crate) default_type: PortType,
    link_types: u8,
    has_old_commands: bool,
}

/// All ports, whatever their type.
pub(crate) struct Ports(KVec<Port>);

impl Ports {
    pub(crate) fn find(commands: &Commands, firmware: &Firmware, caps: &Caps) -> Result<Self> {
        let has_old_commands = firmware.has_old_port_commands();
        let mut ports = KVec::new();
        // The older chips can sense without saying so.
        let can_sense = caps.has(Feature::MixedPortTypes)
            && (caps.has(Feature::PortSensing)
                || crate::is_before_connectx3(commands.function().pci().device_id()));
        let codes = match params::port_type_array.value() {
            // `mlx4_core` reads it so.
            [0, 1] => [1, 1],
            codes => codes,
        };
        for (port, code) in (1..=caps.ports()).zip(codes) {
            let info = if has_old_commands {
                Info {
                    link_types: INFINIBAND,
                    log_gids_and_pkeys: (caps.log_gids << 4) | (caps.log_pkeys & 0xf),
                }
            } else {
                commands.execute(&QueryPort { port })?
            };
            let port = Port {
                number: PortNum::new(port).ok_or(EINVAL)?,
                gids: 1 << (info.log_gids_and_pkeys >> 4),
                pkeys: 1 << (info.log_gids_and_pkeys & 0xf),
                default_type: PortType::choose(info.link_types, can_sense, code),
                link_types: info.link_types,
                has_old_commands,
            };
            ports.push(port, GFP_KERNEL)?;
        }
        if ports.is_empty() {
            return Err(ENODEV);
        }
        Ok(Self(ports))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Port> {
        self.0.iter()
    }

    pub(crate) fn get(&self, number: PortNum) -> Result<&Port> {
        self.iter().find(|port| port.number == number).ok_or(EINVAL)
    }
}

impl Port {
    pub(crate) fn agent<'a>(&self, commands: &'a Commands) -> Agent<'a> {
        let port = self.number;
        Agent { commands, port }
    }

    /// Whether the firmware offers `port_type`.
    pub(crate) fn can_be(&self, port_type: PortType) -> bool {
        let needed = match port_type {
            PortType::InfiniBand => INFINIBAND,
            PortType::Ethernet => ETHERNET,
            PortType::Auto => INFINIBAND | ETHERNET,
        };
        self.link_types & needed == needed
    }

    /// Sets a closed port up for InfiniBand with up to `mtu`. The lanes share the port's buffer,
    /// so some chips take the largest only with fewer of them.
    pub(crate) fn configure(&self, commands: &Commands, mtu: Mtu) -> Result {
        let mut command = SetPort {
            port: self.number.get(),
            settings: Settings::ZERO,
        };
        // The port works without the capabilities that it came with, and the failure is logged.
        command.settings.capabilities = self.agent(commands).capabilities().unwrap_or(0);
        let mtu = u32::from(mtu.code());
        let mut lanes = 8;
        loop {
            command.settings.changes = CHANGE_MTU | CHANGE_LANES | (mtu << 12) | (lanes << 4);
            match commands.attempt(&command) {
                Err(failure) if lanes > 1 && Error::from(failure) == ENOMEM => lanes /= 2,
                outcome => {
                    return outcome.map_err(|failure| commands.report(SetPort::NAME, failure))
                }
            }
        }
    }

    pub(crate) fn set_capabilities(&self, commands: &Commands, mask: u32) -> Result {
        let port = self.number.get();
        let mut settings = Settings::ZERO;
        if self.has_old_commands {
            settings.old_capabilities = mask;
        } else {
            settings.capabilities = mask;
        }
        commands.execute(&SetPort { port, settings })
    }

    /// Lets the link come up.
    pub(crate) fn open(&self, commands: &Commands, caps: &Caps) -> Result {
        let limits = self.has_old_commands.then(|| OldLimits {
            width: caps.mtu_and_width & 0xf,
            lanes: caps.lanes_and_ports & 0xf0,
            mtu: 128 << (caps.mtu_and_width >> 4),
            gids: self.gids,
            pkeys: self.pkeys,
        });
        let port = self.number.get();
        commands.execute(&InitPort { port, limits })
    }
}
