// SPDX-License-Identifier: GPL-2.0

//! The multicast groups besides broadcast: those that the stack listens to, and those that it only
//! sends to.

use super::{
    group::{Group, Role},
    Context,
};
use crate::{
    address::in_partition,
    listing::Listing,
    transmit::{destinations::Failure, routes::Class},
};
use ib_core::sa::{joined_group, GroupParams};
use ib_wire::{Gid, Pkey};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::atomic::Relaxed,
};

/// How many send-only joins a table of destinations has under way. A join is slow work for the
/// subnet manager, and everybody's path queries wait behind it.
fn max_joins(class: Class) -> usize {
    match class {
        Class::Discovery => 64,
        _ => 16,
    }
}

pub(super) struct Groups {
    pkey: Pkey,
    broadcast: Gid,
    /// The broadcast group's, which every group of the link must share.
    params: GroupParams,
    joined: RBTree<Gid, Group>,
}

impl Groups {
    pub(super) fn new(pkey: Pkey, broadcast: Gid, params: GroupParams) -> Self {
        Self {
            pkey,
            broadcast,
            params,
            joined: RBTree::new(),
        }
    }

    /// Listens to `wanted`, and to no others. After a failure it is to be called again.
    #[doc(alias = "ipoib_mcast_restart_task")]
    pub(super) fn listen_to(&mut self, context: &Context, wanted: &[Gid]) -> Result {
        let shared = &context.shared;
        let mut set = RBTree::new();
        for &group in wanted {
            set.try_create_and_insert(in_partition(group, self.pkey), (), GFP_KERNEL)?;
        }
        set.remove(&self.broadcast);

        self.leave_if(context, |group| {
            group.is_listener() && set.get(&group.mgid()).is_none()
        });
        for &mgid in set.keys() {
            let is_due = match self.joined.get(&mgid) {
                Some(group) => !group.is_listener(),
                None => !shared.umcast.load(Relaxed) || joined_group(shared.port()?, mgid).is_err(),
            };
            if is_due {
                self.join(context, mgid, Role::Listener)?;
            }
        }
        Ok(())
    }

    /// Takes the place of a send-only membership, if there is one.
    fn join(&mut self, context: &Context, mgid: Gid, role: Role) -> Result {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let mut group = Group::join(context, mgid, self.pkey, role, Some(self.params))?;
        if let Some(send_only) = self.joined.remove(&mgid) {
            send_only.hand_over(context, &mut group);
        }
        self.joined.insert(node.into_node(mgid, group));
        Ok(())
    }

    /// How many more requests of `class` can be taken now.
    pub(super) fn room_for(&self, class: Class) -> usize {
        let is_joining = |group: &&Group| group.is_joining_as(Role::Sender(class));
        max_joins(class).saturating_sub(self.joined.values().filter(is_joining).count())
    }

    /// Joins a group that nobody here listens to as a sender.
    pub(super) fn request_route(&mut self, context: &Context, class: Class, mgid: Gid) {
        if self.joined.get(&mgid).is_none() {
            let _ = self.join(context, mgid, Role::Sender(class));
        }
        match self.joined.get_mut(&mgid) {
            Some(group) => {
                group.request_route();
                group.serve_route(context);
            }
            None => context
                .queue
                .with(|transmitter, _| transmitter.fail(mgid, Failure::Unreachable)),
        }
    }

    /// Catches up with the joins. Fails if the card has refused a group.
    pub(super) fn update(&mut self, context: &Context) -> Result {
        let mut outcome = Ok(());
        for group in self.joined.values_mut() {
            outcome = outcome.and(group.poll(context));
            group.serve_route(context);
        }
        // The next packet tries again, if there is one.
        self.leave_if(context, |group| !group.is_listener() && group.has_failed());
        outcome
    }

    pub(super) fn leave_idle(&mut self, context: &Context) {
        let is_in_use = |mgid| {
            context
                .queue
                .with(|transmitter, _| transmitter.routes().contains(mgid))
        };
        self.leave_if(context, |group| {
            !group.is_listener() && !is_in_use(group.mgid())
        });
    }

    pub(super) fn list(&self, context: &Context, listing: &mut Listing) -> Result {
        self.joined
            .values()
            .try_for_each(|group| group.list(context, listing))
    }

    pub(super) fn leave_all(mut self, context: &Context) {
        self.leave_if(context, |_| true);
    }

    fn leave_if(&mut self, context: &Context, is_unwanted: impl Fn(&Group) -> bool) {
        let mut next = self.joined.cursor_front_mut();
        while let Some(cursor) = next {
            if !is_unwanted(cursor.current().1) {
                next = cursor.move_next();
                continue;
            }
            // Removing the last group would move the cursor backwards.
            let is_last = cursor.peek_next().is_none();
            let (following, node) = cursor.remove_current();
            next = following.filter(|_| !is_last);

            let (_, group) = node.to_key_value();
            group.leave(context);
        }
    }
}
