// SPDX-License-Identifier: GPL-2.0

//! Which function runs each command, and those about an identifier's life.

use crate::{
    channel::{Channel, Room, Topic, Unread},
    context::{Context, State},
    file::{Call, FILES},
    report::fill,
};
use core::mem::offset_of;
use ib_core::verbs::QpKind;
use kernel::{alloc::flags::GFP_KERNEL_ACCOUNT, fs::LocalFile, prelude::*, sync::Arc};
use rdma_cm::{Id, Space};
use rdma_uapi::user_cm::{command::*, event, CreateId, EventInfo, Question, WriteEvent};

mod address;
mod connection;
mod query;

/// The size of the responses that are one number.
const WORD: usize = size_of::<u32>();

pub(crate) fn run(channel: &Arc<Channel>, mut call: Call) -> Result {
    let command: fn(&Arc<Channel>, &mut Call) -> Result = match call.header.cmd {
        CREATE_ID => create,
        DESTROY_ID => destroy,
        MIGRATE_ID => migrate,
        GET_EVENT => get_event,
        WRITE_CM_EVENT => write_event,
        BIND_IP => address::bind_ip,
        BIND => address::bind,
        RESOLVE_IP => address::resolve_ip,
        RESOLVE_ADDR => address::resolve,
        RESOLVE_IB_SERVICE => address::resolve_service,
        RESOLVE_ROUTE => address::resolve_route,
        SET_OPTION => address::set_option,
        JOIN_IP_MCAST => address::join_ip,
        JOIN_MCAST => address::join,
        LEAVE_MCAST => address::leave,
        LISTEN => connection::listen,
        CONNECT => connection::connect,
        ACCEPT => connection::accept,
        REJECT => connection::reject,
        DISCONNECT => connection::disconnect,
        NOTIFY => connection::notify,
        QUERY_ROUTE => query::route,
        QUERY => query::any,
        INIT_QP_ATTR => query::qp_attr,
        GET_OPTION => return Err(ENOSYS),
        _ => return Err(EINVAL),
    };
    command(channel, &mut call)
}

/// Runs a command on an identifier of `channel`.
fn with<T>(channel: &Channel, id: u32, command: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
    channel.get(id)?.with(command)
}

/// The same for one that leads to an event, which fails with `ENOMEM` while too many are unread.
fn start<T>(channel: &Channel, id: u32, command: impl FnOnce(&mut Id) -> Result<T>) -> Result<T> {
    channel.check_room()?;
    with(channel, id, |state| command(&mut state.id))
}

fn create(channel: &Arc<Channel>, call: &mut Call) -> Result {
    use QpKind::*;
    let request: CreateId = call.request()?;
    let space = Space::from_code(request.ps.into()).ok_or(EINVAL)?;
    let kind = match space {
        Space::Tcp => Some(Reliable),
        Space::Udp | Space::Ipoib => Some(Datagram),
        Space::Ib if request.qp_type == 0 => None,
        Space::Ib => {
            let mut kinds = [Reliable, Unreliable, Datagram, XrcInitiator, XrcTarget].into_iter();
            Some(
                kinds
                    .find(|kind| kind.code() == request.qp_type)
                    .ok_or(EINVAL)?,
            )
        }
    };
    call.respond(request.response, WORD, || {
        let make = |notify| Id::new(&channel.hub, space, kind, notify);
        let (number, entry) = Context::create(channel, request.uid, make)?;
        channel.add(number, entry);
        Ok(number)
    })
}

fn destroy(channel: &Arc<Channel>, call: &mut Call) -> Result {
    let request: Question = call.request()?;
    call.respond(request.response, WORD, || {
        Ok(channel.remove(request.id)?.reported)
    })
}

/// Takes an identifier from the file with the descriptor that is given.
fn migrate(channel: &Arc<Channel>, call: &mut Call) -> Result {
    let Question {
        response,
        id,
        argument: descriptor,
    } = call.request()?;
    LocalFile::fget(descriptor).map_err(|_| ENOENT)?;
    let old = FILES
        .with(descriptor, |file| file.0.clone())
        .map_err(|_| EINVAL)?;
    call.respond(response, 0, || {
        // Under the context's lock, no event can be on its way to the old file.
        let left_over = with(&old, id, |state| {
            let mut removed = old.remove(id)?;
            channel.adopt(id, &mut removed);
            state.channel = channel.clone();
            Ok(removed)
        })?;
        Ok(left_over.reported)
    })
}

fn get_event(channel: &Arc<Channel>, call: &mut Call) -> Result {
    let response = call.request()?;
    call.respond(response, offset_of!(EventInfo, reserved), || {
        channel.pop(call.may_wait)
    })
}

/// Queues an event of the program's own making.
fn write_event(channel: &Arc<Channel>, call: &mut Call) -> Result {
    let WriteEvent {
        id,
        event: event @ (event::USER | event::INTERNAL),
        status,
        arg,
        ..
    } = call.request()?
    else {
        return Err(EINVAL);
    };
    channel.check_room()?;
    let room = Room::new(GFP_KERNEL_ACCOUNT)?;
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
            room,
            Unread {
                id,
                topic: Topic::Itself,
                info,
            },
            None,
        );
        Ok(())
    })
}
