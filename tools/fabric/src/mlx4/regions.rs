// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory regions. Their entries live in ICM, where a driver may edit them; the card works from a
//! cache, and sees an edit only at SYNC_TPT.

use std::collections::BTreeSet;

use crate::{
    engine::{
        Host,
        hca::Hca,
        hcr::Command,
        regions::{Region, Translation},
        tables::{Kind, Tables},
    },
    fields::{Fields, bit},
    rules::Checked,
};

const STATUS_CARD: u8 = 0x00;
const STATUS_DRIVER: u8 = 0xf0;
/// The 65th bit of the length, with which a region covers every address.
const LENGTH_64: u32 = 22;

fn parse(host: &Host, tables: &Tables, index: u32, entry: &[u8; 64]) -> Checked<Region> {
    let translation = Translation {
        page_shift: entry.be32(56),
        first_mtt: tables.mtt.base.saturating_add(entry.be64(44)),
        length: if bit(entry.be32(40), LENGTH_64) {
            u64::MAX
        } else {
            entry.be64(24)
        },
    };
    Region::parse(host, tables, index, entry, translation)
}

fn entry_address(host: &Host, tables: &Tables, index: u32) -> Checked<u64> {
    host.icm.translate(
        tables
            .backing(Kind::Mpt, index)
            .next()
            .unwrap_or_default()
            .start,
    )
}

pub fn query(host: &Host, hca: &Hca, index: u32) -> Checked<[u8; 64]> {
    hca.regions.check_exists(index)?;
    host.memory.array(entry_address(host, &hca.tables, index)?)
}

#[derive(Default)]
pub struct Mpts {
    /// Entries that were handed back, and that the driver may yet mark as the card's again.
    returned: BTreeSet<u32>,
}

impl Mpts {
    pub fn create(&mut self, host: &Host, hca: &mut Hca, command: &Command) -> Checked {
        let index = command.modifier;
        hca.check_new(host, Kind::Mpt, index)?;
        let mut entry: [u8; 64] = command.read_mailbox(host)?;
        let region = parse(host, &hca.tables, index, &entry)?;
        entry[0] = STATUS_CARD;
        host.memory
            .write(entry_address(host, &hca.tables, index)?, &entry)?;
        self.returned.remove(&index);
        hca.regions.cache.insert(index, region);
        Ok(())
    }

    pub fn destroy(&mut self, host: &Host, hca: &mut Hca, command: &Command) -> Checked {
        let index = command.modifier;
        let entry = query(host, hca, index)?;
        hca.regions.cache.remove(&index);
        self.returned.insert(index);
        host.memory
            .write(entry_address(host, &hca.tables, index)?, &[STATUS_DRIVER])?;
        if command.op_modifier == 0 {
            command.write_mailbox(host, &entry)?;
        }
        Ok(())
    }

    pub fn synchronise(&mut self, host: &Host, hca: &mut Hca) -> Checked {
        let known: Vec<u32> = hca
            .regions
            .cache
            .keys()
            .chain(&self.returned)
            .copied()
            .collect();
        for index in known {
            let entry: [u8; 64] = host
                .memory
                .array(entry_address(host, &hca.tables, index)?)?;
            if entry[0] & 0xf0 == STATUS_CARD {
                hca.regions
                    .cache
                    .insert(index, parse(host, &hca.tables, index, &entry)?);
                self.returned.remove(&index);
            } else {
                hca.regions.cache.remove(&index);
                self.returned.insert(index);
            }
        }
        Ok(())
    }

    /// Stops watching returned entries in ICM that the driver has taken back.
    pub fn forget_unmapped(&mut self, host: &Host, tables: &Tables) {
        self.returned
            .retain(|&index| entry_address(host, tables, index).is_ok());
    }
}
