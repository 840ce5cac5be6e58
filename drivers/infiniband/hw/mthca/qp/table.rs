// SPDX-License-Identifier: GPL-2.0

//! Where each QP's queues lie. A CQE names its WQE by its address, so a CQ must know.

use super::{
    wqe::{Next, NextSeg},
    QpParts,
};
use ib_mellanox::ring::{QueueMemory, Record, Shape};
use ib_wire::Qpn;
use kernel::{
    new_spinlock_irq,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, SpinLockIrq},
};

#[derive(Clone, Copy)]
pub(crate) enum Queue {
    Recv,
    Send,
}

struct Queues {
    memory: Arc<QueueMemory>,
    recv: Shape,
    send: Shape,
}

struct Tree(RBTree<Qpn, Queues>);

impl Unpin for Tree {}

/// A card's QPs. Clones name the same ones. Its lock comes after a CQ's.
#[derive(Clone)]
pub(crate) struct QpTable(Arc<SpinLockIrq<Tree>>);

impl QpTable {
    pub(crate) fn new() -> Result<Self> {
        let tree = new_spinlock_irq!(Tree(RBTree::new()), "ib_mthca::qp_table");
        Arc::pin_init(tree, GFP_KERNEL).map(Self)
    }

    /// Adds a QP until the result is dropped. Both sleep.
    pub(crate) fn list(&self, parts: &QpParts) -> Result<Listing> {
        let queues = Queues {
            memory: parts.memory.clone(),
            recv: parts.layout.recv,
            send: parts.layout.send,
        };
        let node = RBTreeNode::new(parts.number, queues, GFP_KERNEL)?;
        self.0.lock().0.insert(node);
        Ok(Listing {
            qp_table: self.clone(),
            qpn: parts.number,
        })
    }

    /// The WQE behind the one at `address`, unless that is an SRQ's. A post may be linking one in
    /// meanwhile, but a link's size is written last, and its doorbell is then owed a CQE of its
    /// own.
    pub(crate) fn follow(&self, qpn: Qpn, queue: Queue, address: u32) -> Option<Next> {
        let tree = self.0.lock();
        let queues = tree.0.get(&qpn)?;
        let shape = match queue {
            Queue::Recv => queues.recv,
            Queue::Send => queues.send,
        };
        let index = (address as usize).wrapping_sub(shape.start) >> shape.stride.trailing_zeros();
        let offset =
            shape.start + (index & (shape.entries as usize).checked_sub(1)?) * shape.stride;
        Record::<NextSeg>::new(&queues.memory, offset)
            .ok()?
            .follow()
    }
}

pub(crate) struct Listing {
    qp_table: QpTable,
    qpn: Qpn,
}

impl Drop for Listing {
    fn drop(&mut self) {
        // Freeing the memory may sleep, so the lock goes first.
        let node = self.qp_table.0.lock().0.remove_node(&self.qpn);
        drop(node);
    }
}

/// Turns the addresses of send WQEs into their indices. A run of one QP's sends takes no lock.
pub(crate) struct SendIndices {
    qp_table: QpTable,
    qpn: Option<Qpn>,
    start: u32,
    log_stride: u32,
}

impl SendIndices {
    pub(crate) fn new(qp_table: &QpTable) -> Self {
        Self {
            qp_table: qp_table.clone(),
            qpn: None,
            start: 0,
            log_stride: 0,
        }
    }

    /// For an unknown QP this means nothing, and the core discards the CQE.
    #[inline]
    pub(crate) fn index(&mut self, qpn: Qpn, address: u32) -> u16 {
        if self.qpn != Some(qpn) {
            self.look_up(qpn);
        }
        (address.wrapping_sub(self.start) >> self.log_stride) as u16
    }

    #[cold]
    fn look_up(&mut self, qpn: Qpn) {
        if let Some(Queues { send, .. }) = self.qp_table.0.lock().0.get(&qpn) {
            self.qpn = Some(qpn);
            self.start = send.start as u32;
            self.log_stride = send.stride.trailing_zeros();
        }
    }

    /// Must be called before a QP's number is used again.
    pub(crate) fn forget(&mut self) {
        self.qpn = None;
    }
}
