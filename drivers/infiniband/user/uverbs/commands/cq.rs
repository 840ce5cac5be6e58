// SPDX-License-Identifier: GPL-2.0

//! The commands about CQs and their channels.

use crate::{
    call::Call,
    events::{self, Completions, ObjectSource},
    session::Session,
};
use ib_core::{device::CqModeration, verbs::user::Cq};
use kernel::{prelude::*, sync::Arc};
use rdma_uapi::user_verbs::{
    event, CqEventCounts, CqSize, ExtendedCreateCq, ExtendedNewCq, ModifyCq, Resized, Subject,
    Word, CQ_MODERATE,
};

pub(crate) struct CqHandle {
    cq: Arc<Cq>,
    completions: Arc<Completions>,
    events: Arc<ObjectSource>,
}

/// The CQ that `handle` names.
pub(super) fn find(session: &Session, handle: u32) -> Result<Arc<Cq>> {
    Ok(session.objects.get::<CqHandle>(handle)?.cq.clone())
}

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
    request: ExtendedCreateCq,
    call: Call<ExtendedNewCq>,
) -> Result {
    let ExtendedCreateCq {
        base,
        flags,
        reserved,
    } = request;
    if reserved != 0 || (call.is_extended && base.comp_mask != 0) {
        return Err(EINVAL);
    }
    if flags != 0 {
        return Err(EOPNOTSUPP);
    }
    let vacancy = session.objects.vacancy()?;
    // A negative descriptor means that there is no channel.
    let channel = u32::try_from(base.comp_channel)
        .ok()
        .map(events::file::channel)
        .transpose()?;
    let source = channel
        .map(|channel| channel.source(base.user_handle))
        .transpose()?;
    let completions = Arc::new(Completions(source), GFP_KERNEL)?;
    let events = session.events.object(base.user_handle, event::CQ_ERROR)?;
    let (cq, reply) = Cq::new(
        &session.context,
        base.cqe,
        base.comp_vector,
        completions.clone(),
        &call.private,
    )?;
    cq.listen(events.clone());
    let (cqe, extension) = (cq.entries()?, call.extension());
    let cq_handle = vacancy.fill(Arc::new(
        CqHandle {
            cq,
            completions,
            events,
        },
        GFP_KERNEL,
    )?);
    call.answer_with(
        ExtendedNewCq {
            base: CqSize { cq_handle, cqe },
            extension,
        },
        &reply,
    )
}

pub(super) fn resize(session: &Session, request: CqSize, call: Call<Resized>) -> Result {
    let cq = find(session, request.cq_handle)?;
    cq.resize(request.cqe, &call.private)?;
    call.answer(Resized {
        cqe: cq.entries()?,
        reserved: 0,
    })
}

pub(super) fn modify(session: &Session, request: ModifyCq, _: Call<()>) -> Result {
    if request.attr_mask == 0 || request.reserved != 0 {
        return Err(EINVAL);
    }
    if request.attr_mask != CQ_MODERATE {
        return Err(EOPNOTSUPP);
    }
    find(session, request.cq_handle)?.moderate(CqModeration {
        count: request.cq_count.into(),
        period_us: request.cq_period.into(),
    })
}

pub(super) fn destroy(session: &Session, request: Subject, call: Call<CqEventCounts>) -> Result {
    let handle = session
        .objects
        .take(request.handle, |handle: &CqHandle| handle.cq.is_in_use())?;
    let counts = CqEventCounts {
        comp_events_reported: handle
            .completions
            .0
            .as_ref()
            .map_or(0, |source| source.close()),
        async_events_reported: handle.events.source.close(),
    };
    drop(handle);
    call.answer(counts)
}
