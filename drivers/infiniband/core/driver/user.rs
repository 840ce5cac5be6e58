// SPDX-License-Identifier: GPL-2.0

//! The op tables of objects whose queues a program works by itself, through its provider.
//!
//! Nothing that comes from the program can be trusted. Pinning its memory can take for ever, so a
//! driver only says what it needs, and is asked to create the object once the core has pinned that.

use super::{QpOps, QpSpec, SrqOps, SrqSpec};
use crate::{
    device::CqModeration,
    verbs::{CompletionHandler, QueueSize, RemoteAccess},
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::mm::{IoPage, Pinned, UserRange};
use zerocopy::Immutable;

/// What a provider and its driver tell each other beside a command.
#[derive(Clone, Copy)]
pub struct Private {
    bytes: [u8; Self::MAX_LEN],
    len: usize,
}

impl Private {
    /// The most that they can say.
    pub const MAX_LEN: usize = 64;

    /// Nothing.
    pub const NONE: Self = Self {
        bytes: [0; Self::MAX_LEN],
        len: 0,
    };

    /// Fails with `EINVAL` if there are too many `bytes`.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        let mut this = Self {
            len: bytes.len(),
            ..Self::NONE
        };
        this.bytes
            .get_mut(..bytes.len())
            .ok_or(EINVAL)?
            .copy_from_slice(bytes);
        Ok(this)
    }

    /// The bytes of `value`.
    pub fn of<T: IntoBytes + Immutable>(value: T) -> Self {
        const { assert!(size_of::<T>() <= Self::MAX_LEN) };
        Self::new(value.as_bytes()).unwrap_or(Self::NONE)
    }

    /// What was said.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Fails with `EINVAL` if it is shorter than a `T`, and with `EOPNOTSUPP` if it says more.
    pub fn read<T: FromBytes>(&self) -> Result<T> {
        match T::read_from_prefix(self.bytes()) {
            Ok((value, rest)) if rest.iter().all(|&byte| byte == 0) => Ok(value),
            Ok(_) => Err(EOPNOTSUPP),
            Err(_) => Err(EINVAL),
        }
    }
}

/// The memory that a new object needs.
#[derive(Default)]
pub struct Needs {
    /// Its entries.
    pub queue: Option<UserRange>,
    /// The addresses of its doorbell records, of which it gets the whole pages.
    pub records: [Option<u64>; 2],
}

/// A provider's request, and the memory of its [`Needs`], pinned for writing.
pub struct Given<'a> {
    /// The request.
    pub request: &'a Private,
    /// The entries.
    pub queue: Option<Arc<Pinned>>,
    /// The pages of the records.
    pub records: [Option<Arc<Pinned>>; 2],
}

/// An object that is about to be created or changed.
#[derive(Clone, Copy)]
pub enum Wish<'a> {
    /// A CQ for so many completions.
    Cq(u32),
    /// A new ring for one.
    Resize(u32),
    /// A QP.
    Qp(&'a UserQpSpec),
    /// An SRQ.
    Srq(&'a SrqSpec),
}

/// A new context.
pub struct NewContext {
    /// Its verbs.
    pub ops: KBox<dyn ContextOps>,
    /// What the program may map, by page of its file. The core takes them back before it drops
    /// `ops`.
    pub pages: [Option<IoPage>; 2],
    /// What the provider is told.
    pub reply: Private,
}

/// A program's share of a device. It is dropped after all that was made through it.
///
/// Sizes are within the device's limits, but may be zero. A spec's `local_key` means nothing.
pub trait ContextOps: Send {
    /// A number that no other context of the device has.
    fn number(&self) -> u32;

    /// What the provider is told of the new PD, CQ or SRQ that has `number`.
    fn announce(&self, number: u32) -> Private;

    /// Creates a region of `memory`.
    fn create_mr(&mut self, spec: &MrSpec, memory: &Arc<Pinned>) -> Result<KBox<dyn UserMrOps>>;

    /// Says what must be pinned for `wish`.
    fn needs(&self, wish: Wish<'_>, request: &Private) -> Result<Needs>;

    /// As [`DeviceOps::create_cq`](super::DeviceOps::create_cq).
    fn create_cq(
        &mut self,
        entries: u32,
        vector: u32,
        handler: Arc<dyn CompletionHandler>,
        given: Given<'_>,
    ) -> Result<KBox<dyn UserCqOps>>;

    /// Creates a QP in the reset state that is neither special nor an XRC target. Also returns the
    /// sizes that it has.
    fn create_qp(
        &mut self,
        spec: &UserQpSpec,
        given: Given<'_>,
    ) -> Result<(KBox<dyn QpOps>, QpSizes)>;

    /// Creates an SRQ. Also returns the size that it has.
    fn create_srq(
        &mut self,
        spec: &SrqSpec,
        given: Given<'_>,
    ) -> Result<(KBox<dyn SrqOps>, QueueSize)>;
}

/// What the card may do with a region beyond reading it for its program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// Write to it for its program.
    pub local_write: bool,
    /// Let peers at it.
    pub remote: RemoteAccess,
}

/// What a program's region is to be. Its memory is writable if that is needed.
#[derive(Clone, Copy)]
pub struct MrSpec {
    /// Its protection domain.
    pub pd: u32,
    /// What work requests call its first byte, which is as far into a page as that byte.
    pub address: u64,
    /// Its rights. Peers may change it only if its program may.
    pub access: Access,
}

/// A program's region.
pub trait UserMrOps: Send {
    /// A number that no other region of the device has, and that does not give the key away.
    fn number(&self) -> u32;

    /// The key with which both its program and peers reach it.
    fn key(&self) -> u32;

    /// Makes it another region under the same key. After a failure it may be neither.
    fn replace(&mut self, _spec: &MrSpec, _memory: &Arc<Pinned>) -> Result {
        Err(EOPNOTSUPP)
    }
}

/// A program's CQ.
pub trait UserCqOps: Send {
    /// The number by which a [`QpSpec`] names it.
    fn number(&self) -> u32;

    /// How many completions it holds.
    fn entries(&self) -> u32;

    /// Sets a moderation that is within the device's maxima.
    fn moderate(&mut self, _moderation: CqModeration) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Has the card go on in a new ring of at least `entries`.
    fn resize(&mut self, entries: u32, given: Given<'_>) -> Result;
}

/// What a program's QP is to be.
pub struct UserQpSpec {
    /// What the kernel's have too.
    pub common: QpSpec,
    /// The most bytes of payload within a send.
    pub inline_len: u32,
    /// Whether every send completes, signalled or not.
    pub signals_all: bool,
}

/// The sizes of a program's QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpSizes {
    /// Its send queue.
    pub send: QueueSize,
    /// Its receive queue.
    pub recv: QueueSize,
    /// The most bytes of payload within a send.
    pub inline_len: u32,
}
