// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::{
    parent::{Held, Parent},
    require,
    ucontext::call_driver,
    wq::SharedQueue,
    Cq, Pd, RecvChain, Ucontext, Udata, XrcDomain,
};
use crate::{
    device::{
        objects::{Listed, Revoke},
        resource::{Details, Freshness, Resource},
        Device, ObjectEvents, Subject,
    },
    driver::{NewSrq, QueueSpec, SrqOps, SrqSpec, XrcSpec},
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTreeNode,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

/// The size of an SRQ.
#[doc(alias = "ib_srq_attr")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SrqAttr {
    /// How many requests may be outstanding.
    pub max_wr: u32,
    /// How many SGEs each may have.
    pub max_sge: u32,
}

impl SrqAttr {
    fn check(self, pd: &Pd) -> Result {
        let device = pd.device();
        let attr = device.attr();
        // A program's sizes may be zero, and what comes of that is its driver's choice.
        let (min, max_wr, max_sge) = match pd.context().and(attr.user.as_ref()) {
            Some(user) => (0, user.max_srq_wr, user.max_srq_sge),
            None => (1, attr.max_srq_wr, attr.max_recv_sge),
        };
        require(device, max_wr > 0, EOPNOTSUPP, "the device has no SRQs")?;
        let fits = (min..=max_wr).contains(&self.max_wr) && (min..=max_sge).contains(&self.max_sge);
        require(device, fits, EINVAL, "the SRQ's size is out of range")
    }
}

/// A queue of receives that many QPs take from. Clones name the same one.
#[doc(alias = "ib_srq")]
#[derive(Clone)]
pub struct Srq(Arc<Listed<Inner>>);

#[pin_data]
struct Inner {
    #[pin]
    driver: Mutex<Option<KBox<dyn SrqOps>>>,
    /// A program has its own.
    queue: Option<Arc<SharedQueue>>,
    number: u32,
    attr: SrqAttr,
    usecnt: Atomic<usize>,
    events: ObjectEvents,
    xrc: Option<(XrcDomain, Held<Cq>)>,
    pd: Held<Pd>,
}

impl Revoke for Inner {
    fn revoke(&self) {
        let mut driver = self.driver.lock();
        let ring = self.queue.as_ref().and_then(|queue| queue.close());
        self.events.close();
        *driver = None;
        // The ring still holds the number, so these can be no later SRQ's CQEs.
        if let (Some(_), Some((_, cq))) = (&ring, &self.xrc) {
            cq.with_all_cqes(|cq| cq.clean_xrc_srq(self.number));
        }
    }

    fn describe(&self, _: Freshness) -> Option<Resource> {
        Some(Resource {
            number: self.number,
            owner: self.pd.context().map(Ucontext::owner),
            details: Details::Srq {
                pd: self.pd.number(),
                xrc_cq: self.xrc.as_ref().map(|(_, cq)| cq.number()),
            },
        })
    }
}

impl Srq {
    /// Creates an SRQ of at least `attr`, for the kernel or with a program's `udata`.
    ///
    /// With `xrc`, every target QP of that domain feeds it, and its receives complete on that CQ.
    /// Fails with `EINVAL` beyond the device's limits, and with `EOPNOTSUPP` if it has no SRQs.
    #[doc(alias = "ib_create_srq")]
    pub fn new(
        pd: &Pd,
        attr: SrqAttr,
        xrc: Option<(&XrcDomain, &Cq)>,
        udata: Option<&mut Udata>,
    ) -> Result<Self> {
        let device = pd.device();
        attr.check(pd)?;
        if let Some((domain, cq)) = xrc {
            cq.check_serves(pd)?;
            let is_own = Arc::ptr_eq(device, domain.device());
            require(device, is_own, EINVAL, "the XRC domain is another device's")?;
        }
        let spec = SrqSpec {
            pd: pd.number(),
            attr,
            xrc: xrc.map(|(domain, cq)| XrcSpec {
                xrcd: domain.0.number,
                cq: cq.number(),
            }),
        };
        let queue = Some(QueueSpec::Srq(&spec));
        let inner = call_driver(device, pd.context(), udata, queue, |driver, user| {
            let mut new = driver.create_srq(&spec, user)?;
            let queue = new.ring.take().map(|ring| SharedQueue::new(ring, attr));
            let queue = queue.transpose()?;
            let NewSrq { ops, attr, .. } = new;
            let inner = try_pin_init!(Inner {
                number: ops.number(),
                driver <- new_mutex!(Some(ops), "ib_core::srq"),
                events: ObjectEvents::new(device.events(), Subject::Srq(*number))?,
                queue,
                attr,
                usecnt: Atomic::new(0),
                xrc: xrc.map(|(domain, cq)| (domain.clone(), Held::new(cq))),
                pd: Held::new(pd),
            });
            let inner = Listed::new(device, inner)?;
            if let Some((queue, (_, cq))) = inner.queue.clone().zip(xrc) {
                let node = RBTreeNode::new(inner.number, queue, GFP_KERNEL)?;
                cq.consumer().xrc_srqs.insert(node);
            }
            Ok(inner)
        })?;
        Ok(Self(Arc::new(inner, GFP_KERNEL)?))
    }

