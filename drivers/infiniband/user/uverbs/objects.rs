// SPDX-License-Identifier: GPL-2.0

//! A file's objects, by handle. A program can name no others.

use crate::ops::{cq::CqObject, qp::QpObject, srq::SrqObject, xrc::XrcdObject};
use ib_core::{
    device::Device,
    verbs::{Ah, Mr, Pd},
};
use kernel::{
    alloc::flags::GFP_KERNEL_ACCOUNT,
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, Mutex},
};
use kernel_ext::cgroup::{Charge, Resource};

/// The most objects of one file. The card's tables, or the caller's cgroups, give out first.
const MAX_OBJECTS: u32 = i32::MAX as u32;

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

#[derive(Default)]
struct Table {
    entries: RBTree<u32, Entry>,
    len: u32,
    /// Handles are given out in turn, so that a stale one is unlikely to name a new object.
    next: u32,
}

impl Unpin for Table {}

impl Table {
    fn get<T: Kind>(&self, handle: u32) -> Result<&Arc<T>> {
        T::within(&self.entries.get(&handle).ok_or(ENOENT)?.object).ok_or(EINVAL)
    }
}

pub(crate) struct Objects {
    table: Pin<KBox<Mutex<Table>>>,
    device: Arc<Device>,
}

/// The right to one more object.
pub(crate) struct Slot<'a> {
    objects: &'a Objects,
    node: RBTreeNodeReservation<u32, Entry>,
    charge: Charge,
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

    /// Fails with `EAGAIN` at the limit of the caller's cgroup, and with `ENOMEM` at the file's.
    pub(crate) fn reserve(&self) -> Result<Slot<'_>> {
        if self.table.lock().len >= MAX_OBJECTS {
            return Err(ENOMEM);
        }
        Ok(Slot {
            objects: self,
            node: RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?,
            charge: self.device.charge(Resource::Object)?,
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
        table.entries.remove(&handle);
        table.len -= 1;
        Ok(object)
    }
}

impl Slot<'_> {
    /// Returns the handle of `object`.
    pub(crate) fn fill<T: Kind>(self, object: Arc<T>) -> u32 {
        let table = &mut *self.objects.table.lock();
        while table.entries.get(&table.next).is_some() {
            table.next = table.next.wrapping_add(1);
        }
        let handle = table.next;
        let entry = Entry {
            object: T::wrap(object),
            _charge: self.charge,
        };
        table.entries.insert(self.node.into_node(handle, entry));
        table.len += 1;
        table.next = handle.wrapping_add(1);
        handle
    }
}

impl Drop for Objects {
    /// Every object holds those that it was made from. But the card also uses the regions that
    /// requests name, so the queues go first.
    fn drop(&mut self) {
        let mut entries = core::mem::take(&mut self.table.lock().entries);
        let mut remove = |is_next: fn(&Object) -> bool| {
            let mut next = entries.cursor_front_mut();
            while let Some(cursor) = next {
                next = if is_next(&cursor.current().1.object) {
                    cursor.remove_current().0
                } else {
                    cursor.move_next()
                };
            }
        };
        remove(|object| matches!(object, Object::Qp(_)));
        remove(|object| matches!(object, Object::Srq(_)));
    }
}
