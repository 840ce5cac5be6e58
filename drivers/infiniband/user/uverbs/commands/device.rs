// SPDX-License-Identifier: GPL-2.0

//! The commands about a device as a whole.

use crate::{call::Call, events, file::Uverbs, ops, session::Session};
use kernel::prelude::*;
use rdma_uapi::user_verbs::{ExtendedDeviceInfo, NewContext, PortInfo, QueryDevice, QueryPort};

/// A file has one context, so a second request is `EINVAL`.
pub(super) fn get_context(file: &Uverbs, mut call: Call<NewContext>) -> Result {
    if file.session().is_ok() {
        return Err(EINVAL);
    }
    let session = Session::new(&file.node, &mut call.udata)?;
    let events = events::file::for_context(&session.events)?;
    let answer = NewContext {
        async_fd: events.descriptor(),
        num_comp_vectors: session.device().attr().num_comp_vectors,
    };
    call.answer(answer)?;
    if !file.session.populate(session) {
        return Err(EINVAL);
    }
    events.install();
    Ok(())
}

pub(super) fn query(
    session: &Session,
    request: QueryDevice,
    call: Call<ExtendedDeviceInfo>,
) -> Result {
    if request.comp_mask != 0 || request.reserved != 0 {
        return Err(EINVAL);
    }
    let base = ops::device::query_device(session.device())?;
    let moderation = session
        .device()
        .attr()
        .max_cq_moderation
        .unwrap_or_default();
    let short = |limit: u32| limit.try_into().unwrap_or(u16::MAX);
    let answer = ExtendedDeviceInfo {
        base,
        extension: call.extension(),
        device_cap_flags_ex: base.device_cap_flags.into(),
        max_cq_moderation_count: short(moderation.count),
        max_cq_moderation_period: short(moderation.period_us),
        ..ExtendedDeviceInfo::default()
    };
    call.answer(answer)
}

pub(super) fn query_port(session: &Session, request: QueryPort, call: Call<PortInfo>) -> Result {
    call.answer(ops::device::query_port(session, request.port_num)?)
}
