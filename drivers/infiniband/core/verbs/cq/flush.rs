// SPDX-License-Identifier: GPL-2.0

//! The completions that a failed card will never write.

use super::{
    outstanding::Outstanding,
    work_queues::{RecvQueue, SendQueue},
    Collector,
};
use crate::verbs::{Posted, Status, WorkCompletion, WorkQueue};
use ib_wire::Qpn;
use kernel::rbtree::RBTree;

#[cold]
pub(super) fn sends<T: Posted>(
    queues: &mut RBTree<Qpn, SendQueue<T>>,
    batch: &mut impl Collector<T>,
) {
    for (&qpn, queue) in queues.iter_mut().filter(|(_, queue)| queue.is_abandoned) {
        let kind = |number: u32| WorkQueue::Send {
            slot: number as u16,
        };
        flush(qpn, &mut queue.requests, kind, batch);
        queue.addresses.release(&queue.requests);
    }
}

#[cold]
pub(super) fn recvs<T: Posted>(
    queues: &mut RBTree<Qpn, RecvQueue<T>>,
    batch: &mut impl Collector<T>,
) {
    for (&qpn, queue) in queues.iter_mut().filter(|(_, queue)| queue.is_abandoned) {
        flush(qpn, &mut queue.requests, |_| WorkQueue::Recv, batch);
    }
}

fn flush<T: Posted>(
    qpn: Qpn,
    requests: &mut Outstanding<T>,
    kind: impl Fn(u32) -> WorkQueue,
    batch: &mut impl Collector<T>,
) {
    while batch.room() > 0 {
        let queue = kind(requests.oldest());
        let Some(payload) = requests.pop() else {
            return;
        };
        let work = WorkCompletion {
            qpn,
            queue,
            status: Status::Flushed,
            ..WorkCompletion::default()
        };
        batch.take(payload, &work);
    }
}
