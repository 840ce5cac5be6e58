// SPDX-License-Identifier: GPL-2.0

//! A file's IDs, and their events that wait to be read.

use crate::context::Context;
use core::mem;
use kernel::{
    alloc::flags::GFP_KERNEL_ACCOUNT,
    fs::File,
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNode, RBTreeNodeReservation},
    static_lock_class,
    sync::{
        poll::{PollCondVarBox, PollTable},
        Arc, Mutex,
    },
};
use kernel_ext::{chrdev::Readiness, workqueue::Worker};
use rdma_cm::Cma;
use rdma_uapi::user_cm::EventInfo;

/// With so many unread events, and more for each of its IDs, a file takes no command that would
/// lead to another. Workers make them, so they are not charged to the program.
const MAX_UNREAD: usize = 131_072;
const MAX_UNREAD_PER_ID: usize = 8;

/// What an event is about, beside its ID.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EventScope {
    Id,
    /// One of the ID's groups, which the event names.
    Multicast,
    /// A request to a listener. The event names the new ID.
    ConnectRequest,
}

#[doc(alias = "ucma_event")]
#[derive(Clone, Copy)]
pub(crate) struct QueuedEvent {
    pub(crate) id: u32,
    pub(crate) scope: EventScope,
    pub(crate) info: EventInfo,
}

/// The room for an event, which is taken before the event is, so that none is lost.
pub(crate) type EventSlot = RBTreeNodeReservation<u64, QueuedEvent>;

/// An ID in its file. Dropping it waits for its worker, and so must be done under no lock.
pub(crate) struct Entry {
    worker: Worker,
    context: Arc<Context>,
    /// How many of the ID's events have been read, which the program must see acknowledged.
    events_reported: u32,
    /// The same for each of its groups, by their numbers.
    groups: KVVec<(u32, u32)>,
    unread: usize,
    unread_requests: u32,
}

pub(crate) type EntryNode = RBTreeNode<u32, Entry>;

impl Entry {
    /// `worker` is enabled when the entry is added.
    pub(crate) fn new(number: u32, context: Arc<Context>, worker: Worker) -> Result<EntryNode> {
        let entry = Self {
            worker,
            context,
            events_reported: 0,
            groups: KVVec::new(),
            unread: 0,
            unread_requests: 0,
        };
        RBTreeNode::new(number, entry, GFP_KERNEL_ACCOUNT)
    }
}

/// What has been taken out of a file. It must be dropped under no lock.
pub(crate) struct Removed {
    entry: Option<EntryNode>,
    pub(crate) events_reported: u32,
    events: RBTree<u64, QueuedEvent>,
    /// The IDs of requests that the program has not heard of.
    unreported: RBTree<u32, Entry>,
}

#[derive(Default)]
struct State {
    entries: RBTree<u32, Entry>,
    len: usize,
    events: RBTree<u64, QueuedEvent>,
    unread: usize,
    /// The key of the latest event.
    last_seq: u64,
}

impl Unpin for State {}

impl State {
    fn insert(&mut self, number: u32, node: EntryNode, enable: fn(&mut Worker)) {
        self.entries.insert(node);
        self.len += 1;
        if let Some(entry) = self.entries.get_mut(&number) {
            enable(&mut entry.worker);
        }
    }

    fn remove(&mut self, number: u32) -> Option<EntryNode> {
        self.entries.remove_node(&number).inspect(|_| self.len -= 1)
    }

    /// Queues an event behind all others, unless its ID has gone.
    fn append(&mut self, slot: EventSlot, event: QueuedEvent) {
        if let Some(entry) = self.entries.get_mut(&event.id) {
            entry.unread += 1;
            entry.unread_requests += u32::from(event.scope == EventScope::ConnectRequest);
            self.unread += 1;
            self.last_seq += 1;
            self.events.insert(slot.into_node(self.last_seq, event));
        }
    }

    /// Takes out those events of ID `id` that are wanted.
    fn take_events(
        &mut self,
        id: u32,
        is_wanted: impl Fn(&QueuedEvent) -> bool,
    ) -> RBTree<u64, QueuedEvent> {
        let mut taken = RBTree::new();
        let Some(entry) = self.entries.get_mut(&id) else {
            return taken;
        };
        let mut next = self.events.cursor_front_mut();
        while let Some(cursor) = next.filter(|_| entry.unread > 0) {
            let event = cursor.current().1;
            if event.id != id || !is_wanted(event) {
                next = cursor.move_next();
                continue;
            }
            entry.unread_requests -= u32::from(event.scope == EventScope::ConnectRequest);
            entry.unread -= 1;
            self.unread -= 1;
            let node;
            (next, node) = cursor.remove_current();
            taken.insert(node);
        }
        taken
    }

    fn pop(&mut self) -> Option<EventInfo> {
        let (_, QueuedEvent { id, scope, info }) = self
            .events
            .cursor_front_mut()?
            .remove_current()
            .1
            .to_key_value();
        self.unread -= 1;
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.events_reported = entry.events_reported.wrapping_add(1);
            entry.unread -= 1;
            entry.unread_requests -= u32::from(scope == EventScope::ConnectRequest);
            for (_, events_reported) in entry
                .groups
                .iter_mut()
                .filter(|it| scope == EventScope::Multicast && it.0 == info.id)
            {
                *events_reported = events_reported.wrapping_add(1);
            }
        }
        Some(info)
    }
}

/// A file's event channel. Its IDs hold it, until it is closed.
#[doc(alias("ucma_file", "rdma_event_channel"))]
#[pin_data]
pub(crate) struct Channel {
    pub(crate) cma: Arc<Cma>,
    #[pin]
    state: Mutex<State>,
    changed: PollCondVarBox,
}

