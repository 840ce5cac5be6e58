// SPDX-License-Identifier: GPL-2.0

//! Events of a single CQ, QP or SRQ, on their way from the driver to its owner.

use super::{event::Pending, EventSink};
use ib_wire::Qpn;
use kernel::{
    prelude::*,
    rbtree::{Entry, RBTree, RBTreeNodeReservation},
    sync::{Arc, LockedBy},
};

/// An object, by its driver's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A CQ.
    Cq(u32),
    /// A QP.
    Qp(Qpn),
    /// An SRQ.
    Srq(u32),
}

impl Subject {
    /// One word, which a search compares faster than the variants.
    fn key(self) -> u64 {
        let (kind, number) = match self {
            Self::Cq(number) => (0, number),
            Self::Qp(number) => (1, number.get()),
            Self::Srq(number) => (2, number),
        };
        (kind << u32::BITS) | u64::from(number)
    }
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

/// The inboxes of a device's objects, by [`Subject::key`].
pub(super) type Inboxes = RBTree<u64, Inbox>;

impl EventSink {
    /// Reports an event of an object. Any context. One of an object that is gone is ignored.
    pub fn report_object(&self, subject: Subject, event: ObjectEvent) {
        if let Some(inbox) = self.0.lock().objects.get_mut(&subject.key()) {
            inbox.unread |= 1 << event as u8;
            inbox.seen |= 1 << event as u8;
            if let Some(listener) = &inbox.listener {
                listener.on_event(event);
            }
        }
    }
}

/// The events of one object. Each kind is kept until it is taken, and repeats are merged.
pub struct ObjectEvents {
    key: u64,
    /// The inbox, once it has been taken out of the sink.
    closed: LockedBy<Option<Inbox>, Pending>,
    sink: EventSink,
}

impl ObjectEvents {
    /// Starts collecting the events of `subject`. Fails with `EEXIST` if another object has its
    /// number.
    pub(crate) fn new(sink: &EventSink, subject: Subject) -> Result<Self> {
        let (key, node) = (subject.key(), RBTreeNodeReservation::new(GFP_KERNEL)?);
        match sink.0.lock().objects.entry(key) {
            Entry::Vacant(place) => place.insert(Inbox::default(), node),
            Entry::Occupied(_) => return Err(EEXIST),
        };
        Ok(Self {
            key,
            closed: LockedBy::new(&sink.0, None),
            sink: sink.clone(),
        })
    }

    fn with_inbox<V: Default>(&self, action: impl FnOnce(&mut Inbox) -> V) -> V {
        let pending = &mut *self.sink.0.lock();
        match self.closed.access_mut(pending) {
            Some(inbox) => action(inbox),
            None => pending
                .objects
                .get_mut(&self.key)
                .map(action)
                .unwrap_or_default(),
        }
    }

    /// Tells `listener` of each event from now on, in place of an earlier one. Process context.
    pub fn listen(&self, listener: Arc<dyn ObjectListener>) {
        let _earlier = self.with_inbox(|inbox| inbox.listener.replace(listener));
    }

    /// Returns whether `event` has come since it was last taken. Any context but a listener's.
    pub fn take(&self, event: ObjectEvent) -> bool {
        let bit = 1 << event as u8;
        self.with_inbox(|Inbox { unread, .. }| {
            core::mem::replace(unread, *unread & !bit) & bit != 0
        })
    }

    /// Whether `event` has come, even if the object's owner has taken it.
    pub(crate) fn has(&self, event: ObjectEvent) -> bool {
        self.with_inbox(|inbox| inbox.seen & (1 << event as u8) != 0)
    }

    /// Forgets what has come.
    pub(crate) fn clear(&self) {
        self.with_inbox(|inbox| (inbox.unread, inbox.seen) = (0, 0));
    }

    /// Ends the events, before the driver can give the object's number to another. The listener is
    /// its owner's, and so is not dropped yet.
    pub(crate) fn close(&self) {
        let pending = &mut *self.sink.0.lock();
        if self.closed.access_mut(pending).is_none() {
            let inbox = pending.objects.remove(&self.key);
            *self.closed.access_mut(pending) = inbox;
        }
    }
}

impl Drop for ObjectEvents {
    fn drop(&mut self) {
        self.close();
    }
}
