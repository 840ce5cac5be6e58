// SPDX-License-Identifier: GPL-2.0

//! The commands about addresses, paths and groups.

use super::{start, with, WORD};
use crate::{
    channel::Channel,
    file::{read, Command},
};
use ib_core::sa::{IbPathRecord, JoinKind, PathRecord, ServiceRequest};
use ib_wire::AckTimeout;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    time::Delta,
    uaccess::{UserSlice, UserSliceReader},
};
use rdma_cm::{Address, IdOption};
use rdma_uapi::user_cm::*;

/// The most bytes of paths among which a program's own is looked for.
const MAX_PATHS_LEN: usize = 4 << 20;

/// Reads an address that is to be `size` bytes long.
fn sized(bytes: &AnyAddress, size: u16) -> Result<Address> {
    Some(Address::parse(bytes.as_flattened())?)
        .filter(|it| it.size() == size.into())
        .ok_or(EINVAL)
}

pub(super) fn bind_ip(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let request: BindIp = cmd.request()?;
    let address = Address::parse(&request.addr)?;
    with(channel, request.id, |state| state.cm_id.bind(address))
}

pub(super) fn bind(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let request @ Bind { reserved: 0, .. } = cmd.request()? else {
        return Err(EINVAL);
    };
    let address = sized(&request.addr, request.addr_size)?;
    with(channel, request.id, |state| state.cm_id.bind(address))
}

fn resolve(
    channel: &Channel,
    id: u32,
    src_addr: Option<Address>,
    dst_addr: Address,
    timeout_ms: u32,
) -> Result {
    channel.check_room()?;
    with(channel, id, |state| {
        let timeout = Delta::from_millis(timeout_ms.into());
        state.cm_id.resolve_addr(src_addr, dst_addr, timeout)?;
        state.queue_events();
        Ok(())
    })
}

pub(super) fn resolve_ip(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let request: ResolveIp = cmd.request()?;
    let has_family = !request.src_addr.starts_with(&[0, 0]);
    let src_addr = has_family
        .then(|| Address::parse(&request.src_addr))
        .transpose()?;
    let dst_addr = Address::parse(&request.dst_addr)?;
    resolve(channel, request.id, src_addr, dst_addr, request.timeout_ms)
}

pub(super) fn resolve_addr(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let request @ ResolveAddr { reserved: 0, .. } = cmd.request()? else {
        return Err(EINVAL);
    };
    let src_addr = (request.src_size != 0)
        .then(|| sized(&request.src_addr, request.src_size))
        .transpose()?;
    let dst_addr = sized(&request.dst_addr, request.dst_size)?;
    resolve(channel, request.id, src_addr, dst_addr, request.timeout_ms)
}

pub(super) fn resolve_ib_service(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let request: ResolveService = cmd.request()?;
    // What follows the name's end would be compared too.
    let given = &request.service_name.as_flattened()[..size_of_val(&request.service_name) - 1];
    let name = given.split(|&byte| byte == 0).next().unwrap_or_default();
    let service = ServiceRequest {
        id: (request.flags & service_flag::ID != 0).then_some(request.service_id),
        name: (request.flags & service_flag::NAME != 0)
            .then(|| core::array::from_fn(|index| name.get(index).copied().unwrap_or(0))),
    };
    start(channel, request.id, |id| id.resolve_ib_service(&service))
}

pub(super) fn resolve_route(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let request: IdCommand = cmd.request()?;
    let timeout = Delta::from_millis(request.argument.into());
    start(channel, request.id, |id| id.resolve_route(timeout))
}

/// Reads an option's value, which is to be exactly a `T`.
fn value<T: Default + FromBytes + IntoBytes>(from: &mut UserSliceReader) -> Result<T> {
    if from.len() != size_of::<T>() {
        return Err(EINVAL);
    }
    read(from, size_of::<T>())
}

fn primary_path(from: &mut UserSliceReader) -> Result<PathRecord> {
    if from.len() % size_of::<PathData>() != 0 || from.len() > MAX_PATHS_LEN {
        return Err(EINVAL);
    }
    loop {
        let data: PathData = read(from, from.len())?;
        if data.flags == MAIN_PATH {
            let record = IbPathRecord::from_bytes(&zerocopy::transmute!(data.path_rec));
            return record.map(PathRecord::InfiniBand).map_err(|_| EINVAL);
        }
    }
}

pub(super) fn set_option(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let request: SetOption = cmd.request()?;
    let address = UserPtr::from_addr(request.optval.try_into()?);
    let from = &mut UserSlice::new(address, request.optlen as usize).reader();
    let option = match (request.level, request.optname) {
        option::TOS => IdOption::Tos(value(from)?),
        option::REUSEADDR => IdOption::ReuseAddr(value::<u32>(from)? != 0),
        option::AFONLY => IdOption::AfOnly(value::<u32>(from)? != 0),
        option::ACK_TIMEOUT => IdOption::AckTimeout(AckTimeout::from_low_bits(value(from)?)),
        option::IB_PATH => {
            let path = primary_path(from)?;
            channel.check_room()?;
            return with(channel, request.id, |state| {
                state.cm_id.set_ib_path(path)?;
                // A program may connect at once. If this fails, the worker tries again.
                state.queue_events();
                Ok(())
            });
        }
        _ => return Err(ENOSYS),
    };
    with(channel, request.id, |state| state.cm_id.set_option(option))
}

fn join_group(channel: &Channel, id: u32, uid: u64, group: Address, kind: JoinKind) -> Result<u32> {
    static NEXT_NUMBER: Atomic<u32> = Atomic::new(0);
    let number = NEXT_NUMBER.fetch_add(1, Relaxed);
    start(channel, id, |id| {
        id.join_multicast(group, kind, (number, uid))?;
        channel
            .add_group(id.number(), number)
            .inspect_err(|_| id.leave_multicast(number))?;
        Ok(number)
    })
}

pub(super) fn join_ip_multicast(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let JoinIp {
        response,
        uid,
        addr,
        id,
    } = cmd.request()?;
    let group = Address::parse(&addr)?;
    cmd.respond(response, WORD, || {
        join_group(channel, id, uid, group, JoinKind::Full)
    })
}

pub(super) fn join_multicast(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let request: Join = cmd.request()?;
    let group = sized(&request.addr, request.addr_size)?;
    let kinds = [JoinKind::Full, JoinKind::SendOnlyFull];
    let kind = *kinds.get(usize::from(request.join_flags)).ok_or(EINVAL)?;
    cmd.respond(request.response, WORD, || {
        join_group(channel, request.id, request.uid, group, kind)
    })
}

/// Works after the device has gone too, so that a program can clean up.
pub(super) fn leave_multicast(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let IdQuery {
        response,
        id: group,
        ..
    } = cmd.request()?;
    cmd.respond(response, WORD, || {
        let id = channel.owner_of(group)?;
        channel.get(id)?.state.lock().cm_id.leave_multicast(group);
        channel.remove_group(id, group)
    })
}
