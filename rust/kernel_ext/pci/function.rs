// SPDX-License-Identifier: GPL-2.0

//! An enabled PCI function.

use super::{Config, ProbeError, Step};
use crate::{
    bindings, device,
    dma::Lease,
    sysfs::{Added, Directory},
    workqueue::Trigger,
};
use core::ptr;
use kernel::{
    device::Device,
    error::to_result,
    pci,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// The longest entry of a scatter list.
const MAX_SEGMENT: u32 = 1 << 30;
/// The longest read of PCI Express.
const MAX_READ_REQUEST: c_int = 4096;

/// A PCI function that a driver has to itself. Dropping it disables the function, and unbinding
/// waits for that.
///
/// # Invariants
///
/// The function is enabled, and its regions are claimed.
pub struct Function {
    pci: ARef<pci::Device>,
    pub(super) has_vectors: Atomic<bool>,
    wants_restart: Atomic<bool>,
    restarter: Trigger,
    _lease: Lease,
}

impl Function {
    /// # Safety
    ///
    /// `pci` must be locked, and be being probed by the caller's driver or be bound to it.
    pub(super) unsafe fn enable(
        pci: &pci::Device,
        name: &'static CStr,
        restarter: Trigger,
    ) -> Result<Arc<Self>, ProbeError> {
        let raw = ptr::from_ref(pci).cast_mut().cast();
        is_present(pci)
            .then_some(())
            .ok_or(ENODEV)
            .step("reach the device")?;
        let generic: &Device = pci.as_ref();
        // SAFETY: It is bound, or is being probed, which counts as that.
        let lease = Lease::first(unsafe { generic.as_bound() }).step("track its mappings")?;
        // SAFETY: The device is valid, and the caller's to enable.
        to_result(unsafe { bindings::pci_enable_device(raw) }).step("enable the device")?;
        // SAFETY: As above, and `name` is static.
        let claimed = to_result(unsafe { bindings::pci_request_regions(raw, name.as_char_ptr()) });
        if let Err(error) = claimed.step("claim its regions") {
            // SAFETY: It was enabled above.
            unsafe { bindings::pci_disable_device(raw) };
            return Err(error);
        }
        // INVARIANT: It has just been enabled, and its regions claimed.
        let this = Self {
            pci: pci.into(),
            has_vectors: Atomic::new(false),
            wants_restart: Atomic::new(false),
            restarter,
            _lease: lease,
        };

        let device = device::as_raw(this.device());
        // SAFETY: Nothing has been mapped for the device yet, so its masks may change.
        to_result(unsafe { bindings::dma_set_mask(device, u64::MAX) }).step("set its DMA mask")?;
        // SAFETY: As above.
        to_result(unsafe { bindings::dma_set_coherent_mask(device, u64::MAX) })
            .step("set its coherent DMA mask")?;
        // SAFETY: As above.
        unsafe { bindings::kext_dma_set_max_seg_size(device, MAX_SEGMENT) };
        Arc::new(this, GFP_KERNEL).step("keep the device")
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::pci_dev {
        // CAST: `pci::Device` is a transparent wrapper of an `Opaque<struct pci_dev>`.
        ptr::from_ref::<pci::Device>(&self.pci).cast_mut().cast()
    }

    /// The physical address of `len` bytes of `bar`, or `EINVAL` if they are outside it or not in
    /// memory space.
    pub(crate) fn locate(&self, bar: u8, offset: u64, len: usize) -> Result<u64> {
        if offset.checked_add(len as u64).ok_or(EINVAL)? > self.pci().resource_len(bar.into())? {
            return Err(EINVAL);
        }
        // SAFETY: The device is valid, and its claimed resources do not change.
        let resource = unsafe { &(*self.as_raw()).resource[usize::from(bar)] };
        // For I/O ports a mapping would be a cookie, not an address.
        if resource.flags & bindings::IORESOURCE_MEM as c_ulong == 0 {
            return Err(EINVAL);
        }
        Ok(resource.start + offset)
    }

    /// The PCI device.
    pub fn pci(&self) -> &pci::Device {
        &self.pci
    }

    /// The generic device, for logging and DMA. It takes 64-bit addresses.
    pub fn device(&self) -> &Device {
        self.pci().as_ref()
    }

    /// Its configuration space.
    pub fn config(&self) -> Config<'_> {
        Config(self.pci())
    }

    /// Has the function read memory in the largest pieces that PCI-X or PCI Express allows.
    pub fn enlarge_reads(&self) -> Result {
        let raw = self.as_raw();
        let config = self.config();
        let has = |capability: u32| config.find_capability(capability as u8).is_some();
        if has(bindings::PCI_CAP_ID_PCIX) {
            // SAFETY: The device is valid.
            to_result(unsafe { bindings::pcix_set_mmrbc(raw, bindings::pcix_get_max_mmrbc(raw)) })?;
        }
        if has(bindings::PCI_CAP_ID_EXP) {
            // SAFETY: The device is valid.
            to_result(unsafe { bindings::pcie_set_readrq(raw, MAX_READ_REQUEST) })?;
        }
        Ok(())
    }

    /// Shows `files` in the function's directory in sysfs.
    pub fn show(self: &Arc<Self>, files: Directory) -> Result<Files> {
        Ok(Files {
            // SAFETY: A device is unbound before it is deleted, and that waits for `_function`.
            _added: unsafe { files.add_to_device(device::as_raw(self.device())) }?,
            _function: self.clone(),
        })
    }

    /// Whether it still answers. It does not once it is pulled out, or cut off after an error.
    pub fn is_present(&self) -> bool {
        is_present(self.pci())
    }

    /// Has the driver's data dropped in a while, and the device probed again. Any context.
    pub fn request_restart(&self) {
        self.wants_restart.store(true, Relaxed);
        self.restarter.schedule();
    }

    pub(super) fn wants_restart(&self) -> bool {
        self.wants_restart.load(Relaxed)
    }

    /// Lets the function reach memory. Reset it first: it may remember some that has been freed.
    pub fn start_dma(&self) {
        // SAFETY: The device is enabled by the type invariant.
        unsafe { bindings::pci_set_master(self.as_raw()) };
    }

    /// Forbids the function to reach memory, and waits for the writes that are on their way.
    pub fn stop_dma(&self) {
        // SAFETY: The device is valid.
        unsafe { bindings::pci_clear_master(self.as_raw()) };
        // The answer to a read cannot overtake them.
        let _ = self.config().read(0);
    }
}

fn is_present(pci: &pci::Device) -> bool {
    let raw = ptr::from_ref(pci).cast_mut().cast();
    // SAFETY: `pci::Device` is a transparent wrapper of a valid device.
    unsafe { !bindings::kext_pci_channel_offline(raw) && bindings::pci_device_is_present(raw) }
}

/// Files in a [`Function`]'s directory. Dropping it removes them, and waits for their closures.
pub struct Files {
    _added: Added,
    _function: Arc<Function>,
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: By the type invariant both are ours to undo. Disabling ends bus mastering too.
        unsafe {
            bindings::pci_disable_device(self.as_raw());
            bindings::pci_release_regions(self.as_raw());
        }
    }
}
