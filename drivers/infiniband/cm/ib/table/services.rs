// SPDX-License-Identifier: GPL-2.0

//! The services of a device, and the requests that wait for them.

use core::{mem::MaybeUninit, ops::RangeInclusive};
use ib_core::mad::Destination;
use ib_wire::cm::Message;
use kernel::{prelude::*, rbtree::RBTree};
use kernel_ext::workqueue::Trigger;

/// The most requests that wait for one listener.
const BACKLOG: usize = 1024;

/// The first message of a conversation.
pub(crate) struct Arrival {
    pub(crate) id: u32,
    pub(crate) message: Message,
    pub(crate) from: Destination,
}

struct Service {
    first: u64,
    notify: Trigger,
    /// Oldest first.
    waiting: KVec<KBox<Arrival>>,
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
            waiting: KVec::new(),
        };
        self.0
            .try_create_and_insert(*ids.end(), service, GFP_KERNEL)
            .map(drop)
    }

    /// Returns what still waits for the range that ends with `last`.
    pub(crate) fn remove(&mut self, last: u64) -> KVec<KBox<Arrival>> {
        self.0
            .remove(&last)
            .map(|service| service.waiting)
            .unwrap_or_default()
    }

    /// Room for one more request, or `None` if nobody listens for `id`.
    pub(super) fn make_room(&mut self, id: u64) -> Option<Result<KBox<MaybeUninit<Arrival>>>> {
        let waiting = &mut self.serving(id)?.waiting;
        let has_room = waiting.len() < BACKLOG && waiting.reserve(1, GFP_KERNEL).is_ok();
        Some(
            KBox::new_uninit(GFP_KERNEL)
                .ok()
                .filter(|_| has_room)
                .ok_or(ENOMEM),
        )
    }

    /// Follows [`Self::make_room`].
    pub(super) fn push(&mut self, id: u64, arrival: KBox<Arrival>) {
        if let Some(service) = self.serving(id) {
            let _ = service.waiting.push_within_capacity(arrival);
            service.notify.schedule();
        }
    }

    pub(crate) fn pop(&mut self, last: u64) -> Option<KBox<Arrival>> {
        self.0.get_mut(&last)?.waiting.remove(0).ok()
    }
}
