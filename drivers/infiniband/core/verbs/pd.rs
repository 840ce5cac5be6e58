// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::{
    parent::{Held, Parent},
    ucontext::call_driver,
    Access, Ucontext, Udata,
};
use crate::{
    device::{
        objects::{Listed, Revoke},
        resource::{Details, Freshness, Resource},
        Device,
    },
    driver::{MrMemory, MrOps, MrSpec, PdOps},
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

/// A protection domain. Clones name the same one, which is deallocated once they and all that was
/// made from them are gone.
#[doc(alias = "ib_pd")]
#[derive(Clone)]
pub struct Pd(Arc<Domain>);

#[pin_data]
struct Domain {
    inner: Listed<Inner>,
    #[pin]
    release: Work<Domain>,
}

/// Fields drop in order.
struct DriverPd {
    _dma_mr: Option<KBox<dyn MrOps>>,
    _ops: KBox<dyn PdOps>,
}

#[pin_data]
struct Inner {
    #[pin]
    driver: Mutex<Option<DriverPd>>,
    number: u32,
    local_dma_lkey: Option<u32>,
    usecnt: Atomic<usize>,
    context: Option<Ucontext>,
}

impl Revoke for Inner {
    fn revoke(&self) {
        self.driver.revoke();
    }

    fn describe(&self, _: Freshness) -> Option<Resource> {
        let users = self.usecnt.load(Relaxed);
        Some(Resource {
            number: self.number,
            owner: self.context.as_ref().map(Ucontext::owner),
            details: Details::Pd { users },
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
    /// Allocates a domain for the kernel.
    #[doc(alias = "ib_alloc_pd")]
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        Self::alloc(device, None, None)
    }

    /// Allocates a domain for a program.
    pub fn new_user(context: &Ucontext, udata: &mut Udata) -> Result<Self> {
        Self::alloc(context.device(), Some(context), Some(udata))
    }

    fn alloc(
        device: &Arc<Device>,
        context: Option<&Ucontext>,
        udata: Option<&mut Udata>,
    ) -> Result<Self> {
        let inner = call_driver(device, context, udata, None, |driver, user| {
            let ops = driver.alloc_pd(user)?;
            let spec = MrSpec {
                pd: ops.number(),
                memory: MrMemory::AllDma,
                iova: 0,
                access: Access::LOCAL_WRITE,
            };
            // A program must not be able to name memory by its bus address.
            let dma_mr = context.is_none().then(|| driver.reg_mr(&spec, None));
            let dma_mr = dma_mr.transpose()?;
            let inner = pin_init!(Inner {
                number: spec.pd,
                local_dma_lkey: dma_mr.as_ref().map(|mr| mr.lkey()),
                driver <- new_mutex!(Some(DriverPd { _dma_mr: dma_mr, _ops: ops }), "ib_core::pd"),
                usecnt: Atomic::new(0),
                context: context.cloned(),
            });
            Listed::new(device, inner)
        })?;
        let domain = pin_init!(Domain {
            inner,
            release <- new_work!("ib_core::pd_release"),
        });
        Arc::pin_init(domain, GFP_KERNEL).map(Self)
    }

    /// The domain's device.
    #[inline]
    pub fn device(&self) -> &Arc<Device> {
        self.0.inner.device()
    }

    /// The key with which an [`Sge`](super::Sge) names memory by its DMA address. No peer can use
    /// it, and a program's domain has none.
    #[inline]
    pub fn local_dma_lkey(&self) -> Option<u32> {
        self.0.inner.local_dma_lkey
    }

    /// Names the module that `rdma resource` shows for the domain, its QPs and its SRQs. Sleeps.
    pub fn set_user(&self, name: &CStr) {
        self.0.inner.set_user(name);
    }

    /// Whether an address handle, a region, a window, a QP or an SRQ of the domain is left.
    pub fn is_in_use(&self) -> bool {
        self.usecnt().load(Relaxed) > 0
    }

    pub(super) fn number(&self) -> u32 {
        self.0.inner.number
    }

    pub(super) fn context(&self) -> Option<&Ucontext> {
        self.0.inner.context.as_ref()
    }

    /// Drops `held` in any context. If that ends the domain, a work queue deallocates it.
    pub(super) fn release_without_sleeping(held: Held<Self>) {
        let domain = held.0.clone();
        drop(held);
        if let Some(last) = Arc::into_unique_or_drop(domain) {
            let releases = last.inner.device().releases.clone();
            // The item cannot be queued already: it has had no other chance to be the last.
            let _ = releases.enqueue(Arc::from(last));
        }
    }
}

impl Parent for Pd {
    fn usecnt(&self) -> &Atomic<usize> {
        &self.0.inner.usecnt
    }
}

impl PartialEq for Pd {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
