// SPDX-License-Identifier: GPL-2.0

//! What the core itself runs on every device, before any client sees it.

use crate::{device::Device, mad, sa, sysfs};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::class::{self, Class};

/// The services of one device. Fields drop in order, each before those that it uses.
pub(crate) struct Services {
    /// Absent while the class is being replaced, or if that has failed.
    pub(crate) sysfs: Option<class::Device>,
    _sa: KVec<sa::Running>,
    _mad: KVec<mad::Running>,
}

impl Services {
    pub(crate) fn start(device: &Arc<Device>, class: &Arc<Class>) -> Result<Self> {
        let (mut mad, mut sa) = (KVec::new(), KVec::new());
        for port in device.ports() {
            mad.push(mad::Running::start(device, port)?, GFP_KERNEL)?;
            sa.push(sa::Running::start(device, port)?, GFP_KERNEL)?;
        }
        Ok(Self {
            sysfs: Some(sysfs::add(device, class)?),
            _sa: sa,
            _mad: mad,
        })
    }
}
