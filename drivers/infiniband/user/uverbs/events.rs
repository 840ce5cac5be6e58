// SPDX-License-Identifier: GPL-2.0

//! Events that wait to be read.
//!
//! They come in hard interrupt context, and a program need never read them. So each source has its
//! room from the start, in which it counts its events by kind: none is lost, and none allocates.

use core::mem;
use ib_core::{
    device::{ObjectEvent, ObjectListener},
    verbs::CompletionHandler,
};
use kernel::{
    fs::File,
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    static_lock_class,
    sync::{
        poll::{PollCondVarBox, PollTable},
        Arc, LockedBy, SpinLockIrq,
    },
};
use kernel_ext::chrdev::{Readiness, Signals};
use rdma_uapi::user_verbs::{event, AsyncEvent};

pub(crate) mod file;

/// The most kinds of event that one source has, which are those of an [`ObjectEvent`].
const KINDS: usize = 9;

/// What a source has had.
#[derive(Default)]
struct Counts {
    /// The kinds that are unread, then zeros. The one that came last is last, so that the last one
    /// read tells how things stand.
    kinds: [u8; KINDS],
    unread: [u32; KINDS],
    read: u32,
}

impl Counts {
    fn len(&self) -> usize {
        self.unread.iter().take_while(|&&count| count > 0).count()
    }

    /// Moves the entry at `index` to the end of the first `len`.
    fn move_back(&mut self, index: usize, len: usize) {
        self.kinds[index..len].rotate_left(1);
        self.unread[index..len].rotate_left(1);
    }

    fn add(&mut self, kind: u8) {
        let len = self.len();
        let known = self.kinds[..len].iter().position(|&it| it == kind);
        let index = known.unwrap_or(len).min(KINDS - 1);
        self.kinds[index] = kind;
        self.unread[index] = self.unread[index].saturating_add(1);
        self.move_back(index, len.max(index + 1));
    }

    fn take(&mut self) -> Option<u8> {
        let kind = self.kinds[0];
        self.unread[0] = self.unread[0].checked_sub(1)?;
        self.read = self.read.wrapping_add(1);
        if self.unread[0] == 0 {
            self.move_back(0, KINDS);
        }
        Some(kind)
    }
}

/// Where a source stands in its queue.
enum Place {
    /// It has nothing to read, and keeps what the queue needs for its turn. That is a cycle, which
    /// ends with its [`Source`].
    Idle(RBTreeNodeReservation<u64, Arc<Origin>>, Arc<Origin>),
    Ready {
        turn: u64,
    },
    Closed,
}

struct Status {
    counts: Counts,
    place: Place,
}

#[derive(Default)]
struct State {
    /// The sources that have something to read, by their turns.
    ready: RBTree<u64, Arc<Origin>>,
    last_turn: u64,
    is_closed: bool,
}

impl Unpin for State {}

impl State {
    /// Puts a source that is idle behind all that are ready.
    fn enqueue(&mut self, origin: &Origin) {
        self.last_turn += 1;
        let turn = self.last_turn;
        let place = &mut origin.status.access_mut(self).place;
        match mem::replace(place, Place::Ready { turn }) {
            Place::Idle(room, this) => drop(self.ready.insert(room.into_node(turn, this))),
            other => *place = other,
        }
    }

    fn pop(&mut self) -> Option<AsyncEvent> {
        let first = self.ready.cursor_front_mut()?;
        let origin = first.current().1.clone();
        let room = first.remove_current().1.into_reservation();
        let Status { counts, place } = origin.status.access_mut(self);
        *place = Place::Idle(room, origin.clone());
        let event = AsyncEvent {
            element: origin.element,
            event_type: counts.take()?.into(),
            reserved: 0,
        };
        if counts.len() > 0 {
            self.enqueue(&origin);
        }
        Some(event)
    }
}

/// The events of some sources, which take turns. Its lock is a leaf.
#[pin_data]
pub(crate) struct Queue {
    #[pin]
    state: SpinLockIrq<State>,
    changed: PollCondVarBox,
    signals: Arc<Signals>,
}

