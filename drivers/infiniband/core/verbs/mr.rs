// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

#![allow(unsafe_code)]

use super::{parent::Held, require, ucontext::call_driver, Pd, Ucontext, Udata};
use crate::{
    device::{
        objects::{Listed, Revoke},
        resource::{Details, Freshness, Resource},
    },
    driver::{MrMemory, MrOps, MrSpec},
};
use core::mem;
use kernel::{
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex},
};
use kernel_ext::{
    dma::Segment,
    mm::{Pinned, UserRange},
};

/// What peers may do. A request needs the leave of both the QP that it reaches and the region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteAccess {
    /// RDMA reads.
    pub read: bool,
    /// RDMA writes.
    pub write: bool,
    /// Atomic operations.
    pub atomic: bool,
}

impl RemoteAccess {
    /// Everything.
    pub const ALL: Self = Self {
        read: true,
        write: true,
        atomic: true,
    };

    /// Whether peers may change the memory.
    pub fn modifies(self) -> bool {
        self.write || self.atomic
    }
}

/// What the card may do with a region beyond reading it for local requests.
#[doc(alias = "ib_access_flags")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// Write to it for local requests. A region that peers may change needs this too.
    pub local_write: bool,
    /// What peers may do.
    pub remote: RemoteAccess,
    /// Bind windows to it, which have rights of their own.
    pub mw_bind: bool,
}

impl Access {
    pub(super) const LOCAL_WRITE: Self = Self {
        local_write: true,
        remote: RemoteAccess {
            read: false,
            write: false,
            atomic: false,
        },
        mw_bind: false,
    };

    /// Whether the card may come to write to the memory. A window has rights of its own.
    #[doc(alias = "ib_access_writable")]
    pub fn needs_writable(self) -> bool {
        self.local_write || self.mw_bind
    }

    fn check(self, pd: &Pd) -> Result {
        let is_valid = self.local_write || !self.remote.modifies();
        require(
            pd.device(),
            is_valid,
            EINVAL,
            "remote writes need local writes",
        )
    }
}

/// Some of a program's memory, and the address by which work requests are to name it.
#[derive(Clone, Copy)]
pub struct UserRegion {
    range: UserRange,
    iova: u64,
}

impl UserRegion {
    /// Fails with `EINVAL` if the region is empty or wraps, or if `start` and `iova` are not as far
    /// into their pages.
    pub fn new(start: u64, len: u64, iova: u64) -> Result<Self> {
        let range = UserRange::new(start, len)?;
        if range.offset() != iova % PAGE_SIZE as u64 || iova.checked_add(len - 1).is_none() {
            return Err(EINVAL);
        }
        Ok(Self { range, iova })
    }
}

/// A memory region. Every verb sleeps.
#[doc(alias = "ib_mr")]
pub struct Mr(Listed<Inner>);

#[pin_data]
struct Inner {
    #[pin]
    state: Mutex<State>,
    lkey: u32,
    rkey: u32,
}

struct State {
    /// Gone once the region has been revoked, and so is `umem`.
    driver: Option<KBox<dyn MrOps>>,
    umem: Option<Arc<Pinned>>,
    iova: u64,
    len: u64,
    access: Access,
    pd: Held<Pd>,
    /// Counts the changes, since memory is pinned for one with the lock released.
    generation: u64,
}

impl State {
    fn end(&mut self) {
        self.driver = None;
        self.umem = None;
    }
}

impl Revoke for Inner {
    fn revoke(&self) {
        self.state.lock().end();
    }

    fn describe(&self, _: Freshness) -> Option<Resource> {
        let state = self.state.lock();
        Some(Resource {
            number: state.driver.as_ref()?.number(),
            owner: state.pd.context().map(Ucontext::owner),
            details: Details::Mr {
                pd: state.pd.number(),
                len: state.len,
                lkey: self.lkey,
                rkey: self.rkey,
            },
        })
    }
}

impl Mr {
    /// Pins the calling program's memory, and registers it.
    ///
    /// Fails with `EINVAL` if peers could change it and its program could not, and as
    /// [`Pinned::new`] does.
    #[doc(alias = "reg_user_mr")]
    pub fn reg_user(
        pd: &Pd,
        region: UserRegion,
        access: Access,
        udata: &mut Udata,
    ) -> Result<Self> {
        access.check(pd)?;
        let umem = Pinned::new(region.range, access.needs_writable())?;
        Self::reg(pd, MrMemory::User(&umem), region.iova, access, Some(udata))
    }

