// SPDX-License-Identifier: GPL-2.0

//! What a program's regions and queues have in common.

use crate::device::{
    objects::Revoke,
    resource::{Details, Freshness, Owner, Resource},
    ObjectEvents, ObjectListener, Subject,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

/// Counts the objects that were made from one, which its program may not destroy before them.
#[derive(Clone)]
pub struct Users(Arc<Atomic<usize>>);

/// One of them. Nothing else changes the count.
pub struct User(Users);

impl Users {
    /// None so far.
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new(Atomic::new(0), GFP_KERNEL)?))
    }

    /// Counts one more until the result is dropped.
    pub fn add(&self) -> User {
        self.0.add(1, Relaxed);
        User(self.clone())
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Drop for User {
    fn drop(&mut self) {
        self.0 .0.fetch_sub(1, Relaxed);
    }
}

/// The driver's object, and what must go with it. It holds no other verbs object.
pub(super) trait Part: Send + 'static {
    /// Its number, and what else an administrator is told.
    fn describe(&mut self, freshness: Freshness) -> (u32, Details);

    /// What its events call it, if it has any.
    fn subject(&self) -> Option<Subject> {
        None
    }
}

struct Slot<T>(Option<T>);

impl<T> Unpin for Slot<T> {}

/// A [`Part`] that its device can revoke.
#[pin_data]
pub(super) struct Object<T> {
    #[pin]
    part: Mutex<Slot<T>>,
    events: Option<ObjectEvents>,
    owner: Owner,
}

impl<T: Part> Object<T> {
    pub(super) fn new(part: T, events: Option<ObjectEvents>, owner: Owner) -> impl PinInit<Self> {
        pin_init!(Self {
            part <- new_mutex!(Slot(Some(part)), "ib_core::user_object"),
            events,
            owner,
        })
    }

    pub(super) fn listen(&self, listener: Arc<dyn ObjectListener>) {
        if let Some(events) = &self.events {
            events.listen(listener);
        }
    }

    /// Runs `verb` alone, or fails with `ENODEV` once the object has been revoked.
    pub(super) fn with<V>(&self, verb: impl FnOnce(&mut T) -> Result<V>) -> Result<V> {
        verb(self.part.lock().0.as_mut().ok_or(ENODEV)?)
    }
}

impl<T: Part> Revoke for Object<T> {
    fn revoke(&self) {
        let mut part = self.part.lock();
        self.events.iter().for_each(|events| events.close());
        part.0 = None;
    }

    fn describe(&self, freshness: Freshness) -> Option<Resource> {
        let (number, details) = self.with(|part| Ok(part.describe(freshness))).ok()?;
        Some(Resource {
            number,
            owner: Some(self.owner.clone()),
            details,
        })
    }
}
