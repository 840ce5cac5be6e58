// SPDX-License-Identifier: GPL-2.0

//! Creating SRQs.

use crate::{context::pages_word, hca::Hca, user};
use ib_core::{
    driver::{NewSrq, SrqRing, SrqSpec, UserRequest},
    verbs::SrqAttr,
};
use ib_mellanox::{
    layout,
    ring::{Be32, QueueMemory, Record},
    srq::{self, SharedRing, WqeCounter, WqeNaming},
    user::reply_number,
};
use kernel::{prelude::*, sync::Arc};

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

pub(crate) fn create(
    hca: &Hca,
    spec: &SrqSpec,
    mut user: Option<UserRequest<'_>>,
) -> Result<NewSrq> {
    let shape = srq::shape(spec.attr, MIN_STRIDE)?;
    let id = Arc::new(hca.srq_numbers.take()?, GFP_KERNEL)?;
    let number = id.get();
    reply_number(user.as_mut(), number)?;

    let mut attr = spec.attr;
    let mut ring: Option<KBox<dyn SrqRing>> = None;
    let (mtt, record, user_db) = match user {
        None => {
            let memory =
                QueueMemory::new(hca.commands.function(), shape.end() + size_of::<Be32>())?;
            let record = Record::<Be32>::new(&memory, shape.end())?;
            let address = record.address();
            let wqes = SharedRing::new(
                &memory,
                shape,
                WqeNaming::INDEX,
                WqeCounter::new(record),
                &id,
            )?;
            ring = Some(KBox::new(wqes, GFP_KERNEL)?);
            (hca.context.icm.mtt.translate(&memory)?, address, None)
        }
        Some(mut user) => {
            let request = user.udata.read()?;
            let db = user::map_db(hca, &mut user, request)?;
            attr = SrqAttr {
                max_wr: shape.entries - 1,
                ..attr
            };
            (user::map_buffer(hca, &user)?, db.address(), Some(db))
        }
    };

    let xrc_domain = spec.xrc.map_or(hca.caps.plain_srq_domain(), |xrc| xrc.xrcd);
    let context = SrqContext {
        log_entries_and_number: (shape.entries.trailing_zeros() << 24) | number,
        log_stride_units: (shape.stride / 16).trailing_zeros() as u8,
        xrc_domain: xrc_domain.try_into()?,
        cq: spec.xrc.map_or(0, |xrc| xrc.cq),
        pages: pages_word(&mtt),
        pd: spec.pd,
        record,
    };
    let held = (mtt, user_db, hca.context.icm.srqs.back(number)?, id);
    let ops = srq::create(&hca.commands, number, &context, LIMIT_OFFSET, held)?;
    Ok(NewSrq { ops, attr, ring })
}
