// SPDX-License-Identifier: GPL-2.0

//! An interface's part in the subnet, while its port is active.

use super::{
    connections::Connections,
    group::Group,
    groups::Groups,
    paths::{Origin, Paths},
    Context, Identity,
};
use crate::{address::broadcast_group, transmit::Link};
use ib_core::{
    sa::{GroupParams, JoinKind},
    verbs::{QpChange, QpState},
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
        let mgid = broadcast_group(identity.pkey);
        Ok(Self {
            identity,
            broadcast: Group::join(context, mgid, identity.pkey, JoinKind::Full, None)?,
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
        let Context { shared, queue } = context;
        let followed = self.broadcast.follow(context);
        let params = self.broadcast.params();
        if params != self.link.as_ref().map(|link| link.params) {
            self.take_link_down(context);
            if let Some(params) = params {
                self.bring_link_up(context, params)?;
            }
        }
        let Some(link) = &mut self.link else {
            return followed;
        };

        let mut outcome = followed;
        if shared.transport.qp.state() == QpState::SendQueueError {
            let resumed = shared
                .transport
                .qp
                .modify(&QpChange::to(QpState::ReadyToSend));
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
            queue.with(|transmitter, _| transmitter.destinations().doubt_all());
            link.connections.on_reroute(context);
        }

        for &gid in &queue.with(|transmitter, _| transmitter.destinations().take_requests()) {
            if gid == self.broadcast.mgid() {
                self.broadcast.request_route();
            } else if gid.is_multicast() {
                link.groups.request_route(context, gid);
            } else {
                link.paths.request_route(context, gid);
            }
        }
        self.broadcast.serve_route(context);
        link.paths.update(context);
        outcome = outcome.and(link.connections.update(context));
        outcome.and(link.groups.update(context))
    }

    fn bring_link_up(&mut self, context: &Context, params: GroupParams) -> Result {
        let Identity { pkey, .. } = self.identity;
        let GroupParams { qkey, mtu, .. } = params;
        let change = QpChange {
            qkey: Some(qkey),
            ..QpChange::to(QpState::ReadyToSend)
        };
        if let Err(error) = context.shared.transport.qp.modify(&change) {
            context.shared.raise(&context.shared.alarms.stuck);
            return Err(error);
        }

        let link = Some(Link { pkey, qkey, mtu });
        context
            .queue
            .with(|transmitter, _| transmitter.set_link(link));
        let origin = Origin {
            identity: self.identity,
            traffic_class: params.traffic_class,
        };
        self.link = Some(UpLink {
            params,
            groups: Groups::new(pkey, params),
            paths: Paths::new(origin),
            connections: Connections::new(origin),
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
            context
                .queue
                .with(|transmitter, _| transmitter.destinations().sweep());
            link.groups.leave_idle(context);
            link.connections.sweep(context);
        }
    }

    pub(super) fn leave(mut self, context: &Context) {
        self.take_link_down(context);
        self.broadcast.leave(context);
    }
}
