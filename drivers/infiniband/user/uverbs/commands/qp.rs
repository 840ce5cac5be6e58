// SPDX-License-Identifier: GPL-2.0

//! The commands about QPs.

use super::{
    cq, srq,
    xrc::{DomainUse, OpenTarget},
};
use crate::{call::Call, events::ObjectSource, session::Session};
use ib_core::verbs::{
    user::{Pd, Private, Qp, QpConfig, QpSizes},
    QpChange, QpKind, QpOptions, QpState, QpStatus, QueueSize,
};
use ib_wire::{Gid, Lid, Qpn};
use kernel::{prelude::*, sync::Arc};
use rdma_uapi::user_verbs::{
    event, qp_attr, qp_flag, qp_type, CreateQp, ExtendedCreateQp, ExtendedModifyQp, ExtendedNewQp,
    Extension, Membership, NewQp, OpenQp, QpCap, QpInfo, Subject, Word,
};

pub(crate) mod attr;

/// The Q_Keys with this bit are those of privileged services.
const CONTROLLED_QKEY: u32 = 1 << 31;

enum AnyQp {
    Own(Qp),
    Target(OpenTarget),
}

pub(crate) struct QpHandle {
    qp: AnyQp,
    events: Arc<ObjectSource>,
}

impl AnyQp {
    /// It fails with `EINVAL` for a target.
    fn own(&self) -> Result<&Qp> {
        match self {
            Self::Own(qp) => Ok(qp),
            Self::Target(_) => Err(EINVAL),
        }
    }

    fn number(&self) -> Qpn {
        match self {
            Self::Own(qp) => qp.number(),
            Self::Target(target) => target.qp().number(),
        }
    }

    fn cap(&self) -> QpCap {
        self.own()
            .map(Qp::sizes)
            .map_or(QpCap::default(), |sizes| QpCap {
                max_send_wr: sizes.send.depth,
                max_recv_wr: sizes.recv.depth,
                max_send_sge: sizes.send.segments,
                max_recv_sge: sizes.recv.segments,
                max_inline_data: sizes.inline_len,
            })
    }

    fn state(&self) -> Result<QpState> {
        match self {
            Self::Own(qp) => qp.state(),
            Self::Target(target) => Ok(target.qp().state()),
        }
    }

    fn query(&self) -> Result<QpStatus> {
        match self {
            Self::Own(qp) => qp.query(),
            Self::Target(target) => target.qp().query(),
        }
    }

    fn modify(&self, change: &QpChange) -> Result {
        match self {
            Self::Own(qp) => qp.modify(change),
            Self::Target(target) => target.qp().modify(change),
        }
    }
}

/// Gives a handle to the QP that `make` returns.
fn add(
    session: &Session,
    element: u64,
    make: impl FnOnce(&Arc<ObjectSource>) -> Result<AnyQp>,
) -> Result<NewQp> {
    let vacancy = session.objects.vacancy()?;
    let events = session.events.object(element, event::QP_FATAL)?;
    let qp = make(&events)?;
    let (qpn, cap) = (qp.number().get(), qp.cap());
    let qp_handle = vacancy.fill(Arc::new(QpHandle { qp, events }, GFP_KERNEL)?);
    Ok(NewQp {
        qp_handle,
        qpn,
        cap,
        reserved: 0,
    })
}

fn create_own(
    session: &Session,
    kind: QpKind,
    request: &CreateQp,
    options: QpOptions,
    private: &Private,
) -> Result<Qp> {
    let (cap, receives) = (request.cap, !kind.is_xrc());
    let send_cq = cq::find(session, request.send_cq_handle)?;
    let recv_cq = receives
        .then(|| cq::find(session, request.recv_cq_handle))
        .transpose()?;
    let srq = (receives && request.is_srq != 0)
        .then(|| srq::find(session, request.srq_handle))
        .transpose()?;
    let size = |depth, segments| QueueSize { depth, segments };
    let config = QpConfig {
        kind,
        pd: &*session.objects.get::<Pd>(request.pd_handle)?,
        send_cq: &send_cq,
        recv_cq: recv_cq.as_ref().unwrap_or(&send_cq),
        srq: srq.as_ref(),
        sizes: QpSizes {
            send: size(cap.max_send_wr, cap.max_send_sge),
            recv: match receives {
                true => size(cap.max_recv_wr, cap.max_recv_sge),
                false => QueueSize::NONE,
            },
            inline_len: cap.max_inline_data,
        },
        signals_all: request.sq_sig_all != 0,
        options,
    };
    Qp::new(config, private)
}

