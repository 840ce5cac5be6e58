// SPDX-License-Identifier: GPL-2.0

//! `issmN`: a subnet manager holds it open, and one at a time can.

use crate::{file::may_wait, nodes, port::Port};
use kernel::{fs::File, prelude::*, sync::Arc};
use kernel_ext::chrdev::{self, Number};

/// Keeps IsSM set in a port's capability mask.
pub(crate) struct Issm(Arc<Port>);

#[vtable]
impl chrdev::Operations for Issm {
    fn open(number: Number, file: &File) -> Result<Self> {
        let port = nodes::port_of(number)?;
        port.claim_for_sm(may_wait(file))?;
        Ok(Self(port))
    }
}

impl Drop for Issm {
    fn drop(&mut self) {
        self.0.release_from_sm();
    }
}
