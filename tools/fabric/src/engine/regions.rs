// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory regions, and the check of every access against them.

use std::collections::BTreeMap;

use super::{
    Host,
    buffer::{Buffer, Footprint},
    invalidation::Invalidation,
    registration::Reservation,
    tables::{Kind, Tables},
    windows::Window,
};
use crate::{
    fields::{Fields, bit},
    link::connected::Target,
    rules::{Checked, fault, require},
};

// Bits of the first word of an MPT entry.
pub const IS_REGION: u32 = 8;
const IS_PHYSICAL: u32 = 9;
pub const LOCAL_READ: u32 = 10;
pub const LOCAL_WRITE: u32 = 11;
pub const BIND: u32 = 15;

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

impl RemoteAccess {
    /// Whether the rights of an MPT entry let a peer change memory.
    pub fn any_writes(rights: u32) -> bool {
        bit(rights, Self::Write as u32) || bit(rights, Self::Atomic as u32)
    }

    pub fn any(rights: u32) -> bool {
        bit(rights, Self::Read as u32) || Self::any_writes(rights)
    }
}

/// The outcome of what a program or a peer may ask for in vain, without breaking a rule.
pub type Permitted = Result<(), &'static str>;

pub fn check(condition: bool, otherwise: &'static str) -> Permitted {
    condition.then_some(()).ok_or(otherwise)
}

/// The QP through which a key is used, and the PD in which it is looked up.
#[derive(Clone, Copy)]
pub struct Accessor {
    pub pd: u32,
    pub qpn: u32,
}

/// On whose behalf memory is accessed.
#[derive(Clone, Copy)]
pub struct Domain {
    pub pd: u32,
    pub may_use_reserved_key: bool,
    pub may_register: bool,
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
    pub(super) rotated_key: u32,
    pub(super) pd: u32,
    pub(super) rights: u32,
    pub(super) start: u64,
    pub(super) length: u64,
    pub buffer: Buffer,
    pub footprint: Footprint,
    /// A free region gives no access, until a fast registration makes it valid.
    pub(super) is_free: bool,
    pub(super) reservation: Option<Reservation>,
    pub invalidation: Invalidation,
}

/// The key, as it is rotated, and the PD of the MPT entry at `index`.
pub fn identity(tables: &Tables, index: u32, entry: &[u8; 64]) -> Checked<(u32, u32)> {
    let rotated_key = entry.be32(8);
    require!(
        tables.index(Kind::Mpt, rotated_key) == index,
        RegionFormat,
        "key field {rotated_key:#x} in MPT {index:#x}"
    );
    Ok((rotated_key, tables.check_pd(entry.low24(12))?))
}

impl Region {
    /// A region for fast registration, which has no pages yet.
    pub fn free(
        tables: &Tables,
        index: u32,
        entry: &[u8; 64],
        reservation: Reservation,
    ) -> Checked<Self> {
        let (rotated_key, pd) = identity(tables, index, entry)?;
        require!(
            !bit(entry.be32(0), IS_PHYSICAL),
            RegionFormat,
            "a free region is physical"
        );
        Ok(Self {
            index,
            rotated_key,
            pd,
            rights: 0,
            start: 0,
            length: 0,
            buffer: Buffer::physical(0),
            footprint: Footprint {
                icm: vec![reservation.mtts.clone()],
                ..Footprint::default()
            },
            is_free: true,
            reservation: Some(reservation),
            invalidation: Invalidation::default(),
        })
    }

    pub fn parse(
        host: &Host,
        tables: &Tables,
        index: u32,
        entry: &[u8; 64],
        translation: Translation,
    ) -> Checked<Self> {
        let (flags, start) = (entry.be32(0), entry.be64(16));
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
        let (rotated_key, pd) = identity(tables, index, entry)?;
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
            pd,
            rights: flags,
            start,
            length,
            footprint: buffer.footprint(),
            buffer,
            is_free: false,
            reservation: None,
            invalidation: Invalidation::default(),
        })
    }

    pub(super) fn grant(&self, address: u64, length: u64) -> Checked<Grant<'_>> {
        Ok(Grant {
            buffer: &self.buffer,
            at: self.offset(address, length)?,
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
    /// By their index in the same table.
    pub windows: BTreeMap<u32, Window>,
    index_mask: u32,
    /// How far to the left the index sits in a key.
    rotation: u32,
    reserved_key: Option<u32>,
}

impl Regions {
    pub fn new(tables: &Tables, rotation: u32, reserved_key: Option<u32>) -> Self {
        Self {
            cache: BTreeMap::new(),
            windows: BTreeMap::new(),
            index_mask: tables.index(Kind::Mpt, u32::MAX),
            rotation,
            reserved_key,
        }
    }

    /// A key as an MPT entry has it.
    pub(super) fn rotate(&self, key: u32) -> u32 {
        key.rotate_right(self.rotation)
    }

    pub(super) fn index_of(&self, key: u32) -> u32 {
        self.rotate(key) & self.index_mask
    }

    pub fn remove(&mut self, index: u32) {
        self.cache.remove(&index);
        self.windows.remove(&index);
    }

    pub fn check_exists(&self, index: u32) -> Checked {
        require!(
            self.cache.contains_key(&index) || self.windows.contains_key(&index),
            ObjectState,
            "MPT {index:#x} does not exist"
        );
        Ok(())
    }

    /// The region of a key, if a queue of this PD may use it.
    pub fn find(&self, pd: u32, key: u32, write: bool) -> Checked<&Region> {
        let region = self
            .cache
            .get(&self.index_of(key))
            .filter(|region| region.rotated_key == self.rotate(key));
        let region = region.ok_or_else(|| fault!(MemoryKey, "no region has key {key:#x}"))?;
        require!(!region.is_free, MemoryKey, "key {key:#x} is free");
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
        self.find(domain.pd, key, write)?
            .grant(address, length.into())
    }

    /// A peer that is refused has broken no rule of this card's.
    pub fn grant_remote(
        &self,
        by: Accessor,
        target: Target,
        access: RemoteAccess,
    ) -> Option<Grant<'_>> {
        // An access of no bytes needs no key.
        if target.length == 0 {
            return Some(Grant {
                buffer: &ALL_MEMORY,
                at: 0,
            });
        }
        if let Some(window) = self.windows.get(&self.index_of(target.key)) {
            return self.grant_through(window, by, target, access);
        }
        let region = self.find(by.pd, target.key, false).ok()?;
        let grant = region.grant(target.address, target.length.into()).ok()?;
        bit(region.rights, access as u32).then_some(grant)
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