impl Channel {
    pub(crate) fn new(cma: Arc<Cma>) -> Result<Arc<Self>> {
        let channel = try_pin_init!(Self {
            cma,
            state <- new_mutex!(State::default(), "rdma_ucm::channel"),
            changed: PollCondVarBox::new(c"rdma_ucm::changed", static_lock_class!())?,
        });
        Arc::pin_init(channel, GFP_KERNEL)
    }

    /// Fails with `ENOMEM` if the channel is at its limit of unread events.
    pub(crate) fn check_room(&self) -> Result {
        let state = self.state.lock();
        let has_room = state.unread < MAX_UNREAD + MAX_UNREAD_PER_ID * state.len;
        has_room.then_some(()).ok_or(ENOMEM)
    }

    /// Adds an ID that is new and unbound, so nothing has happened to it yet.
    pub(crate) fn add(&self, number: u32, entry: EntryNode) {
        self.state.lock().insert(number, entry, Worker::enable_idle);
    }

    /// Fails with `ENOENT` unless the channel has the ID.
    #[doc(alias = "ucma_get_ctx")]
    pub(crate) fn get(&self, number: u32) -> Result<Arc<Context>> {
        Ok(self
            .state
            .lock()
            .entries
            .get(&number)
            .ok_or(ENOENT)?
            .context
            .clone())
    }

    /// Takes an ID out, with its unread events and the requests that those tell of.
    pub(crate) fn remove(&self, number: u32) -> Result<Removed> {
        let state = &mut *self.state.lock();
        let events_reported = state.entries.get(&number).ok_or(ENOENT)?.events_reported;
        let events = state.take_events(number, |_| true);
        let mut unreported = RBTree::new();
        for request in events
            .values()
            .filter(|event| event.scope == EventScope::ConnectRequest)
        {
            if let Some(entry) = state.remove(request.info.id) {
                unreported.insert(entry);
            }
        }
        Ok(Removed {
            entry: state.remove(number),
            events_reported,
            events,
            unreported,
        })
    }

    /// Takes over all of `removed`. Its events come after those that are here.
    pub(crate) fn adopt(&self, number: u32, removed: &mut Removed) {
        let state = &mut *self.state.lock();
        if let Some(entry) = removed.entry.take() {
            state.insert(number, entry, Worker::enable);
        }
        while let Some(cursor) = removed.unreported.cursor_front_mut() {
            let number = *cursor.current().0;
            state.insert(number, cursor.remove_current().1, Worker::enable);
        }
        while let Some(cursor) = removed.events.cursor_front_mut() {
            let event = *cursor.current().1;
            state.append(cursor.remove_current().1.into_reservation(), event);
        }
        self.changed.notify_all();
    }

    pub(crate) fn close(&self) {
        let state = mem::take(&mut *self.state.lock());
        drop(state);
    }

    pub(crate) fn unread_requests(&self, listener: u32) -> u32 {
        self.state
            .lock()
            .entries
            .get(&listener)
            .map_or(0, |entry| entry.unread_requests)
    }

    /// Queues an event, and adds the ID of a request. That comes back if the event's own has gone.
    pub(crate) fn push(
        &self,
        slot: EventSlot,
        event: QueuedEvent,
        new: Option<EntryNode>,
    ) -> Option<EntryNode> {
        let state = &mut *self.state.lock();
        if state.entries.get(&event.id).is_none() {
            return new;
        }
        if let Some(new) = new {
            state.insert(event.info.id, new, Worker::enable);
        }
        state.append(slot, event);
        self.changed.notify_all();
        None
    }

    pub(crate) fn pop(&self, may_wait: bool) -> Result<EventInfo> {
        let mut state = self.state.lock();
        loop {
            match state.pop() {
                Some(event) => return Ok(event),
                None if !may_wait => return Err(EAGAIN),
                None if self.changed.wait_interruptible(&mut state) => return Err(ERESTARTSYS),
                None => {}
            }
        }
    }

    pub(crate) fn poll(&self, file: &File, table: &PollTable<'_>) -> Readiness {
        table.register_wait(file, &self.changed);
        match self.state.lock().unread {
            0 => Readiness::NONE,
            _ => Readiness::READABLE,
        }
    }

    pub(crate) fn add_group(&self, id: u32, group: u32) -> Result {
        let mut state = self.state.lock();
        Ok(state
            .entries
            .get_mut(&id)
            .ok_or(ENOENT)?
            .groups
            .push((group, 0), GFP_KERNEL)?)
    }

    /// The ID that has `group`.
    pub(crate) fn owner_of(&self, group: u32) -> Result<u32> {
        let state = self.state.lock();
        let has_it = |(_, entry): &(&u32, &Entry)| entry.groups.iter().any(|it| it.0 == group);
        state
            .entries
            .iter()
            .find(has_it)
            .map(|(&id, _)| id)
            .ok_or(ENOENT)
    }

    /// Forgets a group and its unread events. Returns how many have been read.
    pub(crate) fn remove_group(&self, id: u32, group: u32) -> Result<u32> {
        let state = &mut *self.state.lock();
        state.take_events(id, |event| {
            event.scope == EventScope::Multicast && event.info.id == group
        });
        let groups = &mut state.entries.get_mut(&id).ok_or(ENOENT)?.groups;
        let index = groups.iter().position(|it| it.0 == group).ok_or(ENOENT)?;
        Ok(groups.remove(index)?.1)
    }
}
