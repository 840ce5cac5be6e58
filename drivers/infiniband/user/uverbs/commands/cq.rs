// SPDX-License-Identifier: GPL-2.0

//! The commands about CQs and their channels.

use crate::{call::Call, events, ops::cq::CqRequest, session::Session};
use ib_core::device::CqModeration;
use kernel::prelude::*;
use rdma_uapi::user_verbs::{
    CqEventCounts, CqSize, ExtendedCreateCq, ExtendedNewCq, ModifyCq, Resized, Subject, Word,
    CQ_MODERATE,
};

pub(super) fn create_channel(session: &Session, (): (), call: Call<Word>) -> Result {
    let file = events::file::new_channel(&session.node)?;
    call.answer(Word {
        value: file.descriptor(),
    })?;
    file.install();
    Ok(())
}

pub(super) fn create(
    session: &Session,
    cmd: ExtendedCreateCq,
    mut call: Call<ExtendedNewCq>,
) -> Result {
    if cmd.reserved != 0 || (call.is_extended && cmd.base.comp_mask != 0) {
        return Err(EINVAL);
    }
    if cmd.flags != 0 {
        return Err(EOPNOTSUPP);
    }
    let request = CqRequest {
        user_handle: cmd.base.user_handle,
        cqe: cmd.base.cqe,
        comp_vector: cmd.base.comp_vector,
        // A negative descriptor means that there is no channel.
        comp_channel: cmd.base.comp_channel.try_into().ok(),
    };
    let (cq_handle, cqe) = session.create_cq(request, &mut call.udata)?;
    call.answer(ExtendedNewCq {
        base: CqSize { cq_handle, cqe },
        extension: call.extension(),
    })
}

pub(super) fn resize(session: &Session, cmd: CqSize, mut call: Call<Resized>) -> Result {
    let cq = session.cq(cmd.cq_handle)?;
    cq.resize_user(cmd.cqe, &mut call.udata)?;
    call.answer(Resized {
        cqe: cq.cqe()?,
        reserved: 0,
    })
}

pub(super) fn modify(session: &Session, cmd: ModifyCq, _: Call<()>) -> Result {
    if cmd.attr_mask == 0 || cmd.reserved != 0 {
        return Err(EINVAL);
    }
    if cmd.attr_mask != CQ_MODERATE {
        return Err(EOPNOTSUPP);
    }
    session.cq(cmd.cq_handle)?.moderate(CqModeration {
        count: cmd.cq_count.into(),
        period_us: cmd.cq_period.into(),
    })
}

pub(super) fn destroy(session: &Session, cmd: Subject, call: Call<CqEventCounts>) -> Result {
    let reported = session.destroy_cq(cmd.handle)?;
    call.answer(CqEventCounts {
        comp_events_reported: reported.completions,
        async_events_reported: reported.asynchronous,
    })
}
