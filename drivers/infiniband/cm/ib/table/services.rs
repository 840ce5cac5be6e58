// SPDX-License-Identifier: GPL-2.0

//! The services of a device, and the requests that wait for them.

use super::tenant_of;
use core::{mem::MaybeUninit, ops::RangeInclusive};
use ib_core::mad::{Destination, Tenant};
use ib_wire::cm::Message;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
};
use kernel_ext::workqueue::Trigger;

/// The most requests of one peer that wait for one listener.
const PEER_BACKLOG: usize = 1024;

/// While so many wait for a listener, it has room only for peers that have none waiting.
const BACKLOG: usize = 65_536;

/// A REQ or a SIDR_REQ that waits for its listener.
pub(crate) struct PendingReq {
    pub(crate) id: u32,
    pub(crate) message: Message,
    pub(crate) from: Destination,
}

struct Service {
    first: u64,
    notify: Trigger,
    /// By the order of their coming.
    waiting: RBTree<u64, KBox<PendingReq>>,
    arrived: u64,
    len: usize,
    /// How many of them each peer has, if any.
    shares: RBTree<Tenant, usize>,
}

/// All the memory that a request needs in order to wait.
pub(super) struct Reservation {
    pending: KBox<MaybeUninit<PendingReq>>,
    node: RBTreeNodeReservation<u64, KBox<PendingReq>>,
    share: RBTreeNodeReservation<Tenant, usize>,
}

impl Service {
    fn reserve(&self, from: &Destination) -> Result<Reservation> {
        let is_full = |&share: &usize| share >= PEER_BACKLOG || self.len >= BACKLOG;
        if self.shares.get(&tenant_of(from)).is_some_and(is_full) {
            return Err(ENOMEM);
        }
        Ok(Reservation {
            pending: KBox::new_uninit(GFP_KERNEL)?,
            node: RBTreeNodeReservation::new(GFP_KERNEL)?,
            share: RBTreeNodeReservation::new(GFP_KERNEL)?,
        })
    }

    fn push(&mut self, reservation: Reservation, pending: PendingReq) {
        let peer = tenant_of(&pending.from);
        let share = self.shares.get(&peer).map_or(1, |share| share + 1);
        self.shares.insert(reservation.share.into_node(peer, share));
        self.arrived += 1;
        self.len += 1;
        let pending = KBox::write(reservation.pending, pending);
        self.waiting
            .insert(reservation.node.into_node(self.arrived, pending));
        self.notify.schedule();
    }

    fn pop(&mut self) -> Option<KBox<PendingReq>> {
        let (_, oldest) = self.waiting.cursor_front_mut()?.remove_current();
        let (_, pending) = oldest.to_key_value();
        let peer = tenant_of(&pending.from);
        match self.shares.get_mut(&peer) {
            Some(share @ 2..) => *share -= 1,
            _ => drop(self.shares.remove(&peer)),
        }
        self.len -= 1;
        Some(pending)
    }
}

/// Ranges of service IDs, by the last of each.
#[doc(alias = "listen_service_table")]
#[derive(Default)]
pub(crate) struct Services(RBTree<u64, Service>);

impl Services {
    /// The key of the first range that overlaps `ids`.
    fn find(&self, ids: &RangeInclusive<u64>) -> Option<u64> {
        let cursor = self.0.cursor_lower_bound(ids.start())?;
        let (&last, service) = cursor.current();
        (service.first <= *ids.end()).then_some(last)
    }

    #[doc(alias = "cm_find_listen")]
    fn serving(&mut self, id: u64) -> Option<&mut Service> {
        self.0.get_mut(&self.find(&(id..=id))?)
    }

    /// Fails with `EBUSY` if one of `ids` is taken.
    pub(crate) fn add(&mut self, ids: &RangeInclusive<u64>, notify: Trigger) -> Result {
        if ids.is_empty() {
            return Err(EINVAL);
        }
        if self.find(ids).is_some() {
            return Err(EBUSY);
        }
        let service = Service {
            first: *ids.start(),
            notify,
            waiting: RBTree::new(),
            arrived: 0,
            len: 0,
            shares: RBTree::new(),
        };
        self.0
            .try_create_and_insert(*ids.end(), service, GFP_KERNEL)
            .map(drop)
    }

    /// Frees the range that ends with `last`, for which nothing waits.
    pub(crate) fn remove(&mut self, last: u64) {
        self.0.remove(&last);
    }

    /// Room for one more request of `from`, or `None` if nobody listens for `id`.
    pub(super) fn reserve(&mut self, id: u64, from: &Destination) -> Option<Result<Reservation>> {
        Some(self.serving(id)?.reserve(from))
    }

    pub(super) fn push(&mut self, id: u64, reservation: Reservation, pending: PendingReq) {
        if let Some(service) = self.serving(id) {
            service.push(reservation, pending);
        }
    }

    /// The oldest request for the range that ends with `last`.
    pub(crate) fn pop(&mut self, last: u64) -> Option<KBox<PendingReq>> {
        self.0.get_mut(&last)?.pop()
    }
}
