// SPDX-License-Identifier: GPL-2.0

//! A program's share of a device, and its protection domains.

use super::{
    object::{Object, Part},
    Private,
};
use crate::{
    device::{
        objects::{Listed, Revoke},
        resource::{Details, Freshness, Owner, Resource},
        Device, Unwatched, UserAttr,
    },
    driver::user::{ContextOps, Given, NewContext, Wish},
    verbs::{self, pd::Child, Ah, AhAttr},
};
use kernel::{
    alloc::flags::GFP_KERNEL_ACCOUNT,
    new_mutex,
    page::{PAGE_MASK, PAGE_SIZE},
    prelude::*,
    sync::{Arc, Mutex},
};
use kernel_ext::{
    mm::{Pinned, UserRange, Window},
    sync::{Share, SharedMap},
};

/// Keeps the pages of an object's doorbell records where its siblings find them. Many records
/// share a page, which is to be pinned and counted once.
pub(super) type RecordPages = [Option<Share<u64, Arc<Pinned>>>; 2];

/// A program's share of a device. Clones name the same one.
#[derive(Clone)]
pub struct Context(Arc<Listed<Shared>>);

#[pin_data]
struct Shared {
    #[pin]
    driver: Mutex<Option<KBox<dyn ContextOps>>>,
    windows: [Pin<KBox<Window>>; 2],
    record_pages: SharedMap<u64, Arc<Pinned>>,
    owner: Owner,
}

impl Shared {
    fn revoke_pages(&self) {
        self.windows.iter().for_each(|window| window.revoke());
    }
}

impl Revoke for Shared {
    fn revoke(&self) {
        self.revoke_pages();
        self.driver.revoke();
    }

    fn describe(&self, _: Freshness) -> Option<Resource> {
        Some(Resource {
            number: self.owner.context,
            owner: Some(self.owner.clone()),
            details: Details::Context,
        })
    }
}

impl Context {
    /// Creates one for the calling process. Also returns what its provider is told.
    pub fn new(device: &Arc<Device>) -> Result<(Self, Private)> {
        let registered = device.ops()?;
        let NewContext { ops, pages, reply } = registered.open_context()?;
        let [first, second] = pages.map(|page| KBox::pin_init(Window::new(page), GFP_KERNEL));
        let owner = Owner {
            process: current!().group_leader().into(),
            context: ops.number(),
        };
        let shared = try_pin_init!(Shared {
            driver <- new_mutex!(Some(ops), "ib_core::context"),
            windows: [first?, second?],
            record_pages: SharedMap::new()?,
            owner,
        });
        Ok((
            Self(Arc::new(Listed::new(device, shared)?, GFP_KERNEL)?),
            reply,
        ))
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Arc<Device> {
        self.0.device()
    }

    /// What the program maps at the `page`th page of its file, or `EINVAL`.
    pub fn window(&self, page: usize) -> Result<&Window> {
        self.0
            .windows
            .get(page)
            .map(|window| &**window)
            .ok_or(EINVAL)
    }

    /// Keeps the program from ringing any more doorbells.
    pub fn revoke_pages(&self) {
        self.0.revoke_pages();
    }

    pub(super) fn limits(&self) -> Result<&UserAttr> {
        self.device().attr().user.as_ref().ok_or(EOPNOTSUPP)
    }

    /// Fails with `EINVAL` unless `other` is this context.
    pub(super) fn check_same(&self, other: &Self) -> Result {
        Arc::ptr_eq(&self.0, &other.0).then_some(()).ok_or(EINVAL)
    }

    fn with_driver<V>(&self, verb: impl FnOnce(&mut dyn ContextOps) -> Result<V>) -> Result<V> {
        let driver = &mut *self.0.driver.lock();
        verb(&mut **driver.as_mut().ok_or(ENODEV)?)
    }

    pub(super) fn announce(&self, number: u32) -> Result<Private> {
        self.with_driver(|driver| Ok(driver.announce(number)))
    }

    /// Pins what the driver needs for `wish`.
    pub(super) fn gather<'a>(
        &self,
        wish: Wish<'_>,
        request: &'a Private,
    ) -> Result<(Given<'a>, RecordPages)> {
        let needs = self.with_driver(|driver| driver.needs(wish, request))?;
        let [first, second] = needs
            .records
            .map(|record| record.map(|at| self.record_page(at)));
        let pages = [first.transpose()?, second.transpose()?];
        let given = Given {
            request,
            queue: needs
                .queue
                .map(|range| Pinned::new(range, true))
                .transpose()?,
            records: pages.each_ref().map(|page| page.as_deref().cloned()),
        };
        Ok((given, pages))
    }

    fn record_page(&self, record: u64) -> Result<Share<u64, Arc<Pinned>>> {
        let (pages, address) = (&self.0.record_pages, record & PAGE_MASK as u64);
        if let Some(page) = pages.get(address) {
            return Ok(page);
        }
        let page = Pinned::new(UserRange::new(address, PAGE_SIZE as u64)?, true)?;
        Ok(pages.insert(address, page)?.0)
    }

    /// Lists the object that `make` gets from the driver.
    pub(super) fn create<T: Part>(
        &self,
        make: impl FnOnce(&mut dyn ContextOps) -> Result<T>,
    ) -> Result<Listed<Object<T>>> {
        let device = self.device();
        let _registered = device.ops()?;
        let part = self.with_driver(make)?;
        let watch = |subject| Unwatched::new().map(|new| new.watch(device.events(), subject));
        let events = part.subject().map(watch).transpose()?;
        Listed::new(device, Object::new(part, events, self.0.owner.clone()))
    }
}

/// A program's protection domain.
pub struct Pd {
    domain: verbs::Pd,
    pub(super) context: Context,
}

impl Pd {
    /// Allocates one. Also returns what the provider is told.
    pub fn new(context: &Context) -> Result<(Self, Private)> {
        let domain = verbs::Pd::of(context.device(), Some(context.0.owner.clone()))?;
        let (reply, context) = (context.announce(domain.number())?, context.clone());
        Ok((Self { domain, context }, reply))
    }

    /// Whether anything that was made from it is left.
    pub fn is_in_use(&self) -> bool {
        self.domain.children() > 0
    }

    /// As [`Ah::new`]. The card may not limit these, so they count as the caller's memory.
    pub fn create_ah(&self, attr: &AhAttr) -> Result<Ah> {
        Ah::new(&self.domain, attr, GFP_KERNEL_ACCOUNT)
    }

    pub(super) fn adopt(&self) -> Child {
        self.domain.adopt()
    }
}
