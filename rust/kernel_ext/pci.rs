// SPDX-License-Identifier: GPL-2.0

//! PCI drivers that own their device, stop it at shutdown, and start it afresh after a failure.
//!
//! Mappings and interrupts keep their [`Function`] enabled, so they can live in reference-counted
//! objects. Should one outlive its driver's data, the function can no longer reach memory, and no
//! other driver can claim it.

use crate::bindings;
use core::ptr;
use kernel::{pci, prelude::*, sync::Arc};

mod binding;
mod config;
mod function;
mod io;
mod irq;
mod probe_error;
mod registration;

pub use config::Config;
pub use function::{Files, Function};
pub use io::{Mmio, Window};
pub use irq::Vectors;
pub use probe_error::{ProbeError, Step};
pub use registration::Registration;

/// A driver, and its data for one device. Unbinding, shutdown and a restart all drop it.
pub trait Driver: Send + Sized + 'static {
    /// The name under `/sys/bus/pci/drivers`.
    const NAME: &'static CStr;

    /// The devices that it drives.
    const ID_TABLE: pci::IdTable<()>;

    /// What an administrator has chosen for a device, which lasts until it is unbound.
    type Settings: Copy + Default + Send;

    /// Takes over a device that has been enabled, but cannot reach memory yet.
    fn probe(function: Arc<Function>, settings: Self::Settings) -> Result<Self, ProbeError>;

    /// The settings for the device's next probe.
    fn settings(&self) -> Self::Settings;

    /// Whether [`Function::request_restart`] is to be heeded.
    fn restarts() -> bool;
}

/// A driver whose data is also dropped for a suspend and after a PCI error, and then made anew.
pub trait Recover: Driver {
    /// Gives up on the device, which may no longer answer, so that the drop does not wait for it.
    fn on_pci_error(&self);
}

/// Calls `visit` with each PCI device, which is valid meanwhile.
fn for_each_device(mut visit: impl FnMut(*mut bindings::pci_dev)) {
    const ANY: c_uint = bindings::PCI_ANY_ID as c_uint;

    let mut raw = ptr::null_mut();
    loop {
        // SAFETY: `raw` is null or the last result, whose reference this trades for the next's.
        raw = unsafe { bindings::pci_get_device(ANY, ANY, raw) };
        if raw.is_null() {
            return;
        }
        visit(raw);
    }
}

/// Calls `visit` with each device that is bound to the driver called `driver`. Sleeps.
///
/// It passes over a device that is locked, since that may last for ever.
pub fn for_each_bound_to(driver: &CStr, mut visit: impl FnMut(&pci::Device)) {
    for_each_device(|raw| {
        // SAFETY: The device is valid, and `driver` is a C string.
        if unsafe { bindings::kext_device_is_bound_to(&raw mut (*raw).dev, driver.as_char_ptr()) } {
            // SAFETY: `pci::Device` is a transparent wrapper of that device.
            visit(unsafe { &*raw.cast() });
        }
    });
}