    /// Registers kernel memory. Its [`iova`](Self::iova) shows no more of its DMA address than the
    /// offset in a page.
    ///
    /// # Safety
    ///
    /// `memory` must be the card's to use as `access` says, until the region has been dropped or
    /// [deregistered](Self::dereg).
    pub unsafe fn reg_phys(pd: &Pd, memory: Segment, access: Access) -> Result<Self> {
        access.check(pd)?;
        let iova = memory.address % PAGE_SIZE as u64;
        Self::reg(pd, MrMemory::Contiguous(memory), iova, access, None)
    }

    /// Creates the region of a [`FastMr`](super::FastMr).
    pub(super) fn reg_free(pd: &Pd, max_pages: u32) -> Result<Self> {
        Self::reg(pd, MrMemory::Free { max_pages }, 0, Access::default(), None)
    }

    fn reg(
        pd: &Pd,
        memory: MrMemory<'_>,
        iova: u64,
        access: Access,
        udata: Option<&mut Udata>,
    ) -> Result<Self> {
        let spec = MrSpec {
            pd: pd.number(),
            memory,
            iova,
            access,
        };
        call_driver(pd.device(), pd.context(), udata, None, |driver, user| {
            let ops = driver.reg_mr(&spec, user)?;
            let inner = pin_init!(Inner {
                lkey: ops.lkey(),
                rkey: ops.rkey(),
                state <- new_mutex!(
                    State {
                        driver: Some(ops),
                        umem: memory.umem().cloned(),
                        iova,
                        len: memory.size(),
                        access,
                        pd: Held::new(pd),
                        generation: 0,
                    },
                    "ib_core::mr"
                ),
            });
            Listed::new(pd.device(), inner).map(Self)
        })
    }

    /// The key with which local requests reach the region.
    pub fn lkey(&self) -> u32 {
        self.0.lkey
    }

    /// The key with which peers reach the region.
    pub fn rkey(&self) -> u32 {
        self.0.rkey
    }

    /// The address by which requests name the first byte.
    pub fn iova(&self) -> u64 {
        self.0.state.lock().iova
    }

    /// Changes what is given of a program's region, and keeps the keys.
    ///
    /// Fails with `EACCES` if memory that the caller cannot write would become writable, and with
    /// `EBUSY` if a window is bound to the region or another thread has changed it meanwhile.
    #[doc(alias = "rereg_user_mr")]
    pub fn rereg_user(
        &self,
        pd: Option<&Pd>,
        region: Option<UserRegion>,
        access: Option<Access>,
    ) -> Result {
        let old = self.0.state.lock();
        let pinned = old.umem.clone().ok_or(ENODEV)?;
        let iova = region.map_or(old.iova, |region| region.iova);
        let access = access.unwrap_or(old.access);
        let is_own = pd.is_none_or(|pd| pd.context() == old.pd.context());
        let mut pd = Held::new(pd.unwrap_or(&old.pd));
        let generation = old.generation;
        drop(old);

        require(pd.device(), is_own, EINVAL, "the PD is another context's")?;
        access.check(&pd)?;
        let umem = match region {
            Some(region) => Pinned::new(region.range, access.needs_writable())?,
            None if pinned.is_writable() || !access.needs_writable() => pinned,
            None => Pinned::new(pinned.range(), true).map_err(|error| match error {
                EFAULT => EACCES,
                _ => error,
            })?,
        };
        let spec = MrSpec {
            pd: pd.number(),
            memory: MrMemory::User(&umem),
            iova,
            access,
        };
        let mut state = self.0.state.lock();
        if state.generation != generation {
            return Err(EBUSY);
        }
        state.generation += 1;
        state.driver.as_mut().ok_or(ENODEV)?.rereg(&spec)?;
        state.len = spec.memory.size();
        state.iova = iova;
        state.access = access;
        state.umem = Some(umem);
        // The old domain may end with this reference, which must not happen under the lock.
        mem::swap(&mut state.pd, &mut pd);
        Ok(())
    }

    /// Shuts the card out at once, whoever else holds the region.
    ///
    /// No window may be bound to it, now or when it is dropped, or the card has to be stopped.
    #[doc(alias = "ib_dereg_mr")]
    pub fn dereg(&self) {
        self.0.revoke();
    }

    /// The same for a program's region. Fails with `EBUSY` while a window is bound to it.
    pub fn try_dereg(&self) -> Result {
        // Under one lock, or a re-registration could revive the region in between.
        let mut state = self.0.state.lock();
        if let Some(driver) = &mut state.driver {
            driver.release()?;
        }
        state.end();
        Ok(())
    }
}
