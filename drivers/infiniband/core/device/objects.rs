// SPDX-License-Identifier: GPL-2.0

//! The list of a device's verbs objects, through which unregistration takes the driver's part of
//! each away from handles that survive it.

use super::{
    resource::{Details, Freshness, Resource},
    Device, Name,
};
use core::ops::Deref;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

mod by_age;

use by_age::ByAge;

/// The part of a verbs object that holds the driver's.
pub(crate) trait Revoke: Send + Sync + 'static {
    /// Destroys the driver's object, if that has not been done. It may sleep, and must drop
    /// nothing of a user's, as that could hold another object.
    fn revoke(&self);

    /// Takes back what the object has lent to a card that has failed. It may sleep, and must drop
    /// nothing of a user's.
    fn abandon(&self) {}

    /// Whether the card may tie it to an object that is made later, as a window is to a region.
    fn may_hold_younger(&self) -> bool {
        false
    }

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

/// The part of the kernel that has said that an object is its own.
struct User {
    name: Name,
    age: u64,
    /// If the object is a domain, its number: what is made from it has the same user.
    pd: Option<u32>,
}

#[derive(Default)]
struct List {
    by_age: ByAge<Arc<dyn Revoke>>,
    users: KVec<User>,
    /// The object to which the holder of [`Objects::looking`] has a reference.
    looked_at: Option<u64>,
}

impl List {
    fn forget_user(&mut self, age: u64) {
        if let Some(index) = self.users.iter().position(|user| user.age == age) {
            let _ = self.users.remove(index);
        }
    }

    fn user_of(&self, age: u64, resource: &Resource) -> Option<Name> {
        let parent = match resource.details {
            Details::Qp { pd, .. } | Details::Srq { pd, .. } => Some(pd),
            _ => None,
        };
        let mut users = self.users.iter();
        let user = users.find(|user| user.age == age || (parent.is_some() && user.pd == parent));
        user.map(|user| user.name)
    }
}

/// An object as it was when it was looked at.
pub(crate) struct Snapshot {
    /// Its place in the list.
    pub(crate) age: u64,
    pub(crate) resource: Resource,
    pub(crate) user: Option<Name>,
}

/// A device's objects. Lock order: `looking`, `list`, an object's own locks.
#[pin_data]
pub(crate) struct Objects {
    /// Held while an object describes itself. The list is not, since that may wait for the card.
    #[pin]
    looking: Mutex<()>,
    #[pin]
    list: Mutex<List>,
}

impl Objects {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            looking <- new_mutex!((), "ib_core::objects_looking"),
            list <- new_mutex!(List::default(), "ib_core::objects"),
        })
    }

    /// Describes the object of this age, unless it is gone. Sleeps.
    pub(crate) fn at(&self, age: u64, freshness: Freshness) -> Option<Snapshot> {
        let _looking = self.looking.lock();
        let mut list = self.list.lock();
        let object = list.by_age.get(age)?.clone();
        list.looked_at = Some(age);
        drop(list);

        let resource = object.describe(freshness);
        drop(object);

        let mut list = self.list.lock();
        list.looked_at = None;
        resource.map(|resource| Snapshot {
            age,
            user: list.user_of(age, &resource),
            resource,
        })
    }

    /// Describes each object from this age on, as the core remembers it. Each step sleeps.
    pub(crate) fn since(&self, age: u64) -> impl Iterator<Item = Snapshot> + '_ {
        let first_from = move |age| Some(self.list.lock().by_age.since(age).next()?.0);
        core::iter::successors(first_from(age), move |age| first_from(age + 1))
            .filter_map(|age| self.at(age, Freshness::Cached))
    }

    pub(crate) fn abandon_all(&self) {
        let list = self.list.lock();
        list.by_age
            .since(0)
            .for_each(|(_, object)| object.abandon());
    }

    /// Revokes the windows and then the youngest first, so every object before those that it holds.
    pub(super) fn revoke_all(&self) {
        let mut list = self.list.lock();
        let objects = || list.by_age.since(0).rev().map(|(_, object)| object);
        let holders = objects().filter(|object| object.may_hold_younger());
        holders.for_each(|object| object.revoke());
        objects().for_each(|object| object.revoke());
        list.by_age.clear();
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
        let age = device.objects.list.lock().by_age.push(object.clone());
        let this = Self {
            object,
            age: age.unwrap_or(0),
            device: device.clone(),
        };
        age.map(|_| this)
    }

    pub(crate) fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// Tells administrators that it is `user`'s, as far as that is a name and memory allows.
    pub(crate) fn set_user(&self, user: &CStr) {
        let Ok(name) = Name::new(user.to_bytes()) else {
            return;
        };
        let resource = self.object.describe(Freshness::Cached);
        let domain = resource.filter(|it| matches!(it.details, Details::Pd { .. }));
        let (age, pd) = (self.age, domain.map(|it| it.number));
        let mut list = self.device.objects.list.lock();
        list.forget_user(age);
        let _ = list.users.push(User { name, age, pd }, GFP_KERNEL);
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
        let objects = &self.device.objects;
        let mut list = objects.list.lock();
        list.by_age.remove(self.age);
        list.forget_user(self.age);
        let is_looked_at = list.looked_at == Some(self.age);
        drop(list);
        if is_looked_at {
            // The last reference must be the owner's, whose module may be about to go.
            drop(objects.looking.lock());
        }
    }
}
