// SPDX-License-Identifier: MIT OR Apache-2.0

//! The attributes that only a switch has: SwitchInfo and the forwarding tables.

use super::PortSet;
use crate::{
    agent::Status,
    fields::{Fields, bit},
    link::FIRST_MULTICAST_LID,
};

const MULTICAST_LIDS: usize = 1024;
const NO_ROUTE: u8 = 0xff;

type Answer = Result<[u8; 64], Status>;

pub struct Tables {
    linear: Vec<u8>,
    linear_top: u16,
    multicast: Vec<PortSet>,
    lifetime: u8,
    pub port_state_changed: bool,
}

impl Tables {
    pub fn new() -> Self {
        Self {
            linear: vec![NO_ROUTE; FIRST_MULTICAST_LID.into()],
            linear_top: 0,
            multicast: vec![0; MULTICAST_LIDS],
            lifetime: 0,
            port_state_changed: false,
        }
    }

    pub fn unicast(&self, lid: u16) -> PortSet {
        if lid > self.linear_top {
            return 0;
        }
        PortSet::checked_shl(1, self.linear[usize::from(lid)].into()).unwrap_or(0)
    }

    pub fn multicast(&self, lid: u16) -> PortSet {
        self.multicast
            .get(usize::from(lid - FIRST_MULTICAST_LID))
            .copied()
            .unwrap_or(0)
    }

    pub fn switch_info(&mut self, new: Option<[u8; 64]>) -> Answer {
        if let Some(new) = new {
            if new.be16(6) >= FIRST_MULTICAST_LID {
                return Err(Status::InvalidValue);
            }
            self.linear_top = new.be16(6);
            self.lifetime = new[11] >> 3;
            // Writing a one clears it.
            self.port_state_changed &= !bit(new[11], 2);
        }
        let mut data = [0; 64];
        data.put16(0, FIRST_MULTICAST_LID);
        data.put16(4, MULTICAST_LIDS as u16);
        data.put16(6, self.linear_top);
        data[11] = (self.lifetime << 3) | (u8::from(self.port_state_changed) << 2);
        Ok(data)
    }

    pub fn linear_block(&mut self, modifier: u32, new: Option<[u8; 64]>) -> Answer {
        let block = self
            .linear
            .chunks_mut(64)
            .nth(modifier as usize)
            .ok_or(Status::InvalidValue)?;
        if let Some(new) = new {
            block.copy_from_slice(&new);
        }
        Ok(block.array(0))
    }

    /// A block is 32 LIDs by 16 ports.
    pub fn multicast_block(&mut self, modifier: u32, new: Option<[u8; 64]>) -> Answer {
        let first_port = (modifier >> 28) * 16;
        let block = self.multicast.chunks_mut(32).nth(modifier as usize & 0x1ff);
        let block = block
            .filter(|_| first_port < PortSet::BITS)
            .ok_or(Status::InvalidValue)?;
        let mut data = [0; 64];
        for (index, ports) in block.iter_mut().enumerate() {
            if let Some(new) = new {
                *ports = *ports & !(0xffff << first_port)
                    | (PortSet::from(new.be16(index * 2)) << first_port);
            }
            data.put16(index * 2, (*ports >> first_port) as u16);
        }
        Ok(data)
    }
}
