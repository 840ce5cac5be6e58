// SPDX-License-Identifier: GPL-2.0

//! Creating SRQs.

use crate::{context::pages_word, hca::Hca};
use ib_core::driver::{NewSrq, SrqOps, SrqSpec};
use ib_mellanox::{
    layout,
    mtt::Translation,
    ring::{Be32, QueueMemory, Record, Shape},
    srq::{self, Counter, Naming, SharedRing},
};
use kernel::prelude::*;

pub(crate) const MIN_STRIDE: usize = 32;
const LIMIT_OFFSET: usize = 0x1c;

layout! {
    struct SrqContext[0x40] {
        0x00 => log_entries_and_number: u32,
        0x04 => log_stride_units: u8,
        0x06 => xrc_domain: u16,
        0x08 => cq: u32,
        0x10 => pages: u64,
        0x18 => pd: u32,
        0x28 => record: u64,
    }
}

pub(crate) fn create(hca: &Hca, spec: &SrqSpec) -> Result<NewSrq> {
    let shape = srq::shape(spec.size, MIN_STRIDE)?;
    let id = hca.srq_numbers.take()?;
    let number = id.get();
    let memory = QueueMemory::new(hca.commands.function(), shape.end() + size_of::<Be32>())?;
    let record = Record::<Be32>::new(&memory, shape.end())?;
    let record_address = record.address();
    let counter = Counter::new(record);
    let ring = SharedRing::new(&memory, shape, Naming::INDEX, spec.local_key, counter, id)?;
    let ring = KBox::new(ring, GFP_KERNEL)?;

    let place = Placement {
        number,
        shape,
        translation: hca.context.icm.mtt.translate(&memory)?,
        record: record_address,
    };
    Ok(NewSrq {
        ops: start(hca, spec, place, ())?,
        ring,
        slots: shape.entries,
    })
}

/// Where the card finds an SRQ.
pub(crate) struct Placement {
    pub(crate) number: u32,
    pub(crate) shape: Shape,
    pub(crate) translation: Translation,
    pub(crate) record: u64,
}

/// Gives the card the SRQ, and keeps `held` until it has given that back.
pub(crate) fn start(
    hca: &Hca,
    spec: &SrqSpec,
    place: Placement,
    held: impl Send + 'static,
) -> Result<KBox<dyn SrqOps>> {
    let Placement {
        number,
        shape,
        translation,
        record,
    } = place;
    let entries = hca.context.icm.srqs.back(number)?;
    let xrc_domain = spec
        .xrc
        .map_or(hca.caps.plain_srq_domain(), |xrc| xrc.domain);
    let context = SrqContext {
        log_entries_and_number: (shape.entries.trailing_zeros() << 24) | number,
        log_stride_units: (shape.stride / 16).trailing_zeros() as u8,
        xrc_domain: xrc_domain.try_into()?,
        cq: spec.xrc.map_or(0, |xrc| xrc.cq),
        pages: pages_word(&translation),
        pd: spec.pd,
        record,
    };
    srq::create(
        &hca.commands,
        number,
        &context,
        LIMIT_OFFSET,
        (translation, entries, held),
    )
}
