// SPDX-License-Identifier: GPL-2.0

//! The multicast groups besides broadcast: those that the stack listens to, and those that it only
//! sends to.

use super::{group::Group, Context};
use crate::{
    address::{broadcast_group, in_partition},
    transmit::destinations::Failure,
};
use ib_core::sa::{joined_group, GroupParams, JoinKind};
use ib_wire::{Gid, Pkey};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::atomic::Relaxed,
};

/// The most groups that are joined only to send to them. The subnet has few multicast LIDs.
const MAX_SEND_ONLY: usize = 1024;

pub(super) struct Groups {
    pkey: Pkey,
    /// The broadcast group's, which every group of the link must share.
    params: GroupParams,
    joined: RBTree<Gid, Group>,
    send_only: usize,
}

impl Groups {
    pub(super) fn new(pkey: Pkey, params: GroupParams) -> Self {
        Self {
            pkey,
            params,
            joined: RBTree::new(),
            send_only: 0,
        }
    }

    /// Listens to `wanted`, and to no others. After a failure it is to be called again.
    pub(super) fn listen_to(&mut self, context: &Context, wanted: &[Gid]) -> Result {
        let (shared, mut set) = (&context.shared, RBTree::new());
        for &group in wanted {
            set.try_create_and_insert(in_partition(group, self.pkey), (), GFP_KERNEL)?;
        }
        set.remove(&broadcast_group(self.pkey));

        self.leave_if(context, |group| {
            group.is_listener() && set.get(&group.mgid()).is_none()
        });
        for &mgid in set.keys() {
            let is_due = match self.joined.get(&mgid) {
                Some(group) => !group.is_listener(),
                None => !shared.umcast.load(Relaxed) || joined_group(shared.port()?, mgid).is_err(),
            };
            if is_due {
                self.join(context, mgid, JoinKind::Full)?;
            }
        }
        Ok(())
    }

    /// Takes the place of a send-only membership, if there is one.
    fn join(&mut self, context: &Context, mgid: Gid, kind: JoinKind) -> Result {
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let mut group = Group::join(context, mgid, self.pkey, kind, Some(self.params))?;
        if let Some(send_only) = self.joined.remove(&mgid) {
            self.send_only -= 1;
            send_only.hand_over(context, &mut group);
        }
        self.send_only += usize::from(!group.is_listener());
        self.joined.insert(node.into_node(mgid, group));
        Ok(())
    }

    /// Joins a group that nobody here listens to as a sender that may create it.
    pub(super) fn request_route(&mut self, context: &Context, mgid: Gid) {
        if self.joined.get(&mgid).is_none() && self.send_only < MAX_SEND_ONLY {
            let _ = self.join(context, mgid, JoinKind::SendOnlyFull);
        }
        match self.joined.get_mut(&mgid) {
            Some(group) => group.request_route(),
            None => context
                .queue
                .with(|transmitter, _| transmitter.fail(mgid, Failure::Unreachable)),
        }
    }

    /// Catches up with the joins. Fails if the card has refused a group.
    pub(super) fn update(&mut self, context: &Context) -> Result {
        let mut outcome = Ok(());
        for group in self.joined.values_mut() {
            outcome = outcome.and(group.follow(context));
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
                .with(|transmitter, _| transmitter.destinations().contains(mgid))
        };
        self.leave_if(context, |group| {
            !group.is_listener() && !is_in_use(group.mgid())
        });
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
            self.send_only -= usize::from(!group.is_listener());
            group.leave(context);
        }
    }
}
