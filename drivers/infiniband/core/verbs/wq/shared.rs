// SPDX-License-Identifier: GPL-2.0

//! The queue of a kernel SRQ, whose WQEs complete in any order.

use super::{complete_run, WorkQueues};
use crate::{
    driver::SrqRing,
    verbs::{cq::WcSink, SrqAttr, WorkCompletion},
};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq},
};

#[pin_data]
pub(in crate::verbs) struct SharedQueue {
    #[pin]
    pub(super) wqes: SpinLockIrq<SharedWqes>,
    pub(super) max_sge: u32,
}

pub(super) struct SharedWqes {
    /// There for as long as the card has the SRQ.
    pub(super) ring: Option<KBox<dyn SrqRing>>,
    /// By the index of their WQEs.
    pub(super) wr_ids: KVVec<Option<u64>>,
    /// The requests whose CQEs went with a QP's reset, by the [`WorkQueues::id`] of that QP. It has
    /// the capacity for all.
    orphans: KVVec<(usize, u64)>,
    pub(super) room: u32,
    /// Whether a QP could not be reset, and may still write to what is posted.
    is_condemned: bool,
}

impl SharedWqes {
    /// Frees the WQE that `cqe` names.
    #[inline]
    fn take(&mut self, cqe: &WorkCompletion) -> Option<u64> {
        let ring = self.ring.as_mut()?;
        let index = ring.wqe_index(cqe.wr_id as u32);
        let wr_id = self.wr_ids.get_mut(index as usize)?.take()?;
        ring.free_wqe(index);
        Some(wr_id)
    }
}

impl SharedQueue {
    pub(in crate::verbs) fn new(ring: KBox<dyn SrqRing>, attr: SrqAttr) -> Result<Arc<Self>> {
        let wqes = SharedWqes {
            wr_ids: KVVec::from_elem(None, ring.wqe_cnt() as usize, GFP_KERNEL)?,
            ring: Some(ring),
            orphans: KVVec::with_capacity(attr.max_wr as usize, GFP_KERNEL)?,
            room: attr.max_wr,
            is_condemned: false,
        };
        let this = pin_init!(Self {
            wqes <- new_spinlock_irq!(wqes, "ib_core::srq_wqes"),
            max_sge: attr.max_sge,
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    pub(in crate::verbs) fn room(&self) -> u32 {
        self.wqes.lock().room
    }

    /// As [`WorkQueues::complete_recvs`].
    #[inline(never)]
    pub(in crate::verbs) fn complete(
        &self,
        cqes: &mut [WorkCompletion],
        qp_context: usize,
        sink: &mut WcSink<impl FnMut(&WorkCompletion)>,
    ) -> usize {
        let wqes = &mut *self.wqes.lock();
        let xrc_srqn = cqes[0].xrc_srqn;
        let used = complete_run(cqes, qp_context, sink, |cqe| {
            (cqe.xrc_srqn == xrc_srqn).then(|| wqes.take(cqe))?
        });
        wqes.room += used as u32;
        used
    }

    /// Keeps the request of a CQE that nobody will poll, until its QP hands it back.
    pub(in crate::verbs) fn orphan(&self, of: &WorkQueues, cqe: &WorkCompletion) {
        let mut wqes = self.wqes.lock();
        if let Some(wr_id) = wqes.take(cqe) {
            // It counts against the depth until it is taken, so there is a place for it.
            let _ = wqes.orphans.push_within_capacity((of.id(), wr_id));
        }
    }

    pub(super) fn take_orphan(&self, of: &WorkQueues) -> Option<u64> {
        let mut wqes = self.wqes.lock();
        let index = wqes.orphans.iter().rposition(|&(id, _)| id == of.id())?;
        let (_, wr_id) = wqes.orphans.remove(index).ok()?;
        wqes.room += 1;
        Some(wr_id)
    }

    pub(super) fn condemn(&self) {
        self.wqes.lock().is_condemned = true;
    }

    /// Ends posting and polling, and returns the ring.
    pub(in crate::verbs) fn close(&self) -> Option<KBox<dyn SrqRing>> {
        self.wqes.lock().ring.take()
    }

    /// Hands back the `wr_id`s of an SRQ that the card no longer has, under no lock.
    pub(in crate::verbs) fn empty(&self, unfilled: impl FnMut(u64)) {
        let mut wqes = self.wqes.lock();
        if !wqes.is_condemned {
            let wr_ids = core::mem::take(&mut wqes.wr_ids);
            drop(wqes);
            wr_ids.into_iter().flatten().for_each(unfilled);
        }
    }
}
