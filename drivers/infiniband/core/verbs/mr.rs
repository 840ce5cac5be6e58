// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

use super::{pd::Child, Pd};
use crate::{device::objects::Listed, driver::MrOps};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// A memory region. Clones name the same one.
#[derive(Clone)]
pub struct Mr(Arc<Region>);

struct Region {
    _driver: Listed<Mutex<Option<KBox<dyn MrOps>>>>,
    local_key: u32,
    parent: Child,
}

impl Mr {
    /// Creates the region through which a domain's QPs reach the buffers that are posted on them.
    /// No peer can reach it.
    pub fn local(pd: &Pd) -> Result<Self> {
        let (parent, device) = (pd.adopt(), pd.device());
        let ops = device.ops()?;
        let driver = ops.create_local_mr(parent.pd_number())?;
        let region = Region {
            local_key: driver.local_key(),
            _driver: Listed::new(device, new_mutex!(Some(driver), "ib_core::mr"))?,
            parent,
        };
        Ok(Self(Arc::new(region, GFP_KERNEL)?))
    }

    /// The key with which work requests reach it.
    pub fn local_key(&self) -> u32 {
        self.0.local_key
    }

    pub(super) fn parent(&self) -> &Child {
        &self.0.parent
    }
}
