// SPDX-License-Identifier: GPL-2.0

//! A program's shared receive queues.

use super::{
    context::RecordPages,
    cq::Feeding,
    object::{Object, Part},
    Context, Cq, Pd, Private, User, Users,
};
use crate::{
    device::{
        objects::Listed,
        resource::{Details, Freshness},
        ObjectListener, Subject,
    },
    driver::{user::Wish, SrqOps, SrqSpec, XrcSpec},
    verbs::{pd::Child, QueueSize, XrcDomain},
};
use kernel::{prelude::*, sync::Arc};

struct Queue {
    driver: KBox<dyn SrqOps>,
    spec: SrqSpec,
    _records: RecordPages,
}

impl Part for Queue {
    fn describe(&mut self, _: Freshness) -> (u32, Details) {
        let (pd, xrc_cq) = (self.spec.pd, self.spec.xrc.map(|xrc| xrc.cq));
        (self.driver.number(), Details::Srq { pd, xrc_cq })
    }

    fn subject(&self) -> Option<Subject> {
        Some(Subject::Srq(self.driver.number()))
    }
}

/// An SRQ.
pub struct Srq {
    queue: Listed<Object<Queue>>,
    number: u32,
    size: QueueSize,
    users: Users,
    xrc: Option<(XrcDomain, Feeding)>,
    _parent: Child,
    context: Context,
}

/// Keeps an [`Srq`] for a QP that receives from it.
pub(super) struct Drawing {
    _user: User,
    _srq: Arc<Srq>,
}

impl Srq {
    /// Creates one of at least `size`, which is for XRC if it has a domain and a CQ. Also returns
    /// what the provider is told.
    ///
    /// Fails with `EINVAL` beyond the device's limits, and with `EOPNOTSUPP` if it has no SRQs.
    pub fn new(
        pd: &Pd,
        mut size: QueueSize,
        xrc: Option<(&XrcDomain, &Arc<Cq>)>,
        request: &Private,
    ) -> Result<(Arc<Self>, Private)> {
        let (parent, context) = (pd.adopt(), &pd.context);
        let max = context.limits()?.max_srq;
        if max.depth == 0 {
            return Err(EOPNOTSUPP);
        }
        let is_foreign =
            xrc.is_some_and(|(domain, _)| !Arc::ptr_eq(domain.device(), context.device()));
        if size.depth > max.depth || size.segments > max.segments || is_foreign {
            return Err(EINVAL);
        }
        let spec = SrqSpec {
            pd: parent.pd_number(),
            local_key: 0,
            size,
            xrc: xrc.map(|(domain, cq)| XrcSpec {
                domain: domain.number(),
                cq: cq.number,
            }),
        };
        let xrc = xrc.map(|(domain, cq)| cq.feed(context).map(|cq| (domain.clone(), cq)));
        let xrc = xrc.transpose()?;
        let ((given, records), mut number) = (context.gather(Wish::Srq(&spec), request)?, 0);
        let queue = context.create(|context| {
            let driver;
            (driver, size) = context.create_srq(&spec, given)?;
            number = driver.number();
            Ok(Queue {
                driver,
                spec,
                _records: records,
            })
        })?;
        let this = Self {
            users: Users::new()?,
            queue,
            number,
            size,
            xrc,
            _parent: parent,
            context: context.clone(),
        };
        Ok((Arc::new(this, GFP_KERNEL)?, context.announce(number)?))
    }

    /// The number by which an XRC initiator names it.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The size that it has.
    pub fn size(&self) -> QueueSize {
        self.size
    }

    /// Whether a QP was made with it.
    pub fn is_in_use(&self) -> bool {
        self.users.count() > 0
    }

    /// Tells `listener` what happens to it.
    pub fn listen(&self, listener: Arc<dyn ObjectListener>) {
        self.queue.listen(listener);
    }

    /// As [`verbs::Srq::set_limit`](crate::verbs::Srq::set_limit).
    pub fn set_limit(&self, limit: u32) -> Result {
        if limit > self.size.depth {
            return Err(EINVAL);
        }
        self.queue
            .with(|queue| queue.driver.set_limit(limit.try_into()?))
    }

    /// Asks the card for the limit.
    pub fn limit(&self) -> Result<u32> {
        self.queue.with(|queue| Ok(queue.driver.limit()?.into()))
    }

    /// Fails with `EINVAL` if it is not of `context`, or is for XRC.
    pub(super) fn draw(self: &Arc<Self>, context: &Context) -> Result<Drawing> {
        self.context.check_same(context)?;
        if self.xrc.is_some() {
            return Err(EINVAL);
        }
        Ok(Drawing {
            _user: self.users.add(),
            _srq: self.clone(),
        })
    }
}
