// SPDX-License-Identifier: GPL-2.0

//! The interface's MTU: the broadcast group's in datagram mode and the card's in connected mode,
//! unless the administrator wants less.

use crate::header::WIRE_LEN;
use ib_wire::Mtu;
use kernel::prelude::*;

/// The least of datagram mode: IPv4's, and the IPoIB header.
const SMALLEST: u32 = 72;

/// The most that any IPoIB interface can have, which is what `ip` shows as its maximum.
#[doc(alias = "IPOIB_CM_MTU")]
pub(crate) const LARGEST: u32 = 65520;

/// What is left of an InfiniBand MTU for IP.
#[doc(alias = "IPOIB_UD_MTU")]
pub(crate) fn for_ip(mtu: Mtu) -> u32 {
    mtu.bytes() - WIRE_LEN as u32
}

#[derive(Clone, Copy)]
pub(crate) struct MtuPolicy {
    port: u32,
    /// The broadcast group's MTU, or the port's until that is known.
    #[doc(alias = "mcast_mtu")]
    group: u32,
    /// What the administrator has set in datagram mode, unless it is the group's.
    #[doc(alias = "admin_mtu")]
    limit: Option<u32>,
    /// In connected mode, the MTU and the largest that it can be.
    connected: Option<(u32, u32)>,
}

impl MtuPolicy {
    pub(crate) fn new(port: Mtu) -> Self {
        Self {
            port: for_ip(port),
            group: for_ip(port),
            limit: None,
            connected: None,
        }
    }

    pub(crate) fn current(&self) -> u32 {
        let datagram = self.limit.map_or(self.group, |limit| limit.min(self.group));
        self.connected.map_or(datagram, |(mtu, _)| mtu)
    }

    /// Enters connected mode, with its `largest` MTU.
    pub(crate) fn connect(&mut self, largest: u32) {
        self.connected = Some((largest, largest));
    }

    /// Leaves connected mode. An MTU that is below the group's stays.
    pub(crate) fn disconnect(&mut self) {
        if let Some((mtu, _)) = self.connected.take() {
            self.limit = (mtu < self.group).then_some(mtu);
        }
    }

    pub(crate) fn set_group(&mut self, mtu: Mtu) {
        self.group = for_ip(mtu).min(self.port);
    }

    /// Takes the administrator's MTU. To ask for the group's MTU is to follow the group again.
    #[doc(alias = "ipoib_change_mtu")]
    pub(crate) fn request(&mut self, mtu: u32) -> Result {
        match &mut self.connected {
            Some((present, largest)) if mtu <= *largest => *present = mtu,
            None if (SMALLEST..=self.port).contains(&mtu) => {
                self.limit = (mtu != self.group).then_some(mtu);
            }
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}
