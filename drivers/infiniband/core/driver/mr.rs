// SPDX-License-Identifier: GPL-2.0

//! The op table of a memory region.

use crate::verbs::Access;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{dma::Segment, mm::Pinned};

/// The memory of a region.
#[derive(Clone, Copy)]
pub enum MrMemory<'a> {
    /// Every DMA address, as itself.
    AllDma,
    /// One range of DMA addresses.
    Contiguous(Segment),
    /// A program's pages, which the driver maps.
    User(&'a Arc<Pinned>),
    /// None yet: work requests will register some.
    Free {
        /// The most pages at a time, within the device's limit.
        max_pages: u32,
    },
}

impl<'a> MrMemory<'a> {
    /// The number of bytes.
    pub fn size(self) -> u64 {
        match self {
            Self::AllDma => u64::MAX,
            Self::Contiguous(segment) => segment.len.into(),
            Self::User(umem) => umem.range().size(),
            Self::Free { .. } => 0,
        }
    }

    /// The pages, if they are a program's.
    pub fn umem(self) -> Option<&'a Arc<Pinned>> {
        match self {
            Self::User(umem) => Some(umem),
            _ => None,
        }
    }
}

/// What a region is to be.
pub struct MrSpec<'a> {
    /// The protection domain.
    pub pd: u32,
    /// The memory, which is writable if `access` needs that.
    pub memory: MrMemory<'a>,
    /// The address by which requests name the first byte. It is as far into a page as that byte.
    pub iova: u64,
    /// The rights. Peers may change the memory only if local requests may.
    pub access: Access,
}

/// A memory region, or a window.
///
/// # Safety
///
/// Once it has been dropped, the card must no longer touch the memory through it.
pub unsafe trait MrOps: Send {
    /// A number that no other region of the device has, and that does not give the keys away.
    fn number(&self) -> u32;

    /// The key with which local requests reach the region.
    fn lkey(&self) -> u32;

    /// The key with which peers reach the region.
    fn rkey(&self) -> u32 {
        self.lkey()
    }

    /// Makes it another region under the same keys. After a failure it may be neither.
    fn rereg(&mut self, _spec: &MrSpec<'_>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Readies a program's region for being dropped, or fails with `EBUSY` and leaves it as it is
    /// while a window is bound to it.
    fn release(&mut self) -> Result {
        Ok(())
    }
}
