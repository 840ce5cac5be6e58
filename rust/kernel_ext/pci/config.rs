// SPDX-License-Identifier: GPL-2.0

//! Configuration space.

use crate::bindings;
use core::ptr;
use kernel::{pci, prelude::*};

/// The configuration space of a [`Function`](super::Function), or of the bridge above it.
#[derive(Clone, Copy)]
pub struct Config<'a>(pub(super) &'a pci::Device);

impl Config<'_> {
    fn as_raw(&self) -> *mut bindings::pci_dev {
        // CAST: `pci::Device` is a transparent wrapper of an `Opaque<struct pci_dev>`.
        ptr::from_ref(self.0).cast_mut().cast()
    }

    /// The bridge above, unless the device is on a root bus.
    pub fn bridge(&self) -> Option<Self> {
        // SAFETY: A device holds its bus, which holds its bridge. `pci::Device` is transparent.
        unsafe { (*(*self.as_raw()).bus).self_.cast::<pci::Device>().as_ref() }.map(Self)
    }

    /// Where the capability `id` starts.
    pub fn find_capability(&self, id: u8) -> Option<u16> {
        // SAFETY: The device is valid.
        let offset = unsafe { bindings::pci_find_capability(self.as_raw(), id.into()) };
        (offset != 0).then_some(offset.into())
    }

    /// Reads an aligned word.
    pub fn read(&self, offset: u16) -> Result<u32> {
        let raw = self.as_raw();
        let mut value = 0;
        // SAFETY: The device is valid, and `value` is valid for writes.
        check(unsafe { bindings::pci_read_config_dword(raw, offset.into(), &mut value) })?;
        Ok(value)
    }

    /// Writes an aligned word.
    pub fn write(&self, offset: u16, value: u32) -> Result {
        // SAFETY: The device is valid.
        check(unsafe { bindings::pci_write_config_dword(self.as_raw(), offset.into(), value) })
    }

    /// Reads a register of the PCI Express capability, or 0 if the device lacks it.
    pub fn read_express(&self, offset: u8) -> Result<u16> {
        let raw = self.as_raw();
        let mut value = 0;
        // SAFETY: The device is valid, and `value` is valid for writes.
        check(unsafe { bindings::pcie_capability_read_word(raw, offset.into(), &mut value) })?;
        Ok(value)
    }

    /// Writes a register of the PCI Express capability. A device that lacks it is left alone.
    pub fn write_express(&self, offset: u8, value: u16) -> Result {
        // SAFETY: The device is valid.
        check(unsafe { bindings::pcie_capability_write_word(self.as_raw(), offset.into(), value) })
    }
}

/// Configuration accesses fail with codes of their own.
fn check(code: c_int) -> Result {
    if code == 0 {
        Ok(())
    } else {
        Err(ENODEV)
    }
}