    /// Locks the kernel's SRQ for [`RecvChain::post_recv`]. Any context.
    #[inline]
    pub fn recv_chain(&self) -> Result<RecvChain<'_>> {
        RecvChain::of_srq(self.0.queue.as_ref().ok_or(EOPNOTSUPP)?)
    }

    /// How many more receives the kernel's SRQ takes. Any context.
    pub fn room(&self) -> u32 {
        self.0.queue.as_ref().map_or(0, |queue| queue.room())
    }

    /// The number by which an XRC initiator names the SRQ.
    pub fn number(&self) -> u32 {
        self.0.number
    }

    /// The size that the SRQ has.
    pub fn attr(&self) -> SrqAttr {
        self.0.attr
    }

    /// Asks for one [`SrqLimitReached`](crate::device::ObjectEvent::SrqLimitReached), when a QP
    /// takes a receive and leaves fewer than `limit`. Fails with `EINVAL` above `max_wr`. Sleeps.
    #[doc(alias = "ib_modify_srq")]
    pub fn set_limit(&self, limit: u32) -> Result {
        let fits = limit <= self.0.attr.max_wr;
        require(self.device(), fits, EINVAL, "the limit exceeds the SRQ")?;
        let driver = &mut *self.0.driver.lock();
        driver.as_mut().ok_or(ENODEV)?.set_limit(limit.try_into()?)
    }

    /// Asks the card for the limit. Sleeps.
    #[doc(alias = "ib_query_srq")]
    pub fn limit(&self) -> Result<u32> {
        let driver = self.0.driver.lock();
        Ok(driver.as_ref().ok_or(ENODEV)?.limit()?.into())
    }

    /// Whether a QP was made with the SRQ, and is left.
    pub fn is_in_use(&self) -> bool {
        self.0.usecnt.load(Relaxed) > 0
    }

    /// The SRQ's asynchronous events.
    pub fn events(&self) -> &ObjectEvents {
        &self.0.events
    }

    /// The SRQ's device.
    pub fn device(&self) -> &Arc<Device> {
        self.0.device()
    }

    /// Destroys an SRQ that is not in use, and hands back the `wr_id`s that are left, unless one of
    /// its QPs could not be stopped.
    pub(super) fn destroy(&self, unfilled: impl FnMut(u64)) {
        self.0.revoke();
        if let Some(queue) = &self.0.queue {
            queue.empty(unfilled);
        }
    }

    /// The kernel's queue, if any. Fails with `EINVAL` unless QPs of `pd` can be made with the SRQ.
    pub(super) fn queue_for(&self, pd: &Pd) -> Result<Option<Arc<SharedQueue>>> {
        let is_own = Arc::ptr_eq(self.device(), pd.device()) && self.0.pd.context() == pd.context();
        require(pd.device(), is_own, EINVAL, "the SRQ is another owner's")?;
        require(
            pd.device(),
            self.0.xrc.is_none(),
            EINVAL,
            "the SRQ is for XRC",
        )?;
        Ok(self.0.queue.clone())
    }
}

impl Parent for Srq {
    fn usecnt(&self) -> &Atomic<usize> {
        &self.0.usecnt
    }
}
