// SPDX-License-Identifier: GPL-2.0

//! QP numbers, a block of which the card knows as its ports' QP0 and QP1.

use crate::{
    caps::{Caps, MAX_PORTS},
    profile::QPS,
};
use ib_core::verbs::QpKind;
use ib_mellanox::{
    command::{Commands, Request, Undo},
    commands,
    ids::{Id, Ids},
};
use kernel::{prelude::*, sync::Arc};

/// How many numbers after the firmware's own stand for Ethernet addresses.
const ETHERNET_QPS: u32 = 256;
const SPECIAL_QPS: u32 = 8;

commands! {
    /// A base of 0 means that there are none.
    struct PlaceSpecialQps { base: u32 } = (0x023, "CONF_SPECIAL_QP") -> (),
        |this| Request::NONE.on(this.base);
}

pub(crate) struct Numbers {
    _unplace: Undo<PlaceSpecialQps>,
    base: u32,
    special: Ids,
    ordinary: Ids,
}

impl Numbers {
    pub(crate) fn new(commands: &Arc<Commands>, caps: &Caps) -> Result<Self> {
        let base = (caps.reserved_qps() + ETHERNET_QPS + 1).next_power_of_two();
        let none = PlaceSpecialQps { base: 0 };
        Ok(Self {
            special: Ids::new(base..base + SPECIAL_QPS)?,
            ordinary: Ids::new(base + SPECIAL_QPS..QPS)?,
            base,
            _unplace: Undo::after(commands, &PlaceSpecialQps { base }, none)?,
        })
    }

    /// Fails with `EBUSY` for a second QP0 or QP1 on one port.
    pub(super) fn take(&self, kind: QpKind) -> Result<Id> {
        let offset = match kind {
            QpKind::Datagram => return self.ordinary.take(),
            QpKind::SubnetManagement(port) => port.index(),
            QpKind::GeneralServices(port) => MAX_PORTS + port.index(),
        };
        self.special.take_exactly(self.base + offset as u32)
    }
}
