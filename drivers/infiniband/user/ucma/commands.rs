// SPDX-License-Identifier: GPL-2.0

//! Which function runs each command, and those about an ID's life.

use crate::{
    channel::{Channel, EventScope, EventSlot, QueuedEvent},
    context::{Context, State},
    file::{Command, FILES},
    marshal::fill,
};
use core::mem::offset_of;
use ib_core::verbs::QpType;
use kernel::{alloc::flags::GFP_KERNEL_ACCOUNT, fs::LocalFile, prelude::*, sync::Arc};
use rdma_cm::{Id, PortSpace};
use rdma_uapi::user_cm::{command::*, event, CreateId, EventInfo, IdQuery, WriteEvent};

mod address;
mod connection;
mod query;

/// The size of the responses that are one number.
const WORD: usize = size_of::<u32>();

#[doc(alias = "ucma_cmd_table")]
pub(crate) fn run(channel: &Arc<Channel>, mut cmd: Command) -> Result {
    let command: fn(&Arc<Channel>, &mut Command) -> Result = match cmd.header.cmd {
        CREATE_ID => create_id,
        DESTROY_ID => destroy_id,
        MIGRATE_ID => migrate_id,
        GET_EVENT => get_event,
        WRITE_CM_EVENT => write_cm_event,
        BIND_IP => address::bind_ip,
        BIND => address::bind,
        RESOLVE_IP => address::resolve_ip,
        RESOLVE_ADDR => address::resolve_addr,
        RESOLVE_IB_SERVICE => address::resolve_ib_service,
        RESOLVE_ROUTE => address::resolve_route,
        SET_OPTION => address::set_option,
        JOIN_IP_MCAST => address::join_ip_multicast,
        JOIN_MCAST => address::join_multicast,
        LEAVE_MCAST => address::leave_multicast,
        LISTEN => connection::listen,
        CONNECT => connection::connect,
        ACCEPT => connection::accept,
        REJECT => connection::reject,
        DISCONNECT => connection::disconnect,
        NOTIFY => connection::notify,
        QUERY_ROUTE => query::query_route,
        QUERY => query::query,
        INIT_QP_ATTR => query::init_qp_attr,
        GET_OPTION => return Err(ENOSYS),
        _ => return Err(EINVAL),
    };
    command(channel, &mut cmd)
}

/// Runs a command on an ID of `channel`.
fn with<T>(channel: &Channel, id: u32, command: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
    channel.get(id)?.with(command)
}

/// The same for one that leads to an event, which fails with `ENOMEM` while too many are unread.
fn start<T>(channel: &Channel, id: u32, command: impl FnOnce(&mut Id) -> Result<T>) -> Result<T> {
    channel.check_room()?;
    with(channel, id, |state| command(&mut state.cm_id))
}

fn create_id(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    use QpType::*;
    let request: CreateId = cmd.request()?;
    let ps = PortSpace::from_code(request.ps.into()).ok_or(EINVAL)?;
    let qp_type = match ps {
        PortSpace::Tcp => Some(Rc),
        PortSpace::Udp | PortSpace::Ipoib => Some(Ud),
        PortSpace::Ib if request.qp_type == 0 => None,
        PortSpace::Ib => {
            let mut kinds = [Rc, Uc, Ud, XrcIni, XrcTgt].into_iter();
            Some(
                kinds
                    .find(|qp_type| qp_type.code() == request.qp_type)
                    .ok_or(EINVAL)?,
            )
        }
    };
    cmd.respond(request.response, WORD, || {
        let make = |notify| Id::new(&channel.cma, ps, qp_type, notify);
        let (number, entry) = Context::create(channel, request.uid, make)?;
        channel.add(number, entry);
        Ok(number)
    })
}

fn destroy_id(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let request: IdQuery = cmd.request()?;
    cmd.respond(request.response, WORD, || {
        Ok(channel.remove(request.id)?.events_reported)
    })
}

/// Takes an ID from the file with the descriptor that is given.
fn migrate_id(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let IdQuery {
        response,
        id,
        argument: descriptor,
    } = cmd.request()?;
    LocalFile::fget(descriptor).map_err(|_| ENOENT)?;
    let old = FILES
        .with(descriptor, |file| file.0.clone())
        .map_err(|_| EINVAL)?;
    cmd.respond(response, 0, || {
        // Under the context's lock, no event can be on its way to the old file.
        let left_over = with(&old, id, |state| {
            let mut removed = old.remove(id)?;
            channel.adopt(id, &mut removed);
            state.channel = channel.clone();
            Ok(removed)
        })?;
        Ok(left_over.events_reported)
    })
}

fn get_event(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let response = cmd.request()?;
    cmd.respond(response, offset_of!(EventInfo, reserved), || {
        channel.pop(cmd.may_wait)
    })
}

/// Queues an event of the program's own making.
fn write_cm_event(channel: &Arc<Channel>, cmd: &mut Command) -> Result {
    let WriteEvent {
        id,
        event: event @ (event::USER | event::INTERNAL),
        status,
        arg,
        ..
    } = cmd.request()?
    else {
        return Err(EINVAL);
    };
    channel.check_room()?;
    let slot = EventSlot::new(GFP_KERNEL_ACCOUNT)?;
    with(channel, id, |state| {
        if state.uid == 0 {
            return Err(EINVAL);
        }
        let info = EventInfo {
            uid: state.uid,
            id,
            event,
            status,
            param: fill(arg.as_bytes()),
            ..EventInfo::default()
        };
        state.channel.push(
            slot,
            QueuedEvent {
                id,
                scope: EventScope::Id,
                info,
            },
            None,
        );
        Ok(())
    })
}
