// SPDX-License-Identifier: GPL-2.0

//! A program's completion queues.

use super::{
    context::RecordPages,
    object::{Object, Part},
    Context, Private, User, Users,
};
use crate::{
    device::{
        objects::Listed,
        resource::{Details, Freshness},
        CqModeration, ObjectListener, Subject,
    },
    driver::user::{UserCqOps, Wish},
    verbs::CompletionHandler,
};
use kernel::{prelude::*, sync::Arc};

struct Queue {
    driver: KBox<dyn UserCqOps>,
    users: Users,
    _records: RecordPages,
}

impl Part for Queue {
    fn describe(&mut self, _: Freshness) -> (u32, Details) {
        let (entries, users) = (self.driver.entries(), self.users.count());
        (self.driver.number(), Details::Cq { entries, users })
    }

    fn subject(&self) -> Option<Subject> {
        Some(Subject::Cq(self.driver.number()))
    }
}

/// A CQ.
pub struct Cq {
    queue: Listed<Object<Queue>>,
    pub(super) number: u32,
    users: Users,
    /// This reference keeps a revocation from dropping it.
    _handler: Arc<dyn CompletionHandler>,
    context: Context,
}

/// Keeps a [`Cq`] for a queue that completes on it.
pub(super) struct Feeding {
    _user: User,
    _cq: Arc<Cq>,
}

impl Cq {
    /// Creates one for at least `entries` completions. Also returns what the provider is told.
    ///
    /// Fails with `EINVAL` beyond the device's limits, and for a `vector` that it lacks.
    pub fn new(
        context: &Context,
        entries: u32,
        vector: u32,
        handler: Arc<dyn CompletionHandler>,
        request: &Private,
    ) -> Result<(Arc<Self>, Private)> {
        let attr = context.device().attr();
        attr.check_cq_entries(entries)?;
        if vector >= attr.completion_vectors {
            return Err(EINVAL);
        }
        let (given, records) = context.gather(Wish::Cq(entries), request)?;
        let users = Users::new()?;
        let queue = context.create(|context| {
            Ok(Queue {
                driver: context.create_cq(entries, vector, handler.clone(), given)?,
                users: users.clone(),
                _records: records,
            })
        })?;
        let number = queue.with(|queue| Ok(queue.driver.number()))?;
        let this = Self {
            queue,
            number,
            users,
            _handler: handler,
            context: context.clone(),
        };
        Ok((Arc::new(this, GFP_KERNEL)?, context.announce(number)?))
    }

    /// How many completions it holds.
    pub fn entries(&self) -> Result<u32> {
        self.queue.with(|queue| Ok(queue.driver.entries()))
    }

    /// Whether a QP or an SRQ completes on it.
    pub fn is_in_use(&self) -> bool {
        self.users.count() > 0
    }

    /// Tells `listener` what happens to it.
    pub fn listen(&self, listener: Arc<dyn ObjectListener>) {
        self.queue.listen(listener);
    }

    /// As [`verbs::Cq::moderate`](crate::verbs::Cq::moderate).
    pub fn moderate(&self, moderation: CqModeration) -> Result {
        self.context.device().attr().check_moderation(moderation)?;
        self.queue.with(|queue| queue.driver.moderate(moderation))
    }

    /// Moves to the ring of `request`, which holds at least `entries` completions.
    pub fn resize(&self, entries: u32, request: &Private) -> Result {
        self.context.device().attr().check_cq_entries(entries)?;
        let (given, _) = self.context.gather(Wish::Resize(entries), request)?;
        self.queue.with(|queue| queue.driver.resize(entries, given))
    }

    /// Fails with `EINVAL` if it is not of `context`.
    pub(super) fn feed(self: &Arc<Self>, context: &Context) -> Result<Feeding> {
        self.context.check_same(context)?;
        Ok(Feeding {
            _user: self.users.add(),
            _cq: self.clone(),
        })
    }
}
