// SPDX-License-Identifier: GPL-2.0

//! A page of registers in a program's address space, which can be taken back.

use crate::{bindings, pci::Function};
use core::{
    mem,
    ptr::{self, NonNull},
};
use kernel::{
    alloc::flags::__GFP_ZERO,
    fs::File,
    mm::virt::{flags, VmaNew},
    new_mutex,
    page::{Page, PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::{aref::ARef, Arc, Mutex},
};

/// How writes reach a page of registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    /// One by one, in order.
    Uncached,
    /// In bursts.
    WriteCombining,
}

/// A page of a BAR.
///
/// # Invariants
///
/// `mapping` is the kernel's own mapping of `frame`. It is there to reserve the kind of caching,
/// which x86 gives to no other mapping otherwise.
pub struct IoPage {
    frame: usize,
    caching: Caching,
    mapping: NonNull<c_void>,
    function: Arc<Function>,
}

// SAFETY: Any thread may unmap it.
unsafe impl Send for IoPage {}

impl IoPage {
    /// The page at `offset` of `bar`, or `EINVAL` if there is none.
    pub fn new(function: &Arc<Function>, bar: u8, offset: u64, caching: Caching) -> Result<Self> {
        let address = function.locate(bar, offset, PAGE_SIZE)?;
        if address % PAGE_SIZE as u64 != 0 {
            return Err(EINVAL);
        }
        let raw = function.as_raw();
        let offset = offset.try_into()?;
        let frame = usize::try_from(address >> PAGE_SHIFT)?;
        let map = match caching {
            Caching::Uncached => bindings::pci_iomap_range,
            Caching::WriteCombining => bindings::pci_iomap_wc_range,
        };
        // SAFETY: The device is valid, and has the BAR.
        let mapping = unsafe { map(raw, bar.into(), offset, PAGE_SIZE) };
        // INVARIANT: `mapping` has just been made of the page that `frame` names.
        Ok(Self {
            mapping: NonNull::new(mapping).ok_or(ENOMEM)?,
            frame,
            caching,
            function: function.clone(),
        })
    }
}

impl Drop for IoPage {
    fn drop(&mut self) {
        // SAFETY: `new` made this mapping, which nothing uses.
        unsafe { bindings::pci_iounmap(self.function.as_raw(), self.mapping.as_ptr()) }
    }
}

/// # Invariants
///
/// `areas` counts the areas that show the window. While there are any, `file` is the file of all.
struct State {
    page: Option<IoPage>,
    stand_in: Option<Page>,
    areas: usize,
    file: *const kernel::bindings::file,
}

// SAFETY: The file is not tied to a thread.
unsafe impl Send for State {}

/// An [`IoPage`] that one file lets programs map. Once it has been revoked they see plain memory
/// there, so that they can find out in their own time.
///
/// Its lock is taken in page faults, and is a leaf.
#[pin_data]
pub struct Window {
    #[pin]
    state: Mutex<State>,
}

impl Window {
    /// A window onto `page`. Without one it cannot be mapped.
    pub fn new(page: Option<IoPage>) -> impl PinInit<Self> {
        // INVARIANT: No area shows the window yet.
        let state = State {
            page,
            stand_in: None,
            areas: 0,
            file: ptr::null(),
        };
        pin_init!(Self {
            state <- new_mutex!(state, "Window"),
        })
    }

    /// Takes the page from every program. Sleeps, but does not wait for them.
    pub fn revoke(&self) {
        let mut state = self.state.lock();
        // It is dropped last, so that its caching is reserved for as long as it is mapped.
        let Some(_page) = state.page.take() else {
            return;
        };
        if state.areas > 0 {
            // SAFETY: An area holds the file, which as a stream has no position.
            let file = ARef::from(unsafe { File::from_raw_file(state.file) });
            drop(state);
            // SAFETY: We hold the file. Other windows of the node only fault once more.
            unsafe { bindings::unmap_mapping_range((*file.as_ptr()).f_mapping.cast(), 0, 0, 1) };
        }
    }

