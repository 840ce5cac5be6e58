// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use super::{
    parent::Held,
    require,
    ucontext::call_driver,
    wq::{Fate, SqMark, WorkQueues},
    Cq, Doorbell, Pd, RecvChain, SendChain, Srq, Udata, XrcDomain,
};
use crate::{
    device::{
        objects::{Listed, Revoke},
        Device, ObjectEvents, Subject,
    },
    driver::{NewQp, QpSpec, QueueSpec},
};
use ib_wire::{Gid, Lid, PortNum, Psn, Qkey, Qpn};
use kernel::{new_mutex, prelude::*, sync::Arc, time::Delta};

mod attr;
mod control;
mod init_attr;
mod multicast;
mod state;

pub use attr::{AltPath, MigState, QpAttr, QpStatus};
use control::{Control, Inner, Parents};
pub use init_attr::{QpCap, QpInitAttr, QpType};
pub use state::QpState;

/// A queue pair. Posting works in any context, and every other verb sleeps.
///
/// Dropping it resets it, and forgets the requests that were still posted.
#[doc(alias = "ib_qp")]
pub struct Qp {
    inner: Listed<Inner>,
    /// Whether its `wr_id`s stand for payloads, which only its `OwnedQp` may take back.
    pub(super) is_owned: bool,
}

impl Qp {
    /// Creates a QP in the reset state, for the kernel or with a program's `udata`. Its CQs may be
    /// the same. It has no receive queue of its own if it has an `srq`, or is an XRC initiator.
    ///
    /// Fails with `EINVAL` beyond the device's limits, and with `EOPNOTSUPP` for a type or an
    /// option that the device lacks.
    #[doc(alias = "ib_create_qp")]
    pub fn new(
        pd: &Pd,
        send_cq: &Cq,
        recv_cq: &Cq,
        srq: Option<&Srq>,
        init: &QpInitAttr,
        udata: Option<&mut Udata>,
    ) -> Result<Self> {
        let parents = Parents {
            srq: srq.map(Held::new),
            send_cq: Held::new(send_cq),
            recv_cq: Held::new(recv_cq),
            pd: Held::new(pd),
            xrcd: None,
        };
        Self::create(parents, init, udata)
    }

    /// Creates a QP that answers one XRC initiator, from the SRQs of `domain`.
    pub fn new_xrc_target(domain: &XrcDomain) -> Result<Self> {
        let parents = Parents {
            srq: None,
            send_cq: Held::new(&domain.0.cq),
            recv_cq: Held::new(&domain.0.cq),
            pd: Held::new(&domain.0.pd),
            xrcd: Some(domain.clone()),
        };
        let cap = QpCap {
            max_send_wr: 1,
            max_send_sge: 1,
            ..QpCap::default()
        };
        Self::create(parents, &QpInitAttr::new(QpType::XrcTgt, cap), None)
    }

    fn create(parents: Parents, init: &QpInitAttr, udata: Option<&mut Udata>) -> Result<Self> {
        let pd = Pd::clone(&parents.pd);
        let device = pd.device();
        parents.send_cq.check_serves(&pd)?;
        parents.recv_cq.check_serves(&pd)?;
        let shared = parents.srq.as_ref().map(|srq| srq.queue_for(&pd));
        let shared = shared.transpose()?.flatten();
        let spec = QpSpec {
            init: *init,
            pd: pd.number(),
            local_dma_lkey: pd.local_dma_lkey(),
            send_cq: parents.send_cq.number(),
            recv_cq: parents.recv_cq.number(),
            srq: parents.srq.as_ref().map(|srq| srq.number()),
            xrcd: parents.xrcd.as_ref().map(|domain| domain.0.number),
        };
        init_attr::check(&spec, &pd)?;

        let queue = Some(QueueSpec::Qp(&spec));
        call_driver(device, pd.context(), udata, queue, |driver, user| {
            let NewQp { ops, cap, rings } = driver.create_qp(&spec, user)?;
            let number = ops.number();
            let features = &device.attr().features;
            let queues = rings.map(|rings| WorkQueues::new(&spec, features, number, rings, shared));
            let inner = try_pin_init!(Inner {
                control <- new_mutex!(Control::new(ops), "ib_core::qp"),
                modifying <- new_mutex!((), "ib_core::qp_modifying"),
                queues: queues.transpose()?,
                events: ObjectEvents::new(device.events(), Subject::Qp(number))?,
                number,
                init: QpInitAttr { cap, ..*init },
                parents,
            });
            let this = Self {
                inner: Listed::new(device, inner)?,
                is_owned: false,
            };
            this.inner.join_cqs().map(|()| this)
        })
    }

