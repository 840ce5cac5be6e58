// SPDX-License-Identifier: GPL-2.0

//! A program's share of a device.

use super::{require, Udata};
use crate::{
    device::{
        objects::{Listed, Revoke},
        resource::{Details, Freshness, Owner, Resource},
        Device,
    },
    driver::{DbPage, DeviceOps, NewUcontext, QueueSpec, UcontextOps, UmemRanges, UserRequest},
};
use kernel::{
    new_mutex,
    page::{PAGE_MASK, PAGE_SIZE},
    prelude::*,
    sync::{Arc, Mutex},
};
use kernel_ext::{
    mm::{Pinned, UserRange, Window},
    sync::SharedMap,
};

/// A program's share of a device. Clones name the same one.
#[doc(alias = "ib_ucontext")]
#[derive(Clone)]
pub struct Ucontext(Arc<Listed<Inner>>);

#[pin_data]
struct Inner {
    /// Locked only to be cloned, so that a program's threads can create objects side by side.
    #[pin]
    driver: Mutex<Option<Arc<dyn UcontextOps>>>,
    /// What the program may map, by the page of its file.
    mmap_entries: KVec<(usize, Pin<KBox<Window>>)>,
    /// Many doorbell records share a page, which is to be pinned and counted once.
    db_pages: SharedMap<u64, Arc<Pinned>>,
    owner: Owner,
}

impl Inner {
    fn revoke_mmaps(&self) {
        self.mmap_entries
            .iter()
            .for_each(|(_, window)| window.revoke());
    }
}

impl Revoke for Inner {
    fn revoke(&self) {
        self.revoke_mmaps();
        let driver = self.driver.lock().take();
        drop(driver);
    }

    fn describe(&self, _: Freshness) -> Option<Resource> {
        Some(Resource {
            number: self.owner.context,
            owner: Some(self.owner.clone()),
            details: Details::Context,
        })
    }
}

impl Ucontext {
    /// Creates a context for the calling process.
    pub fn new(device: &Arc<Device>, udata: &mut Udata) -> Result<Self> {
        let registered = device.ops()?;
        let NewUcontext { ops, mmap_entries } = registered.alloc_ucontext(udata)?;
        let mut windows = KVec::new();
        for (pgoff, page) in mmap_entries {
            let window = KBox::pin_init(Window::new(Some(page)), GFP_KERNEL)?;
            windows.push((pgoff, window), GFP_KERNEL)?;
        }
        let inner = try_pin_init!(Inner {
            owner: Owner {
                process: current!().group_leader().into(),
                context: ops.number(),
            },
            driver <- new_mutex!(Some(ops), "ib_core::ucontext"),
            mmap_entries: windows,
            db_pages: SharedMap::new()?,
        });
        Ok(Self(Arc::new(Listed::new(device, inner)?, GFP_KERNEL)?))
    }

    /// The context's device.
    pub fn device(&self) -> &Arc<Device> {
        self.0.device()
    }

    /// What the program maps at page `pgoff` of its file, or `EINVAL`.
    pub fn mmap_entry(&self, pgoff: usize) -> Result<&Window> {
        let entry = self.0.mmap_entries.iter().find(|entry| entry.0 == pgoff);
        entry.map(|(_, window)| &**window).ok_or(EINVAL)
    }

    /// Keeps the program from ringing any more doorbells.
    pub fn revoke_mmaps(&self) {
        self.0.revoke_mmaps();
    }

    pub(super) fn owner(&self) -> Owner {
        self.0.owner.clone()
    }

    /// The caller holds [`Device::ops`] for longer than the result, so no clone outlives the
    /// driver.
    fn driver(&self) -> Result<Arc<dyn UcontextOps>> {
        self.0.driver.lock().clone().ok_or(ENODEV)
    }

    fn umem_ranges(&self, queue: QueueSpec<'_>, udata: &Udata) -> Result<UmemRanges> {
        let _registered = self.device().ops()?;
        let driver = self.driver()?;
        driver.umem_ranges(queue, udata)
    }

    fn pin_db_page(&self, record: u64) -> Result<DbPage> {
        let address = record & PAGE_MASK as u64;
        let pin = || Pinned::new(UserRange::new(address, PAGE_SIZE as u64)?, true);
        self.0.db_pages.get_or_insert_with(address, pin)
    }
}

impl PartialEq for Ucontext {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Runs a verb of the driver's for the kernel, or for the program that has `context` and `udata`.
///
/// The memory of a program's `queue` is pinned first. That can take for ever, so the device's
/// removal waits only for `verb`.
pub(super) fn call_driver<V>(
    device: &Device,
    context: Option<&Ucontext>,
    udata: Option<&mut Udata>,
    queue: Option<QueueSpec<'_>>,
    verb: impl FnOnce(&dyn DeviceOps, Option<UserRequest<'_>>) -> Result<V>,
) -> Result<V> {
    let is_paired = context.is_some() == udata.is_some();
    require(
        device,
        is_paired,
        EINVAL,
        "udata goes with a program's objects",
    )?;
    let Some((context, udata)) = context.zip(udata) else {
        return verb(&**device.ops()?, None);
    };

    let ranges = queue.map(|queue| context.umem_ranges(queue, udata));
    let UmemRanges { buffer, db_records } = ranges.transpose()?.unwrap_or_default();
    let umem = buffer.map(|range| Pinned::new(range, true)).transpose()?;
    let [first, second] = db_records.map(|record| record.map(|at| context.pin_db_page(at)));
    let db_pages = [first.transpose()?, second.transpose()?];

    let registered = device.ops()?;
    let driver = context.driver()?;
    let request = UserRequest {
        context: driver.as_any(),
        udata,
        umem,
        db_pages,
    };
    verb(&**registered, Some(request))
}
