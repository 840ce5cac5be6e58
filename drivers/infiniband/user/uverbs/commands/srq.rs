// SPDX-License-Identifier: GPL-2.0

//! The commands about SRQs.

use crate::{call::Call, ops::srq::SrqRequest, session::Session};
use ib_core::verbs::SrqAttr;
use kernel::prelude::*;
use rdma_uapi::user_verbs::{
    srq, CreateSrq, CreateXsrq, ModifySrq, NewSrq, SrqInfo, Subject, Word,
};

pub(super) fn create(session: &Session, cmd: CreateSrq, call: Call<NewSrq>) -> Result {
    let cmd = CreateXsrq {
        user_handle: cmd.user_handle,
        srq_type: srq::BASIC,
        pd_handle: cmd.pd_handle,
        max_wr: cmd.max_wr,
        max_sge: cmd.max_sge,
        ..CreateXsrq::default()
    };
    create_of_any_type(session, cmd, call)
}

/// The limit of the command does not count: only [`modify`] arms an SRQ.
pub(super) fn create_of_any_type(
    session: &Session,
    cmd: CreateXsrq,
    mut call: Call<NewSrq>,
) -> Result {
    let request = SrqRequest {
        user_handle: cmd.user_handle,
        pd: cmd.pd_handle,
        attr: SrqAttr {
            max_wr: cmd.max_wr,
            max_sge: cmd.max_sge,
        },
        xrc: match cmd.srq_type {
            srq::BASIC => None,
            srq::XRC => Some((cmd.xrcd_handle, cmd.cq_handle)),
            _ => return Err(EOPNOTSUPP),
        },
    };
    let (srq_handle, srq) = session.create_srq(request, &mut call.udata)?;
    call.answer(NewSrq {
        srq_handle,
        max_wr: srq.attr().max_wr,
        max_sge: srq.attr().max_sge,
        srqn: srq.number(),
    })
}

/// No SRQ can be resized.
pub(super) fn modify(session: &Session, cmd: ModifySrq, _: Call<()>) -> Result {
    let srq = session.srq(cmd.srq_handle)?;
    match cmd.attr_mask {
        0 => Ok(()),
        srq::LIMIT => srq.set_limit(cmd.srq_limit),
        _ => Err(EINVAL),
    }
}

pub(super) fn query(session: &Session, cmd: Subject, call: Call<SrqInfo>) -> Result {
    let srq = session.srq(cmd.handle)?;
    call.answer(SrqInfo {
        max_wr: srq.attr().max_wr,
        max_sge: srq.attr().max_sge,
        srq_limit: srq.limit()?,
        reserved: 0,
    })
}

pub(super) fn destroy(session: &Session, cmd: Subject, call: Call<Word>) -> Result {
    let value = session.destroy_srq(cmd.handle)?;
    call.answer(Word { value })
}
