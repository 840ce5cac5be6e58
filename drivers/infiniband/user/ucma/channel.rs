// SPDX-License-Identifier: GPL-2.0

//! A file's identifiers, and their events that wait to be read.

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
use rdma_cm::Hub;
use rdma_uapi::user_cm::EventInfo;

/// With so many unread events, and more for each of its identifiers, a file takes no command that
/// would lead to another. Workers make them, so they are not charged to the program.
const MAX_UNREAD: usize = 131_072;
const MAX_UNREAD_PER_ID: usize = 8;

/// What an event is about, beside its identifier.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Topic {
    Itself,
    /// One of its groups, which the event names.
    Group,
    /// A request to it. The event names the new identifier.
    Request,
}

#[derive(Clone, Copy)]
pub(crate) struct Unread {
    pub(crate) id: u32,
    pub(crate) topic: Topic,
    pub(crate) info: EventInfo,
}

/// The room for an event, which is taken before the event is, so that none is lost.
pub(crate) type Room = RBTreeNodeReservation<u64, Unread>;

/// An identifier in its file. Dropping it waits for its worker, and so must be done under no lock.
pub(crate) struct Entry {
    worker: Worker,
    context: Arc<Context>,
    /// How many of its events have been read, which the program must see acknowledged.
    reported: u32,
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
            reported: 0,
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
    pub(crate) reported: u32,
    events: RBTree<u64, Unread>,
    /// The identifiers of requests that the program has not heard of.
    unheard: RBTree<u32, Entry>,
}

#[derive(Default)]
struct State {
    entries: RBTree<u32, Entry>,
    len: usize,
    events: RBTree<u64, Unread>,
    unread: usize,
    /// The key of the latest event.
    clock: u64,
}

impl Unpin for State {}

impl State {
    fn insert(&mut self, number: u32, node: EntryNode) {
        self.entries.insert(node);
        self.len += 1;
        if let Some(entry) = self.entries.get_mut(&number) {
            entry.worker.enable();
        }
    }

    fn remove(&mut self, number: u32) -> Option<EntryNode> {
        self.entries.remove_node(&number).inspect(|_| self.len -= 1)
    }

    /// Queues an event behind all others, unless its identifier has gone.
    fn append(&mut self, room: Room, event: Unread) {
        if let Some(entry) = self.entries.get_mut(&event.id) {
            entry.unread += 1;
            entry.unread_requests += u32::from(event.topic == Topic::Request);
            (self.unread, self.clock) = (self.unread + 1, self.clock + 1);
            self.events.insert(room.into_node(self.clock, event));
        }
    }

    /// Takes out those events of identifier `id` that are wanted.
    fn take_events(&mut self, id: u32, is_wanted: impl Fn(&Unread) -> bool) -> RBTree<u64, Unread> {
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
            entry.unread_requests -= u32::from(event.topic == Topic::Request);
            (entry.unread, self.unread) = (entry.unread - 1, self.unread - 1);
            let node;
            (next, node) = cursor.remove_current();
            taken.insert(node);
        }
        taken
    }

    fn pop(&mut self) -> Option<EventInfo> {
        let (_, Unread { id, topic, info }) = self
            .events
            .cursor_front_mut()?
            .remove_current()
            .1
            .to_key_value();
        self.unread -= 1;
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.reported = entry.reported.wrapping_add(1);
            entry.unread -= 1;
            entry.unread_requests -= u32::from(topic == Topic::Request);
            for (_, reported) in entry
                .groups
                .iter_mut()
                .filter(|it| topic == Topic::Group && it.0 == info.id)
            {
                *reported = reported.wrapping_add(1);
            }
        }
        Some(info)
    }
}

/// Its identifiers hold it, until it is closed.
#[pin_data]
pub(crate) struct Channel {
    pub(crate) hub: Arc<Hub>,
    #[pin]
    state: Mutex<State>,
    changed: PollCondVarBox,
}

impl Channel {
    pub(crate) fn new(hub: Arc<Hub>) -> Result<Arc<Self>> {
        let channel = try_pin_init!(Self {
            hub,
            state <- new_mutex!(State::default(), "rdma_ucm::channel"),
            changed: PollCondVarBox::new(c"rdma_ucm::changed", static_lock_class!())?,
        });
        Arc::pin_init(channel, GFP_KERNEL)
    }

    /// Fails with `ENOMEM` if it is at its limit of unread events.
    pub(crate) fn check_room(&self) -> Result {
        let state = self.state.lock();
        let has_room = state.unread < MAX_UNREAD + MAX_UNREAD_PER_ID * state.len;
        has_room.then_some(()).ok_or(ENOMEM)
    }

    pub(crate) fn add(&self, number: u32, entry: EntryNode) {
        self.state.lock().insert(number, entry);
    }

    /// Fails with `ENOENT` unless it has the identifier.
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

    /// Takes an identifier out, with its unread events and the requests that those tell of.
    pub(crate) fn remove(&self, number: u32) -> Result<Removed> {
        let state = &mut *self.state.lock();
        let reported = state.entries.get(&number).ok_or(ENOENT)?.reported;
        let (events, mut unheard) = (state.take_events(number, |_| true), RBTree::new());
        for request in events
            .values()
            .filter(|event| event.topic == Topic::Request)
        {
            state
                .remove(request.info.id)
                .map(|entry| unheard.insert(entry));
        }
        Ok(Removed {
            entry: state.remove(number),
            reported,
            events,
            unheard,
        })
    }

    /// Takes over all of `removed`. Its events come after those that are here.
    pub(crate) fn adopt(&self, number: u32, removed: &mut Removed) {
        let state = &mut *self.state.lock();
        if let Some(entry) = removed.entry.take() {
            state.insert(number, entry);
        }
        while let Some(cursor) = removed.unheard.cursor_front_mut() {
            let number = *cursor.current().0;
            state.insert(number, cursor.remove_current().1);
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

    /// Queues an event, and adds the identifier of a request. That comes back if the event's own
    /// has gone.
    pub(crate) fn push(
        &self,
        room: Room,
        event: Unread,
        new: Option<EntryNode>,
    ) -> Option<EntryNode> {
        let state = &mut *self.state.lock();
        if state.entries.get(&event.id).is_none() {
            return new;
        }
        if let Some(new) = new {
            state.insert(event.info.id, new);
        }
        state.append(room, event);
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

    /// The identifier that has `group`.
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
            event.topic == Topic::Group && event.info.id == group
        });
        let groups = &mut state.entries.get_mut(&id).ok_or(ENOENT)?.groups;
        let index = groups.iter().position(|it| it.0 == group).ok_or(ENOENT)?;
        Ok(groups.remove(index)?.1)
    }
}
