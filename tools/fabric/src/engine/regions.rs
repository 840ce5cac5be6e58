// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory regions, and the check of every access against them.

use std::collections::BTreeMap;

use super::{
    Host,
    buffer::{Buffer, Footprint},
    tables::{Kind, Tables},
};
use crate::{
    fields::{Fields, bit},
    link::connected::Target,
    rules::{Checked, fault, require},
};

const IS_REGION: u32 = 8;
const IS_PHYSICAL: u32 = 9;
const LOCAL_WRITE: u32 = 11;

static ALL_MEMORY: Buffer = Buffer::physical(0);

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

/// What a peer does to memory. Numbered as its right is in an MPT entry.
#[derive(Clone, Copy)]
pub enum RemoteAccess {
    Read = 12,
    Write = 13,
    Atomic = 14,
}

/// On whose behalf memory is accessed.
#[derive(Clone, Copy)]
pub struct Domain {
    pub pd: u32,
    pub may_use_reserved_key: bool,
}

/// The fields of an MPT entry that the families encode differently.
pub struct Translation {
    pub page_shift: u32,
    pub first_mtt: u64,
    pub length: u64,
}

#[derive(Clone)]
pub struct Region {
    pub index: u32,
    /// The key as in the MPT, with the table index in its low bits.
    rotated_key: u32,
    pd: u32,
    rights: u32,
    start: u64,
    length: u64,
    pub buffer: Buffer,
    pub footprint: Footprint,
}

impl Region {
    pub fn parse(
        host: &Host,
        tables: &Tables,
        index: u32,
        entry: &[u8; 64],
        translation: Translation,
    ) -> Checked<Self> {
        let (flags, rotated_key, start) = (entry.be32(0), entry.be32(8), entry.be64(16));
        let Translation {
            page_shift,
            first_mtt,
            length,
        } = translation;
        require!(
            bit(flags, IS_REGION),
            RegionFormat,
            "memory windows were not offered"
        );
        require!(
            tables.index(Kind::Mpt, rotated_key) == index,
            RegionFormat,
            "key field {rotated_key:#x} in MPT {index:#x}"
        );
        let buffer = if bit(flags, IS_PHYSICAL) {
            Buffer::physical(start)
        } else {
            require!(
                (tables.min_page_shift..32).contains(&page_shift),
                RegionFormat,
                "pages of 2^{page_shift} bytes"
            );
            Buffer::paged(
                host,
                tables,
                first_mtt,
                page_shift,
                start % (1 << page_shift),
                length,
            )?
        };
        Ok(Self {
            index,
            rotated_key,
            pd: tables.check_pd(entry.low24(12))?,
            rights: flags,
            start,
            length,
            footprint: buffer.footprint(),
            buffer,
        })
    }

    /// Where a span lies in the region's buffer.
    pub fn offset(&self, address: u64, length: u64) -> Checked<u64> {
        let fits = |offset: &u64| {
            offset
                .checked_add(length)
                .is_some_and(|end| end <= self.length)
        };
        address.checked_sub(self.start).filter(fits).ok_or_else(|| {
            fault!(
                MemoryKey,
                "{length} bytes at {address:#x} are outside region {:#x}",
                self.index
            )
        })
    }
}

/// A segment that has passed its checks.
pub struct Grant<'a> {
    buffer: &'a Buffer,
    at: u64,
}

impl Grant<'_> {
    pub fn read(&self, host: &Host, offset: usize, data: &mut [u8]) -> Checked {
        self.buffer
            .read(host, self.at.wrapping_add(offset as u64), data)
    }

    pub fn write(&self, host: &Host, offset: usize, data: &[u8]) -> Checked {
        self.buffer
            .write(host, self.at.wrapping_add(offset as u64), data)
    }
}

pub struct Regions {
    /// By table index.
    pub cache: BTreeMap<u32, Region>,
    index_mask: u32,
    /// How far to the left the index sits in a key.
    rotation: u32,
    reserved_key: Option<u32>,
}

impl Regions {
    pub fn new(tables: &Tables, rotation: u32, reserved_key: Option<u32>) -> Self {
        Self {
            cache: BTreeMap::new(),
            index_mask: tables.index(Kind::Mpt, u32::MAX),
            rotation,
            reserved_key,
        }
    }

    pub fn check_exists(&self, index: u32) -> Checked {
        require!(
            self.cache.contains_key(&index),
            ObjectState,
            "MPT {index:#x} does not exist"
        );
        Ok(())
    }

    /// The region of a key, if a queue of this PD may use it.
    pub fn find(&self, pd: u32, key: u32, write: bool) -> Checked<&Region> {
        let rotated_key = key.rotate_right(self.rotation);
        let region = self
            .cache
            .get(&(rotated_key & self.index_mask))
            .filter(|region| region.rotated_key == rotated_key);
        let region = region.ok_or_else(|| fault!(MemoryKey, "no region has key {key:#x}"))?;
        require!(
            region.pd == pd,
            MemoryKey,
            "key {key:#x} is of PD {}, not {pd}",
            region.pd
        );
        require!(
            bit(region.rights, LOCAL_WRITE) || !write,
            MemoryKey,
            "key {key:#x} does not allow writing"
        );
        Ok(region)
    }

    pub fn grant(&self, domain: Domain, segment: Segment, write: bool) -> Checked<Grant<'_>> {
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
                buffer: &ALL_MEMORY,
                at: address,
            });
        }
        let region = self.find(domain.pd, key, write)?;
        Ok(Grant {
            buffer: &region.buffer,
            at: region.offset(address, length.into())?,
        })
    }

    /// A peer that is refused has broken no rule of this card's.
    pub fn grant_remote(&self, pd: u32, target: Target, access: RemoteAccess) -> Option<Grant<'_>> {
        // An access of no bytes needs no key.
        if target.length == 0 {
            return Some(Grant {
                buffer: &ALL_MEMORY,
                at: 0,
            });
        }
        let region = self.find(pd, target.key, false).ok()?;
        let at = region.offset(target.address, target.length.into()).ok()?;
        let buffer = &region.buffer;
        bit(region.rights, access as u32).then_some(Grant { buffer, at })
    }

    /// Writes `data` at `offset` in the buffers of a scatter list. Returns whether it fitted.
    pub fn scatter(
        &self,
        host: &Host,
        domain: Domain,
        segments: &[Segment],
        mut offset: usize,
        mut data: &[u8],
    ) -> Checked<bool> {
        for &segment in segments {
            let grant = self.grant(domain, segment, true)?;
            let skipped = offset.min(segment.length as usize);
            let (now, later) = data.split_at(data.len().min(segment.length as usize - skipped));
            grant.write(host, skipped, now)?;
            (offset, data) = (offset - skipped, later);
        }
        Ok(data.is_empty())
    }
}