impl Queue {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let queue = try_pin_init!(Self {
            state <- new_spinlock_irq!(State::default(), "ib_uverbs::events"),
            changed: PollCondVarBox::new(c"ib_uverbs::changed", static_lock_class!())?,
            signals: Signals::new()?,
        });
        Arc::pin_init(queue, GFP_KERNEL)
    }

    /// Adds a source, which the program knows as `element`.
    pub(crate) fn source(self: &Arc<Self>, element: u64) -> Result<Source> {
        self.object(element, event::DEVICE_FATAL)
    }

    /// Adds the source of an object whose failure is an event of kind `failure`.
    pub(crate) fn object(self: &Arc<Self>, element: u64, failure: u8) -> Result<Source> {
        let room = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let status = Status {
            counts: Counts::default(),
            place: Place::Closed,
        };
        let origin = Origin {
            queue: self.clone(),
            element,
            failure,
            status: LockedBy::new(&self.state, status),
        };
        let origin = Arc::new(origin, GFP_KERNEL)?;
        origin.status.access_mut(&mut self.state.lock()).place = Place::Idle(room, origin.clone());
        Ok(Source(origin))
    }

    /// Takes the next event. Fails with `EIO` if there is none and the queue has been closed.
    pub(crate) fn pop(&self, may_wait: bool) -> Result<AsyncEvent> {
        let mut state = self.state.lock();
        loop {
            match state.pop() {
                Some(event) => return Ok(event),
                None if state.is_closed => return Err(EIO),
                None if !may_wait => return Err(EAGAIN),
                None if self.changed.wait_interruptible(&mut state) => return Err(ERESTARTSYS),
                None => {}
            }
        }
    }

    fn poll(&self, file: &File, table: &PollTable<'_>) -> Readiness {
        table.register_wait(file, &self.changed);
        match &*self.state.lock() {
            state if !state.ready.is_empty() => Readiness::READABLE,
            state if state.is_closed => Readiness::ERROR,
            _ => Readiness::NONE,
        }
    }

    /// Ends every wait, present or future.
    pub(crate) fn close(&self) {
        self.state.lock().is_closed = true;
        self.announce();
    }

    fn announce(&self) {
        self.changed.notify_all();
        self.signals.raise();
    }
}

/// The part of a [`Source`] that its queue and its object's listener share.
pub(crate) struct Origin {
    queue: Arc<Queue>,
    element: u64,
    failure: u8,
    status: LockedBy<Status, State>,
}

impl Origin {
    fn raise(&self, kind: u8) {
        let mut state = self.queue.state.lock();
        match self.status.access_mut(&mut state) {
            Status {
                place: Place::Closed,
                ..
            } => return,
            Status { counts, .. } => counts.add(kind),
        }
        state.enqueue(self);
        drop(state);
        self.queue.announce();
    }
}

/// Something that has events.
pub(crate) struct Source(Arc<Origin>);

impl Source {
    /// Any context.
    pub(crate) fn raise(&self, kind: u8) {
        self.0.raise(kind);
    }

    /// What raises the events of a CQ, a QP or an SRQ here.
    pub(crate) fn listener(&self) -> Arc<Origin> {
        self.0.clone()
    }

    /// Withdraws the unread events and ignores later ones. Returns how many have been read, which
    /// is how many the program must wait to see acknowledged.
    pub(crate) fn close(&self) -> u32 {
        let state = &mut *self.0.queue.state.lock();
        let Status { counts, place } = self.0.status.access_mut(state);
        let read = counts.read;
        if let Place::Ready { turn } = mem::replace(place, Place::Closed) {
            state.ready.remove(&turn);
        }
        read
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.close();
    }
}

/// A CQ's place in its completion channel, if it has one.
pub(crate) struct Completions(pub(crate) Option<Source>);

impl CompletionHandler for Completions {
    fn on_completion(&self) {
        self.0.iter().for_each(|source| source.raise(0));
    }
}

impl ObjectListener for Origin {
    fn on_event(&self, event: ObjectEvent) {
        self.raise(match event {
            ObjectEvent::Fatal => self.failure,
            ObjectEvent::InvalidRequest => event::QP_REQUEST_ERROR,
            ObjectEvent::AccessViolation => event::QP_ACCESS_ERROR,
            ObjectEvent::CommEstablished => event::ESTABLISHED,
            ObjectEvent::SqDrained => event::SQ_DRAINED,
            ObjectEvent::LastWqeReached => event::LAST_WQE_REACHED,
            ObjectEvent::PathMigrated => event::PATH_MIGRATED,
            ObjectEvent::PathMigrationFailed => event::PATH_MIGRATION_ERROR,
            ObjectEvent::SrqLimitReached => event::SRQ_LIMIT_REACHED,
        });
    }
}
