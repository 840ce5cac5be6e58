// SPDX-License-Identifier: GPL-2.0

//! Opening a port, and setting its capabilities.

use ib_mellanox::{
    command::{Commands, Request},
    commands, layout,
    limits::Limits,
};
use ib_wire::PortNum;
use kernel::prelude::*;

layout! {
    /// What the firmware must be told of a port, though it has just said so itself.
    struct PortLimits[0x38] {
        0x02 => mtu_and_width: u8,
        0x03 => lanes: u8,
        0x06 => gids: u16,
        0x0a => pkeys: u16,
    }

    struct Settings[0x40] {
        0x04 => capabilities: u32,
    }
}

commands! {
    struct InitIb { port: PortNum, limits: PortLimits } = (0x009, "INIT_IB") -> (),
        |this| Request::mailbox(&this.limits).in_modifier(this.port.get().into());
    struct SetIb { port: PortNum, settings: Settings } = (0x00c, "SET_IB") -> (),
        |this| Request::mailbox(&this.settings).in_modifier(this.port.get().into());
}

/// Lets the link come up.
pub(crate) fn open(commands: &Commands, limits: &Limits, port: PortNum) -> Result {
    let limits = PortLimits {
        mtu_and_width: limits.mtu_and_width,
        lanes: limits.lanes_and_ports & 0xf0,
        gids: limits.gids(),
        pkeys: limits.pkeys(),
    };
    commands.execute(&InitIb { port, limits })
}

pub(crate) fn set_capabilities(commands: &Commands, port: PortNum, capabilities: u32) -> Result {
    let settings = Settings { capabilities };
    commands.execute(&SetIb { port, settings })
}
