// SPDX-License-Identifier: GPL-2.0

//! Memory that is lent to peers, which read and write it when they like.

use crate::verbs::{Access, Mr, Pd, RemoteAccess, RemoteAddress};
use kernel::prelude::*;
use kernel_ext::dma::{Sink, Source};

/// A buffer that the peers of a domain's QPs can reach, and that the CPU cannot for as long.
pub struct RemoteMr<B> {
    // Dropped before the buffer.
    mr: Mr,
    buffer: B,
    start: RemoteAddress,
}

impl<B: Source + Sink> RemoteMr<B> {
    /// Lends `buffer`. Fails with `EINVAL` unless it is one segment that is mapped for the device.
    pub fn new(pd: &Pd, mut buffer: B, remote: RemoteAccess) -> Result<Self> {
        let memory = match buffer.segments() {
            &[only] if pd.device().has_mapped(&buffer) => only,
            _ => return Err(EINVAL),
        };
        buffer.sync_for_device();
        let access = Access {
            local_write: remote.modifies(),
            remote,
            mw_bind: false,
        };
        // SAFETY: The card may read and write the segment, whose owner is out of reach until the
        // region has been dropped or deregistered.
        let mr = unsafe { Mr::reg_phys(pd, memory, access) }?;
        let start = RemoteAddress {
            addr: mr.iova(),
            rkey: mr.rkey(),
        };
        Ok(Self { mr, buffer, start })
    }

    /// How a peer names the first byte.
    pub fn start(&self) -> RemoteAddress {
        self.start
    }

    /// Shuts the peers out, and returns the buffer as they have left it.
    pub fn withdraw(mut self) -> B {
        self.mr.dereg();
        self.buffer.sync_for_cpu(usize::MAX);
        self.buffer
    }
}
