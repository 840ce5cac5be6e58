// SPDX-License-Identifier: GPL-2.0

//! The commands about QPs.

use crate::{
    call::Call,
    ops::qp::{AddedQp, QpRequest},
    session::Session,
};
use ib_core::verbs::{QpCap, QpInitAttr, QpState, QpType};
use ib_wire::{Gid, Lid, Qpn};
use kernel::prelude::*;
use rdma_uapi::user_verbs::{
    self as abi, qp_attr, qp_flag, qp_type, CreateQp, ExtendedCreateQp, ExtendedModifyQp,
    ExtendedNewQp, Extension, Membership, NewQp, OpenQp, QpInfo, Subject, Word,
};

pub(crate) mod attr;

fn encode_cap(cap: QpCap) -> abi::QpCap {
    abi::QpCap {
        max_send_wr: cap.max_send_wr,
        max_recv_wr: cap.max_recv_wr,
        max_send_sge: cap.max_send_sge,
        max_recv_sge: cap.max_recv_sge,
        max_inline_data: cap.max_inline_data,
    }
}

fn encode_new((qp_handle, qp): AddedQp) -> NewQp {
    NewQp {
        qp_handle,
        qpn: qp.number().get(),
        cap: encode_cap(qp.cap()),
        reserved: 0,
    }
}

/// Whatever a command says of an XRC initiator's receives is ignored.
fn decode_request(cmd: &CreateQp, qp_type: QpType, create_flags: u32) -> QpRequest {
    let receives = !qp_type.is_xrc();
    let cap = QpCap {
        max_send_wr: cmd.cap.max_send_wr,
        max_recv_wr: if receives { cmd.cap.max_recv_wr } else { 0 },
        max_send_sge: cmd.cap.max_send_sge,
        max_recv_sge: if receives { cmd.cap.max_recv_sge } else { 0 },
        max_inline_data: cmd.cap.max_inline_data,
    };
    QpRequest {
        pd: cmd.pd_handle,
        send_cq: cmd.send_cq_handle,
        recv_cq: if receives {
            cmd.recv_cq_handle
        } else {
            cmd.send_cq_handle
        },
        srq: (receives && cmd.is_srq != 0).then_some(cmd.srq_handle),
        init: QpInitAttr {
            sq_sig_all: cmd.sq_sig_all != 0,
            block_multicast_loopback: create_flags & qp_flag::BLOCK_MULTICAST_LOOPBACK != 0,
            ..QpInitAttr::new(qp_type, cap)
        },
    }
}

pub(super) fn create(
    session: &Session,
    cmd: ExtendedCreateQp,
    mut call: Call<ExtendedNewQp>,
) -> Result {
    let ExtendedCreateQp {
        base, create_flags, ..
    } = cmd;
    if cmd.comp_mask != 0
        || create_flags & !qp_flag::KNOWN != 0
        || (call.is_extended && base.reserved != 0)
    {
        return Err(EINVAL);
    }
    if create_flags & !qp_flag::BLOCK_MULTICAST_LOOPBACK != 0 {
        return Err(EOPNOTSUPP);
    }
    let mut create = |qp_type| {
        let request = decode_request(&base, qp_type, create_flags);
        session.create_qp(base.user_handle, request, &mut call.udata)
    };
    let added = match base.qp_type {
        qp_type::RC => create(QpType::Rc),
        qp_type::UC => create(QpType::Uc),
        qp_type::UD => create(QpType::Ud),
        qp_type::XRC_INITIATOR => create(QpType::XrcIni),
        // The handle of a target's domain stands in place of a PD's.
        qp_type::XRC_TARGET => session.create_xrc_target(base.user_handle, base.pd_handle),
        qp_type::RAW_PACKET => Err(EOPNOTSUPP),
        _ => Err(EINVAL),
    }?;
    call.answer(ExtendedNewQp {
        base: encode_new(added),
        extension: call.extension(),
    })
}

pub(super) fn open(session: &Session, cmd: OpenQp, call: Call<NewQp>) -> Result {
    let qpn = Qpn::new(cmd.qpn).filter(|_| cmd.qp_type == qp_type::XRC_TARGET);
    let added = session.open_xrc_target(cmd.user_handle, cmd.xrcd_handle, qpn.ok_or(EINVAL)?)?;
    call.answer(encode_new(added))
}

pub(super) fn modify(session: &Session, cmd: ExtendedModifyQp, call: Call<Extension>) -> Result {
    let cmd = cmd.base;
    if cmd.attr_mask & !qp_attr::STANDARD_BITS != 0 {
        return Err(EOPNOTSUPP);
    }
    let qp = session.qp(cmd.qp_handle)?;
    let believed = (cmd.attr_mask & qp_attr::CUR_STATE != 0)
        .then(|| QpState::from_code(cmd.attr.cur_qp_state).ok_or(EINVAL));
    let state = qp.current_state(believed.transpose()?)?;
    session.modify_qp(&qp, &attr::decode(&cmd, qp.init_attr().qp_type, state)?)?;
    call.answer(call.extension())
}

pub(super) fn query(session: &Session, cmd: Subject, call: Call<QpInfo>) -> Result {
    let qp = session.qp(cmd.handle)?;
    let mut info = QpInfo {
        cap: encode_cap(qp.cap()),
        ..attr::encode(&qp.query()?)
    };
    info.attr.sq_sig_all = qp.init_attr().sq_sig_all.into();
    call.answer(info)
}

pub(super) fn attach(session: &Session, cmd: Membership, _: Call<()>) -> Result {
    session
        .qp(cmd.qp_handle)?
        .attach_multicast(Gid(cmd.gid), Lid(cmd.mlid))
}

pub(super) fn detach(session: &Session, cmd: Membership, _: Call<()>) -> Result {
    session.qp(cmd.qp_handle)?.detach_multicast(Gid(cmd.gid))
}

pub(super) fn destroy(session: &Session, cmd: Subject, call: Call<Word>) -> Result {
    let value = session.destroy_qp(cmd.handle)?;
    call.answer(Word { value })
}
