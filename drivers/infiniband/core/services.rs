// SPDX-License-Identifier: GPL-2.0

//! What the core itself runs on every device, before any client sees it.

use crate::device::Device;
use kernel::{prelude::*, sync::Arc};

/// The services of one device. Fields drop in order, each before those that it uses.
pub(crate) struct Services {}

impl Services {
    pub(crate) fn start(_device: &Arc<Device>) -> Result<Self> {
        Ok(Self {})
    }
}
