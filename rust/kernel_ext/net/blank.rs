// SPDX-License-Identifier: GPL-2.0

//! The memory of a network device, which its driver allocates or the stack lends.

use super::header::{self, LinkLayer};
use crate::bindings;
use core::{ptr::NonNull, slice};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Completion,
    },
};

/// The stack frees a device that it has lent, unless that gets registered.
#[pin_data]
struct Loan {
    /// Set under RTNL.
    is_kept: Atomic<bool>,
    #[pin]
    returned: Completion,
}

/// What becomes a [`Device`](super::Device). Dropping it sleeps.
///
/// # Invariants
///
/// `raw` came from `allocate`, and is not freed before `drop`. Its `addr_len` never changes, and
/// is at most `MAX_ADDR_LEN`.
pub struct Blank {
    raw: NonNull<bindings::net_device>,
    loan: Option<Arc<Loan>>,
}

// SAFETY: A `net_device` belongs to no thread.
unsafe impl Send for Blank {}
// SAFETY: It is used only under the locks that C asks for.
unsafe impl Sync for Blank {}

/// Makes a device with one transmit queue, and private room for one pointer.
pub(super) fn allocate<L: LinkLayer>(
    name: &CStr,
    named_by: u8,
) -> Result<NonNull<bindings::net_device>> {
    if name.to_bytes().len() >= bindings::IFNAMSIZ as usize {
        return Err(EINVAL);
    }
    let room = size_of::<*const c_void>() as c_int;
    let setup = header::setup::<L>;
    // SAFETY: The name is a short enough C string, and `setup` suits a new device.
    let raw = unsafe {
        bindings::alloc_netdev_mqs(room, name.as_char_ptr(), named_by, Some(setup), 1, 1)
    };
    NonNull::new(raw).ok_or(ENOMEM)
}

impl Blank {
    /// Allocates one. In `name`, `%d` stands for the first free number.
    pub fn new<L: LinkLayer>(name: &CStr) -> Result<Self> {
        let raw = allocate::<L>(name, bindings::NET_NAME_UNKNOWN as u8)?;
        // INVARIANT: `raw` is from `allocate`, and is ours to free.
        Ok(Self { raw, loan: None })
    }

    /// Lends `raw` to `borrower`. It succeeds if that has registered the device, which it then
    /// owns. Otherwise nothing refers to the device any more.
    ///
    /// # Safety
    ///
    /// `raw` must have come from [`allocate`], and be the caller's. The caller must hold RTNL.
    pub(super) unsafe fn lend<E: From<Error>>(
        raw: NonNull<bindings::net_device>,
        borrower: impl FnOnce(Self) -> Result<(), E>,
    ) -> Result<(), E> {
        let loan = pin_init!(Loan { is_kept: Atomic::new(false), returned <- Completion::new() });
        let loan = Arc::pin_init(loan, GFP_KERNEL)?;
        // INVARIANT: This function returns only once the value has been dropped or kept.
        let outcome = borrower(Self {
            raw,
            loan: Some(loan.clone()),
        });
        if loan.is_kept.load(Relaxed) {
            return Ok(());
        }
        loan.returned.wait_for_completion();
        outcome.and(Err(EINVAL.into()))
    }

    /// The address that user space has asked for, or zeros.
    pub fn address(&self) -> &[u8] {
        let raw = self.as_raw();
        // SAFETY: The address is so long, and nothing changes it until this is a `Device`.
        unsafe { slice::from_raw_parts((*raw).dev_addr, (*raw).addr_len.into()) }
    }

    /// The same for the broadcast address.
    pub fn broadcast(&self) -> &[u8] {
        let raw = self.as_raw();
        // SAFETY: As above.
        unsafe {
            slice::from_raw_parts((&raw const (*raw).broadcast).cast(), (*raw).addr_len.into())
        }
    }

    /// Takes note that the device has been registered.
    pub(super) fn keep(&self) {
        self.loan
            .iter()
            .for_each(|loan| loan.is_kept.store(true, Relaxed));
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut bindings::net_device {
        self.raw.as_ptr()
    }
}

impl Drop for Blank {
    fn drop(&mut self) {
        match &self.loan {
            Some(loan) if !loan.is_kept.load(Relaxed) => loan.returned.complete_all(),
            // SAFETY: It is ours. A `Registration` or a `Napi` would hold it, so C is done with it.
            _ => unsafe { bindings::free_netdev(self.as_raw()) },
        }
    }
}
