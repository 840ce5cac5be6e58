// SPDX-License-Identifier: GPL-2.0

//! A file's objects, by handle. A program can name no others.

use crate::ops::{cq::CqObject, qp::QpObject, srq::SrqObject, xrc::XrcdObject};
use ib_core::{
    device::Device,
    verbs::{Ah, Mr, Mw, Pd},
};
use kernel::{
    alloc::flags::GFP_KERNEL_ACCOUNT,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use kernel_ext::{
    cgroup::{Charge, Resource},
    id_map::IdMap,
};

/// What a handle can name.
pub(crate) trait Kind: Sized {
    fn wrap(this: Arc<Self>) -> Object;

    fn within(object: &Object) -> Option<&Arc<Self>>;
}

macro_rules! kinds {
    ($($variant:ident($type:ty),)*) => {
        pub(crate) enum Object {
            $($variant(Arc<$type>),)*
        }

        $(impl Kind for $type {
            fn wrap(this: Arc<Self>) -> Object {
                Object::$variant(this)
            }

            fn within(object: &Object) -> Option<&Arc<Self>> {
                match object {
                    Object::$variant(this) => Some(this),
                    _ => None,
                }
            }
        })*
    };
}

kinds! {
    Pd(Pd),
    Mr(Mr),
    Mw(Mw),
    Ah(Ah),
    Cq(CqObject),
    Srq(SrqObject),
    Qp(QpObject),
    XrcDomain(XrcdObject),
}

struct Entry {
    object: Object,
    _charge: Charge,
}

/// A handle has no entry while a [`Slot`] holds it. The card's tables, or the caller's cgroups,
/// bound their number.
#[derive(Default)]
struct Table(IdMap<Option<Entry>>);

impl Unpin for Table {}

impl Table {
    fn get<T: Kind>(&self, handle: u32) -> Result<&Arc<T>> {
        let entry = self.0.get(handle).and_then(Option::as_ref);
        T::within(&entry.ok_or(ENOENT)?.object).ok_or(EINVAL)
    }
}

pub(crate) struct Objects {
    table: Pin<KBox<Mutex<Table>>>,
    device: Arc<Device>,
}

/// The right to one more object.
pub(crate) struct Slot<'a> {
    objects: &'a Objects,
    handle: u32,
    /// It passes to the object.
    charge: Option<Charge>,
}

impl Objects {
    pub(crate) fn new(device: &Arc<Device>) -> Result<Self> {
        Ok(Self {
            table: KBox::pin_init(
                new_mutex!(Table::default(), "ib_uverbs::objects"),
                GFP_KERNEL,
            )?,
            device: device.clone(),
        })
    }

    /// Fails with `EAGAIN` at the limit of the caller's cgroup.
    pub(crate) fn reserve(&self) -> Result<Slot<'_>> {
        let charge = self.device.charge(Resource::Object)?;
        let handles = &mut self.table.lock().0;
        Ok(Slot {
            objects: self,
            handle: handles.insert_with(|_| Ok(None), GFP_KERNEL_ACCOUNT)?,
            charge: Some(charge),
        })
    }

    /// Fails with `ENOENT` if `handle` names nothing, and with `EINVAL` if it names no `T`.
    pub(crate) fn get<T: Kind>(&self, handle: u32) -> Result<Arc<T>> {
        self.table.lock().get(handle).cloned()
    }

    /// The same, and frees the handle. Fails with `EBUSY` if the object `is_in_use`.
    pub(crate) fn take<T: Kind>(
        &self,
        handle: u32,
        is_in_use: impl FnOnce(&T) -> bool,
    ) -> Result<Arc<T>> {
        let mut table = self.table.lock();
        let object = table.get::<T>(handle)?.clone();
        if is_in_use(&object) {
            return Err(EBUSY);
        }
        table.0.remove(handle);
        Ok(object)
    }
}

impl Slot<'_> {
    /// Returns the handle of `object`.
    pub(crate) fn fill<T: Kind>(mut self, object: Arc<T>) -> u32 {
        if let Some(entry) = self.objects.table.lock().0.get_mut(self.handle) {
            *entry = self.charge.take().map(|charge| Entry {
                object: T::wrap(object),
                _charge: charge,
            });
        }
        self.handle
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        if self.charge.is_some() {
            self.objects.table.lock().0.remove(self.handle);
        }
    }
}

impl Drop for Objects {
    /// Every object holds those that it was made from. But the card also uses the regions that
    /// requests name or windows are bound to, so the queues and the windows go first.
    fn drop(&mut self) {
        let Table(mut entries) = core::mem::take(&mut *self.table.lock());
        let mut remove = |is_next: fn(&Object) -> bool| {
            for entry in entries.values_mut() {
                entry.take_if(|entry| is_next(&entry.object));
            }
        };
        remove(|object| matches!(object, Object::Qp(_)));
        remove(|object| matches!(object, Object::Srq(_) | Object::Mw(_)));
    }
}
