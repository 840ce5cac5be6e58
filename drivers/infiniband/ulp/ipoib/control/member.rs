// SPDX-License-Identifier: GPL-2.0

//! An interface's part in the subnet, while its port is active.

use super::{
    connections::Connections,
    group::{Group, Role},
    groups::Groups,
    paths::{self, PathSource, Paths},
    Context, Identity,
};
use crate::{
    listing::Listing,
    transmit::{routes::Class, Link},
};
use ib_core::{
    sa::GroupParams,
    verbs::{QpAttr, QpState},
};
use ib_wire::{Gid, Mtu};
use kernel::prelude::*;

pub(super) struct Member {
    identity: Identity,
    broadcast: Group,
    /// Present while the broadcast group is in use.
    link: Option<UpLink>,
    is_listening_to_all: bool,
}

/// What depends on the broadcast group's parameters, and starts afresh when they change.
struct UpLink {
    params: GroupParams,
    groups: Groups,
    paths: Paths,
    connections: Connections,
}

impl Member {
    pub(super) fn new(context: &Context, identity: Identity) -> Result<Self> {
        let mgid = identity.broadcast;
        Ok(Self {
            identity,
            broadcast: Group::join(context, mgid, identity.pkey, Role::Listener, None)?,
            link: None,
            is_listening_to_all: false,
        })
    }

    pub(super) fn link_mtu(&self) -> Option<Mtu> {
        self.link.as_ref().map(|link| link.params.mtu)
    }

    pub(super) fn groups_have_changed(&mut self) {
        self.is_listening_to_all = false;
    }

    /// Acts on answers and requests. `wanted` are the groups that the stack listens to.
    pub(super) fn update(&mut self, context: &Context, wanted: &[Gid]) -> Result {
        let Context { shared, queue, .. } = context;
        let polled = self.broadcast.poll(context);
        let params = self.broadcast.params();
        if params != self.link.as_ref().map(|link| link.params) {
            self.take_link_down(context);
            if let Some(params) = params {
                self.bring_link_up(context, params)?;
            }
        }
        let Some(link) = &mut self.link else {
            return polled;
        };

        let mut outcome = polled;
        if shared.transport.qp.state() == QpState::Sqe {
            let resumed = shared.transport.qp.modify(&QpAttr::to(QpState::Rts));
            if resumed.is_err() {
                shared.raise(&shared.alarms.stuck);
            }
        }
        if !self.is_listening_to_all {
            let listened = link.groups.listen_to(context, wanted);
            self.is_listening_to_all = listened.is_ok();
            outcome = outcome.and(listened);
        }
        if shared.alarms.rerouted.take() {
            queue.with(|transmitter, _| transmitter.routes().mark_all_stale());
            link.connections.on_reroute(context);
        }

        link.paths.update(context);
        outcome = outcome.and(link.connections.update(context));
        outcome = outcome.and(link.groups.update(context));
        self.serve_groups(context);
        outcome
    }

    /// Takes the requests for routes to groups. That for broadcast waits for no other.
    fn serve_groups(&mut self, context: &Context) {
        let Some(link) = &mut self.link else {
            return;
        };
        let broadcast = &mut self.broadcast;
        let broadcast_mgid = broadcast.mgid();
        if context.queue.with(|transmitter, _| {
            transmitter.routes()[Class::Discovery].take_request_for(broadcast_mgid)
        }) {
            broadcast.request_route();
        }
        for class in [Class::Discovery, Class::Group] {
            context.serve_requests(
                link.groups.room_for(class),
                |transmitter| transmitter.routes()[class].take_request(),
                |mgid| {
                    if mgid == broadcast_mgid {
                        broadcast.request_route();
                    } else {
                        link.groups.request_route(context, class, mgid);
                    }
                },
            );
        }
        broadcast.serve_route(context);
    }

    pub(super) fn list(&self, context: &Context, listing: &mut Listing) -> Result {
        self.broadcast.list(context, listing)?;
        let Some(link) = &self.link else {
            return Ok(());
        };
        link.groups.list(context, listing)?;
        paths::list(context, listing)?;
        link.connections.list(listing)
    }

    fn bring_link_up(&mut self, context: &Context, params: GroupParams) -> Result {
        let Identity {
            pkey, broadcast, ..
        } = self.identity;
        let GroupParams { qkey, mtu, .. } = params;
        let change = QpAttr {
            qkey: Some(qkey),
            ..QpAttr::to(QpState::Rts)
        };
        if let Err(error) = context.shared.transport.qp.modify(&change) {
            context.shared.raise(&context.shared.alarms.stuck);
            return Err(error);
        }

        let link = Some(Link {
            pkey,
            qkey,
            mtu,
            broadcast,
        });
        context
            .queue
            .with(|transmitter, _| transmitter.set_link(link));
        let source = PathSource {
            identity: self.identity,
            traffic_class: params.traffic_class,
        };
        self.link = Some(UpLink {
            params,
            groups: Groups::new(pkey, broadcast, params),
            paths: Paths::new(source),
            connections: Connections::new(source),
        });
        self.is_listening_to_all = false;
        Ok(())
    }

    fn take_link_down(&mut self, context: &Context) {
        if let Some(link) = self.link.take() {
            link.connections.close(context);
            context
                .queue
                .with(|transmitter, _| transmitter.set_link(None));
            link.groups.leave_all(context);
        }
    }

    /// Forgets idle destinations, and leaves the groups that were joined only to reach one.
    pub(super) fn sweep(&mut self, context: &Context) {
        if let Some(link) = &mut self.link {
            context.queue.with(|transmitter, _| transmitter.sweep());
            link.groups.leave_idle(context);
            link.connections.sweep(context);
        }
    }

    pub(super) fn leave(mut self, context: &Context) {
        self.take_link_down(context);
        self.broadcast.leave(context);
    }
}
