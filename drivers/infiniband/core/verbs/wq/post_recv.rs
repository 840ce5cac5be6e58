// SPDX-License-Identifier: GPL-2.0

//! Posting on a receive queue or an SRQ.

#![allow(unsafe_code)]

use super::{shared::SharedWqes, RecvQueue, SharedQueue, WorkQueues, WqState};
use crate::verbs::RecvWr;
use kernel::{prelude::*, sync::SpinLockIrqGuard};

enum Queue<'a> {
    Own(SpinLockIrqGuard<'a, RecvQueue>),
    Shared(SpinLockIrqGuard<'a, SharedWqes>),
}

/// A locked receive queue or SRQ, on which requests are posted one behind the other. Interrupts are
/// off until it is dropped, which rings the doorbell.
pub struct RecvChain<'a> {
    queue: Queue<'a>,
    max_sge: u32,
    owes_doorbell: bool,
}

impl<'a> RecvChain<'a> {
    #[inline]
    pub(in crate::verbs) fn of_qp(qp: &'a WorkQueues) -> Result<Self> {
        let rq = qp.rq.lock();
        match rq.ring {
            None if qp.cap.max_recv_wr > 0 => Err(ENODEV),
            Some(_) if rq.state == WqState::Open => Ok(Self {
                queue: Queue::Own(rq),
                max_sge: qp.cap.max_recv_sge,
                owes_doorbell: false,
            }),
            _ => Err(EINVAL),
        }
    }

    #[inline]
    pub(in crate::verbs) fn of_srq(srq: &'a SharedQueue) -> Result<Self> {
        let wqes = srq.wqes.lock();
        wqes.ring.as_ref().ok_or(ENODEV)?;
        Ok(Self {
            queue: Queue::Shared(wqes),
            max_sge: srq.max_sge,
            owes_doorbell: false,
        })
    }

    /// Writes `wr` into a WQE. Fails with `ENOMEM` for a full queue, and with `EINVAL` for too many
    /// SGEs. The earlier requests go ahead.
    ///
    /// # Safety
    ///
    /// Each SGE must have from 1 to 2^31 - 1 bytes, which the card may write until the request has
    /// been polled or its `wr_id` handed back. If it can complete on an
    /// [`OwnedCq`](crate::verbs::OwnedCq), the `wr_id` must be what that expects.
    #[doc(alias = "ib_post_recv", alias = "ib_post_srq_recv")]
    #[inline(always)]
    pub unsafe fn post_recv(&mut self, wr: &RecvWr<'_>) -> Result {
        if wr.sg_list.len() > self.max_sge as usize {
            return Err(EINVAL);
        }
        match &mut self.queue {
            Queue::Own(rq) if !rq.wr_ids.is_full() => {
                // SAFETY: The list fits and the queue has room. Our caller answers for the SGEs.
                unsafe { rq.ring.as_mut().ok_or(ENODEV)?.post_recv(wr.sg_list) };
                rq.wr_ids.push(wr.wr_id);
            }
            Queue::Shared(srq) if srq.room > 0 => {
                // SAFETY: As above.
                let index = unsafe { srq.ring.as_mut().ok_or(ENODEV)?.post_recv(wr.sg_list) };
                srq.wr_ids[index as usize] = Some(wr.wr_id);
                srq.room -= 1;
            }
            _ => return Err(ENOMEM),
        }
        self.owes_doorbell = true;
        Ok(())
    }
}

impl Drop for RecvChain<'_> {
    #[inline]
    fn drop(&mut self) {
        match &mut self.queue {
            _ if !self.owes_doorbell => {}
            Queue::Own(rq) => rq.ring.iter_mut().for_each(|ring| ring.ring_doorbell()),
            Queue::Shared(srq) => srq.ring.iter_mut().for_each(|ring| ring.ring_doorbell()),
        }
    }
}
