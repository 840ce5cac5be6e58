// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::{
    c, device,
    handle::{to_pointer, to_status, Handle, Object},
};
use crate::verbs::Pd;
use kernel::{
    ffi::{c_int, c_uint},
    prelude::*,
};

impl Object for Pd {
    type Public = c::ib_pd;
}

fn check_unused(pd: &Pd) -> Result {
    (!pd.is_in_use()).then_some(()).ok_or(EBUSY)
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
            let public = c::ib_pd {
                device,
                local_dma_lkey: pd.local_dma_lkey().ok_or(EINVAL)?,
            };
            Handle::create(public, GFP_KERNEL, |_| Ok(pd))
        })
    }

    fn ironband_dealloc_pd(pd: *mut c::ib_pd) -> c_int {
        // SAFETY: By the contract.
        to_status(|| unsafe { Handle::destroy(pd, check_unused) })
    }
}
