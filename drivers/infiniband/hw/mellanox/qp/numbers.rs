// SPDX-License-Identifier: GPL-2.0

//! QP numbers, a block of which the card knows as its ports' QP0 and QP1.

use crate::{
    command::{Commands, Request, Undo},
    commands,
    ids::{Id, Ids},
    limits::MAX_PORTS,
    Family,
};
use ib_core::verbs::QpType;
use kernel::{prelude::*, sync::Arc};

commands! {
    /// A base of 0 means that there are none.
    struct PlaceSpecialQps { part: u8, base: u32 } = (0x023, "CONF_SPECIAL_QP") -> (),
        |this| Request::NONE.in_modifier(this.base).op_modifier(this.part);
}

/// A card's QP numbers. Process context.
pub struct Numbers {
    _unplace: KVec<Undo<PlaceSpecialQps>>,
    base: u32,
    special: Ids,
    ordinary: Ids,
}

impl Numbers {
    /// Manages the numbers from `base` to `end`, and puts the special QPs at their start.
    pub fn new(commands: &Arc<Commands>, base: u32, end: u32) -> Result<Self> {
        // InfiniHost is told of QP0 and of QP1, and ConnectX of one block with room for more.
        let (parts, part_len) = match commands.family() {
            Family::InfiniHost => (2, MAX_PORTS as u32),
            Family::ConnectX => (1, 8),
        };
        let (mut unplace, mut next) = (KVec::new(), base);
        for part in 0..parts {
            let [place, remove] = [next, 0].map(|base| PlaceSpecialQps { part, base });
            unplace.push(Undo::after(commands, &place, remove)?, GFP_KERNEL)?;
            next += part_len;
        }
        Ok(Self {
            _unplace: unplace,
            base,
            special: Ids::new(base..next)?,
            ordinary: Ids::new(next..end)?,
        })
    }

    /// Fails with `EBUSY` for a second QP0 or QP1 on one port.
    pub fn take(&self, qp_type: QpType) -> Result<Id> {
        let offset = match qp_type {
            QpType::Smi(port) => port.index(),
            QpType::Gsi(port) => MAX_PORTS + port.index(),
            _ => return self.ordinary.take(),
        };
        self.special.take_exactly(self.base + offset as u32)
    }
}
