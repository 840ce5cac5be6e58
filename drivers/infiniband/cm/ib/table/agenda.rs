// SPDX-License-Identifier: GPL-2.0

//! The timers of a device's conversations, in the order in which they run out.

use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    time::{Delta, Instant, Monotonic},
};
use kernel_ext::workqueue::Trigger;

/// The least time between two runs of the worker, so that one serves many timers.
const TICK: Delta = Delta::from_millis(50);

/// A time since the agenda was made, and the number of a conversation.
type Key = (Delta, u32);

/// One conversation's timer. It has its memory from the start, so that starting it cannot fail.
pub(super) struct Alarm {
    id: u32,
    deadline: Option<Delta>,
    /// The agenda has it while there is a deadline.
    node: Option<RBTreeNodeReservation<Key, ()>>,
}

impl Alarm {
    pub(super) fn new(id: u32) -> Result<Self> {
        Ok(Self {
            id,
            deadline: None,
            node: Some(RBTreeNodeReservation::new(GFP_KERNEL)?),
        })
    }
}

pub(super) struct Agenda {
    alarms: RBTree<Key, ()>,
    epoch: Instant<Monotonic>,
    worker: Trigger,
}

impl Agenda {
    /// `worker` must call [`Self::first_due`] until there is none.
    pub(super) fn new(worker: Trigger) -> Self {
        Self {
            alarms: RBTree::new(),
            epoch: Instant::now(),
            worker,
        }
    }

    pub(super) fn stop(&mut self, alarm: &mut Alarm) {
        if let Some(deadline) = alarm.deadline.take() {
            let node = self.alarms.remove_node(&(deadline, alarm.id));
            alarm.node = node.map(|node| node.into_reservation());
        }
    }

    pub(super) fn start(&mut self, alarm: &mut Alarm, millis: u32) {
        self.stop(alarm);
        if let Some(node) = alarm.node.take() {
            let delay = Delta::from_millis(millis.into());
            let deadline = *alarm.deadline.insert(self.epoch.elapsed() + delay);
            self.alarms.insert(node.into_node((deadline, alarm.id), ()));
            self.worker.schedule_after(delay.max(TICK));
        }
    }

    /// A conversation whose timer has run out, and must be stopped. If there is none, the worker
    /// is scheduled for the next.
    pub(super) fn first_due(&self) -> Option<u32> {
        let (&(deadline, id), now) = (self.alarms.keys().next()?, self.epoch.elapsed());
        if deadline > now {
            self.worker.schedule_after((deadline - now).max(TICK));
        }
        (deadline <= now).then_some(id)
    }
}
