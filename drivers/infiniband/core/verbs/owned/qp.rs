// SPDX-License-Identifier: GPL-2.0

//! A QP that holds the payloads that are posted on it.

use super::{
    check_sges, lend, post_buffers, reclaim, sg_list, wr_id_of, OwnedCq, OwnedSrq, NO_SGES,
};
use crate::verbs::{
    wq::SqMark, Doorbell, Pd, Qp, QpAttr, QpInitAttr, QpState, SendChain, SendFlags, SendWr,
    WcOpcode, WrOpcode,
};
use core::{marker::PhantomData, ops::Deref};
use kernel::prelude::*;
use kernel_ext::dma::{Mapped, Sink, Source};

/// A send that was not posted.
pub struct Rejected<T> {
    /// Why, as for [`SendChain::post_send`].
    pub error: Error,
    /// The payload.
    pub payload: KBox<T>,
}

impl<T> From<Rejected<T>> for Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}

/// A [`Qp`] that sends payloads of type `S` and receives into payloads of type `R`.
///
/// Dropping it drops the payloads that were still posted. If the card cannot be stopped, they are
/// leaked.
///
/// # Invariants
///
/// Each `wr_id` of the send queue is that of a lent `S`, and each of the receive queue or the SRQ
/// that of a lent `R`. Its CQs are owned ones of those types.
pub struct OwnedQp<S: Mapped, R: Mapped> {
    qp: Qp,
    /// Keeps the SRQ's payloads while the QP may take them.
    _srq: Option<OwnedSrq<R>>,
    _sends: PhantomData<fn(S) -> S>,
}

impl<S: Mapped, R: Mapped> OwnedQp<S, R> {
    /// As [`Qp::new`], for the kernel.
    pub fn new(
        pd: &Pd,
        send_cq: &OwnedCq<S>,
        recv_cq: &OwnedCq<R>,
        srq: Option<&OwnedSrq<R>>,
        init: &QpInitAttr,
    ) -> Result<Self> {
        check_sges(pd, init.cap.max_send_sge.max(init.cap.max_recv_sge))?;
        let mut qp = Qp::new(pd, send_cq, recv_cq, srq.map(OwnedSrq::raw), init, None)?;
        qp.is_owned = true;
        // INVARIANT: The QP's own queues are empty, and its CQs and its SRQ have the right types.
        Ok(Self {
            qp,
            _srq: srq.cloned(),
            _sends: PhantomData,
        })
    }

    /// As [`Qp::modify`]. A move to reset drops the posted payloads.
    pub fn modify(&self, attr: &QpAttr) -> Result {
        if *attr == QpAttr::to(QpState::Reset) {
            return self.reset(drop, drop);
        }
        self.qp.modify(attr)
    }

    /// Moves to the reset state, and hands back every payload that has not been polled.
    ///
    /// The closures must neither modify nor reset this QP.
    pub fn reset(
        &self,
        mut unsent: impl FnMut(KBox<S>),
        mut unfilled: impl FnMut(KBox<R>),
    ) -> Result {
        self.qp.reset_as_owner(
            // SAFETY: By the type invariant this is a lent `S`, which the queue has just given up.
            |wr_id| unsent(unsafe { reclaim(wr_id) }),
            // SAFETY: The same holds for an `R`.
            |wr_id| unfilled(unsafe { reclaim(wr_id) }),
        )
    }
}

impl<S: Source, R: Mapped> OwnedQp<S, R> {
    /// Queues `wr`, and returns how many more requests the queue takes. Any context.
    ///
    /// The request's `wr_id`, its `sg_list` and the headers of an LSO are those of `payload`. But
    /// if `wr` has `inline_data`, that is sent instead, and `payload` only stands for it until it
    /// comes back. A read or an atomic operation needs a payload that the card may write, and a
    /// fast registration a [`LentMr`](super::LentMr).
    #[inline(always)]
    pub fn post_send(
        &self,
        wr: SendWr<'_>,
        mut payload: KBox<S>,
        doorbell: Doorbell,
    ) -> Result<u32, Rejected<S>> {
        match self.write_wqe(wr, &mut payload, doorbell) {
            Ok(chain) => {
                lend(payload);
                Ok(chain.room())
            }
            Err(error) => {
                self.qp.ring_doorbell();
                Err(Rejected { error, payload })
            }
        }
    }

