// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory regions, through which the card also reaches every queue.

use super::layout::Layout;
use crate::{
    engine::{
        Host,
        buffer::{Buffer, Footprint},
        hca::Hca,
        hcr::Command,
        regions::{LOCAL_READ, Region, Translation},
        ring::{ENTRY, EntryRing},
        tables::Kind,
    },
    fields::{Fields, bit},
    rules::{Checked, require},
};

/// In an EQ or CQ context: its address is one in its region, not a bus address.
const TRANSLATED: u32 = 18;

pub fn create(host: &Host, hca: &mut Hca, layout: &Layout, command: &Command) -> Checked {
    let index = command.modifier;
    hca.check_new(host, Kind::Mpt, index)?;
    let entry: [u8; 64] = command.read_mailbox(host)?;
    let (key, first_mtt) = (entry.be32(8), entry.be64(44));
    require!(
        bit(entry.be32(0), LOCAL_READ),
        RegionFormat,
        "a region that cannot be read"
    );
    require!(
        !layout.spread_keys || bit(key, 23) == bit(key, 3),
        RegionFormat,
        "key field {key:#x} does not repeat bit 3 in bit 23"
    );
    require!(
        first_mtt % layout.mtt_segment == 0,
        MttRange,
        "MTT entries at {first_mtt:#x} do not start a segment"
    );
    let page_shift = entry.be32(4).saturating_add(12);
    let translation = Translation {
        page_shift,
        first_mtt,
        length: entry.be64(24),
    };
    let region = Region::parse(host, &hca.tables, index, &entry, translation)?;
    hca.regions.cache.insert(index, region);
    Ok(())
}

pub fn destroy(hca: &mut Hca, index: u32) -> Checked {
    hca.regions.check_exists(index)?;
    for (kind, number, footprint) in hca.objects() {
        require!(
            footprint.region != Some(index),
            ObjectInUse,
            "{kind:?} {number:#x} is still in region {index:#x}"
        );
    }
    hca.regions.cache.remove(&index);
    Ok(())
}

/// The footprint of a queue in `region`, before its doorbell records are added.
pub fn footprint(region: &Region) -> Footprint {
    Footprint {
        region: Some(region.index),
        ..Footprint::default()
    }
}

/// From an EQ or CQ context, which agree in these fields.
pub fn entry_ring(
    host: &Host,
    hca: &Hca,
    layout: &Layout,
    context: &[u8; 64],
    pd: u32,
    log_most: u8,
) -> Checked<(EntryRing, Footprint)> {
    let (start, log_size) = (context.be64(4), context[12] & 0x1f);
    require!(
        (1..=log_most).contains(&log_size) && start % ENTRY == 0,
        QueueGeometry,
        "a ring of 2^{log_size} entries at {start:#x}"
    );
    let region = hca.regions.find(pd, context.be32(28), true)?;
    let offset = region.offset(start, ENTRY << log_size)?;
    let buffer = if bit(context.be32(0), TRANSLATED) {
        region.buffer.tail(offset)
    } else {
        Buffer::physical(start)
    };
    // Tavor keeps its indices modulo the size, so a full ring would look empty.
    let (size, spare) = (1 << log_size, layout.records.is_none());
    let ring = EntryRing::handed_back(host, buffer, size, size - u32::from(spare))?;
    Ok((ring, footprint(region)))
}
