// SPDX-License-Identifier: GPL-2.0

//! Events of a single CQ, QP or SRQ, on their way from the driver to its owner.

use super::EventSink;
use ib_wire::Qpn;
use kernel::{
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, SpinLockIrq},
};

/// An object, by its driver's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A CQ.
    Cq(u32),
    /// A QP.
    Qp(Qpn),
    /// An SRQ.
    Srq(u32),
}

/// Something that happened to an object, and that no completion tells.
#[doc(alias = "ib_event_type")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectEvent {
    /// The card has given up on the object. For a CQ the usual cause is an overflow.
    Fatal,
    /// A QP has refused a malformed request, and is in the error state.
    InvalidRequest,
    /// A QP has refused an access to memory, and is in the error state.
    AccessViolation,
    /// A QP that is in RTR has heard from its peer.
    CommEstablished,
    /// A QP has finished the sends that it had begun when it was told to drain.
    SqDrained,
    /// A QP in the error state will take no more WQEs from its SRQ.
    LastWqeReached,
    /// A QP has moved to its alternate path.
    PathMigrated,
    /// A QP could not move to its alternate path.
    PathMigrationFailed,
    /// An SRQ has fewer receives than its limit, which is 0 again.
    SrqLimitReached,
}

/// Hears of an object's events.
pub trait ObjectListener: Send + Sync {
    /// Called in hard interrupt context. It must use no verb and take no event, and should only
    /// schedule work.
    fn on_event(&self, event: ObjectEvent);
}

impl ObjectListener for kernel_ext::workqueue::Trigger {
    fn on_event(&self, _event: ObjectEvent) {
        self.schedule();
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    /// A bit for each kind that has come and has not been taken.
    unread: u16,
    /// The same, taken or not.
    seen: u16,
    listener: Option<Arc<dyn ObjectListener>>,
}

/// The inboxes of a device's objects. Their locks nest inside the [`EventSink`]'s.
pub(super) type Inboxes = RBTree<Subject, Arc<SpinLockIrq<Inbox>>>;

impl EventSink {
    /// Reports an event of an object. Any context. One of an object that is gone is ignored.
    pub fn report_object(&self, subject: Subject, event: ObjectEvent) {
        self.with_inboxes(|inboxes| {
            if let Some(inbox) = inboxes.get(&subject) {
                let mut inbox = inbox.lock();
                inbox.unread |= 1 << event as u8;
                inbox.seen |= 1 << event as u8;
                inbox
                    .listener
                    .iter()
                    .for_each(|listener| listener.on_event(event));
            }
        });
    }
}

/// The events of one object. Each kind is kept until it is taken, and repeats are merged.
pub struct ObjectEvents {
    inbox: Arc<SpinLockIrq<Inbox>>,
    subject: Subject,
    sink: EventSink,
}

impl ObjectEvents {
    /// Starts collecting the events of `subject`.
    pub(crate) fn new(sink: &EventSink, subject: Subject) -> Result<Self> {
        let inbox = new_spinlock_irq!(Inbox::default(), "ib_core::inbox");
        let inbox = Arc::pin_init(inbox, GFP_KERNEL)?;
        let node = RBTreeNode::new(subject, inbox.clone(), GFP_KERNEL)?;
        drop(sink.with_inboxes(|inboxes| inboxes.insert(node)));
        Ok(Self {
            inbox,
            subject,
            sink: sink.clone(),
        })
    }

    /// Tells `listener` of each event from now on, in place of an earlier one. Process context.
    pub fn listen(&self, listener: Arc<dyn ObjectListener>) {
        let earlier = self.inbox.lock().listener.replace(listener);
        drop(earlier);
    }

    /// Returns whether `event` has come since it was last taken. Any context but a listener's.
    pub fn take(&self, event: ObjectEvent) -> bool {
        let (unread, bit) = (&mut self.inbox.lock().unread, 1 << event as u8);
        core::mem::replace(unread, *unread & !bit) & bit != 0
    }

    /// Whether `event` has come, even if the object's owner has taken it.
    pub(crate) fn has(&self, event: ObjectEvent) -> bool {
        self.inbox.lock().seen & (1 << event as u8) != 0
    }

    /// Forgets what has come.
    pub(crate) fn clear(&self) {
        let mut inbox = self.inbox.lock();
        (inbox.unread, inbox.seen) = (0, 0);
    }

    /// Ends the events, before the driver can give the object's number to another.
    pub(crate) fn close(&self) {
        self.sink.with_inboxes(|inboxes| {
            let listed = inboxes.get(&self.subject);
            if listed.is_some_and(|listed| Arc::ptr_eq(listed, &self.inbox)) {
                inboxes.remove(&self.subject);
            }
        });
    }
}

impl Drop for ObjectEvents {
    fn drop(&mut self) {
        self.close();
    }
}
