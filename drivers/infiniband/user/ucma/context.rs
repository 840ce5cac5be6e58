// SPDX-License-Identifier: GPL-2.0

//! An identifier of a program's, and the worker that passes its events on.

use crate::{
    channel::{Channel, Entry, EntryNode, Room, Topic, Unread},
    report,
};
use kernel::{
    alloc::flags::GFP_KERNEL_ACCOUNT,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::Delta,
};
use kernel_ext::{new_worker, workqueue::Trigger};
use rdma_cm::{Arrival, Event, Id};
use rdma_uapi::user_cm::EventInfo;

/// How long after a lack of memory the worker tries again.
const RETRY: Delta = Delta::from_millis(100);

pub(crate) struct State {
    pub(crate) id: KBox<Id>,
    pub(crate) channel: Arc<Channel>,
    /// What the program calls it. While that is 0, as it is until a request is accepted, the
    /// program hears only of requests to it.
    pub(crate) uid: u64,
    /// How many requests to it may be unread.
    pub(crate) backlog: u32,
}

#[pin_data]
pub(crate) struct Context {
    #[pin]
    pub(crate) state: Mutex<State>,
}

impl Context {
    /// Makes an entry of `channel` for the identifier that `make` returns. Also returns its number.
    pub(crate) fn create(
        channel: &Arc<Channel>,
        uid: u64,
        make: impl FnOnce(Trigger) -> Result<KBox<Id>>,
    ) -> Result<(u32, EntryNode)> {
        let mut worker = new_worker!(channel.hub.queue(), "rdma_ucm::events")?;
        let again = worker.trigger().clone();
        let id = make(again.clone())?;
        let (number, state) = (
            id.number(),
            State {
                id,
                channel: channel.clone(),
                uid,
                backlog: 0,
            },
        );
        let this = pin_init!(Self { state <- new_mutex!(state, "rdma_ucm::context") });
        let this = Arc::pin_init(this, GFP_KERNEL_ACCOUNT)?;
        let context = this.clone();
        worker.load(move || {
            if context.state.lock().pass_events_on().is_err() {
                again.schedule_after(RETRY);
            }
        })?;
        Ok((number, Entry::new(number, this, worker)?))
    }

    /// Runs a command. Fails with `ENXIO` once the identifier's device has gone.
    pub(crate) fn with<T>(&self, command: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let state = &mut *self.state.lock();
        if state.id.is_removed() {
            return Err(ENXIO);
        }
        let outcome = command(state);
        state.id.publish();
        outcome
    }
}

impl State {
    pub(crate) fn pass_events_on(&mut self) -> Result {
        loop {
            let room = Room::new(GFP_KERNEL)?;
            let event = self.id.next_event();
            self.id.publish();
            let Some(event) = event else { return Ok(()) };
            let (id, uid, info) = (self.id.number(), self.uid, report::event(&event));
            let (topic, info) = match event {
                Event::Request(arrival) => {
                    self.admit(room, arrival, EventInfo { uid, ..info });
                    continue;
                }
                _ if uid == 0 => continue,
                Event::Group { tag: (id, uid), .. } => {
                    (Topic::Group, EventInfo { id, uid, ..info })
                }
                _ => (Topic::Itself, EventInfo { id, uid, ..info }),
            };
            self.channel.push(room, Unread { id, topic, info }, None);
        }
    }

    /// Gives a request an identifier, if there is room.
    #[inline(never)]
    fn admit(&self, room: Room, arrival: KBox<Arrival>, mut info: EventInfo) {
        let (id, channel) = (self.id.number(), &self.channel);
        if channel.unread_requests(id) >= self.backlog || channel.check_room().is_err() {
            return arrival.postpone();
        }
        if let Ok((new, entry)) =
            Context::create(channel, 0, |notify| self.id.for_request(arrival, notify))
        {
            info.id = new;
            // An entry that comes back has never been enabled, so dropping it waits for nothing.
            channel.push(
                room,
                Unread {
                    id,
                    topic: Topic::Request,
                    info,
                },
                Some(entry),
            );
        }
    }
}
