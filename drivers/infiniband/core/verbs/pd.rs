// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use crate::{
    device::{
        objects::{Listed, Revoke},
        resource::{Details, Freshness, Owner, Resource},
        Device,
    },
    driver::PdOps,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
    workqueue::{impl_has_work, new_work, Work, WorkItem},
};

/// A protection domain. It is deallocated once it and all that was made from it are gone.
pub struct Pd {
    domain: Arc<Domain>,
}

#[pin_data]
struct Domain {
    shared: Listed<Shared>,
    #[pin]
    release: Work<Domain>,
}

#[pin_data]
struct Shared {
    #[pin]
    driver: Mutex<Option<KBox<dyn PdOps>>>,
    number: u32,
    children: Atomic<usize>,
    owner: Option<Owner>,
}

impl Revoke for Shared {
    fn revoke(&self) {
        self.driver.revoke();
    }

    fn describe(&self, _: Freshness) -> Option<Resource> {
        Some(Resource {
            number: self.number,
            owner: self.owner.clone(),
            details: Details::Pd {
                users: self.children.load(Relaxed),
            },
        })
    }
}

impl_has_work! {
    impl HasWork<Self> for Domain { self.release }
}

impl WorkItem for Domain {
    type Pointer = Arc<Self>;

    fn run(last_reference: Arc<Self>) {
        drop(last_reference);
    }
}

impl Pd {
    /// Allocates a domain.
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        Self::of(device, None)
    }

    pub(super) fn of(device: &Arc<Device>, owner: Option<Owner>) -> Result<Self> {
        let ops = device.ops()?;
        let driver = ops.alloc_pd()?;
        let shared = pin_init!(Shared {
            number: driver.number(),
            driver <- new_mutex!(Some(driver), "ib_core::pd"),
            children: Atomic::new(0),
            owner,
        });
        let shared = Listed::new(device, shared)?;
        let domain = pin_init!(Domain {
            shared,
            release <- new_work!("ib_core::pd_release"),
        });
        let domain = Arc::pin_init(domain, GFP_KERNEL)?;
        Ok(Self { domain })
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Arc<Device> {
        self.domain.shared.device()
    }

    /// Names the module that `rdma resource` shows for it, and for its QPs and SRQs. Sleeps.
    pub fn set_user(&self, name: &CStr) {
        self.domain.shared.set_user(name);
    }

    /// How many address handles, regions and QPs it has.
    pub fn children(&self) -> usize {
        self.domain.shared.children.load(Relaxed)
    }

    /// The driver's number for it.
    pub(super) fn number(&self) -> u32 {
        self.domain.shared.number
    }

    pub(super) fn adopt(&self) -> Child {
        self.domain.shared.children.add(1, Relaxed);
        let domain = self.domain.clone();
        Child {
            pd: Self { domain },
        }
    }
}

/// What makes an object one of its domain's children. Nothing else changes their count.
pub(super) struct Child {
    pd: Pd,
}

impl Child {
    pub(super) fn device(&self) -> &Arc<Device> {
        self.pd.device()
    }

    /// The driver's number for the domain.
    pub(super) fn pd_number(&self) -> u32 {
        self.pd.number()
    }

    pub(super) fn is_sibling_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pd.domain, &other.pd.domain)
    }

    /// Another child of the same domain.
    pub(super) fn sibling(&self) -> Self {
        self.pd.adopt()
    }

    /// Leaves the domain in any context. If that ends it, a work queue deallocates it.
    pub(super) fn leave_without_sleeping(self) {
        let domain = self.pd.domain.clone();
        drop(self);
        if let Some(last) = Arc::into_unique_or_drop(domain) {
            let releases = last.shared.device().releases.clone();
            // The item cannot be queued already: it has had no other chance to be the last.
            let _ = releases.enqueue(Arc::from(last));
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.pd.domain.shared.children.fetch_sub(1, Relaxed);
    }
}
