// SPDX-License-Identifier: GPL-2.0

//! The list of a device's verbs objects, through which unregistration takes the driver's part of
//! each away from handles that survive it.

use super::{
    resource::{Freshness, Resource},
    Device,
};
use core::ops::Deref;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};

/// The part of a verbs object that holds the driver's.
pub(crate) trait Revoke: Send + Sync + 'static {
    /// Destroys the driver's object, if that has not been done. It may sleep, and must drop
    /// nothing of a user's, as that could hold another object.
    fn revoke(&self);

    /// Takes back what the object has lent to a card that has failed. It may sleep, and must drop
    /// nothing of a user's.
    fn abandon(&self) {}

    /// Describes the object, unless it is gone or only a part of another. It may sleep.
    fn describe(&self, _freshness: Freshness) -> Option<Resource> {
        None
    }
}

/// An object whose driver's part needs only to be dropped.
impl<T: Send + Unpin + 'static> Revoke for Mutex<Option<T>> {
    fn revoke(&self) {
        *self.lock() = None;
    }
}

#[derive(Default)]
struct List {
    by_age: RBTree<u64, Arc<dyn Revoke>>,
    created: u64,
}

/// A device's objects. Lock order: this list, then an object's own locks.
#[pin_data]
pub(crate) struct Objects {
    #[pin]
    list: Mutex<List>,
}

impl Objects {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            list <- new_mutex!(List::default(), "ib_core::objects"),
        })
    }

    /// Shows `visit` each object from age `next` on, and leaves there the age of one at which it
    /// fails.
    pub(crate) fn visit(
        &self,
        next: &mut u64,
        freshness: Freshness,
        mut visit: impl FnMut(Resource) -> Result,
    ) -> Result {
        loop {
            // The lock is not kept, so that a long list holds nobody up.
            let list = self.list.lock();
            let Some(cursor) = list.by_age.cursor_lower_bound(next) else {
                return Ok(());
            };
            let (&age, object) = cursor.current();
            let resource = object.describe(freshness);
            drop(list);
            *next = age;
            resource.map_or(Ok(()), &mut visit)?;
            *next += 1;
        }
    }

    pub(crate) fn abandon_all(&self) {
        let list = self.list.lock();
        list.by_age.values().for_each(|object| object.abandon());
    }

    /// Revokes the youngest first, and so every object before those that it was made from.
    pub(super) fn revoke_all(&self) {
        let mut list = self.list.lock();
        while let Some(youngest) = list.by_age.cursor_back_mut() {
            youngest.current().1.revoke();
            youngest.remove_current();
        }
    }
}

/// An object in its device's list. Dropping it revokes the object, and sleeps.
pub(crate) struct Listed<T: Revoke> {
    object: Arc<T>,
    age: u64,
    device: Arc<Device>,
}

impl<T: Revoke> Listed<T> {
    /// Lists `object`. The caller holds [`Device::ops`], so that unregistration cannot miss it.
    pub(crate) fn new<E>(device: &Arc<Device>, object: impl PinInit<T, E>) -> Result<Self>
    where
        Error: From<E>,
    {
        let object = Arc::pin_init(object, GFP_KERNEL)?;
        let mut list = device.objects.list.lock();
        list.created += 1;
        let age = list.created;
        let listed = list
            .by_age
            .try_create_and_insert(age, object.clone(), GFP_KERNEL);
        drop(list);

        let this = Self {
            object,
            age,
            device: device.clone(),
        };
        listed.map(|_| this)
    }

    pub(crate) fn device(&self) -> &Arc<Device> {
        &self.device
    }
}

impl<T: Revoke> Deref for Listed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

impl<T: Revoke> Drop for Listed<T> {
    fn drop(&mut self) {
        kernel::task::might_sleep();
        self.object.revoke();
        self.device.objects.list.lock().by_age.remove(&self.age);
    }
}
