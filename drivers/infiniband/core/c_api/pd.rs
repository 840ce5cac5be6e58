// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::{
    c, device,
    handle::{to_pointer, to_status, Handle, Object},
};
use crate::verbs::{Mr, Pd};
use kernel::{
    ffi::{c_int, c_uint},
    prelude::*,
};

/// A domain, and the region behind its `local_dma_lkey`.
pub(super) struct Domain {
    pub(super) mr: Mr,
    pub(super) pd: Pd,
}

impl Object for Domain {
    type Public = c::ib_pd;
}

impl Domain {
    fn check_unused(&self) -> Result {
        // The region is its one child that C has not asked for.
        (self.pd.children() == 1).then_some(()).ok_or(EBUSY)
    }
}

c_functions! {
    fn ironband_alloc_pd(device: *mut c::ib_device, flags: c_uint) -> *mut c::ib_pd {
        to_pointer(|| {
            // SAFETY: By the contract.
            let parent = unsafe { device::from_c(device) }?;
            if flags != 0 {
                return Err(EOPNOTSUPP);
            }
            let pd = Pd::new(&parent.into())?;
            let mr = Mr::local(&pd)?;
            let public = c::ib_pd {
                device,
                local_dma_lkey: mr.local_key(),
            };
            Handle::create(public, GFP_KERNEL, |_| Ok(Domain { mr, pd }))
        })
    }

    fn ironband_dealloc_pd(pd: *mut c::ib_pd) -> c_int {
        // SAFETY: By the contract.
        to_status(|| unsafe { Handle::destroy(pd, Domain::check_unused) })
    }
}