pub(super) fn create(
    session: &Session,
    request: ExtendedCreateQp,
    call: Call<ExtendedNewQp>,
) -> Result {
    let ExtendedCreateQp {
        base,
        comp_mask,
        create_flags,
        ..
    } = request;
    if comp_mask != 0
        || create_flags & !qp_flag::KNOWN != 0
        || (call.is_extended && base.reserved != 0)
    {
        return Err(EINVAL);
    }
    if create_flags & !qp_flag::BLOCK_MULTICAST_LOOPBACK != 0 {
        return Err(EOPNOTSUPP);
    }
    let options = QpOptions {
        block_multicast_loopback: create_flags != 0,
        ..QpOptions::default()
    };
    let kind = match base.qp_type {
        qp_type::RC => QpKind::Reliable,
        qp_type::UC => QpKind::Unreliable,
        qp_type::UD => QpKind::Datagram,
        qp_type::XRC_INITIATOR => QpKind::XrcInitiator,
        qp_type::XRC_TARGET => QpKind::XrcTarget,
        qp_type::RAW_PACKET => return Err(EOPNOTSUPP),
        _ => return Err(EINVAL),
    };
    let base = add(session, base.user_handle, |events| {
        if kind == QpKind::XrcTarget {
            return OpenTarget::create(DomainUse::new(session, base.pd_handle)?, events)
                .map(AnyQp::Target);
        }
        let qp = create_own(session, kind, &base, options, &call.private)?;
        qp.listen(events.clone());
        Ok(AnyQp::Own(qp))
    })?;
    let extension = call.extension();
    call.answer(ExtendedNewQp { base, extension })
}

pub(super) fn open(session: &Session, request: OpenQp, call: Call<NewQp>) -> Result {
    let number = Qpn::new(request.qpn)
        .filter(|_| request.qp_type == qp_type::XRC_TARGET)
        .ok_or(EINVAL)?;
    call.answer(add(session, request.user_handle, |events| {
        OpenTarget::open(
            DomainUse::new(session, request.xrcd_handle)?,
            number,
            events,
        )
        .map(AnyQp::Target)
    })?)
}

pub(super) fn modify(
    session: &Session,
    request: ExtendedModifyQp,
    call: Call<Extension>,
) -> Result {
    let (request, asks) = (request.base, |bit: u32| request.base.attr_mask & bit != 0);
    if asks(!qp_attr::PLAIN) {
        return Err(EOPNOTSUPP);
    }
    let qp = &session.objects.get::<QpHandle>(request.qp_handle)?.qp;
    if asks(qp_attr::QKEY)
        && request.attr.qkey & CONTROLLED_QKEY != 0
        && !session.device().lets_caller_control_qkeys()
    {
        return Err(EPERM);
    }
    let mut state = qp.state()?;
    // The program may know better, from a completion. The card has the last word.
    if asks(qp_attr::CURRENT_STATE) && request.attr.cur_qp_state != state.code() {
        state = qp.query()?.settings.state;
        if request.attr.cur_qp_state != state.code() {
            return Err(EINVAL);
        }
    }
    qp.modify(&attr::change(
        &request,
        qp.own().map_or(QpKind::XrcTarget, Qp::kind),
        state,
    )?)?;
    let extension = call.extension();
    call.answer(extension)
}

pub(super) fn query(session: &Session, request: Subject, call: Call<QpInfo>) -> Result {
    let qp = &session.objects.get::<QpHandle>(request.handle)?.qp;
    let mut info = QpInfo {
        cap: qp.cap(),
        ..attr::describe(&qp.query()?)
    };
    info.attr.sq_sig_all = qp.own().is_ok_and(Qp::signals_all).into();
    call.answer(info)
}

pub(super) fn attach(session: &Session, request: Membership, _: Call<()>) -> Result {
    let handle = session.objects.get::<QpHandle>(request.qp_handle)?;
    handle
        .qp
        .own()?
        .attach_multicast(Gid(request.gid), Lid(request.mlid))
}

pub(super) fn detach(session: &Session, request: Membership, _: Call<()>) -> Result {
    let handle = session.objects.get::<QpHandle>(request.qp_handle)?;
    handle.qp.own()?.detach_multicast(Gid(request.gid))
}

pub(super) fn destroy(session: &Session, request: Subject, call: Call<Word>) -> Result {
    let is_in_use = |handle: &QpHandle| handle.qp.own().is_ok_and(Qp::is_in_use);
    let handle = session.objects.take(request.handle, is_in_use)?;
    if let AnyQp::Own(qp) = &handle.qp {
        qp.destroy();
    }
    let value = handle.events.source.close();
    drop(handle);
    call.answer(Word { value })
}
