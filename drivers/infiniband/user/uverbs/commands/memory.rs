// SPDX-License-Identifier: GPL-2.0

//! The commands about protection domains, regions, windows and address handles.

use super::qp::attr;
use crate::{call::Call, session::Session};
use ib_core::verbs::{Access, Mr, MwType, RemoteAccess, UserRegion};
use kernel::prelude::*;
use rdma_uapi::user_verbs::{
    access, rereg, AllocMw, CreateAh, Keys, NewMr, NewMw, QpDest, RegMr, ReregMr, Word,
};

pub(super) fn alloc_pd(session: &Session, (): (), mut call: Call<Word>) -> Result {
    let value = session.alloc_pd(&mut call.udata)?;
    call.answer(Word { value })
}

pub(super) fn dealloc_pd(session: &Session, handle: Word, _: Call<()>) -> Result {
    session.dealloc_pd(handle.value)
}

/// The flags that ask for nothing that these cards could do otherwise.
const IGNORED: u32 = access::ZERO_BASED | access::HUGETLB | access::OPTIONAL;

fn rights(flags: u32) -> Result<Access> {
    let lacking = access::ON_DEMAND | access::FLUSH;
    let granted = access::LOCAL_WRITE
        | access::REMOTE_WRITE
        | access::REMOTE_READ
        | access::REMOTE_ATOMIC
        | access::WINDOW_BIND;
    if flags & !(granted | lacking | IGNORED) != 0 {
        return Err(EINVAL);
    }
    if flags & lacking != 0 {
        return Err(EOPNOTSUPP);
    }
    Ok(Access {
        local_write: flags & access::LOCAL_WRITE != 0,
        remote: RemoteAccess::from_flags(flags),
        mw_bind: flags & access::WINDOW_BIND != 0,
    })
}

fn region(cmd: &RegMr) -> Result<UserRegion> {
    UserRegion::new(cmd.start, cmd.length, cmd.hca_va)
}

fn keys(mr: &Mr) -> Keys {
    Keys {
        lkey: mr.lkey(),
        rkey: mr.rkey(),
    }
}

pub(super) fn reg_mr(session: &Session, cmd: RegMr, mut call: Call<NewMr>) -> Result {
    let access = rights(cmd.access_flags)?;
    let (mr_handle, mr) = session.reg_mr(cmd.pd_handle, region(&cmd)?, access, &mut call.udata)?;
    call.answer(NewMr {
        keys: keys(&mr),
        mr_handle,
    })
}

pub(super) fn rereg_mr(session: &Session, cmd: ReregMr, call: Call<Keys>) -> Result {
    if cmd.flags == 0 {
        return Err(EINVAL);
    }
    if cmd.flags & !(rereg::TRANSLATION | rereg::PD | rereg::ACCESS) != 0 {
        return Err(EOPNOTSUPP);
    }
    let changes = |flag: u32| cmd.flags & flag != 0;
    let pd = changes(rereg::PD).then_some(cmd.new.pd_handle);
    let region = changes(rereg::TRANSLATION).then(|| region(&cmd.new));
    let access = changes(rereg::ACCESS).then(|| rights(cmd.new.access_flags));
    let mr = session.rereg_mr(cmd.mr_handle, pd, region.transpose()?, access.transpose()?)?;
    call.answer(keys(&mr))
}

pub(super) fn dereg_mr(session: &Session, handle: Word, _: Call<()>) -> Result {
    session.dereg_mr(handle.value)
}

pub(super) fn alloc_mw(session: &Session, cmd: AllocMw, mut call: Call<NewMw>) -> Result {
    let mw_type = match cmd.mw_type {
        1 => MwType::Type1,
        2 => MwType::Type2,
        _ => return Err(EINVAL),
    };
    let (mw_handle, rkey) = session.alloc_mw(cmd.pd_handle, mw_type, &mut call.udata)?;
    call.answer(NewMw { mw_handle, rkey })
}

pub(super) fn dealloc_mw(session: &Session, handle: Word, _: Call<()>) -> Result {
    session.dealloc_mw(handle.value)
}

pub(super) fn create_ah(session: &Session, cmd: CreateAh, call: Call<Word>) -> Result {
    let destination = attr::path(&QpDest {
        dgid: cmd.dgid,
        flow_label: cmd.flow_label,
        dlid: cmd.dlid,
        reserved: 0,
        sgid_index: cmd.sgid_index,
        hop_limit: cmd.hop_limit,
        traffic_class: cmd.traffic_class,
        sl: cmd.sl,
        src_path_bits: cmd.src_path_bits,
        static_rate: cmd.static_rate,
        is_global: cmd.is_global,
        port_num: cmd.port_num,
    })?;
    let value = session.create_ah(cmd.pd_handle, &destination)?;
    call.answer(Word { value })
}

pub(super) fn destroy_ah(session: &Session, handle: Word, _: Call<()>) -> Result {
    session.destroy_ah(handle.value)
}
