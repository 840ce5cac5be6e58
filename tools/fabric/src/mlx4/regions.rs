// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory regions, and the check of every local access against them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::{
    layout::{Kind, Layout, overlap},
    ring::Buffer,
};
use crate::{
    engine::{Host, hcr::Command},
    fields::{Fields, bit},
    rules::{Checked, fault, require},
};

const STATUS_CARD: u8 = 0x00;
const STATUS_DRIVER: u8 = 0xf0;
const IS_REGION: u32 = 8;
const IS_PHYSICAL: u32 = 9;
const LOCAL_WRITE: u32 = 11;

/// A gather or scatter entry.
#[derive(Clone, Copy)]
pub struct Segment {
    pub length: u32,
    pub key: u32,
    pub address: u64,
}

impl Segment {
    pub fn parse(bytes: &[u8]) -> Self {
        Self {
            length: bytes.be32(0),
            key: bytes.be32(4),
            address: bytes.be64(8),
        }
    }
}

/// On whose behalf memory is accessed.
#[derive(Clone, Copy)]
pub struct Domain {
    pub pd: u32,
    pub may_use_reserved_key: bool,
}

pub struct Region {
    /// The key, rotated so that the table index is in its low bits.
    rotated_key: u32,
    pd: u32,
    writable: bool,
    start: u64,
    length: u64,
    /// `None` if its addresses are bus addresses.
    pub buffer: Option<Buffer>,
}

impl Region {
    fn parse(host: &Host, layout: &Layout, index: u32, entry: &[u8; 64]) -> Checked<Self> {
        let (flags, rotated_key) = (entry.be32(0), entry.be32(8));
        let (start, length, page_shift) = (entry.be64(16), entry.be64(24), entry.be32(56));
        require!(
            bit(flags, IS_REGION),
            RegionFormat,
            "memory windows were not offered"
        );
        require!(
            layout.index(Kind::Mpt, rotated_key) == index,
            RegionFormat,
            "key field {rotated_key:#x} in MPT {index:#x}"
        );
        let buffer = if bit(flags, IS_PHYSICAL) {
            None
        } else {
            require!(
                (12..32).contains(&page_shift),
                RegionFormat,
                "pages of 2^{page_shift} bytes"
            );
            Some(Buffer::new(
                host,
                layout,
                entry.be64(44),
                page_shift,
                start % (1 << page_shift),
                length,
            )?)
        };
        let pd = layout.check_pd(entry.low24(12))?;
        Ok(Self {
            rotated_key,
            pd,
            writable: bit(flags, LOCAL_WRITE),
            start,
            length,
            buffer,
        })
    }
}

/// A segment that has passed its checks.
pub struct Grant<'a> {
    buffer: Option<&'a Buffer>,
    /// A bus address, or an offset in `buffer`.
    at: u64,
}

impl Grant<'_> {
    pub fn read(&self, host: &Host, data: &mut [u8]) -> Checked {
        match self.buffer {
            Some(buffer) => buffer.read(host, self.at, data),
            None => host.memory.read(self.at, data),
        }
    }

    pub fn write(&self, host: &Host, offset: usize, data: &[u8]) -> Checked {
        let at = self.at.wrapping_add(offset as u64);
        match self.buffer {
            Some(buffer) => buffer.for_each_part(host, at, data.len(), |address, part| {
                host.memory.write(address, &data[part])
            }),
            None => host.memory.write(at, data),
        }
    }
}

/// The entries live in ICM, where a driver may edit them. The card works from a cache, and sees an
/// edit only at SYNC_TPT.
pub struct Regions {
    pub cache: BTreeMap<u32, Region>,
    /// Entries that were handed back, and that the driver may yet mark as the card's again.
    returned: BTreeSet<u32>,
    reserved_key: Option<u32>,
}

fn entry_address(host: &Host, layout: &Layout, index: u32) -> Checked<u64> {
    host.icm.translate(
        layout
            .backing(Kind::Mpt, index)
            .next()
            .unwrap_or_default()
            .start,
    )
}

