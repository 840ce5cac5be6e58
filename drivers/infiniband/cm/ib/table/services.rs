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

/// The first message of a conversation.
pub(crate) struct Arrival {
    pub(crate) id: u32,
    pub(crate) message: Message,
    pub(crate) from: Destination,
}

struct Service {
    first: u64,
    notify: Trigger,
    /// By the order of their coming.
    waiting: RBTree<u64, KBox<Arrival>>,
    arrived: u64,
    len: usize,
    /// How many of them each peer has, if any.
    shares: RBTree<Tenant, usize>,
}

/// All the memory that a request needs in order to wait.
pub(super) struct Room {
    arrival: KBox<MaybeUninit<Arrival>>,
    place: RBTreeNodeReservation<u64, KBox<Arrival>>,
    share: RBTreeNodeReservation<Tenant, usize>,
}

impl Service {
    fn make_room(&self, from: &Destination) -> Result<Room> {
        let is_full = |&share: &usize| share >= PEER_BACKLOG || self.len >= BACKLOG;
        if self.shares.get(&tenant_of(from)).is_some_and(is_full) {
            return Err(ENOMEM);
        }
        Ok(Room {
            arrival: KBox::new_uninit(GFP_KERNEL)?,
            place: RBTreeNodeReservation::new(GFP_KERNEL)?,
            share: RBTreeNodeReservation::new(GFP_KERNEL)?,
        })
    }

    fn push(&mut self, room: Room, arrival: Arrival) {
        let peer = tenant_of(&arrival.from);
        let share = self.shares.get(&peer).map_or(1, |share| share + 1);
        self.shares.insert(room.share.into_node(peer, share));
        (self.arrived, self.len) = (self.arrived + 1, self.len + 1);
        let arrival = KBox::write(room.arrival, arrival);
        self.waiting
            .insert(room.place.into_node(self.arrived, arrival));
        self.notify.schedule();
    }

    fn pop(&mut self) -> Option<KBox<Arrival>> {
        let (_, oldest) = self.waiting.cursor_front_mut()?.remove_current();
        let (_, arrival) = oldest.to_key_value();
        let peer = tenant_of(&arrival.from);
        match self.shares.get_mut(&peer) {
            Some(share @ 2..) => *share -= 1,
            _ => drop(self.shares.remove(&peer)),
        }
        self.len -= 1;
        Some(arrival)
    }
}

/// Ranges of service ids, by the last of each.
#[derive(Default)]
pub(crate) struct Services(RBTree<u64, Service>);

impl Services {
    /// The key of the first range that overlaps `ids`.
    fn find(&self, ids: &RangeInclusive<u64>) -> Option<u64> {
        let cursor = self.0.cursor_lower_bound(ids.start())?;
        let (&last, service) = cursor.current();
        (service.first <= *ids.end()).then_some(last)
    }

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
    pub(super) fn make_room(&mut self, id: u64, from: &Destination) -> Option<Result<Room>> {
        Some(self.serving(id)?.make_room(from))
    }

    pub(super) fn push(&mut self, id: u64, room: Room, arrival: Arrival) {
        if let Some(service) = self.serving(id) {
            service.push(room, arrival);
        }
    }

    /// The oldest request for the range that ends with `last`.
    pub(crate) fn pop(&mut self, last: u64) -> Option<KBox<Arrival>> {
        self.0.get_mut(&last)?.pop()
    }
}
