// SPDX-License-Identifier: GPL-2.0

//! Ends a device's mappings with its binding to a driver.
//!
//! Afterwards the device may have another IOMMU domain, or none, and the same addresses would mean
//! other memory.

use crate::{bindings, device::as_raw as raw};
use core::ptr;
use kernel::{
    alloc::Flags,
    device::{Bound, Device},
    dma::DmaAddress,
    error::to_result,
    list::{impl_list_arc_safe, impl_list_item, List, ListArc, ListLinks},
    new_spinlock_irq,
    prelude::*,
    sync::{aref::ARef, Arc, Completion, SpinLockIrq},
};

/// One binding of a device, which holds it as a managed resource. The lock is a leaf.
#[pin_data]
struct Binding {
    device: ARef<Device>,
    #[pin]
    state: SpinLockIrq<State>,
    #[pin]
    last_lease_ended: Completion,
}

struct State {
    is_ending: bool,
    leases: usize,
    /// The mappings that have not been undone.
    extents: List<Extent>,
}

impl Binding {
    fn begin(device: &Device<Bound>) -> Result {
        let state = State {
            is_ending: false,
            leases: 0,
            extents: List::new(),
        };
        let generic: &Device = device;
        let this = pin_init!(Self {
            device: generic.into(),
            state <- new_spinlock_irq!(state, "dma::binding"),
            last_lease_ended <- Completion::new(),
        });
        let this = Arc::pin_init(this, GFP_KERNEL)?;
        // SAFETY: It only allocates.
        let resource = unsafe { bindings::kext_devres_alloc(Some(Self::end), size_of_val(&this)) };
        if resource.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: The resource has room for the `Arc` that `end` expects, and the device is bound.
        unsafe {
            resource.cast::<Arc<Self>>().write(this);
            bindings::devres_add(raw(device), resource);
        }
        Ok(())
    }

    /// Never inlined, since the address of `end` is the key, and another crate's copy has its own.
    #[inline(never)]
    fn of(device: &Device) -> Option<Arc<Self>> {
        /// # Safety
        ///
        /// `resource` must be one of `begin`'s, and `found` an `Option<Arc<Binding>>` to fill.
        unsafe extern "C" fn take(
            _: *mut bindings::device,
            resource: *mut c_void,
            found: *mut c_void,
        ) -> c_int {
            // SAFETY: By this function's contract.
            unsafe { *found.cast() = Some((*resource.cast::<Arc<Binding>>()).clone()) };
            1
        }

        let mut found: Option<Arc<Self>> = None;
        let into = ptr::from_mut(&mut found).cast();
        // SAFETY: Only `begin` makes resources with that key. The lock of the device's resources
        // keeps each in place while `take` runs.
        unsafe { bindings::devres_find(raw(device), Some(Self::end), Some(take), into) };
        found
    }

    /// # Safety
    ///
    /// `resource` must be one of `begin`'s, and be being released.
    #[inline(never)]
    unsafe extern "C" fn end(_device: *mut bindings::device, resource: *mut c_void) {
        // SAFETY: By this function's contract it holds an `Arc`, which nobody else will drop.
        let this = unsafe { resource.cast::<Arc<Self>>().read() };
        let mut state = this.state.lock();
        state.is_ending = true;
        let is_leased = state.leases > 0;
        drop(state);
        if is_leased {
            this.last_lease_ended.wait_for_completion();
        }
        while this.unmap(List::pop_front) {}
    }

    /// Undoes the mapping that `take` removes from the list, if any.
    fn unmap(&self, take: impl FnOnce(&mut List<Extent>) -> Option<ListArc<Extent>>) -> bool {
        let mut state = self.state.lock();
        let Some(extent) = take(&mut state.extents) else {
            return false;
        };
        let device = raw(&self.device);
        let direction = extent.direction;
        // SAFETY: It was listed, and so is mapped. `end` cannot return while we hold the lock.
        unsafe { bindings::kext_dma_unmap_single(device, extent.address, extent.len, direction) };
        true
    }
}