    /// Queues a request that has no data, and for which `payload` stands.
    ///
    /// # Safety
    ///
    /// A registration must be as [`SendChain::post_send`] says.
    pub(super) unsafe fn post_local(
        &self,
        opcode: WrOpcode,
        flags: SendFlags,
        payload: KBox<S>,
        doorbell: Doorbell,
    ) -> Result<SqMark, Rejected<S>> {
        let wr = SendWr {
            wr_id: wr_id_of(&payload),
            flags,
            ..SendWr::new(opcode)
        };
        let posted = self.qp.send_chain(doorbell).and_then(|mut chain| {
            // SAFETY: There is no SGE, and our caller answers for a registration. The payload is
            // lent before a poll can take the queue's lock, and the CQ expects an `S`.
            unsafe { chain.post_send(&wr) }.map(|()| chain)
        });
        match posted {
            Ok(chain) => {
                lend(payload);
                Ok(chain.mark())
            }
            Err(error) => Err(Rejected { error, payload }),
        }
    }

    /// On success the caller must lend `payload` before it drops the chain.
    #[inline(always)]
    fn write_wqe(
        &self,
        wr: SendWr<'_>,
        payload: &mut KBox<S>,
        doorbell: Doorbell,
    ) -> Result<SendChain<'_>> {
        let opcode = WcOpcode::from(wr.opcode);
        if opcode == WcOpcode::RegMr || (opcode.fetches() && !S::IS_SINK) {
            return Err(EINVAL);
        }
        let mut sges = NO_SGES;
        let wr_id = wr_id_of(payload);
        let (sg_list, inline_data) = match wr.inline_data {
            [] => (
                sg_list(&mut **payload, self.qp.pd(), &mut sges)?,
                payload.header(),
            ),
            bytes => (&[][..], bytes),
        };
        let mut chain = self.qp.send_chain(doorbell)?;
        // Made only now, or the compiler would assume that taking the lock has changed it.
        let wr = SendWr {
            wr_id,
            sg_list,
            inline_data,
            ..wr
        };
        // SAFETY: The card may read a `Source`, and write one that is a `Sink`. Its owner is lent
        // before a poll can take the queue's lock, and the CQ expects an `S`.
        unsafe { chain.post_send(&wr) }?;
        Ok(chain)
    }
}

impl<S: Mapped, R: Sink> OwnedQp<S, R> {
    /// Posts all of `buffers`, last first, and leaves the vector empty. Any context.
    ///
    /// On failure those that were not posted stay in the vector. A full queue is `ENOMEM`, and a QP
    /// that has none of its own `EINVAL`.
    pub fn post_recv(&self, buffers: &mut KVec<KBox<R>>) -> Result {
        // SAFETY: By the type invariant, the CQ and this QP take the queue's `wr_id`s for `R`s.
        unsafe { post_buffers(self.qp.recv_chain()?, self.qp.pd(), buffers) }
    }
}

/// For the verbs that involve no payload.
impl<S: Mapped, R: Mapped> Deref for OwnedQp<S, R> {
    type Target = Qp;

    #[inline]
    fn deref(&self) -> &Qp {
        &self.qp
    }
}

impl<S: Mapped, R: Mapped> Drop for OwnedQp<S, R> {
    fn drop(&mut self) {
        self.qp.is_owned = false;
        self.qp.destroy(
            // SAFETY: By the type invariant this is a lent `S`, which the queue has just given up.
            |wr_id| drop(unsafe { reclaim::<S>(wr_id) }),
            // SAFETY: The same holds for an `R`.
            |wr_id| drop(unsafe { reclaim::<R>(wr_id) }),
        );
    }
}
