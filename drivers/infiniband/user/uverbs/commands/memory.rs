// SPDX-License-Identifier: GPL-2.0

//! The commands about protection domains, regions and address handles.

use super::qp::attr;
use crate::{call::Call, session::Session};
use ib_core::verbs::{
    user::{Access, Extent, Mr, Pd},
    Ah, RemoteAccess,
};
use kernel::{alloc::flags::GFP_KERNEL_ACCOUNT, prelude::*, sync::Arc};
use rdma_uapi::user_verbs::{access, rereg, CreateAh, Keys, NewMr, QpDest, RegMr, ReregMr, Word};

pub(super) fn alloc_pd(session: &Session, (): (), call: Call<Word>) -> Result {
    let (vacancy, (pd, reply)) = (session.objects.vacancy()?, Pd::new(&session.context)?);
    let value = vacancy.fill(Arc::new(pd, GFP_KERNEL)?);
    call.answer_with(Word { value }, &reply)
}

pub(super) fn dealloc_pd(session: &Session, handle: Word, _: Call<()>) -> Result {
    session.objects.take(handle.value, Pd::is_in_use).map(drop)
}

/// The flags that ask for nothing that these cards could do otherwise.
const IGNORED: u32 = access::WINDOW_BIND | access::ZERO_BASED | access::HUGETLB | access::OPTIONAL;

fn rights(flags: u32) -> Result<Access> {
    let lacking = access::ON_DEMAND | access::FLUSH;
    let granted =
        access::LOCAL_WRITE | access::REMOTE_WRITE | access::REMOTE_READ | access::REMOTE_ATOMIC;
    if flags & !(granted | lacking | IGNORED) != 0 {
        return Err(EINVAL);
    }
    if flags & lacking != 0 {
        return Err(EOPNOTSUPP);
    }
    Ok(Access {
        local_write: flags & access::LOCAL_WRITE != 0,
        remote: RemoteAccess::from_flags(flags),
    })
}

fn extent(request: &RegMr) -> Result<Extent> {
    Extent::new(request.start, request.length, request.hca_va)
}

fn keys(mr: &Mr) -> Keys {
    Keys {
        lkey: mr.key(),
        rkey: mr.key(),
    }
}

pub(super) fn reg_mr(session: &Session, request: RegMr, call: Call<NewMr>) -> Result {
    let (access, extent) = (rights(request.access_flags)?, extent(&request)?);
    let (pd, vacancy) = (
        session.objects.get::<Pd>(request.pd_handle)?,
        session.objects.vacancy()?,
    );
    let mr = Mr::new(&pd, extent, access)?;
    call.answer(NewMr {
        keys: keys(&mr),
        mr_handle: vacancy.fill(mr),
    })
}

pub(super) fn rereg_mr(session: &Session, request: ReregMr, call: Call<Keys>) -> Result {
    let ReregMr {
        mr_handle,
        flags,
        new,
    } = request;
    if flags == 0 {
        return Err(EINVAL);
    }
    if flags & !(rereg::TRANSLATION | rereg::PD | rereg::ACCESS) != 0 {
        return Err(EOPNOTSUPP);
    }
    let (mr, changes) = (session.objects.get::<Mr>(mr_handle)?, |flag: u32| {
        flags & flag != 0
    });
    let pd = changes(rereg::PD)
        .then(|| session.objects.get::<Pd>(new.pd_handle))
        .transpose()?;
    mr.change(
        pd.as_deref(),
        changes(rereg::TRANSLATION)
            .then(|| extent(&new))
            .transpose()?,
        changes(rereg::ACCESS)
            .then(|| rights(new.access_flags))
            .transpose()?,
    )?;
    call.answer(keys(&mr))
}

pub(super) fn dereg_mr(session: &Session, handle: Word, _: Call<()>) -> Result {
    session
        .objects
        .take::<Mr>(handle.value, |_| false)?
        .destroy();
    Ok(())
}

pub(super) fn create_ah(session: &Session, request: CreateAh, call: Call<Word>) -> Result {
    let destination = attr::path(&QpDest {
        dgid: request.dgid,
        flow_label: request.flow_label,
        dlid: request.dlid,
        reserved: 0,
        sgid_index: request.sgid_index,
        hop_limit: request.hop_limit,
        traffic_class: request.traffic_class,
        sl: request.sl,
        src_path_bits: request.src_path_bits,
        static_rate: request.static_rate,
        is_global: request.is_global,
        port_num: request.port_num,
    })?;
    let (pd, vacancy) = (
        session.objects.get::<Pd>(request.pd_handle)?,
        session.objects.vacancy()?,
    );
    let value = vacancy.fill(Arc::new(pd.create_ah(&destination)?, GFP_KERNEL_ACCOUNT)?);
    call.answer(Word { value })
}

pub(super) fn destroy_ah(session: &Session, handle: Word, _: Call<()>) -> Result {
    session
        .objects
        .take::<Ah>(handle.value, |_| false)
        .map(drop)
}