/// Keeps a device bound: unbinding waits until this is dropped, which any context may do.
pub(crate) struct Lease(Arc<Binding>);

impl Lease {
    /// Lets memory be mapped for `device` until it is unbound. For its probe to call.
    #[inline(never)]
    pub(crate) fn first(device: &Device<Bound>) -> Result<Self> {
        if Binding::of(device).is_none() {
            Binding::begin(device)?;
        }
        Self::new(device)
    }

    /// Fails with `ENODEV` unless [`Self::first`] has been called in this binding. Any context.
    pub(crate) fn new(device: &Device) -> Result<Self> {
        Binding::of(device).and_then(Self::of).ok_or(ENODEV)
    }

    fn of(binding: Arc<Binding>) -> Option<Self> {
        let mut state = binding.state.lock();
        if state.is_ending {
            return None;
        }
        state.leases += 1;
        drop(state);
        Some(Self(binding))
    }

    pub(crate) fn device(&self) -> &Device {
        &self.0.device
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.leases -= 1;
        let is_last = state.is_ending && state.leases == 0;
        drop(state);
        if is_last {
            self.0.last_lease_ended.complete_all();
        }
    }
}

#[pin_data]
struct Extent {
    address: DmaAddress,
    len: usize,
    direction: bindings::dma_data_direction,
    #[pin]
    links: ListLinks,
}

impl_list_arc_safe! {
    impl ListArcSafe<0> for Extent { untracked; }
}

impl_list_item! {
    impl ListItem<0> for Extent { using ListLinks { self.links }; }
}

/// A mapping that ends when it is dropped, or with the binding if that is sooner. Any context.
///
/// # Invariants
///
/// `extent` is in the list of `binding` while it is mapped, and in no list afterwards.
pub(super) struct Mapping {
    binding: Arc<Binding>,
    extent: Arc<Extent>,
}

impl Mapping {
    /// # Safety
    ///
    /// `bytes` must be from kmalloc, and outlive the mapping.
    pub(super) unsafe fn new(
        lease: &Lease,
        bytes: &mut [u8],
        direction: bindings::dma_data_direction,
        flags: Flags,
    ) -> Result<Self> {
        let device = raw(lease.device());
        let start = bytes.as_mut_ptr().cast();
        let len = bytes.len();
        // Mapped once the memory is there, so that no failure can follow.
        let extent = try_pin_init!(Extent {
            address: {
                let mut address = 0;
                // SAFETY: By the caller's promise, and the lease keeps the device bound.
                to_result(unsafe {
                    bindings::kext_dma_map_single(device, start, len, direction, &mut address)
                })?;
                address
            },
            len,
            direction,
            links <- ListLinks::new(),
        });
        let listed: ListArc<Extent> = ListArc::pin_init(extent, flags)?;
        let extent = listed.clone_arc();
        // INVARIANT: It is mapped, and the lease keeps `end` from having emptied the list.
        lease.0.state.lock().extents.push_back(listed);
        Ok(Self {
            binding: lease.0.clone(),
            extent,
        })
    }

    pub(super) fn address(&self) -> DmaAddress {
        self.extent.address
    }

    pub(super) fn device(&self) -> &Device {
        &self.binding.device
    }

    /// Keeps it mapped for a sync, unless it has ended or the device needs none.
    pub(super) fn lease_for_sync(&self) -> Option<Lease> {
        // SAFETY: The device is valid, and the helper only reads one of its flags.
        let needs_sync = unsafe { bindings::kext_dma_dev_need_sync(raw(self.device())) };
        needs_sync.then(|| Lease::of(self.binding.clone()))?
    }

    #[cfg(ironband_kunit)]
    pub(super) fn has_ended(&self) -> bool {
        let state = self.binding.state.lock();
        !(state.extents.iter()).any(|listed| ptr::eq::<Extent>(&*listed, &*self.extent))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.binding.unmap(|extents| {
            // SAFETY: By the type invariant it is in this list or in none.
            unsafe { extents.remove(&self.extent) }
        });
    }
}
