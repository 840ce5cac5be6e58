// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::{cq::queues::Feeder, Cq, Mr, Posted, QueueSize, XrcDomain};
use crate::{
    device::{
        objects::{Listed, Revoke},
        resource::{Details, Freshness, Resource},
        Device, ObjectEvents, Subject, Unwatched,
    },
    driver::{DeviceOps, SrqOps, SrqSpec, XrcSpec},
};
use kernel::{
    prelude::*,
    rbtree::RBTreeNodeReservation,
    sync::{Arc, Mutex},
};
use kernel_ext::{dma::Sink, new_generic_lock};

mod pool;

pub(super) use pool::Pool;

/// A queue of receives with payloads of type `R`, which many QPs take from. Clones name the same.
///
/// A payload comes back through the CQ of the QP that took it, or from that QP's
/// [`reset`](super::Qp::reset). Those that are left at the end are dropped.
pub struct Srq<R: Posted>(Arc<Queue<R>>);

impl<R: Posted> Clone for Srq<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

struct Queue<R: Posted> {
    shared: Listed<Shared<R>>,
    size: QueueSize,
    _xrc_domain: Option<XrcDomain>,
    _mr: Mr,
}

#[pin_data]
struct Shared<R: Posted> {
    number: u32,
    pd: u32,
    #[pin]
    driver: Mutex<Option<KBox<dyn SrqOps>>>,
    pool: Arc<Pool<R>>,
    events: ObjectEvents,
    /// Where its receives complete, if it is for XRC.
    cq: Option<Cq<R>>,
}

impl<R: Posted> Shared<R> {
    fn new<'a>(
        device: &'a Device,
        ops: &'a dyn DeviceOps,
        spec: &'a SrqSpec,
        cq: Option<&'a Cq<R>>,
    ) -> impl PinInit<Self, Error> + 'a {
        pin_init::pin_init_scope(move || {
            let (events, node) = (Unwatched::new()?, RBTreeNodeReservation::new(GFP_KERNEL)?);
            let new = ops.create_srq(spec)?;
            let (number, pool) = (new.ops.number(), Pool::new(spec.size, new.slots)?);
            pool.open(new.ring);
            if let Some(cq) = cq {
                (cq.lock().pools).insert(node.into_node(Feeder::Xrc(number), pool.clone()));
            }
            let driver = Some(new.ops);
            Ok(try_pin_init!(Self {
                number,
                pd: spec.pd,
                driver <- new_generic_lock!(Mutex, driver, c"ib_core::srq"),
                pool,
                events: events.watch(device.events(), Subject::Srq(*number)),
                cq: cq.cloned(),
            }))
        })
    }
}

impl<R: Posted> Revoke for Shared<R> {
    fn revoke(&self) {
        let mut driver = self.driver.lock();
        let Some(ring) = self.pool.close() else {
            return;
        };
        self.events.close();
        *driver = None;
        // The ring still holds the number, so these can be no later SRQ's completions.
        self.cq
            .iter()
            .for_each(|cq| cq.with_all_entries(|queues| queues.purge_srq(self.number)));
        drop(ring);
    }

    fn describe(&self, _: Freshness) -> Option<Resource> {
        let (pd, xrc_cq) = (self.pd, self.cq.as_ref().map(Cq::number));
        Some(Resource {
            number: self.number,
            owner: None,
            details: Details::Srq { pd, xrc_cq },
        })
    }
}

impl<R: Posted> Srq<R> {
    /// Creates an SRQ for buffers of `mr`, which also gives it its protection domain.
    ///
    /// Fails with `EINVAL` beyond the device's limits, and with `EOPNOTSUPP` if it has no SRQs.
    pub fn new(mr: &Mr, size: QueueSize) -> Result<Self> {
        Self::create(mr, size, None)
    }

    /// Creates an SRQ that every target QP of `domain` feeds, and whose receives complete on `cq`.
    pub fn for_xrc(mr: &Mr, size: QueueSize, domain: &XrcDomain, cq: &Cq<R>) -> Result<Self> {
        let device = mr.parent().device();
        if !Arc::ptr_eq(device, domain.device()) || !Arc::ptr_eq(device, cq.device()) {
            return Err(EINVAL);
        }
        Self::create(mr, size, Some((domain, cq)))
    }

    fn create(mr: &Mr, size: QueueSize, xrc: Option<(&XrcDomain, &Cq<R>)>) -> Result<Self> {
        let device = mr.parent().device();
        match device.attr() {
            attr if attr.max_srq_depth == 0 => return Err(EOPNOTSUPP),
            attr if size.is_within(attr.max_srq_depth, attr.max_recv_segments) => {}
            _ => return Err(EINVAL),
        }
        let spec = SrqSpec {
            pd: mr.parent().pd_number(),
            local_key: mr.local_key(),
            size,
            xrc: xrc.map(|(domain, cq)| XrcSpec {
                domain: domain.number(),
                cq: cq.number(),
            }),
        };
        let (domain, cq) = xrc.unzip();
        let ops = device.ops()?;
        let queue = Queue {
            shared: Listed::new(device, Shared::new(device, &**ops, &spec, cq))?,
            size,
            _xrc_domain: domain.cloned(),
            _mr: mr.clone(),
        };
        Ok(Self(Arc::new(queue, GFP_KERNEL)?))
    }

    /// The number by which an XRC initiator names it.
    pub fn number(&self) -> u32 {
        self.0.shared.number
    }

    /// How many more receives it takes. Any context.
    pub fn room(&self) -> u32 {
        self.pool().room()
    }

    /// Asks for one [`BelowLimit`](crate::device::ObjectEvent::BelowLimit), when a QP takes a
    /// receive and leaves fewer than `limit`. Fails with `EINVAL` above its depth. Sleeps.
    pub fn set_limit(&self, limit: u32) -> Result {
        if limit > self.0.size.depth {
            return Err(EINVAL);
        }
        let driver = &mut *self.0.shared.driver.lock();
        driver.as_mut().ok_or(ENODEV)?.set_limit(limit.try_into()?)
    }

    /// Asks the card for the limit. Sleeps.
    pub fn limit(&self) -> Result<u32> {
        let driver = self.0.shared.driver.lock();
        Ok(driver.as_ref().ok_or(ENODEV)?.limit()?.into())
    }

    /// What has happened to it.
    pub fn events(&self) -> &ObjectEvents {
        &self.0.shared.events
    }

    /// Whether the QPs of `device` can be made with it.
    pub(super) fn serves_qps_of(&self, device: &Arc<Device>) -> bool {
        Arc::ptr_eq(device, self.0.shared.device()) && self.0.shared.cq.is_none()
    }

    pub(super) fn pool(&self) -> &Arc<Pool<R>> {
        &self.0.shared.pool
    }
}

impl<R: Sink> Srq<R> {
    /// Posts all of `buffers`, last first, and leaves the vector empty. Any context.
    ///
    /// On failure those that were not posted stay in the vector. A full queue is `ENOMEM`.
    pub fn post(&self, buffers: &mut KVec<R>) -> Result {
        self.pool().post(self.0.shared.device(), buffers)
    }
}
