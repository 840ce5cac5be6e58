// SPDX-License-Identifier: GPL-2.0

//! PCI drivers that stop their device at shutdown, and own it instead of borrowing it.
//!
//! Mappings and interrupts keep their [`Function`] enabled, so they can live in reference-counted
//! objects. Should one outlive its driver's data, the function can no longer reach memory, and no
//! other driver can claim it.

use crate::bindings;
use core::{marker::PhantomData, mem, ptr};
use kernel::{
    error::{from_result, to_result},
    pci,
    prelude::*,
    sync::Arc,
    types::Opaque,
};

mod config;
mod function;
mod io;
mod irq;
mod setback;

pub use config::Config;
pub use function::Function;
pub use io::Mmio;
pub use irq::Vectors;
pub use setback::{Setback, Step};

/// A driver, and its data for one device. Unbinding and shutdown both drop it.
pub trait Driver: Send + Sized + 'static {
    /// The name under `/sys/bus/pci/drivers`.
    const NAME: &'static CStr;

    /// The devices that it drives.
    const ID_TABLE: pci::IdTable<()>;

    /// Takes over a device that has been enabled as a bus master.
    fn probe(function: Arc<Function>) -> Result<Self, Setback>;
}

/// Calls `visit` with each device that is bound to the driver called `driver`. Sleeps.
pub fn for_each_bound_to(driver: &CStr, mut visit: impl FnMut(&pci::Device)) {
    const ANY: c_uint = bindings::PCI_ANY_ID as c_uint;

    let mut raw = ptr::null_mut();
    loop {
        // SAFETY: `raw` is null or the last result, whose reference this trades for the next's.
        raw = unsafe { bindings::pci_get_device(ANY, ANY, raw) };
        // SAFETY: `pci::Device` is a transparent wrapper, and we hold a reference for this round.
        let Some(device) = (unsafe { raw.cast::<pci::Device>().as_ref() }) else {
            return;
        };
        // SAFETY: The device is valid, and `driver` is a C string.
        if unsafe { bindings::kext_device_is_bound_to(&raw mut (*raw).dev, driver.as_char_ptr()) } {
            visit(device);
        }
    }
}

/// Ends a function's DMA when dropped.
struct BusMaster(Arc<Function>);

impl Drop for BusMaster {
    fn drop(&mut self) {
        self.0.stop_dma();
    }
}

/// A bound device. Fields drop in order.
struct Bound<T> {
    _driver: T,
    _bus_master: BusMaster,
}

impl<T: Driver> Bound<T> {
    fn new(function: Arc<Function>) -> Result<KBox<Self>, Setback> {
        let bus_master = BusMaster(function.clone());
        let this = Self {
            _driver: T::probe(function)?,
            _bus_master: bus_master,
        };
        KBox::new(this, GFP_KERNEL).step("keep the driver's data")
    }
}

/// Keeps a [`Driver`] registered.
///
/// # Invariants
///
/// `raw` is registered. The driver data of each device that is bound to it is null or came from
/// `KBox::<Bound<T>>::into_raw`.
pub struct Registration<T: Driver> {
    raw: Pin<KBox<Opaque<bindings::pci_driver>>>,
    _driver: PhantomData<fn() -> T>,
}

// SAFETY: A driver may be unregistered from any thread.
unsafe impl<T: Driver> Send for Registration<T> {}
// SAFETY: It has no methods.
unsafe impl<T: Driver> Sync for Registration<T> {}

impl<T: Driver> Registration<T> {
    /// Registers the driver, and probes the devices that are present.
    pub fn new(module: &'static ThisModule) -> Result<Self> {
        let name = T::NAME.as_char_ptr();
        let driver = bindings::pci_driver {
            name,
            id_table: T::ID_TABLE.as_ptr().cast(),
            probe: Some(Self::probe),
            remove: Some(Self::stop),
            shutdown: Some(Self::stop),
            // SAFETY: The C struct is valid when zeroed.
            ..unsafe { mem::zeroed() }
        };
        let raw = KBox::pin(Opaque::new(driver), GFP_KERNEL)?;
        // SAFETY: `raw` stays in place until `drop` unregisters it, and points to static data.
        to_result(unsafe {
            bindings::__pci_register_driver(raw.get(), module.as_ptr().cast(), name)
        })?;
        Ok(Self {
            raw,
            _driver: PhantomData,
        })
    }

    /// # Safety
    ///
    /// Only the PCI core may call it, for a device that it is binding to this driver.
    unsafe extern "C" fn probe(
        raw: *mut bindings::pci_dev,
        _id: *const bindings::pci_device_id,
    ) -> c_int {
        // SAFETY: `pci::Device` is a transparent wrapper, and the device is valid meanwhile.
        let device = unsafe { &*raw.cast::<pci::Device>() };
        // SAFETY: It is being probed.
        let bound = unsafe { Function::enable(device, T::NAME) }.and_then(Bound::<T>::new);
        from_result(|| {
            let data = bound.map_err(|setback| setback.report(device.as_ref()))?;
            // SAFETY: The field is the bound driver's, and the device lock is held.
            unsafe { (*raw).dev.driver_data = KBox::into_raw(data).cast() };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the PCI core may call it, for a device that is bound to this driver.
    unsafe extern "C" fn stop(raw: *mut bindings::pci_dev) {
        // SAFETY: The field is the bound driver's, and the device lock is held.
        let data = unsafe { ptr::replace(&raw mut (*raw).dev.driver_data, ptr::null_mut()) };
        if !data.is_null() {
            // SAFETY: By the type invariant it is our box, and nothing else points to it now.
            drop(unsafe { KBox::from_raw(data.cast::<Bound<T>>()) });
        }
    }
}

impl<T: Driver> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: It is registered by the type invariant.
        unsafe { bindings::pci_unregister_driver(self.raw.get()) }
    }
}