    /// Makes `area` show the window.
    ///
    /// # Safety
    ///
    /// `area` must be being set up for `file`, which is a stream. The window must stay in place
    /// until that file is released.
    pub(crate) unsafe fn show_in(&self, file: &File, area: &VmaNew) -> Result {
        let mut state = self.state.lock();
        let is_one_shared_page =
            area.end() - area.start() == PAGE_SIZE && area.flags() & flags::SHARED != 0;
        let is_elsewhere = state.areas > 0 && !ptr::eq(state.file, file.as_ptr());
        if !is_one_shared_page || is_elsewhere || state.page.is_none() {
            return Err(EINVAL);
        }
        (state.areas, state.file) = (state.areas + 1, file.as_ptr());
        drop(state);
        let operations = const {
            &bindings::vm_operations_struct {
                open: Some(Self::open),
                close: Some(Self::close),
                mprotect: Some(Self::mprotect),
                fault: Some(Self::fault),
                // SAFETY: The other fields are optional functions.
                ..unsafe { mem::zeroed() }
            }
        };
        let this = ptr::from_ref(self).cast_mut().cast();
        // SAFETY: The area is ours to set up, and holds the file and so the window.
        unsafe { bindings::kext_vma_set_io(area.as_ptr().cast(), operations, this) };
        Ok(())
    }

    /// # Safety
    ///
    /// `area` must be a copy of one that [`Self::show_in`] has set up.
    unsafe extern "C" fn open(area: *mut bindings::vm_area_struct) {
        // SAFETY: The area keeps its window in place.
        let this = unsafe { &*(*area).vm_private_data.cast::<Self>() };
        this.state.lock().areas += 1;
    }

    /// # Safety
    ///
    /// `area` must be counted, and about to go.
    unsafe extern "C" fn close(area: *mut bindings::vm_area_struct) {
        // SAFETY: The area keeps its window in place.
        let this = unsafe { &*(*area).vm_private_data.cast::<Self>() };
        this.state.lock().areas -= 1;
    }

    /// Outside x86, `mprotect` would give a present page the area's caching, which is that of plain
    /// memory. So the page goes, and the next fault maps it properly.
    ///
    /// # Safety
    ///
    /// `area` must be counted, and its address space locked for writing.
    unsafe extern "C" fn mprotect(
        area: *mut bindings::vm_area_struct,
        _start: c_ulong,
        _end: c_ulong,
        _flags: c_ulong,
    ) -> c_int {
        // SAFETY: The area is one of page frames. Faults in it wait for the caller's lock.
        unsafe { bindings::kext_vma_zap(area) };
        0
    }

    /// # Safety
    ///
    /// `fault` must be being handled, in an area that is counted.
    unsafe extern "C" fn fault(fault: *mut bindings::vm_fault) -> bindings::vm_fault_t {
        // SAFETY: The area keeps its window in place.
        let this = unsafe { &*bindings::kext_vmf_owner(fault).cast::<Self>() };
        let state = &mut *this.state.lock();
        if let Some(page) = &state.page {
            let combines = page.caching == Caching::WriteCombining;
            // SAFETY: The frame is ours, and `revoke` removes it once it has had the lock.
            return unsafe { bindings::kext_vmf_insert_io(fault, page.frame, combines) };
        }
        if state.stand_in.is_none() {
            state.stand_in = Page::alloc_page(GFP_KERNEL | __GFP_ZERO).ok();
        }
        match &state.stand_in {
            // SAFETY: The page holds nothing of the kernel's, and outlives every area.
            Some(page) => unsafe {
                bindings::kext_vmf_insert_pfn(
                    fault,
                    bindings::kext_page_to_pfn(page.as_ptr().cast()),
                )
            },
            None => bindings::vm_fault_reason_VM_FAULT_OOM,
        }
    }
}
