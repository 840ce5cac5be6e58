// SPDX-License-Identifier: GPL-2.0

//! The operations on QPs.

use super::xrc::{DomainUse, OpenTarget};
use crate::{events::Source, session::Session};
use core::ops::Deref;
use ib_core::verbs::{Pd, Qp, QpAttr, QpCap, QpInitAttr, QpState, Udata};
use ib_wire::Qpn;
use kernel::{prelude::*, sync::Arc};
use rdma_uapi::user_verbs::event;

/// The Q_Keys with this bit are those of privileged services.
const CONTROLLED_QKEY: u32 = 1 << 31;

enum Ownership {
    Own(Qp),
    /// An XRC target belongs to all who have opened it.
    Shared(KBox<OpenTarget>),
}

impl Ownership {
    fn shared(target: OpenTarget) -> Result<Self> {
        Ok(Self::Shared(KBox::new(target, GFP_KERNEL)?))
    }
}

pub(crate) struct QpObject {
    qp: Ownership,
    events: Source,
}

impl Deref for QpObject {
    type Target = Qp;

    fn deref(&self) -> &Qp {
        match &self.qp {
            Ownership::Own(qp) => qp,
            Ownership::Shared(target) => target.qp(),
        }
    }
}

impl QpObject {
    /// The sizes of the queues that the program has.
    pub(crate) fn cap(&self) -> QpCap {
        match &self.qp {
            Ownership::Own(qp) => qp.init_attr().cap,
            Ownership::Shared(_) => QpCap::default(),
        }
    }

    /// The state to make a transition from. A program that `believes` it to be another may know
    /// better, from a completion, so the card has the last word.
    pub(crate) fn current_state(&self, believes: Option<QpState>) -> Result<QpState> {
        let known = self.state();
        match believes {
            Some(state) if state != known && state != self.query()?.attr.state => Err(EINVAL),
            _ => Ok(believes.unwrap_or(known)),
        }
    }
}

/// What a program's QP is to be, with the handles of what it is made from.
pub(crate) struct QpRequest {
    pub(crate) pd: u32,
    pub(crate) send_cq: u32,
    pub(crate) recv_cq: u32,
    pub(crate) srq: Option<u32>,
    pub(crate) init: QpInitAttr,
}

/// A QP that has just been given a handle.
pub(crate) type AddedQp = (u32, Arc<QpObject>);

impl Session {
    pub(crate) fn qp(&self, handle: u32) -> Result<Arc<QpObject>> {
        self.objects.get(handle)
    }

    /// Gives a handle to the QP that `make` returns. Its events call it `user_handle`.
    fn add_qp(
        &self,
        user_handle: u64,
        make: impl FnOnce(&Source) -> Result<Ownership>,
    ) -> Result<AddedQp> {
        let slot = self.objects.reserve()?;
        let events = self.events.object(user_handle, event::QP_FATAL)?;
        let qp = make(&events)?;
        let object = Arc::new(QpObject { qp, events }, GFP_KERNEL)?;
        Ok((slot.fill(object.clone()), object))
    }

    pub(crate) fn create_qp(
        &self,
        user_handle: u64,
        request: QpRequest,
        udata: &mut Udata,
    ) -> Result<AddedQp> {
        self.add_qp(user_handle, |events| {
            let send_cq = self.cq(request.send_cq)?;
            let recv_cq = self.cq(request.recv_cq)?;
            let srq = request.srq.map(|srq| self.srq(srq)).transpose()?;
            let pd = self.objects.get::<Pd>(request.pd)?;
            let qp = Qp::new(
                &pd,
                &send_cq,
                &recv_cq,
                srq.as_ref(),
                &request.init,
                Some(udata),
            )?;
            qp.events().listen(events.listener());
            Ok(Ownership::Own(qp))
        })
    }

    pub(crate) fn create_xrc_target(&self, user_handle: u64, xrcd: u32) -> Result<AddedQp> {
        self.add_qp(user_handle, |events| {
            Ownership::shared(OpenTarget::create(DomainUse::new(self, xrcd)?, events)?)
        })
    }

    pub(crate) fn open_xrc_target(&self, user_handle: u64, xrcd: u32, qpn: Qpn) -> Result<AddedQp> {
        self.add_qp(user_handle, |events| {
            Ownership::shared(OpenTarget::open(DomainUse::new(self, xrcd)?, qpn, events)?)
        })
    }

    pub(crate) fn modify_qp(&self, qp: &QpObject, attr: &QpAttr) -> Result {
        let is_controlled = attr.qkey.is_some_and(|qkey| qkey.0 & CONTROLLED_QKEY != 0);
        if is_controlled && !self.device().lets_caller_control_qkeys() {
            return Err(EPERM);
        }
        qp.modify(attr)
    }

    /// Returns how many of the QP's events the program has read.
    pub(crate) fn destroy_qp(&self, handle: u32) -> Result<u32> {
        // Asking takes the QP's lock, which may be held across a firmware command.
        if self.qp(handle)?.is_attached() {
            return Err(EBUSY);
        }
        let object = self.objects.take::<QpObject>(handle, |_| false)?;
        if let Ownership::Own(qp) = &object.qp {
            qp.destroy(drop, drop);
        }
        Ok(object.events.close())
    }
}
