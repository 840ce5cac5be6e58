// SPDX-License-Identifier: GPL-2.0

//! One multicast group: its membership, the QP's attachment to it, and the route to it.

use super::{
    state::{is_transient, record_to_use},
    Context,
};
use crate::{
    listing::{self, Listing},
    transmit::{destinations::Failure, routes::Class},
};
use core::mem;
use ib_core::{
    sa::{GroupParams, JoinKind, JoinRequest, JoinStatus, McMemberRecord, Membership},
    verbs::{Ah, AhAttr},
};
use ib_wire::{Gid, Pkey};
use kernel::{fmt, prelude::*, time::Jiffies};
use kernel_ext::{net::debugfs::jiffies, print::Shown};

/// Why a group is joined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Listener,
    /// Only to send to it, at the request of this table. That creates the group if need be.
    Sender(Class),
}

/// The core repeats the join when it fails, and when the subnet manager changes.
#[doc(alias = "ipoib_mcast")]
pub(super) struct Group {
    mgid: Gid,
    membership: Membership,
    role: Role,
    created: Jiffies,
    /// Set for the broadcast group, which must exist before it is joined.
    partition: Option<Pkey>,
    /// What the group is used by. A listener's QP is attached for as long as there is one.
    record: Option<McMemberRecord>,
    /// Why the group cannot be used, which has been logged.
    last_error: Option<Error>,
    /// Whether the table of destinations waits for an answer.
    is_route_owed: bool,
}

impl Group {
    pub(super) fn join(
        context: &Context,
        mgid: Gid,
        pkey: Pkey,
        role: Role,
        params: Option<GroupParams>,
    ) -> Result<Self> {
        let shared = &context.shared;
        let kind = match role {
            Role::Listener => JoinKind::Full,
            Role::Sender(_) => JoinKind::SendOnlyFull,
        };
        shared.trace_group(fmt!("joining {} as {kind:?}", Shown(mgid)));
        let request = JoinRequest {
            mgid,
            pkey,
            kind,
            params,
            any_mtu_rate_hops: false,
        };
        let membership = Membership::join(
            shared.device(),
            shared.port,
            &request,
            shared.control.clone(),
        )
        .inspect_err(|error| shared.warn(fmt!("cannot join {}: {error:?}", Shown(mgid))))?;
        Ok(Self {
            mgid,
            membership,
            role,
            created: jiffies(),
            partition: params.is_none().then_some(pkey),
            record: None,
            last_error: None,
            is_route_owed: false,
        })
    }

    pub(super) fn mgid(&self) -> Gid {
        self.mgid
    }

    pub(super) fn is_listener(&self) -> bool {
        self.role == Role::Listener
    }

    /// Whether the group is being joined in this `role`, with no answer yet.
    pub(super) fn is_joining_as(&self, role: Role) -> bool {
        self.role == role && self.record.is_none()
    }

    pub(super) fn list(&self, context: &Context, listing: &mut Listing) -> Result {
        let group = listing::Group {
            created: self.created,
            held: context
                .queue
                .with(|transmitter, _| transmitter.routes().held_for(self.mgid)),
            is_joined: self.record.is_some(),
            is_send_only: !self.is_listener(),
        };
        listing.add_group(self.mgid, group)
    }

    /// The group's parameters, while it is in use.
    pub(super) fn params(&self) -> Option<GroupParams> {
        self.record.map(|record| record.params)
    }

    /// Whether a try to use the group has failed, and none has succeeded since.
    pub(super) fn has_failed(&self) -> bool {
        self.last_error.is_some()
    }

    /// Catches up with the join. Fails if the card has refused the group.
    pub(super) fn poll(&mut self, context: &Context) -> Result {
        let status = self.membership.status();
        let wanted = record_to_use(self.record, status);
        let route =
            |record: Option<McMemberRecord>| record.map(|record| (record.mlid, record.params));
        if route(wanted) != route(self.record) {
            self.stop_using(context);
        }
        match (wanted, status) {
            (Some(record), _) if self.record.is_none() => {
                if self.is_listener() {
                    let attached = context
                        .shared
                        .transport
                        .qp
                        .attach_multicast(self.mgid, record.mlid);
                    attached.inspect_err(|&error| {
                        self.log_error(context, fmt!("the card cannot receive"), error)
                    })?;
                }
                self.record = Some(record);
                self.last_error = None;
                let group = Shown(self.mgid);
                let mlid = record.mlid.0;
                context
                    .shared
                    .trace_group(fmt!("joined {group} at LID {mlid:#06x}"));
            }
            (None, JoinStatus::Failed(error)) if is_transient(error) => {
                self.log_error(
                    context,
                    fmt!("the subnet manager does not answer the join of"),
                    error,
                );
            }
            (None, JoinStatus::Failed(error)) => match self.partition {
                Some(Pkey(pkey)) => self.log_error(
                    context,
                    fmt!("no carrier: partition {pkey:#06x} has no IPoIB group: cannot join"),
                    error,
                ),
                None => self.log_error(
                    context,
                    fmt!("the subnet manager refuses the join of"),
                    error,
                ),
            },
            _ => {}
        }
        Ok(())
    }

    /// Logs each cause once. A group that is only sent to fails as quietly as it would on Ethernet.
    fn log_error(&mut self, context: &Context, what: fmt::Arguments<'_>, error: Error) {
        if self.last_error.replace(error) != Some(error) && self.is_listener() {
            let group = Shown(self.mgid);
            context
                .shared
                .warn(fmt!("{what} multicast group {group}: {error:?}"));
        }
    }

    fn stop_using(&mut self, context: &Context) {
        if self.record.take().is_none() {
            return;
        }
        context
            .queue
            .with(|transmitter, _| transmitter.routes().withdraw(self.mgid));
        if self.is_listener() {
            if let Err(error) = context.shared.transport.qp.detach_multicast(self.mgid) {
                let group = Shown(self.mgid);
                context
                    .shared
                    .warn(fmt!("cannot detach from {group}: {error:?}"));
            }
        }
    }

    pub(super) fn request_route(&mut self) {
        self.is_route_owed = true;
    }

    /// Answers the table of destinations, if it waits and the answer is known.
    pub(super) fn serve_route(&mut self, context: &Context) {
        let is_known = self.record.is_some() || self.has_failed();
        if !is_known || !mem::take(&mut self.is_route_owed) {
            return;
        }
        let Context { shared, queue, .. } = context;
        let ah = self.record.ok_or(ENOENT).and_then(|record| {
            Ah::new(
                &shared.transport.pd,
                &AhAttr::multicast(shared.port, &record),
                GFP_KERNEL,
            )
        });
        queue.with(|transmitter, queue| match &ah {
            Ok(ah) => transmitter.resolve(queue, self.mgid, ah),
            Err(_) => transmitter.fail(self.mgid, Failure::Unreachable),
        });
    }

    /// Leaves in favour of `successor`, a membership of another kind.
    pub(super) fn hand_over(mut self, context: &Context, successor: &mut Self) {
        successor.is_route_owed = mem::take(&mut self.is_route_owed);
        self.leave(context);
    }

    pub(super) fn leave(mut self, context: &Context) {
        context
            .shared
            .trace_group(fmt!("leaving {}", Shown(self.mgid)));
        self.stop_using(context);
        if self.is_route_owed {
            context
                .queue
                .with(|transmitter, _| transmitter.fail(self.mgid, Failure::Unreachable));
        }
    }
}
