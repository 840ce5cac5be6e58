// SPDX-License-Identifier: MIT OR Apache-2.0

//! The context of a shared receive queue, of which each mode has its own.

use super::{
    descriptor::WqeMemory,
    layout::Layout,
    profile::LOG_MAX_WQES,
    records::{Claim, Purpose, RecordArea},
    regions::footprint,
    tavor::ReceiveChains,
};
use crate::{
    engine::{
        Host,
        hca::Hca,
        hcr::Command,
        linked_srq::{LinkedSrq, Naming},
        queues::Srq,
        tables::Kind,
    },
    fields::{Fields, MASK_24},
    rules::{Checked, require},
};

pub fn create(host: &Host, hca: &mut Hca, layout: &Layout, command: &Command) -> Checked {
    let srqn = command.modifier & MASK_24;
    hca.check_new(host, Kind::Srq, hca.tables.index(Kind::Srq, srqn))?;
    let context = command.read_mailbox(host)?;
    let srq = match layout.records {
        Some(area) => mem_free(host, hca, area, srqn, context)?,
        None => tavor(hca, context)?,
    };
    hca.srqs.insert(srqn, srq);
    Ok(())
}

fn tavor(hca: &Hca, context: [u8; 64]) -> Checked<Srq> {
    let (units, pd) = (context.be32(4) & 0x3f, context.low24(8));
    require!(
        units >= 2,
        QueueGeometry,
        "an SRQ whose entries are of size {units}"
    );
    let region = hca.regions.find(pd, context.be32(12), false)?;
    let memory = WqeMemory {
        region: region.clone(),
        high: context.be32(0),
    };
    Ok(Srq {
        queue: Box::new(ReceiveChains::new(memory, Some(units))),
        footprint: footprint(region),
        pd,
        xrc: None,
        doorbell_page: Some(hca.tables.check_doorbell_page(context.low24(16))?),
        limit: context.be16(20),
        consumed: 0,
        context,
    })
}

/// The context's EQ is ignored: Linux puts something else there.
fn mem_free(
    host: &Host,
    hca: &Hca,
    area: RecordArea,
    srqn: u32,
    context: [u8; 64],
) -> Checked<Srq> {
    let (log_size, log_stride) = (context[0] & 0xf, (context[12] >> 5) + 4);
    require!(
        log_size <= LOG_MAX_WQES + 1 && (6..=9).contains(&log_stride),
        QueueGeometry,
        "an SRQ of 2^{log_size} entries of 2^{log_stride} bytes"
    );
    let (size, stride) = (1u32 << log_size, 1 << log_stride);
    let (base, pd) = (context.be64(16), context.low24(24));
    let region = hca.regions.find(pd, context.be32(4), false)?;
    let buffer = region
        .buffer
        .tail(region.offset(base, (size * stride).into())?);
    let mut footprint = footprint(region);
    let page = hca.tables.check_doorbell_page(context.low24(12))?;
    let mut claim = Claim {
        area,
        page,
        number: srqn,
        footprint: &mut footprint,
    };
    let record = claim.record(host, hca, Purpose::Srq, context.be32(8))?;
    let naming = Naming::Address(base as u32);
    Ok(Srq {
        queue: Box::new(LinkedSrq::new(host, buffer, size, stride, naming, record)?),
        footprint,
        pd,
        xrc: None,
        doorbell_page: None,
        limit: context.be16(28),
        consumed: 0,
        context,
    })
}

pub fn query(layout: &Layout, srq: &Srq) -> [u8; 64] {
    let mut context = srq.context;
    if layout.records.is_some() {
        context.put16(28, srq.limit);
        context.put16(34, srq.consumed);
    } else {
        context.put16(20, srq.limit);
    }
    context
}
