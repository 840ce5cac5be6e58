// SPDX-License-Identifier: GPL-2.0

//! Extended reliable connections, in which one target QP feeds all SRQs of its domain.

use super::{require, CompletionHandler, Cq, Pd};
use crate::{
    device::{objects::Listed, Device},
    driver::PdOps,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

struct NeverArmed;

impl CompletionHandler for NeverArmed {
    fn on_completion(&self) {}
}

/// The SRQs that a group of target QPs may reach. Clones name the same one.
#[doc(alias = "ib_xrcd")]
#[derive(Clone)]
pub struct XrcDomain(pub(super) Arc<Domain>);

pub(super) struct Domain {
    driver: Listed<Mutex<Option<KBox<dyn PdOps>>>>,
    pub(super) number: u32,
    /// The targets use neither, but a card wants every QP to name a CQ and a PD.
    pub(super) cq: Cq,
    pub(super) pd: Pd,
}

impl XrcDomain {
    /// Allocates a domain, or fails with `EOPNOTSUPP`.
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let has_xrc = device.attr().features.xrc;
        require(device, has_xrc, EOPNOTSUPP, "the device has no XRC")?;
        let pd = Pd::new(device)?;
        let cq = Cq::new(device, 1, 0, Arc::new(NeverArmed, GFP_KERNEL)?)?;
        let registered = device.ops()?;
        let ops = registered.alloc_xrcd()?;
        let domain = Domain {
            number: ops.number(),
            driver: Listed::new(device, new_mutex!(Some(ops), "ib_core::xrcd"))?,
            cq,
            pd,
        };
        Ok(Self(Arc::new(domain, GFP_KERNEL)?))
    }

    /// The domain's device.
    pub fn device(&self) -> &Arc<Device> {
        self.0.driver.device()
    }
}
