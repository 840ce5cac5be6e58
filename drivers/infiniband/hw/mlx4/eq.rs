// SPDX-License-Identifier: GPL-2.0

//! Event queues, through which the card says why it interrupts.
//!
//! An EQ's lock is held while its events are handled, so that a CQ that has left it hears no more.
//! It comes before every lock that a completion handler takes.

use crate::{
    caps::{Caps, Feature, EQS_PER_UAR},
    context::{pages_word, Context},
    hca::{UAR_BAR, UAR_PAGE},
};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use ib_core::verbs::CompletionHandler;
use ib_mellanox::{
    command::{Request, Undo},
    commands, layout,
    mtt::Translation,
    ring::QueueMemory,
};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, SpinLockIrq},
};
use kernel_ext::pci::Mmio;

mod dispatch;
pub(crate) mod ring;

pub(crate) use dispatch::Dispatcher;
use ring::{Eqe, EventRing, Width, SPARE_ENTRIES};

const COMPLETION: u8 = 0x00;
const ARMED: u32 = 9 << 8;
const DOORBELLS: u64 = 0x800;

layout! {
    struct EqContext[0x40] {
        0x00 => flags: u32,
        0x0c => log_entries: u8,
        0x17 => vector: u8,
        0x18 => pages: u64,
    }
}

commands! {
    struct Create { number: u32, context: EqContext } = (0x013, "SW2HW_EQ") -> (),
        |this| Request::mailbox(&this.context).on(this.number);
    struct Destroy { number: u32 } = (0x014, "HW2SW_EQ") -> (),
        |this| Request::NONE.on(this.number).variant(1);
}

/// What a CQ shares with its EQ.
pub(crate) struct CqEvents {
    /// How many it has had. The card ignores a request for an event that gives an outdated count.
    pub(crate) count: AtomicU32,
    pub(crate) handler: Arc<dyn CompletionHandler>,
}

struct Consumer {
    ring: EventRing,
    cqs: RBTree<u32, Arc<CqEvents>>,
    /// How many more CQs it can take without overflowing. Each has one event under way at most.
    room: u32,
}

impl Unpin for Consumer {}

/// The side of an EQ that its interrupt handler holds.
#[pin_data]
pub(crate) struct Handler {
    #[pin]
    consumer: SpinLockIrq<Consumer>,
    dispatcher: Dispatcher,
}

impl Handler {
    /// Handles the events that have come, asks for the next interrupt, and says if there were any.
    #[inline]
    pub(crate) fn run(&self) -> bool {
        let Consumer { ring, cqs, .. } = &mut *self.consumer.lock();
        ring.drain(|eqe: &Eqe| {
            if eqe.kind.get() != COMPLETION {
                self.dispatcher.dispatch(eqe);
            } else if let Some(cq) = cqs.get(&eqe.object()) {
                cq.count
                    .store(cq.count.load(Relaxed).wrapping_add(1), Relaxed);
                cq.handler.on_completion();
            }
        })
    }
}

/// An EQ.
pub(crate) struct Eq {
    _destroy: Undo<Destroy>,
    _translation: Translation,
    pub(crate) handler: Arc<Handler>,
    pub(crate) number: u32,
}

/// What an EQ is to be.
pub(crate) struct EqSpec {
    pub(crate) number: u32,
    /// A power of two.
    pub(crate) entries: u32,
    /// The MSI-X vector that it raises, or 0.
    pub(crate) vector: u8,
}

impl Eq {
    /// Creates an EQ that interrupts at its first event.
    pub(crate) fn new(
        dispatcher: &Dispatcher,
        caps: &Caps,
        context: &Context,
        spec: EqSpec,
    ) -> Result<Self> {
        let (commands, number) = (&dispatcher.commands, spec.number);
        let page = u64::from(number / EQS_PER_UAR) * UAR_PAGE as u64;
        let doorbell = page + DOORBELLS + 8 * u64::from(number % EQS_PER_UAR);
        let doorbell = Mmio::map(commands.function(), UAR_BAR, doorbell)?;

        let width = Width::of(caps.has(Feature::WideEqEntries));
        let memory = QueueMemory::new(commands.function(), width.shape(spec.entries).end())?;
        let consumer = Consumer {
            ring: EventRing::new(&memory, spec.entries, width, doorbell)?,
            cqs: RBTree::new(),
            room: spec.entries - SPARE_ENTRIES,
        };
        let handler = pin_init!(Handler {
            consumer <- new_spinlock_irq!(consumer, "mlx4::eq"),
            dispatcher: dispatcher.clone(),
        });
        let handler = Arc::pin_init(handler, GFP_KERNEL)?;
        let translation = context.icm.mtt.translate(&memory)?;

        let context = EqContext {
            flags: ARMED,
            log_entries: spec.entries.trailing_zeros() as u8,
            vector: spec.vector,
            pages: pages_word(&translation),
        };
        Ok(Self {
            _destroy: Undo::after(commands, &Create { number, context }, Destroy { number })?,
            _translation: translation,
            handler,
            number,
        })
    }

    /// Passes on the events of a CQ, or fails with `ENOMEM` if the EQ has all that it can take.
    pub(crate) fn listen(&self, cq: u32, events: Arc<CqEvents>) -> Result<Listening> {
        let node = RBTreeNode::new(cq, events, GFP_KERNEL)?;
        let mut consumer = self.handler.consumer.lock();
        consumer.room = consumer.room.checked_sub(1).ok_or(ENOMEM)?;
        consumer.cqs.insert(node);
        let handler = self.handler.clone();
        Ok(Listening { handler, cq })
    }
}

/// Once this has been dropped, the CQ's handler is not running and is not called again.
pub(crate) struct Listening {
    handler: Arc<Handler>,
    cq: u32,
}

impl Drop for Listening {
    fn drop(&mut self) {
        let mut consumer = self.handler.consumer.lock();
        consumer.room += 1;
        let events = consumer.cqs.remove_node(&self.cq);
        // The completion handler's own drop may sleep.
        drop(consumer);
        drop(events);
    }
}
