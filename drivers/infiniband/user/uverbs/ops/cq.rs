// SPDX-License-Identifier: GPL-2.0

//! The operations on CQs.

use crate::{
    events::{self, Completions, Source},
    session::Session,
};
use ib_core::verbs::{Cq, Udata};
use kernel::{prelude::*, sync::Arc};
use rdma_uapi::user_verbs::event;

pub(crate) struct CqObject {
    cq: Cq,
    completions: Arc<Completions>,
    events: Source,
}

/// What a program's CQ is to be.
pub(crate) struct CqRequest {
    /// What its events call it.
    pub(crate) user_handle: u64,
    pub(crate) cqe: u32,
    pub(crate) comp_vector: u32,
    /// The descriptor of its completion channel.
    pub(crate) comp_channel: Option<u32>,
}

/// How many events of a CQ its program has read.
pub(crate) struct EventsReported {
    pub(crate) completions: u32,
    pub(crate) asynchronous: u32,
}

impl Session {
    pub(crate) fn cq(&self, handle: u32) -> Result<Cq> {
        Ok(self.objects.get::<CqObject>(handle)?.cq.clone())
    }

    /// Returns the CQ's handle, and how many completions it holds.
    pub(crate) fn create_cq(&self, request: CqRequest, udata: &mut Udata) -> Result<(u32, u32)> {
        let slot = self.objects.reserve()?;
        let channel = request
            .comp_channel
            .map(events::file::channel)
            .transpose()?;
        let source = channel.map(|channel| channel.source(request.user_handle));
        let completions = Arc::new(Completions(source.transpose()?), GFP_KERNEL)?;
        let events = self.events.object(request.user_handle, event::CQ_ERROR)?;
        let handler = completions.clone();
        let cq = Cq::new_user(
            &self.context,
            request.cqe,
            request.comp_vector,
            handler,
            udata,
        )?;
        cq.events().listen(events.listener());
        let cqe = cq.cqe()?;
        let object = CqObject {
            cq,
            completions,
            events,
        };
        Ok((slot.fill(Arc::new(object, GFP_KERNEL)?), cqe))
    }

    pub(crate) fn destroy_cq(&self, handle: u32) -> Result<EventsReported> {
        let object = self
            .objects
            .take(handle, |object: &CqObject| object.cq.is_in_use())?;
        Ok(EventsReported {
            completions: object
                .completions
                .0
                .as_ref()
                .map_or(0, |source| source.close()),
            asynchronous: object.events.close(),
        })
    }
}
