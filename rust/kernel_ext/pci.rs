// SPDX-License-Identifier: GPL-2.0

//! PCI drivers that own their device, stop it at shutdown, and start it afresh after a failure.
//!
//! Mappings and interrupts keep their [`Function`] enabled, so they can live in reference-counted
//! objects. Should one outlive its driver's data, the function can no longer reach memory, and no
//! other driver can claim it.

use crate::{
    bindings, new_worker,
    workqueue::{OrderedQueue, Trigger, Worker},
};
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

/// A driver, and its data for one device. Unbinding, shutdown and a restart all drop it.
pub trait Driver: Send + Sized + 'static {
    /// The name under `/sys/bus/pci/drivers`.
    const NAME: &'static CStr;

    /// The devices that it drives.
    const ID_TABLE: pci::IdTable<()>;

    /// Takes over a device that has been enabled, but cannot reach memory yet.
    fn probe(function: Arc<Function>) -> Result<Self, Setback>;

    /// Whether [`Function::request_restart`] is to be heeded.
    fn restarts() -> bool;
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
    bus_master: BusMaster,
}

impl<T: Driver> Bound<T> {
    fn new(function: Arc<Function>) -> Result<KBox<Self>, Setback> {
        let bus_master = BusMaster(function.clone());
        let this = Self {
            _driver: T::probe(function)?,
            bus_master,
        };
        KBox::new(this, GFP_KERNEL).step("keep the driver's data")
    }
}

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
/// `table` is registered. The driver data of each device that is bound to it is null or came from
/// `KBox::<Bound<T>>::into_raw`.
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
        let mut restarter = new_restarter()?;
        let table = Table {
            raw: Opaque::new(driver),
            restarter: restarter.trigger().clone(),
        };
        let table = KBox::pin(table, GFP_KERNEL)?;
        let address = table.raw.get().addr();
        restarter.load(move || {
            // SAFETY: The worker is enabled only while the table is registered.
            for_each_bound_to(T::NAME, |device| unsafe { Self::restart(device, address) })
        })?;
        // SAFETY: `table` stays in place until `drop` unregisters it, and points to static data.
        to_result(unsafe {
            bindings::__pci_register_driver(table.raw.get(), module.as_ptr().cast(), name)
        })?;
        restarter.enable();
        Ok(Self {
            table,
            restarter: Some(restarter),
            _driver: PhantomData,
        })
    }

    /// Probes `device` anew if it has asked for that. If the probe fails, it stays bound but idle.
    ///
    /// # Safety
    ///
    /// `table` must be the address of a table that is registered for `T`.
    unsafe fn restart(device: &pci::Device, table: usize) {
        let raw = ptr::from_ref(device).cast_mut().cast::<bindings::pci_dev>();
        // SAFETY: The device is valid. Its lock keeps its driver and that driver's data in place,
        // and if the driver is this one, the data is null or a `Bound<T>`.
        unsafe {
            bindings::kext_device_lock(&raw mut (*raw).dev);
            let is_due = (*raw).driver.addr() == table
                && ((*raw).dev.driver_data.cast::<Bound<T>>().as_ref())
                    .is_some_and(|bound| bound.bus_master.0.wants_restart());
            if is_due && T::restarts() {
                Self::stop(raw);
                if Self::probe(raw, ptr::null()) == 0 {
                    dev_info!(device.as_ref(), "the device has been restarted\n");
                }
            }
            bindings::kext_device_unlock(&raw mut (*raw).dev);
        }
    }

    /// # Safety
    ///
    /// The device must be locked, have this driver, and have no data of it.
    unsafe extern "C" fn probe(
        raw: *mut bindings::pci_dev,
        _id: *const bindings::pci_device_id,
    ) -> c_int {
        // SAFETY: `pci::Device` is a transparent wrapper, and the device is valid meanwhile.
        let device = unsafe { &*raw.cast::<pci::Device>() };
        // SAFETY: Its driver is the start of a `Table`, which outlives every probe.
        let restarter = unsafe { &*(*raw).driver.cast::<Table>() }.restarter.clone();
        // SAFETY: It is being probed.
        let function = unsafe { Function::enable(device, T::NAME, restarter) };
        let bound = function.and_then(Bound::<T>::new);
        from_result(|| {
            let data = bound.map_err(|setback| setback.report(device.as_ref()))?;
            // SAFETY: The field is the bound driver's, and the device lock is held.
            unsafe { (*raw).dev.driver_data = KBox::into_raw(data).cast() };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// The device must be locked, and have this driver.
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
        drop(self.restarter.take());
        // SAFETY: It is registered by the type invariant.
        unsafe { bindings::pci_unregister_driver(self.table.raw.get()) }
    }
}
