// SPDX-License-Identifier: GPL-2.0

//! The commands about SRQs.

use super::{cq, xrc::DomainUse};
use crate::{call::Call, events::ObjectSource, session::Session};
use ib_core::verbs::{
    user::{Pd, Srq},
    QueueSize,
};
use kernel::{prelude::*, sync::Arc};
use rdma_uapi::user_verbs::{
    event, srq, CreateSrq, CreateXsrq, ModifySrq, NewSrq, SrqInfo, Subject, Word,
};

pub(crate) struct SrqHandle {
    srq: Arc<Srq>,
    events: Arc<ObjectSource>,
    _domain: Option<DomainUse>,
}

/// The SRQ that `handle` names.
pub(super) fn find(session: &Session, handle: u32) -> Result<Arc<Srq>> {
    Ok(session.objects.get::<SrqHandle>(handle)?.srq.clone())
}

pub(super) fn create(session: &Session, request: CreateSrq, call: Call<NewSrq>) -> Result {
    let request = CreateXsrq {
        user_handle: request.user_handle,
        srq_type: srq::BASIC,
        pd_handle: request.pd_handle,
        max_wr: request.max_wr,
        max_sge: request.max_sge,
        ..CreateXsrq::default()
    };
    create_of_any_kind(session, request, call)
}

/// The limit of the request does not count: only [`modify`] arms an SRQ.
pub(super) fn create_of_any_kind(
    session: &Session,
    request: CreateXsrq,
    call: Call<NewSrq>,
) -> Result {
    let (domain, cq) = match request.srq_type {
        srq::BASIC => None,
        srq::XRC => Some((
            DomainUse::new(session, request.xrcd_handle)?,
            cq::find(session, request.cq_handle)?,
        )),
        _ => return Err(EOPNOTSUPP),
    }
    .unzip();
    let (pd, vacancy) = (
        session.objects.get::<Pd>(request.pd_handle)?,
        session.objects.vacancy()?,
    );
    let events = session
        .events
        .object(request.user_handle, event::SRQ_ERROR)?;
    let size = QueueSize {
        depth: request.max_wr,
        segments: request.max_sge,
    };
    let xrc = domain.as_ref().map(DomainUse::domain).zip(cq.as_ref());
    let (srq, reply) = Srq::new(&pd, size, xrc, &call.private)?;
    srq.listen(events.clone());
    let (size, srqn) = (srq.size(), srq.number());
    let srq_handle = vacancy.fill(Arc::new(
        SrqHandle {
            srq,
            events,
            _domain: domain,
        },
        GFP_KERNEL,
    )?);
    call.answer_with(
        NewSrq {
            srq_handle,
            max_wr: size.depth,
            max_sge: size.segments,
            srqn,
        },
        &reply,
    )
}

/// No SRQ can be resized.
pub(super) fn modify(session: &Session, request: ModifySrq, _: Call<()>) -> Result {
    let srq = find(session, request.srq_handle)?;
    match request.attr_mask {
        0 => Ok(()),
        srq::LIMIT => srq.set_limit(request.srq_limit),
        _ => Err(EINVAL),
    }
}

pub(super) fn query(session: &Session, request: Subject, call: Call<SrqInfo>) -> Result {
    let srq = find(session, request.handle)?;
    let QueueSize { depth, segments } = srq.size();
    call.answer(SrqInfo {
        max_wr: depth,
        max_sge: segments,
        srq_limit: srq.limit()?,
        reserved: 0,
    })
}

pub(super) fn destroy(session: &Session, request: Subject, call: Call<Word>) -> Result {
    let handle = session
        .objects
        .take(request.handle, |handle: &SrqHandle| handle.srq.is_in_use())?;
    let value = handle.events.source.close();
    drop(handle);
    call.answer(Word { value })
}
