// SPDX-License-Identifier: GPL-2.0

//! The operations on SRQs.

use super::xrc::DomainUse;
use crate::{events::Source, session::Session};
use ib_core::verbs::{Pd, Srq, SrqAttr, Udata};
use kernel::{prelude::*, sync::Arc};
use rdma_uapi::user_verbs::event;

pub(crate) struct SrqObject {
    srq: Srq,
    events: Source,
    _domain: Option<DomainUse>,
}

/// What a program's SRQ is to be.
pub(crate) struct SrqRequest {
    /// What its events call it.
    pub(crate) user_handle: u64,
    pub(crate) pd: u32,
    pub(crate) attr: SrqAttr,
    /// The handles of its XRC domain and of its CQ.
    pub(crate) xrc: Option<(u32, u32)>,
}

impl Session {
    pub(crate) fn srq(&self, handle: u32) -> Result<Srq> {
        Ok(self.objects.get::<SrqObject>(handle)?.srq.clone())
    }

    pub(crate) fn create_srq(&self, request: SrqRequest, udata: &mut Udata) -> Result<(u32, Srq)> {
        let (domain, cq) = match request.xrc {
            Some((xrcd, cq)) => (Some(DomainUse::new(self, xrcd)?), Some(self.cq(cq)?)),
            None => (None, None),
        };
        let pd = self.objects.get::<Pd>(request.pd)?;
        let slot = self.objects.reserve()?;
        let events = self.events.object(request.user_handle, event::SRQ_ERROR)?;
        let xrc = domain.as_ref().map(DomainUse::domain).zip(cq.as_ref());
        let srq = Srq::new(&pd, request.attr, xrc, Some(udata))?;
        srq.events().listen(events.listener());
        let object = SrqObject {
            srq: srq.clone(),
            events,
            _domain: domain,
        };
        Ok((slot.fill(Arc::new(object, GFP_KERNEL)?), srq))
    }

    /// Returns how many of the SRQ's events the program has read.
    pub(crate) fn destroy_srq(&self, handle: u32) -> Result<u32> {
        let object = self
            .objects
            .take(handle, |object: &SrqObject| object.srq.is_in_use())?;
        Ok(object.events.close())
    }
}