impl Regions {
    pub fn new(reserved_key: Option<u32>) -> Self {
        Self {
            cache: BTreeMap::new(),
            returned: BTreeSet::new(),
            reserved_key,
        }
    }

    pub fn create(&mut self, host: &Host, layout: &Layout, command: &Command) -> Checked {
        let index = command.modifier;
        layout.check_new(host, Kind::Mpt, index, self.cache.contains_key(&index))?;
        let mut entry: [u8; 64] = command.read_mailbox(host)?;
        let region = Region::parse(host, layout, index, &entry)?;
        entry[0] = STATUS_CARD;
        host.memory
            .write(entry_address(host, layout, index)?, &entry)?;
        self.returned.remove(&index);
        self.cache.insert(index, region);
        Ok(())
    }

    pub fn query(&self, host: &Host, layout: &Layout, index: u32) -> Checked<[u8; 64]> {
        require!(
            self.cache.contains_key(&index),
            ObjectState,
            "MPT {index:#x} does not exist"
        );
        host.memory.array(entry_address(host, layout, index)?)
    }

    pub fn destroy(&mut self, host: &Host, layout: &Layout, command: &Command) -> Checked {
        let index = command.modifier;
        let entry = self.query(host, layout, index)?;
        if command.op_modifier == 0 {
            command.write_mailbox(host, &entry)?;
        }
        self.cache.remove(&index);
        self.returned.insert(index);
        host.memory
            .write(entry_address(host, layout, index)?, &[STATUS_DRIVER])
    }

    pub fn synchronise(&mut self, host: &Host, layout: &Layout) -> Checked {
        let known: Vec<u32> = self.cache.keys().chain(&self.returned).copied().collect();
        for index in known {
            let entry: [u8; 64] = host.memory.array(entry_address(host, layout, index)?)?;
            if entry[0] & 0xf0 == STATUS_CARD {
                self.cache
                    .insert(index, Region::parse(host, layout, index, &entry)?);
                self.returned.remove(&index);
            } else {
                self.cache.remove(&index);
                self.returned.insert(index);
            }
        }
        Ok(())
    }

    /// Stops watching returned entries in ICM that is being unmapped.
    pub fn forget(&mut self, layout: &Layout, icm: &Range<u64>) {
        self.returned.retain(|&index| {
            !layout
                .backing(Kind::Mpt, index)
                .any(|range| overlap(&range, icm))
        });
    }

    pub fn grant(
        &self,
        layout: &Layout,
        domain: Domain,
        segment: Segment,
        write: bool,
    ) -> Checked<Grant<'_>> {
        let Segment {
            length,
            key,
            address,
        } = segment;
        if Some(key) == self.reserved_key {
            require!(
                domain.may_use_reserved_key,
                ReservedLkey,
                "the QP's context does not allow the reserved key"
            );
            return Ok(Grant {
                buffer: None,
                at: address,
            });
        }
        let rotated_key = key.rotate_right(8);
        let region = self
            .cache
            .get(&layout.index(Kind::Mpt, rotated_key))
            .filter(|region| region.rotated_key == rotated_key);
        let region = region.ok_or_else(|| fault!(MemoryKey, "no region has key {key:#x}"))?;
        require!(
            region.pd == domain.pd,
            MemoryKey,
            "key {key:#x} is of PD {}, not {}",
            region.pd,
            domain.pd
        );
        require!(
            region.writable || !write,
            MemoryKey,
            "key {key:#x} does not allow writing"
        );
        let offset = address.checked_sub(region.start).filter(|offset| {
            offset
                .checked_add(length.into())
                .is_some_and(|end| end <= region.length)
        });
        let offset = offset.ok_or_else(|| {
            fault!(
                MemoryKey,
                "{length} bytes at {address:#x} are outside key {key:#x}"
            )
        })?;
        Ok(Grant {
            buffer: region.buffer.as_ref(),
            at: if region.buffer.is_some() {
                offset
            } else {
                address
            },
        })
    }
}
