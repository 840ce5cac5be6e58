// SPDX-License-Identifier: GPL-2.0

//! The interface's MTU: the broadcast group's, unless the administrator wants less.

use crate::header::WIRE_LEN;
use ib_wire::Mtu;
use kernel::prelude::*;

/// IPv4's least MTU and the IPoIB header.
const SMALLEST: u32 = 72;

/// The most that any IPoIB interface can have, which is what `ip` shows as its maximum.
pub(crate) const LARGEST: u32 = 65520;

/// What is left of an InfiniBand MTU for IP.
fn for_ip(mtu: Mtu) -> u32 {
    mtu.bytes() - WIRE_LEN as u32
}

pub(crate) struct MtuPolicy {
    port: u32,
    /// The port's until the broadcast group is known.
    group: u32,
    limit: Option<u32>,
}

impl MtuPolicy {
    pub(crate) fn new(port: Mtu) -> Self {
        Self {
            port: for_ip(port),
            group: for_ip(port),
            limit: None,
        }
    }

    pub(crate) fn current(&self) -> u32 {
        self.limit.map_or(self.group, |limit| limit.min(self.group))
    }

    pub(crate) fn set_group(&mut self, mtu: Mtu) {
        self.group = for_ip(mtu).min(self.port);
    }

    /// Takes the administrator's wish. To ask for the group's MTU is to follow the group again.
    pub(crate) fn request(&mut self, mtu: u32) -> Result {
        if !(SMALLEST..=self.port).contains(&mtu) {
            return Err(EINVAL);
        }
        self.limit = (mtu != self.group).then_some(mtu);
        Ok(())
    }
}
