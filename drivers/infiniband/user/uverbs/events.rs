// SPDX-License-Identifier: GPL-2.0

//! Events that wait to be read.
//!
//! They come in hard interrupt context, and a program need never read them. So each source has its
//! room from the start, in which it counts its events by kind: none is lost, and none allocates.

use ib_core::{
    device::{ObjectEvent, ObjectListener},
    verbs::CompletionHandler,
};
use kernel::{
    fs::File,
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    static_lock_class,
    sync::{
        atomic::{Atomic, Relaxed},
        poll::{PollCondVarBox, PollTable},
        Arc, SpinLockIrq,
    },
};
use kernel_ext::chrdev::{Readiness, Signals};
use rdma_uapi::user_verbs::{event, AsyncEvent};

pub(crate) mod file;

const KINDS: usize = event::GID_CHANGE as usize + 1;

/// A bit of a key: the source has nothing to read, and so sorts behind those that have.
const IDLE: u64 = 1 << 63;

/// What a source has had.
#[derive(Clone, Copy, Default)]
struct EventCounts {
    element: u64,
    unread: [u32; KINDS],
    /// When the last of each kind came, so that the last one read tells how things stand.
    times: [u64; KINDS],
    read: u32,
}

struct Entry {
    counts: EventCounts,
    /// Where its [`Source`] finds it. Written under the queue's lock.
    key: Arc<Atomic<u64>>,
}

#[derive(Default)]
struct State {
    sources: RBTree<u64, Entry>,
    clock: u64,
    is_closed: bool,
}

impl Unpin for State {}

impl State {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    /// Moves a source behind all others that have something to read, or behind all that have not.
    fn requeue(&mut self, old: u64, idle: u64) {
        let new = self.tick() | idle;
        let Some(entry) = self.sources.get(&old) else {
            return;
        };
        entry.key.store(new, Relaxed);
        let moved = Entry {
            counts: entry.counts,
            key: entry.key.clone(),
        };
        if let Some(node) = self.sources.remove_node(&old) {
            self.sources
                .insert(node.into_reservation().into_node(new, moved));
        }
    }

    fn has_unread(&self) -> bool {
        self.sources
            .keys()
            .next()
            .is_some_and(|key| key & IDLE == 0)
    }

    fn pop(&mut self) -> Option<AsyncEvent> {
        let (&key, Entry { counts, .. }) = self.sources.iter_mut().next()?;
        let waiting = (0..KINDS).filter(|&kind| counts.unread[kind] > 0);
        let kind = waiting.min_by_key(|&kind| counts.times[kind])?;
        counts.unread[kind] -= 1;
        counts.read = counts.read.wrapping_add(1);
        let (element, idle) = (
            counts.element,
            if counts.unread == [0; KINDS] { IDLE } else { 0 },
        );
        self.requeue(key, idle);
        Some(AsyncEvent {
            element,
            event_type: kind as u32,
            reserved: 0,
        })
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
        let first = self.state.lock().tick() | IDLE;
        let key = Arc::new(Atomic::new(first), GFP_KERNEL)?;
        let entry = Entry {
            counts: EventCounts {
                element,
                ..EventCounts::default()
            },
            key: key.clone(),
        };
        let node = RBTreeNode::new(first, entry, GFP_KERNEL)?;
        self.state.lock().sources.insert(node);
        Ok(Source {
            queue: self.clone(),
            key,
        })
    }

    /// Adds the source of an object whose failure is an event of kind `failure`.
    pub(crate) fn object(self: &Arc<Self>, element: u64, failure: u8) -> Result<Arc<ObjectSource>> {
        Ok(Arc::new(
            ObjectSource {
                source: self.source(element)?,
                failure,
            },
            GFP_KERNEL,
        )?)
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
            state if state.has_unread() => Readiness::READABLE,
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

/// Something that has events.
pub(crate) struct Source {
    queue: Arc<Queue>,
    key: Arc<Atomic<u64>>,
}

impl Source {
    /// Any context.
    pub(crate) fn raise(&self, kind: u8) {
        let (mut state, kind) = (self.queue.state.lock(), usize::from(kind));
        let (key, now) = (self.key.load(Relaxed), state.tick());
        let Some(Entry { counts, .. }) = state.sources.get_mut(&key) else {
            return;
        };
        (counts.unread[kind], counts.times[kind]) = (counts.unread[kind].saturating_add(1), now);
        if key & IDLE != 0 {
            state.requeue(key, 0);
        }
        drop(state);
        self.queue.announce();
    }

    /// Withdraws the unread events and ignores later ones. Returns how many have been read, which
    /// is how many the program must wait to see acknowledged.
    pub(crate) fn close(&self) -> u32 {
        let mut state = self.queue.state.lock();
        let entry = state.sources.remove(&self.key.load(Relaxed));
        drop(state);
        entry.map_or(0, |entry| entry.counts.read)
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

/// The source of a CQ's, a QP's or an SRQ's other events.
pub(crate) struct ObjectSource {
    pub(crate) source: Source,
    failure: u8,
}

impl ObjectListener for ObjectSource {
    fn on_event(&self, event: ObjectEvent) {
        self.source.raise(match event {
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
