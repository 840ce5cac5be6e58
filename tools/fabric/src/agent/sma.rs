// SPDX-License-Identifier: MIT OR Apache-2.0

//! The subnet management agent: the attributes that every node has.

use super::{Mad, Node, Status, attribute};
use crate::{
    fields::Fields,
    link::{Port, PortInfo},
};

/// What a Set changed, for cards that tell their driver.
pub enum Change {
    Info {
        old: PortInfo,
        reregister: bool,
    },
    /// `entries` has a bit for each one in the block that changed.
    Pkeys {
        block: u32,
        entries: u32,
    },
    Guids {
        block: u32,
        entries: u32,
    },
}

type Answer = Result<[u8; 64], Status>;

impl Node {
    /// Whether an SMP's M_Key entitles it to an answer.
    pub fn admits(&mut self, arrival: u8, smp: &Mad) -> bool {
        let info = &mut self.port(self.end_port(arrival)).info;
        let free_to_read = smp.new_value().is_none() && info.m_key_protection() < 2;
        let admitted = info.m_key() == 0 || info.m_key() == smp.m_key() || free_to_read;
        if !admitted {
            info.count_m_key_violation();
        }
        admitted
    }

    /// Carries out a Get or Set that came in on port `arrival`.
    pub fn subnet_attribute(&mut self, arrival: u8, smp: &Mad) -> Answer {
        let new = smp.new_value();
        let modifier = smp.modifier();
        match smp.attribute() {
            attribute::NODE_DESCRIPTION if new.is_none() => Ok(self.description),
            attribute::NODE_INFO if new.is_none() => Ok(self.node_info(arrival)),
            attribute::PORT_INFO => self.port_info(arrival, smp),
            attribute::GUID_INFO => self.guid_block(self.end_port(arrival), modifier, new),
            attribute::PKEY_TABLE if self.is_switch() && modifier >> 16 != 0 => {
                Err(Status::InvalidValue)
            }
            attribute::PKEY_TABLE => {
                self.pkey_block(self.end_port(arrival), modifier & 0xffff, new)
            }
            attribute::SL_TO_VL => {
                let input = if self.is_switch() {
                    (modifier >> 8) as u8
                } else {
                    0
                };
                let table = self
                    .table_port(arrival, modifier)?
                    .sl_to_vl
                    .entry(input)
                    .or_default();
                if let Some(new) = new {
                    *table = new.array(0);
                }
                let mut data = [0; 64];
                data.put(0, table);
                Ok(data)
            }
            attribute::VL_ARBITRATION => {
                let blocks = &mut self.table_port(arrival, modifier)?.arbitration;
                let block = blocks
                    .get_mut((modifier as usize >> 16).wrapping_sub(1))
                    .ok_or(Status::InvalidValue)?;
                *block = new.unwrap_or(*block);
                Ok(*block)
            }
            _ => Err(Status::Unsupported),
        }
    }

    /// On a switch the modifier names the port of a QoS table; on a card it is the arrival port.
    fn table_port(&mut self, arrival: u8, modifier: u32) -> Result<&mut Port, Status> {
        let number = if self.is_switch() {
            modifier & 0xff
        } else {
            arrival.into()
        };
        self.find_port(number).ok_or(Status::InvalidValue)
    }

    fn node_info(&mut self, arrival: u8) -> [u8; 64] {
        let identity = self.identity;
        let mut data = [0; 64];
        data.put(0, &[1, 1, identity.node_type as u8, self.port_count()]);
        data.put64(4, identity.guid);
        data.put64(12, identity.guid);
        data.put64(20, self.port(self.end_port(arrival)).guids[0]);
        data.put16(28, self.ports[0].pkeys.len() as u16);
        data.put16(30, identity.device);
        data.put32(32, identity.revision.into());
        data.put32(36, (u32::from(arrival) << 24) | identity.vendor);
        data
    }

    fn port_info(&mut self, arrival: u8, smp: &Mad) -> Answer {
        // The top bit only says that the manager knows of extended speeds.
        let number = match smp.modifier() & 0x7fff_ffff {
            0 => self.end_port(arrival).into(),
            number => number,
        };
        let port = self.find_port(number).ok_or(Status::InvalidValue)?;
        let old = port.info.clone();
        let reregister = smp
            .new_value()
            .map(|new| port.configure(&new).ok_or(Status::InvalidValue))
            .transpose()?;
        let mut data = port
            .info
            .encode(arrival, port.state(), port.physical_state());
        if old.m_key_protection() == 1 && smp.m_key() != old.m_key() {
            data.put64(0, 0);
        }
        self.changes
            .extend(reregister.map(|reregister| (number as u8, Change::Info { old, reregister })));
        Ok(data)
    }

    fn guid_block(&mut self, number: u8, block: u32, new: Option<[u8; 64]>) -> Answer {
        let guids = self
            .port(number)
            .guids
            .chunks_mut(8)
            .nth(block as usize)
            .ok_or(Status::InvalidValue)?;
        let mut data = [0; 64];
        let mut entries = 0;
        for (index, guid) in guids.iter_mut().enumerate() {
            let burnt_in = block == 0 && index == 0;
            if let Some(value) = new
                .map(|new| new.be64(index * 8))
                .filter(|value| value != guid && !burnt_in)
            {
                *guid = value;
                entries |= 1 << index;
            }
            data.put64(index * 8, *guid);
        }
        if entries != 0 {
            self.changes
                .push((number, Change::Guids { block, entries }));
        }
        Ok(data)
    }

    fn pkey_block(&mut self, number: u8, block: u32, new: Option<[u8; 64]>) -> Answer {
        let pkeys = self
            .port(number)
            .pkeys
            .chunks_mut(32)
            .nth(block as usize)
            .ok_or(Status::InvalidValue)?;
        let mut data = [0; 64];
        let mut entries = 0;
        for (index, pkey) in pkeys.iter_mut().enumerate() {
            if let Some(value) = new
                .map(|new| new.be16(index * 2))
                .filter(|value| value != pkey)
            {
                *pkey = value;
                entries |= 1 << index;
            }
            data.put16(index * 2, *pkey);
        }
        if entries != 0 {
            self.changes
                .push((number, Change::Pkeys { block, entries }));
        }
        Ok(data)
    }
}
