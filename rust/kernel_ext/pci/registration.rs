// SPDX-License-Identifier: GPL-2.0

//! Registering a driver, and restarting its devices.

use super::{binding::Binding, for_each_device, Driver, Recover};
use crate::{
    bindings, new_worker,
    workqueue::{OrderedQueue, Trigger, Worker},
};
use core::{marker::PhantomData, mem};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    types::Opaque,
};

/// What the PCI core knows of a driver, and behind that what a probe needs.
#[repr(C)]
struct Table {
    raw: Opaque<bindings::pci_driver>,
    restarter: Trigger,
}

/// Not being generic, this keeps the worker's lock class in one module.
#[inline(never)]
fn new_restarter() -> Result<Worker> {
    new_worker!(&OrderedQueue::new(c"pci_restart")?, "pci::restarter")
}

/// Keeps a [`Driver`] registered.
///
/// # Invariants
///
/// `table` is registered, with the callbacks of `Binding<T>`.
pub struct Registration<T: Driver> {
    table: Pin<KBox<Table>>,
    /// Runs under a device's lock, as binding and unbinding do. Gone once `drop` has begun.
    restarter: Option<Worker>,
    _driver: PhantomData<fn() -> T>,
}

// SAFETY: A driver may be unregistered from any thread.
unsafe impl<T: Driver> Send for Registration<T> {}
// SAFETY: It has no methods.
unsafe impl<T: Driver> Sync for Registration<T> {}

impl<T: Recover> Registration<T> {
    /// As [`Self::new`], for a driver that also takes part in suspend and in error recovery.
    pub fn recovering(module: &'static ThisModule) -> Result<Self> {
        let mut driver = Self::describe();
        driver.driver.pm = const { &Binding::<T>::POWER_OPS };
        driver.err_handler = const { &Binding::<T>::ERROR_HANDLERS };
        Self::register(module, driver)
    }
}

impl<T: Driver> Registration<T> {
    /// Registers the driver, and probes the devices that are present.
    pub fn new(module: &'static ThisModule) -> Result<Self> {
        Self::register(module, Self::describe())
    }

    fn describe() -> bindings::pci_driver {
        bindings::pci_driver {
            name: T::NAME.as_char_ptr(),
            id_table: T::ID_TABLE.as_ptr().cast(),
            probe: Some(Self::probe),
            remove: Some(Binding::<T>::remove),
            shutdown: Some(Binding::<T>::shutdown),
            // SAFETY: The C struct is valid when zeroed.
            ..unsafe { mem::zeroed() }
        }
    }

    fn register(module: &'static ThisModule, driver: bindings::pci_driver) -> Result<Self> {
        let mut restarter = new_restarter()?;
        let table = Table {
            raw: Opaque::new(driver),
            restarter: restarter.trigger().clone(),
        };
        let table = KBox::pin(table, GFP_KERNEL)?;
        let address = table.raw.get().addr();
        restarter.load(move || {
            // SAFETY: The device is valid, and the worker runs only while the table is registered.
            for_each_device(|raw| unsafe { Self::restart(raw, address) })
        })?;
        let name = T::NAME.as_char_ptr();
        // SAFETY: `table` stays in place until `drop` unregisters it, and points to static data.
        to_result(unsafe {
            bindings::__pci_register_driver(table.raw.get(), module.as_ptr().cast(), name)
        })?;
        restarter.enable();
        // INVARIANT: `table` has just been registered with those callbacks.
        Ok(Self {
            table,
            restarter: Some(restarter),
            _driver: PhantomData,
        })
    }

    /// Probes a device anew if it is this driver's, and has asked for that.
    ///
    /// # Safety
    ///
    /// The device must be valid, and `table` the address of a table that is registered for `T`.
    unsafe fn restart(raw: *mut bindings::pci_dev, table: usize) {
        // SAFETY: The device is valid.
        let is_ours = move || unsafe { bindings::kext_pci_driver_of(raw) }.addr() == table;
        // Another driver may hold its device's lock for ever, as vfio-pci does to await a guest.
        if !is_ours() {
            return;
        }
        // SAFETY: The device is valid. Under its lock no probe is running, so if the driver is
        // still this one, the device is bound to it.
        unsafe {
            bindings::kext_device_lock(&raw mut (*raw).dev);
            if is_ours() {
                Binding::<T>::of(raw).restart_if_due();
            }
            bindings::kext_device_unlock(&raw mut (*raw).dev);
        }
    }

    /// # Safety
    ///
    /// The device must be being probed by this driver.
    unsafe extern "C" fn probe(
        raw: *mut bindings::pci_dev,
        _id: *const bindings::pci_device_id,
    ) -> c_int {
        // SAFETY: Its driver is the start of a `Table`, which outlives every probe.
        let restarter = unsafe { &*(*raw).driver.cast::<Table>() }.restarter.clone();
        // SAFETY: By this function's contract.
        from_result(|| unsafe { Binding::<T>::probe(raw, restarter) }.map(|()| 0))
    }
}

impl<T: Driver> Drop for Registration<T> {
    fn drop(&mut self) {
        drop(self.restarter.take());
        // SAFETY: It is registered by the type invariant.
        unsafe { bindings::pci_unregister_driver(self.table.raw.get()) }
    }
}
