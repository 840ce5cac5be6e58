// SPDX-License-Identifier: GPL-2.0

//! Memory of a program that stays in place for as long as a device needs it.

use super::large::LargeVec;
use crate::{
    bindings,
    cred::{self, Capability},
};
use core::ptr;
use kernel::{
    mm::Mm,
    page::{PAGE_MASK, PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::{aref::ARef, Arc},
};

/// How many pages are pinned at a time, and so the most in a [`Run`].
const BATCH: usize = 512;

/// So many are listed on the stack, which is enough for most queues.
const SMALL_BATCH: usize = 16;

/// Some bytes of a program's address space, whose pages do not reach its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserRange {
    start: usize,
    len: usize,
}

impl UserRange {
    /// Fails with `EINVAL` if it is empty or wraps.
    pub fn new(start: u64, len: u64) -> Result<Self> {
        let (start, len) = (usize::try_from(start)?, usize::try_from(len)?);
        let end = start.checked_add(len).filter(|_| len > 0);
        end.and_then(|end| end.checked_next_multiple_of(PAGE_SIZE))
            .ok_or(EINVAL)?;
        Ok(Self { start, len })
    }

    /// Its first address.
    pub fn start(self) -> u64 {
        self.start as u64
    }

    /// Its size in bytes.
    pub fn size(self) -> u64 {
        self.len as u64
    }

    /// Where in its first page it starts.
    pub fn offset(self) -> u64 {
        (self.start % PAGE_SIZE) as u64
    }

    fn pages(self) -> usize {
        (self.start % PAGE_SIZE + self.len).div_ceil(PAGE_SIZE)
    }
}

/// Pages that count against a program's `RLIMIT_MEMLOCK` until this is dropped.
struct LockedVm {
    mm: ARef<Mm>,
    pages: i64,
}

impl LockedVm {
    fn take(pages: usize) -> Result<Self> {
        // SAFETY: It has no preconditions.
        if !unsafe { bindings::can_do_mlock() } {
            return Err(EPERM);
        }
        // The bound keeps the sum from overflowing.
        let pages = u32::try_from(pages)?.into();
        let mm = ARef::from(&**current!().mm().ok_or(EFAULT)?);
        let this = Self { mm, pages };
        // SAFETY: The helper has no preconditions.
        let limit = unsafe { bindings::kext_memlock_limit() } >> PAGE_SHIFT;
        if this.add(pages) > limit as i64 && !cred::has(Capability::IpcLock) {
            return Err(ENOMEM);
        }
        Ok(this)
    }

    fn add(&self, pages: i64) -> i64 {
        // SAFETY: We hold the `mm_struct`.
        unsafe { bindings::kext_mm_add_pinned(self.mm.as_raw().cast(), pages) }
    }
}

impl Drop for LockedVm {
    fn drop(&mut self) {
        self.add(-self.pages);
    }
}

/// Pages that follow each other in physical memory.
pub(super) struct Run {
    pub(super) first: *mut bindings::page,
    pub(super) pages: usize,
}

/// The pages under a [`UserRange`]. Dropping it sleeps.
///
/// # Invariants
///
/// We own a pin of each page of `runs`, which is one for writing if `is_writable`.
pub struct Pinned {
    pub(super) runs: LargeVec<Run>,
    range: UserRange,
    is_writable: bool,
    _locked_vm: LockedVm,
}

// SAFETY: Any thread may unpin a page.
unsafe impl Send for Pinned {}
// SAFETY: A shared reference changes nothing.
unsafe impl Sync for Pinned {}

impl Pinned {
    /// Pins memory of the caller's. That can take for ever, so no lock should be held.
    ///
    /// Fails with `ENOMEM` past `RLIMIT_MEMLOCK`, and with `EFAULT` unless the caller may itself
    /// read all of it, and write it if `is_writable`.
    pub fn new(range: UserRange, is_writable: bool) -> Result<Arc<Self>> {
        let mut address = range.start & PAGE_MASK;
        let mut left = range.pages();
        // INVARIANT: There are no runs yet.
        let mut this = Self {
            _locked_vm: LockedVm::take(left)?,
            runs: LargeVec::new(),
            range,
            is_writable,
        };
        let flags = bindings::FOLL_LONGTERM | if is_writable { bindings::FOLL_WRITE } else { 0 };
        let (mut few, mut many);
        let batch = if left <= SMALL_BATCH {
            few = [ptr::null_mut(); SMALL_BATCH];
            &mut few[..]
        } else {
            many = KVec::from_elem(ptr::null_mut(), left.min(BATCH), GFP_KERNEL)?;
            &mut many[..]
        };
        while left > 0 {
            let wanted = left.min(BATCH);
            this.runs.reserve(wanted, GFP_KERNEL)?;
            // SAFETY: `batch` has room for `wanted`, and the caller has an address space.
            let got = unsafe {
                bindings::kext_cond_resched();
                bindings::pin_user_pages_fast(address, wanted as c_int, flags, batch.as_mut_ptr())
            };
            let got = match got {
                ..0 => return Err(Error::from_errno(got)),
                0 => return Err(EFAULT),
                _ => got as usize,
            };
            // SAFETY: These have just been pinned as we want them, and there is room for them.
            unsafe { this.adopt(&mut batch[..got]) };
            (address, left) = (address + got * PAGE_SIZE, left - got);
        }
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// # Safety
    ///
    /// The caller must give up a pin of each of `pages` that suits the type invariant.
    unsafe fn adopt(&mut self, mut pages: &mut [*mut bindings::page]) {
        while let Some(&first) = pages.first() {
            // SAFETY: The list has so many valid pages, and at least one.
            let len =
                unsafe { bindings::kext_num_pages_contiguous(pages.as_mut_ptr(), pages.len()) };
            let _ = self.runs.push_within_capacity(Run { first, pages: len });
            pages = &mut pages[len..];
        }
    }

    /// What was asked for.
    pub fn range(&self) -> UserRange {
        self.range
    }

    /// Whether a device may write to it.
    pub fn is_writable(&self) -> bool {
        self.is_writable
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        for (index, &Run { first, pages }) in self.runs.iter().enumerate() {
            // SAFETY: By the type invariant.
            unsafe { bindings::unpin_user_page_range_dirty_lock(first, pages, self.is_writable) };
            if index % BATCH == BATCH - 1 {
                // SAFETY: The helper has no preconditions.
                unsafe { bindings::kext_cond_resched() };
            }
        }
    }
}
