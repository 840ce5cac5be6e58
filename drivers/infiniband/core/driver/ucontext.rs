// SPDX-License-Identifier: GPL-2.0

//! What a driver needs to serve programs, which work their queues by themselves.
//!
//! Nothing that comes from a program can be trusted. Pinning its memory can take for ever, so a
//! driver only says which it needs, and is asked to create the queue once the core has pinned that.

use super::{QpSpec, SrqSpec};
use crate::verbs::Udata;
use core::any::Any;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{
    mm::{IoPage, Pinned, UserRange},
    sync::Share,
};

/// A new context.
pub struct NewUcontext {
    /// The driver's part.
    pub ops: Arc<dyn UcontextOps>,
    /// What the program may map, each at a page offset of its file. The core takes the pages back
    /// before it drops `ops`.
    pub mmap_entries: KVec<(usize, IoPage)>,
}

/// A program's share of a device. Its threads use it side by side, and it is dropped after all
/// that was made in it.
pub trait UcontextOps: Send + Sync {
    /// A number that no other context of the device has.
    fn number(&self) -> u32;

    /// Reads from `udata` which memory a queue needs.
    fn umem_ranges(&self, queue: QueueSpec<'_>, udata: &Udata) -> Result<UmemRanges>;

    /// Returns `self`, for [`UserRequest::context`].
    fn as_any(&self) -> &dyn Any;
}

/// A program's queue that is about to be created or changed.
#[derive(Clone, Copy)]
pub enum QueueSpec<'a> {
    /// A CQ for so many completions.
    Cq(u32),
    /// A new buffer for one.
    ResizedCq(u32),
    /// A QP.
    Qp(&'a QpSpec),
    /// An SRQ.
    Srq(&'a SrqSpec),
}

/// The memory that a program's queue needs.
#[derive(Default)]
pub struct UmemRanges {
    /// The WQEs or CQEs.
    pub buffer: Option<UserRange>,
    /// The addresses of the doorbell records, of which the queue gets the whole pages.
    pub db_records: [Option<u64>; 2],
}

/// A pinned page of doorbell records. The context's other queues share it while this lives.
pub type DbPage = Share<u64, Arc<Pinned>>;

/// What a verb is given when its object is a program's.
pub struct UserRequest<'a> {
    pub(crate) context: &'a dyn Any,
    /// The provider's part of the command, and the place for the reply.
    pub udata: &'a mut Udata,
    /// The [`UmemRanges::buffer`], pinned for writing.
    #[doc(alias = "ib_umem")]
    pub umem: Option<Arc<Pinned>>,
    /// The pages of the [`UmemRanges::db_records`].
    pub db_pages: [Option<DbPage>; 2],
}

impl<'a> UserRequest<'a> {
    /// The program's context, as the type that the driver has made it with.
    #[doc(alias = "rdma_udata_to_drv_context")]
    pub fn context<T: Any>(&self) -> Result<&'a T> {
        self.context.downcast_ref().ok_or(EINVAL)
    }
}