    /// Locks the kernel's send queue for [`SendChain::post_send`]. Any context.
    #[inline]
    pub fn send_chain(&self, doorbell: Doorbell) -> Result<SendChain<'_>> {
        Ok(self.queues()?.send_chain(self.pd(), doorbell))
    }

    /// Locks the kernel's receive queue for [`RecvChain::post_recv`]. Any context.
    ///
    /// Fails with `EINVAL` in the reset state, and for a QP that has no such queue.
    #[inline]
    pub fn recv_chain(&self) -> Result<RecvChain<'_>> {
        RecvChain::of_qp(self.queues()?)
    }

    /// Tells the card of the sends that were posted with [`Doorbell::Later`]. Any context.
    #[inline]
    pub fn ring_doorbell(&self) {
        drop(self.send_chain(Doorbell::Now));
    }

    /// How many more requests the kernel's send queue takes. Any context.
    pub fn send_room(&self) -> u32 {
        self.queues().map_or(0, WorkQueues::send_room)
    }

    pub(super) fn fate_of(&self, mark: SqMark) -> Fate {
        let fate = self.queues().map(|queues| queues.sq.lock().fate_of(mark));
        fate.unwrap_or(Fate::Unknown)
    }

    #[inline]
    fn queues(&self) -> Result<&WorkQueues> {
        self.inner.queues.as_deref().ok_or(EOPNOTSUPP)
    }

    /// The number that the QP's completions carry, and that peers send to unless it is QP0 or QP1.
    #[doc(alias = "qp_num")]
    #[inline]
    pub fn number(&self) -> Qpn {
        self.inner.number
    }

    /// The QP's device.
    #[inline]
    pub fn device(&self) -> &Arc<Device> {
        self.inner.device()
    }

    /// The QP's protection domain.
    #[inline]
    pub fn pd(&self) -> &Pd {
        &self.inner.parents.pd
    }

    /// What the QP was created as, with the sizes that it has got.
    pub fn init_attr(&self) -> &QpInitAttr {
        &self.inner.init
    }

    /// The state, as far as verbs and the kernel's polls have shown it.
    pub fn state(&self) -> QpState {
        self.inner.state()
    }

    /// Asks the card for the state, which [`Self::state`] then shows too.
    #[doc(alias = "ib_query_qp")]
    pub fn query(&self) -> Result<QpStatus> {
        self.inner.query()
    }

    /// The QP's asynchronous events since its last reset.
    pub fn events(&self) -> &ObjectEvents {
        &self.inner.events
    }

    /// Moves to another state, or changes attributes. A move to reset forgets the posted requests.
    ///
    /// Fails with `EINVAL` for a transition that does not exist, or with the wrong attributes.
    #[doc(alias = "ib_modify_qp")]
    pub fn modify(&self, attr: &QpAttr) -> Result {
        if attr.state == QpState::Reset && attr.mask() == 0 {
            return self.reset(drop, drop);
        }
        self.inner.modify(attr)
    }

    /// Takes a datagram QP from the reset state to RTS.
    pub fn make_ready(&self, port: PortNum, pkey_index: u16, qkey: Qkey) -> Result {
        self.modify(&QpAttr {
            port: (self.inner.init.qp_type.special_port() != Some(port)).then_some(port),
            pkey_index: Some(pkey_index),
            qkey: Some(qkey),
            ..QpAttr::to(QpState::Init)
        })?;
        self.modify(&QpAttr::to(QpState::Rtr))?;
        self.modify(&QpAttr {
            sq_psn: Some(Psn::default()),
            ..QpAttr::to(QpState::Rts)
        })
    }

    /// Moves to the reset state, and hands back the `wr_id` of each request that has not been
    /// polled. The closures must neither modify nor reset this QP.
    ///
    /// Fails with `EPERM` for the QP inside an [`OwnedQp`](super::OwnedQp).
    pub fn reset(&self, unsent: impl FnMut(u64), unfilled: impl FnMut(u64)) -> Result {
        require(
            self.device(),
            !self.is_owned,
            EPERM,
            "the QP is an owned one",
        )?;
        self.reset_as_owner(unsent, unfilled)
    }

    pub(super) fn reset_as_owner(
        &self,
        unsent: impl FnMut(u64),
        unfilled: impl FnMut(u64),
    ) -> Result {
        let _modifying = self.inner.modifying.lock();
        self.inner.stop(&mut self.inner.control.lock())?;
        self.inner.events.clear();
        if let Some(queues) = &self.inner.queues {
            queues.empty(unsent, unfilled);
        }
        Ok(())
    }

    /// Stops the QP for good, whoever else holds it, and hands back `wr_id`s as a reset does. If
    /// the card cannot be stopped, or they are an [`OwnedQp`](super::OwnedQp)'s, it keeps them.
    #[doc(alias = "ib_destroy_qp")]
    pub fn destroy(&self, unsent: impl FnMut(u64), unfilled: impl FnMut(u64)) {
        self.inner.revoke();
        if let Some(queues) = self.inner.queues.as_ref().filter(|_| !self.is_owned) {
            queues.empty(unsent, unfilled);
        }
    }

    /// Moves the kernel's QP to the error state, and waits until every receive and every signaled
    /// send has been polled with its own outcome. It calls `poll` meanwhile, for a caller that does
    /// the polling.
    ///
    /// Nothing may be posted meanwhile. Fails with `ETIMEDOUT` after `timeout`. [`Self::reset`]
    /// then hands back what is left, which after a success is only unsignaled sends.
    #[doc(alias = "ib_drain_qp")]
    pub fn drain(&self, timeout: Delta, poll: impl FnMut()) -> Result {
        self.inner.drain(self.queues()?, timeout, poll)
    }

    /// Receives a multicast group until it is detached or the QP is dropped. Attaching twice is
    /// the same as once.
    #[doc(alias = "ib_attach_mcast")]
    pub fn attach_multicast(&self, group: Gid, lid: Lid) -> Result {
        let Control { driver, groups, .. } = &mut *self.inner.control.lock();
        let driver = driver.as_mut().ok_or(ENODEV)?;
        groups.attach(&mut **driver, self.inner.init.qp_type, group, lid)
    }

    /// Stops receiving a multicast group, or fails with `EINVAL` if it is not attached.
    #[doc(alias = "ib_detach_mcast")]
    pub fn detach_multicast(&self, group: Gid) -> Result {
        let Control { driver, groups, .. } = &mut *self.inner.control.lock();
        groups.detach(&mut **driver.as_mut().ok_or(ENODEV)?, group)
    }

    /// Whether the QP receives a multicast group.
    pub fn is_attached(&self) -> bool {
        !self.inner.control.lock().groups.is_empty()
    }
}

impl Drop for Qp {
    /// Gives the SRQ its room back.
    fn drop(&mut self) {
        self.destroy(drop, drop);
    }
}
