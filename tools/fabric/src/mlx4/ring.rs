// SPDX-License-Identifier: MIT OR Apache-2.0

//! The memory of queues as their contexts give it, and the context of an EQ.

use super::{
    layout::Layout,
    profile::{LOG_MAX_ENTRIES, VECTORS},
};
use crate::{
    engine::{
        Host,
        buffer::{Buffer, Footprint},
        eq::{Arming, Eq, Line},
        hca::Hca,
        hcr::Command,
        ring::EntryRing,
        tables::{Kind, Tables},
    },
    fields::Fields,
    rules::{Checked, require},
};

/// From the eight bytes in which every kind of queue context gives its page size and MTTs.
pub fn queue_buffer(
    host: &Host,
    tables: &Tables,
    field: [u8; 8],
    first_byte: u64,
    length: u64,
) -> Checked<Buffer> {
    let page_shift = u32::from(field[0] & 0x3f) + 12;
    require!(
        page_shift < 32,
        QueueGeometry,
        "pages of 2^{page_shift} bytes"
    );
    let first_mtt = tables.mtt.base + (field.be64(0) & 0xff_ffff_ffff);
    Buffer::paged(host, tables, first_mtt, page_shift, first_byte, length)
}

/// From an EQ or CQ context, which agree in these fields.
pub fn entry_ring(
    host: &Host,
    tables: &Tables,
    context: &[u8; 64],
    entry_size: u64,
    producer: u32,
) -> Checked<(EntryRing, Footprint)> {
    let log_size = context[12] & 0x1f;
    require!(
        log_size <= LOG_MAX_ENTRIES,
        QueueGeometry,
        "a ring of 2^{log_size} entries"
    );
    let first_byte = (context.be16(10) & 0xfe0).into();
    let buffer = queue_buffer(
        host,
        tables,
        context.array(24),
        first_byte,
        entry_size << log_size,
    )?;
    let footprint = buffer.footprint();
    let ring = EntryRing::by_parity(host, buffer, 1 << log_size, entry_size, producer)?;
    Ok((ring, footprint))
}

pub fn create_eq(host: &Host, hca: &mut Hca, layout: &Layout, command: &Command) -> Checked {
    let eqn = command.modifier;
    hca.check_new(host, Kind::Eq, eqn)?;
    let context: [u8; 64] = command.read_mailbox(host)?;
    let arming = Arming::parse(context[2] & 0xf, 8)?;
    let vector = context.be16(22) & 0x3ff;
    require!(
        vector < VECTORS,
        InterruptVector,
        "the card has no vector {vector}"
    );
    let (ring, footprint) = entry_ring(host, &hca.tables, &context, layout.eqe_size, 0)?;
    let eq = Eq {
        ring,
        footprint,
        line: Line::Either(vector.into()),
        arming,
        doorbell_page: None,
        consumer: 0,
    };
    hca.eqs.queues.insert(eqn, eq);
    Ok(())
}
