// SPDX-License-Identifier: GPL-2.0

//! Memory that is lent to peers, which read and write it when they like.

use super::{pd::Child, Pd};
use crate::{
    device::objects::{Listed, Revoke},
    driver::RemoteMrOps,
};
use kernel::{new_mutex, prelude::*, sync::Mutex};
use kernel_ext::dma::{Sink, Source};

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
}

/// A place in the memory of a connection's other end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteAddress {
    /// Where it is in its region.
    pub address: u64,
    /// The region's remote key.
    pub key: u32,
}

impl RemoteAddress {
    /// The place that is `bytes` further on.
    pub fn offset(self, bytes: u64) -> Self {
        let address = self.address.wrapping_add(bytes);
        Self { address, ..self }
    }
}

/// A buffer that the peers of a domain's QPs can reach, and that the CPU cannot for as long.
pub struct RemoteMr<B> {
    // Dropped before the buffer.
    driver: Listed<Mutex<Option<KBox<dyn RemoteMrOps>>>>,
    buffer: B,
    start: RemoteAddress,
    _parent: Child,
}

impl<B: Source + Sink> RemoteMr<B> {
    /// Lends `buffer`. Fails with `EINVAL` unless it is one segment that is mapped for the device.
    pub fn new(pd: &Pd, mut buffer: B, access: RemoteAccess) -> Result<Self> {
        let (parent, device) = (pd.adopt(), pd.device());
        let &[memory] = buffer.segments() else {
            return Err(EINVAL);
        };
        if !device.has_mapped(&buffer) {
            return Err(EINVAL);
        }
        buffer.sync_for_device();
        let ops = device.ops()?;
        let driver = ops.create_remote_mr(parent.pd_number(), memory, access)?;
        Ok(Self {
            start: driver.start(),
            driver: Listed::new(device, new_mutex!(Some(driver), "ib_core::remote_mr"))?,
            buffer,
            _parent: parent,
        })
    }

    /// How a peer names the first byte.
    pub fn start(&self) -> RemoteAddress {
        self.start
    }

    /// Shuts the peers out, and returns the buffer as they have left it.
    pub fn withdraw(mut self) -> B {
        self.driver.revoke();
        self.buffer.sync_for_cpu(usize::MAX);
        self.buffer
    }
}
