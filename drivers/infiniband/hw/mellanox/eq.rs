// SPDX-License-Identifier: GPL-2.0

//! Event queues, through which a card says why it interrupts.
//!
//! An EQ's lock is held while its events are handled, so that a CQ that has left it hears no more.
//! It comes before every lock that a completion handler takes.
//!
//! In a burst, the events of programs' CQs are left to a worker, so that programs cannot keep a CPU
//! in the interrupt, or the kernel's own CQs waiting.

use crate::{cq::CqEvents, layout::Encode, objects::LiveEq};
use kernel::{
    prelude::*,
    rbtree::RBTreeNode,
    sync::{Arc, SpinLockIrq},
};
use kernel_ext::{
    new_generic_lock, new_worker,
    workqueue::{OrderedQueue, Trigger, Worker},
};

mod dispatch;
mod entry;
mod listeners;

pub use dispatch::{Dispatcher, FamilyEvents, ASYNC_EVENTS, COMMAND_EVENTS, SRQ_EVENTS};
pub use entry::Eqe;
use listeners::Listeners;

/// How many entries may have been consumed without the card being told.
pub const SPARE_ENTRIES: u32 = 128;

/// The size of an EQ that takes `cqs` CQs.
pub fn entries_for(cqs: u32) -> u32 {
    (cqs + SPARE_ENTRIES).next_power_of_two()
}

/// The entries of an EQ, as one family hands them back and forth.
pub trait EventRing: Send + 'static {
    /// What lets the card reach them.
    type Mapping: Send + Sync;

    /// How many there are; more than [`SPARE_ENTRIES`].
    fn entries(&self) -> u32;

    /// Consumes every entry, asks for an interrupt at the next, and says if there were any.
    fn drain(&mut self, handle: impl FnMut(&Eqe)) -> bool;
}

struct Consumer<R> {
    ring: R,
    cqs: Listeners,
}

impl<R> Unpin for Consumer<R> {}

/// The side of an EQ that its interrupt handler holds.
#[pin_data]
pub(crate) struct Handler<R> {
    #[pin]
    consumer: SpinLockIrq<Consumer<R>>,
    dispatcher: Dispatcher,
    deferrer: Trigger,
    pub(crate) number: u32,
}

impl<R: EventRing> Handler<R> {
    /// Handles the events that have come, asks for the next interrupt, and says if there were any.
    #[inline]
    pub(crate) fn run(&self) -> bool {
        let Consumer { ring, cqs } = &mut *self.consumer.lock();
        let mut completions = 0;
        let had_work = ring.drain(|eqe: &Eqe| {
            if !eqe.is_completion() {
                return self.dispatcher.dispatch(eqe);
            }
            completions += 1;
            cqs.on_event(eqe.object(), completions);
        });
        if cqs.are_behind() {
            self.deferrer.schedule();
        }
        had_work
    }

    fn catch_up(&self) {
        let cqs = &mut self.consumer.lock().cqs;
        cqs.catch_up();
        if cqs.are_behind() {
            self.deferrer.schedule();
        }
    }
}

/// Not being generic, this keeps the worker's lock class in one module.
#[inline(never)]
fn new_deferrer() -> Result<Worker> {
    new_worker!(
        &OrderedQueue::new(c"ib_cq_events")?,
        "ib_mellanox::deferrer"
    )
}

/// An EQ.
#[doc(alias("mlx4_eq", "mthca_eq"))]
pub struct Eq<R: EventRing> {
    _deferrer: Worker,
    _live: LiveEq,
    _mapping: R::Mapping,
    pub(crate) handler: Arc<Handler<R>>,
}

impl<R: EventRing> Eq<R> {
    /// Gives the card EQ `number`, with a `context` that names `mapping`.
    pub fn new(
        dispatcher: &Dispatcher,
        number: u32,
        ring: R,
        mapping: R::Mapping,
        context: &dyn Encode,
    ) -> Result<Self> {
        let consumer = Consumer {
            cqs: Listeners::new(ring.entries() - SPARE_ENTRIES),
            ring,
        };
        let mut deferrer = new_deferrer()?;
        let trigger = deferrer.trigger().clone();
        let handler = pin_init!(Handler {
            consumer <- new_generic_lock!(SpinLockIrq, consumer, c"ib_mellanox::eq"),
            dispatcher: dispatcher.clone(),
            deferrer: trigger,
            number,
        });
        let handler = Arc::pin_init(handler, GFP_KERNEL)?;
        let late = handler.clone();
        deferrer.start(move || late.catch_up())?;
        Ok(Self {
            _deferrer: deferrer,
            handler,
            _live: LiveEq::new(&dispatcher.commands, number, context)?,
            _mapping: mapping,
        })
    }

    /// The number by which a CQ names it.
    pub fn number(&self) -> u32 {
        self.handler.number
    }

    /// Passes on the events of a CQ, or fails with `ENOMEM` if the EQ has all that it can take.
    pub fn listen(&self, cq: u32, events: Arc<CqEvents>) -> Result<Listening<R>> {
        let node = RBTreeNode::new(cq, events, GFP_KERNEL)?;
        let added = self.handler.consumer.lock().cqs.add(node);
        added.map_err(|_| ENOMEM)?;
        let handler = self.handler.clone();
        Ok(Listening { handler, cq })
    }
}

/// Once this has been dropped, the CQ's handler is not running and is not called again.
pub struct Listening<R> {
    handler: Arc<Handler<R>>,
    cq: u32,
}

impl<R> Drop for Listening<R> {
    fn drop(&mut self) {
        // The completion handler's own drop may sleep, so the lock goes first.
        let events = self.handler.consumer.lock().cqs.remove(self.cq);
        drop(events);
    }
}
