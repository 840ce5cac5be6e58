// SPDX-License-Identifier: GPL-2.0

//! Event queues, through which a card says why it interrupts.
//!
//! An EQ's lock is held while its events are handled, so that a CQ that has left it hears no more.
//! It comes before every lock that a completion handler takes.

use crate::{cq::CqEvents, layout::Encode, objects::LiveEq};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, SpinLockIrq},
};
use kernel_ext::new_generic_lock;

mod dispatch;
mod entry;

pub use dispatch::{Dispatcher, OwnEvents, COMMAND_EVENTS, FAULT_AND_PORT_EVENTS, SRQ_EVENTS};
pub use entry::Eqe;

/// How many entries may have been consumed without the card being told.
pub const SPARE_ENTRIES: u32 = 128;

/// The size of an EQ for completions. Less the spare entries, this is how many CQs it takes.
pub const COMPLETION_ENTRIES: u32 = 8192;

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
    cqs: RBTree<u32, Arc<CqEvents>>,
    /// One of `cqs`: that of the last event, which is likely to have the next too.
    recent: Option<(u32, Arc<CqEvents>)>,
    /// How many more CQs it can take without overflowing. Each has one event under way at most.
    room: u32,
}

impl<R> Unpin for Consumer<R> {}

/// The side of an EQ that its interrupt handler holds.
#[pin_data]
pub(crate) struct Handler<R> {
    #[pin]
    consumer: SpinLockIrq<Consumer<R>>,
    dispatcher: Dispatcher,
    pub(crate) number: u32,
}

impl<R: EventRing> Handler<R> {
    /// Handles the events that have come, asks for the next interrupt, and says if there were any.
    #[inline]
    pub(crate) fn run(&self) -> bool {
        let Consumer {
            ring, cqs, recent, ..
        } = &mut *self.consumer.lock();
        ring.drain(|eqe: &Eqe| {
            if !eqe.is_completion() {
                return self.dispatcher.dispatch(eqe);
            }
            let number = eqe.object();
            if !matches!(recent, Some((last, _)) if *last == number) {
                *recent = cqs.get(&number).map(|cq| (number, cq.clone()));
            }
            if let Some((_, cq)) = recent {
                cq.raise();
            }
        })
    }
}

/// An EQ.
pub struct Eq<R: EventRing> {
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
            room: ring.entries() - SPARE_ENTRIES,
            ring,
            cqs: RBTree::new(),
            recent: None,
        };
        let handler = pin_init!(Handler {
            consumer <- new_generic_lock!(SpinLockIrq, consumer, c"ib_mellanox::eq"),
            dispatcher: dispatcher.clone(),
            number,
        });
        Ok(Self {
            handler: Arc::pin_init(handler, GFP_KERNEL)?,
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
        let mut consumer = self.handler.consumer.lock();
        consumer.room = consumer.room.checked_sub(1).ok_or(ENOMEM)?;
        consumer.cqs.insert(node);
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
        let mut consumer = self.handler.consumer.lock();
        consumer.room += 1;
        consumer.recent = None;
        let events = consumer.cqs.remove_node(&self.cq);
        // The completion handler's own drop may sleep.
        drop(consumer);
        drop(events);
    }
}
