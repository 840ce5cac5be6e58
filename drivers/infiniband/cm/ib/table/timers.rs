// SPDX-License-Identifier: GPL-2.0

//! The retry and timewait timers of a device's CM IDs, in the order in which they run out.

use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    time::{Delta, Instant, Monotonic},
};
use kernel_ext::workqueue::Trigger;

/// The least time between two runs of the worker, so that one serves many timers.
const TICK: Delta = Delta::from_millis(50);

/// A time since the queue was made, and a local communication ID.
type Key = (Delta, u32);

/// One CM ID's timer. It has its memory from the start, so that starting it cannot fail.
pub(super) struct IdTimer {
    id: u32,
    deadline: Option<Delta>,
    /// The queue has the node while there is a deadline.
    node: Option<RBTreeNodeReservation<Key, ()>>,
}

impl IdTimer {
    pub(super) fn new(id: u32) -> Result<Self> {
        Ok(Self {
            id,
            deadline: None,
            node: Some(RBTreeNodeReservation::new(GFP_KERNEL)?),
        })
    }
}

pub(super) struct TimerQueue {
    running: RBTree<Key, ()>,
    epoch: Instant<Monotonic>,
    worker: Trigger,
}

impl TimerQueue {
    /// `worker` must call [`Self::first_due`] until there is none.
    pub(super) fn new(worker: Trigger) -> Self {
        Self {
            running: RBTree::new(),
            epoch: Instant::now(),
            worker,
        }
    }

    pub(super) fn stop(&mut self, timer: &mut IdTimer) {
        if let Some(deadline) = timer.deadline.take() {
            let node = self.running.remove_node(&(deadline, timer.id));
            timer.node = node.map(|node| node.into_reservation());
        }
    }

    pub(super) fn start(&mut self, timer: &mut IdTimer, millis: u32) {
        self.stop(timer);
        if let Some(node) = timer.node.take() {
            let delay = Delta::from_millis(millis.into());
            let deadline = *timer.deadline.insert(self.epoch.elapsed() + delay);
            self.running
                .insert(node.into_node((deadline, timer.id), ()));
            self.worker.schedule_after(delay.max(TICK));
        }
    }

    /// An ID whose timer has run out, and must be stopped. If there is none, the worker is
    /// scheduled for the next.
    pub(super) fn first_due(&self) -> Option<u32> {
        let &(deadline, id) = self.running.keys().next()?;
        let now = self.epoch.elapsed();
        if deadline > now {
            self.worker.schedule_after((deadline - now).max(TICK));
        }
        (deadline <= now).then_some(id)
    }
}
