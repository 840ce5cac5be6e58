// SPDX-License-Identifier: MIT OR Apache-2.0

//! The context of a shared receive queue.

use super::{profile::LOG_MAX_WQES, ring::queue_buffer};
use crate::{
    engine::{
        Host,
        hca::Hca,
        hcr::Command,
        linked_srq::{LinkedSrq, Naming},
        queues::{Srq, XrcBinding},
        tables::Kind,
    },
    fields::Fields,
    rules::{Checked, require},
};

pub fn create(host: &Host, hca: &mut Hca, command: &Command) -> Checked {
    let srqn = command.modifier;
    hca.check_new(host, Kind::Srq, srqn)?;
    let context: [u8; 64] = command.read_mailbox(host)?;
    let (log_size, log_stride) = (context[0] & 0xf, (context[4] & 7) + 4);
    let sound = log_size <= LOG_MAX_WQES && (5..=9).contains(&log_stride);
    require!(
        sound,
        QueueGeometry,
        "an SRQ of 2^{log_size} entries of 2^{log_stride} bytes"
    );
    let first_byte = u64::from(context[8] >> 2) << 6;
    let (size, stride) = (1u32 << log_size, 1 << log_stride);
    let buffer = queue_buffer(
        host,
        &hca.tables,
        context.array(16),
        first_byte,
        (size * stride).into(),
    )?;
    // An ordinary SRQ has no CQ. Its domain does not tell: the C driver reads how many are the
    // firmware's before it knows that the card has XRC, and so hands those out too.
    let (domain, cqn) = (context.be16(6), context.low24(8));
    let xrc = (cqn != 0).then_some(XrcBinding { domain, cqn });
    if xrc.is_some() {
        hca.cqs.get(cqn)?;
    }
    let srq = Srq {
        xrc,
        footprint: buffer.footprint(),
        pd: hca.tables.check_pd(context.low24(24))?,
        queue: Box::new(LinkedSrq::new(
            host,
            buffer,
            size,
            stride,
            Naming::Index,
            context.be64(40),
        )?),
        doorbell_page: None,
        limit: context.be16(28),
        consumed: 0,
        context,
    };
    hca.srqs.insert(srqn, srq);
    Ok(())
}

pub fn query(srq: &Srq) -> [u8; 64] {
    let mut context = srq.context;
    context.put16(28, srq.limit);
    context.put16(34, srq.consumed);
    context
}
