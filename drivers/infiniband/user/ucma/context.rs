// SPDX-License-Identifier: GPL-2.0

//! A program's ID, and the worker that queues its events.

use crate::{
    channel::{Channel, Entry, EntryNode, EventScope, EventSlot, QueuedEvent},
    marshal,
};
use kernel::{
    alloc::flags::GFP_KERNEL_ACCOUNT,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::Delta,
};
use kernel_ext::{new_worker, workqueue::Trigger};
use rdma_cm::{ConnectRequest, Event, Id};
use rdma_uapi::user_cm::EventInfo;

/// How long after a lack of memory the worker tries again.
const RETRY: Delta = Delta::from_millis(100);

pub(crate) struct State {
    pub(crate) cm_id: KBox<Id>,
    pub(crate) channel: Arc<Channel>,
    /// What the program calls the ID. While that is 0, as it is until a request is accepted, the
    /// program hears only of requests to it.
    pub(crate) uid: u64,
    /// How many requests to a listener may be unread.
    pub(crate) backlog: u32,
    worker: Trigger,
}

#[doc(alias = "ucma_context")]
#[pin_data]
pub(crate) struct Context {
    #[pin]
    pub(crate) state: Mutex<State>,
}

impl Context {
    /// Makes an entry of `channel` for the ID that `make` returns. Also returns its number.
    pub(crate) fn create(
        channel: &Arc<Channel>,
        uid: u64,
        make: impl FnOnce(Trigger) -> Result<KBox<Id>>,
    ) -> Result<(u32, EntryNode)> {
        let mut worker = new_worker!(channel.cma.queue(), "rdma_ucm::events")?;
        let id = make(worker.trigger().clone())?;
        let number = id.number();
        let state = State {
            cm_id: id,
            channel: channel.clone(),
            uid,
            backlog: 0,
            worker: worker.trigger().clone(),
        };
        let this = pin_init!(Self { state <- new_mutex!(state, "rdma_ucm::context") });
        let this = Arc::pin_init(this, GFP_KERNEL_ACCOUNT)?;
        let context = this.clone();
        worker.load(move || context.state.lock().queue_events())?;
        Ok((number, Entry::new(number, this, worker)?))
    }

    /// Runs a command. Fails with `ENXIO` once the ID's device has gone.
    pub(crate) fn with<T>(&self, command: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let state = &mut *self.state.lock();
        if state.cm_id.is_removed() {
            return Err(ENXIO);
        }
        let outcome = command(state);
        state.cm_id.update_restrack();
        outcome
    }
}

impl State {
    /// Moves the ID's events to its channel.
    #[doc(alias = "ucma_event_handler")]
    pub(crate) fn queue_events(&mut self) {
        loop {
            let Ok(slot) = EventSlot::new(GFP_KERNEL) else {
                return self.worker.schedule_after(RETRY);
            };
            let event = self.cm_id.next_event();
            self.cm_id.update_restrack();
            let Some(event) = event else { return };
            let id = self.cm_id.number();
            let uid = self.uid;
            let info = marshal::event(&event);
            let (scope, info) = match event {
                Event::ConnectRequest(request) => {
                    self.queue_connect_request(slot, request, EventInfo { uid, ..info });
                    continue;
                }
                _ if uid == 0 => continue,
                Event::Multicast { tag: (id, uid), .. } => {
                    (EventScope::Multicast, EventInfo { id, uid, ..info })
                }
                _ => (EventScope::Id, EventInfo { id, uid, ..info }),
            };
            self.channel
                .push(slot, QueuedEvent { id, scope, info }, None);
        }
    }

    /// Gives a request an ID, if there is room.
    #[doc(alias = "ucma_connect_event_handler")]
    #[inline(never)]
    fn queue_connect_request(
        &self,
        slot: EventSlot,
        request: KBox<ConnectRequest>,
        mut info: EventInfo,
    ) {
        let id = self.cm_id.number();
        let channel = &self.channel;
        if channel.unread_requests(id) >= self.backlog || channel.check_room().is_err() {
            return request.postpone();
        }
        if let Ok((new, entry)) =
            Context::create(channel, 0, |notify| self.cm_id.for_request(request, notify))
        {
            info.id = new;
            // An entry that comes back has never been enabled, so dropping it waits for nothing.
            channel.push(
                slot,
                QueuedEvent {
                    id,
                    scope: EventScope::ConnectRequest,
                    info,
                },
                Some(entry),
            );
        }
    }
}
