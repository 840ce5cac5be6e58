// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory regions and windows. Their entries live in ICM, where a driver may edit them; the card
//! works from a cache, and sees an edit only at SYNC_TPT. What requests change stays in the cache.

use std::collections::BTreeMap;

use crate::{
    engine::{
        Host,
        hca::Hca,
        hcr::{Command, Outcome, Status},
        invalidation::Invalidation,
        regions::{IS_REGION, Region, Translation, identity},
        registration::Reservation,
        tables::{Kind, Tables},
        windows::{Window, WindowType},
    },
    fields::{Fields, bit},
    rules::{Checked, require},
};

type Entry = [u8; 64];

/// How far to the left the index sits in a key.
pub const KEY_ROTATION: u32 = 8;

// The top of an entry's first byte.
const STATUS: u8 = 0xf0;
const STATUS_VALID: u8 = 0x00;
const STATUS_FREE: u8 = 0x30;
const STATUS_DRIVER: u8 = 0xf0;

/// In the second word: a window is tied to the QP that binds it.
const BOUND_TO_QP: u32 = 7;
// In the word of the PD.
const REMOTE_INVALIDATION: u32 = 24;
const INVALIDATION: u32 = 25;
const FAST_REGISTRATION: u32 = 27;
const REMOTE_ACCESS: u32 = 28;
/// The 65th bit of the length, with which a region covers every address.
const LENGTH_64: u32 = 22;

fn is_free(entry: &Entry) -> bool {
    entry[0] & STATUS == STATUS_FREE
}

fn invalidation(entry: &Entry) -> Invalidation {
    let local = bit(entry.be32(12), INVALIDATION);
    Invalidation {
        local,
        remote: local && bit(entry.be32(12), REMOTE_INVALIDATION),
    }
}

fn region(host: &Host, tables: &Tables, index: u32, entry: &Entry) -> Checked<Region> {
    let first_mtt = tables.mtt.base.saturating_add(entry.be64(44));
    require!(
        is_free(entry) == bit(entry.be32(12), FAST_REGISTRATION),
        RegionFormat,
        "a region starts free if it is for fast registration, and only then"
    );
    let mut region = if is_free(entry) {
        let mtts = tables.mtts(first_mtt, entry.be32(52).into())?;
        require!(
            !mtts.is_empty(),
            RegionFormat,
            "a free region has no MTT entries"
        );
        host.icm.check_mapped(mtts.clone())?;
        let reservation = Reservation {
            mtts,
            allows_remote_access: bit(entry.be32(12), REMOTE_ACCESS),
        };
        Region::free(tables, index, entry, reservation)?
    } else {
        let translation = Translation {
            page_shift: entry.be32(56),
            first_mtt,
            length: if bit(entry.be32(40), LENGTH_64) {
                u64::MAX
            } else {
                entry.be64(24)
            },
        };
        Region::parse(host, tables, index, entry, translation)?
    };
    region.invalidation = invalidation(entry);
    Ok(region)
}

fn window(tables: &Tables, index: u32, entry: &Entry) -> Checked<Window> {
    let (rotated_key, pd) = identity(tables, index, entry)?;
    let (is_type_2, invalidation) = (bit(entry.be32(4), BOUND_TO_QP), invalidation(entry));
    require!(
        is_free(entry) == is_type_2 && invalidation.local == is_type_2,
        RegionFormat,
        "a window starts free and can be invalidated if it is of type 2, and only then"
    );
    let window_type = match is_type_2 {
        true => WindowType::Two,
        false => WindowType::One,
    };
    let key = rotated_key.rotate_left(KEY_ROTATION);
    Ok(Window::unbound(window_type, key, pd, invalidation))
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

pub fn query(host: &Host, hca: &Hca, index: u32) -> Checked<Entry> {
    hca.regions.check_exists(index)?;
    host.memory.array(entry_address(host, &hca.tables, index)?)
}

pub struct Mpts {
    /// Whether INIT_HCA has enabled them.
    has_windows: bool,
    /// Each entry as it was cached. `None` if it was handed back, after which the driver may yet
    /// mark it as the card's again.
    watched: BTreeMap<u32, Option<Entry>>,
}

impl Mpts {
    pub fn new(has_windows: bool) -> Self {
        Self {
            has_windows,
            watched: BTreeMap::new(),
        }
    }

    fn load(&mut self, host: &Host, hca: &mut Hca, index: u32, entry: Entry) -> Checked {
        if bit(entry.be32(0), IS_REGION) {
            let region = region(host, &hca.tables, index, &entry)?;
            hca.regions.remove(index);
            hca.regions.cache.insert(index, region);
        } else {
            require!(
                self.has_windows,
                RegionFormat,
                "INIT_HCA did not enable memory windows"
            );
            let window = window(&hca.tables, index, &entry)?;
            hca.regions.remove(index);
            hca.regions.windows.insert(index, window);
        }
        self.watched.insert(index, Some(entry));
        Ok(())
    }

    fn unload(&mut self, hca: &mut Hca, index: u32) {
        hca.regions.remove(index);
        self.watched.insert(index, None);
    }

    pub fn create(&mut self, host: &Host, hca: &mut Hca, command: &Command) -> Checked {
        let index = command.modifier;
        hca.check_new(host, Kind::Mpt, index)?;
        let mut entry: Entry = command.read_mailbox(host)?;
        entry[0] = match is_free(&entry) {
            true => STATUS_FREE,
            false => STATUS_VALID,
        };
        let address = entry_address(host, &hca.tables, index)?;
        self.load(host, hca, index, entry)?;
        let outcome = host.memory.write(address, &entry);
        outcome.inspect_err(|_| self.unload(hca, index))
    }

    pub fn destroy(&mut self, host: &Host, hca: &mut Hca, command: &Command) -> Outcome {
        let index = command.modifier;
        let entry = query(host, hca, index)?;
        // Programs bind windows behind the driver's back, so it can only try.
        if hca.regions.has_windows(index) {
            return Err(Status::RegionBound.into());
        }
        self.unload(hca, index);
        host.memory
            .write(entry_address(host, &hca.tables, index)?, &[STATUS_DRIVER])?;
        if command.op_modifier == 0 {
            command.write_mailbox(host, &entry)?;
        }
        Ok(())
    }

    pub fn synchronise(&mut self, host: &Host, hca: &mut Hca) -> Checked {
        for (index, cached) in self.watched.clone() {
            let entry: Entry = host
                .memory
                .array(entry_address(host, &hca.tables, index)?)?;
            match entry[0] & STATUS {
                _ if cached == Some(entry) => {}
                STATUS_VALID | STATUS_FREE => self.load(host, hca, index, entry)?,
                _ => self.unload(hca, index),
            }
        }
        Ok(())
    }

    /// Stops watching returned entries in ICM that the driver has taken back.
    pub fn forget_unmapped(&mut self, host: &Host, tables: &Tables) {
        self.watched.retain(|&index, cached| {
            cached.is_some() || entry_address(host, tables, index).is_ok()
        });
    }
}
