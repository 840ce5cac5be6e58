// SPDX-License-Identifier: GPL-2.0

//! Extended reliable connections, in which one target QP feeds all SRQs of its domain.

use super::{
    CompletionHandler, Cq, Mr, Pd, Posted, Qp, QpConfig, QpKind, QpOptions, QueueSize, Receives,
};
use crate::{
    device::{objects::Listed, Device},
    driver::PdOps,
};
use core::ops::Deref;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// The payload of a queue on which nothing can be posted.
pub enum Unused {}

impl Posted for Unused {
    fn on_receive(&mut self, _len: usize) {}
}

struct NeverArmed;

impl CompletionHandler for NeverArmed {
    fn on_completion(&self) {}
}

/// The SRQs that a group of target QPs may reach. Clones name the same one.
#[derive(Clone)]
pub struct XrcDomain(Arc<Domain>);

struct Domain {
    driver: Listed<Mutex<Option<KBox<dyn PdOps>>>>,
    number: u32,
    /// Its targets use neither, but a card wants every QP to name them.
    cq: Cq<Unused>,
    mr: Mr,
}

impl XrcDomain {
    /// Allocates a domain, or fails with `EOPNOTSUPP`.
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        if !device.attr().features.xrc {
            return Err(EOPNOTSUPP);
        }
        let mr = Mr::local(&Pd::new(device)?)?;
        let cq = Cq::new(device, 1, 0, Arc::new(NeverArmed, GFP_KERNEL)?)?;
        let ops = device.ops()?;
        let driver = ops.alloc_xrc_domain()?;
        let domain = Domain {
            number: driver.number(),
            driver: Listed::new(device, new_mutex!(Some(driver), "ib_core::xrc_domain"))?,
            cq,
            mr,
        };
        Ok(Self(Arc::new(domain, GFP_KERNEL)?))
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Arc<Device> {
        self.0.driver.device()
    }

    pub(super) fn number(&self) -> u32 {
        self.0.number
    }
}

/// A QP that answers one XRC initiator. It has no queues: its receives are those of the SRQs.
pub struct XrcTarget {
    qp: Qp<Unused, Unused>,
    _domain: XrcDomain,
}

impl XrcTarget {
    /// Creates one in the reset state.
    pub fn new(domain: &XrcDomain) -> Result<Self> {
        let Domain { number, cq, mr, .. } = &*domain.0;
        let config = QpConfig {
            kind: QpKind::XrcTarget,
            mr,
            send_cq: cq,
            recv_cq: cq,
            send: QueueSize {
                depth: 1,
                segments: 1,
            },
            recv: Receives::None,
            options: QpOptions::default(),
        };
        Ok(Self {
            qp: Qp::in_xrc_domain(config, Some(*number))?,
            _domain: domain.clone(),
        })
    }
}

impl Deref for XrcTarget {
    type Target = Qp<Unused, Unused>;

    fn deref(&self) -> &Self::Target {
        &self.qp
    }
}
