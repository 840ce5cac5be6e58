// SPDX-License-Identifier: GPL-2.0

//! A device that has a driver, from the probe to the removal.
//!
//! The PCI core holds the device's lock around each callback here.

use super::{Driver, Function, ProbeError, Recover, Step};
use crate::{bindings, workqueue::Trigger};
use core::{mem, ptr};
use kernel::{
    container_of,
    error::from_result,
    pci,
    prelude::*,
    sync::{aref::ARef, Arc},
};

/// Ends a function's DMA when dropped.
struct BusMaster(Arc<Function>);

impl Drop for BusMaster {
    fn drop(&mut self) {
        self.0.stop_dma();
    }
}

/// A device that works. Fields drop in order.
struct Running<T> {
    driver: T,
    bus_master: BusMaster,
}

/// The driver data of a device.
///
/// # Invariants
///
/// `device` is being probed by the driver of `T`, or is bound to it.
pub(super) struct Binding<T: Driver> {
    /// `None` while the device is idle: suspended, being recovered, or after a failed restart.
    running: Option<Running<T>>,
    settings: T::Settings,
    device: ARef<pci::Device>,
    restarter: Trigger,
}

impl<T: Driver> Binding<T> {
    fn start(&mut self) -> Result {
        if self.running.is_none() {
            let report = |error: ProbeError| error.report((*self.device).as_ref());
            self.running = Some(self.run().map_err(report)?);
        }
        Ok(())
    }

    fn run(&self) -> Result<Running<T>, ProbeError> {
        // SAFETY: By the type invariant the device is the driver's.
        let function = unsafe { Function::enable(&self.device, T::NAME, self.restarter.clone()) }?;
        let bus_master = BusMaster(function.clone());
        let driver = T::probe(function, self.settings)?;
        Ok(Running { driver, bus_master })
    }

    fn stop(&mut self) {
        if let Some(running) = self.running.take() {
            self.settings = running.driver.settings();
        }
    }

    /// Starts an idle device again. If that fails, it stays bound but idle.
    fn revive(&mut self) {
        if self.start().is_ok() {
            dev_info!((*self.device).as_ref(), "the device has been restarted\n");
        }
    }

    /// Probes the device anew if it has asked for that.
    pub(super) fn restart_if_due(&mut self) {
        let is_due = self
            .running
            .as_ref()
            .is_some_and(|it| it.bus_master.0.wants_restart());
        if is_due && T::restarts() {
            self.stop();
            self.revive();
        }
    }

    /// # Safety
    ///
    /// The device must be bound to the driver of `T`, and be locked for all of `'a`.
    pub(super) unsafe fn of<'a>(raw: *mut bindings::pci_dev) -> &'a mut Self {
        // SAFETY: `probe` has put a `Self` there, to which the lock gives us the only access.
        unsafe { &mut *(*raw).dev.driver_data.cast() }
    }

    /// # Safety
    ///
    /// The device must be being probed by the driver of `T`.
    pub(super) unsafe fn probe(raw: *mut bindings::pci_dev, restarter: Trigger) -> Result {
        // SAFETY: `pci::Device` is a transparent wrapper, and the device is valid meanwhile.
        let device = unsafe { &*raw.cast::<pci::Device>() };
        // INVARIANT: It is being probed, and a failure or `remove` drops this.
        let this = Self {
            running: None,
            settings: T::Settings::default(),
            device: device.into(),
            restarter,
        };
        let this = KBox::new(this, GFP_KERNEL).step("keep the driver's data");
        let mut this = this.map_err(|error| error.report(device.as_ref()))?;
        this.start()?;
        // SAFETY: The field is the driver's, and the device is locked.
        unsafe { (*raw).dev.driver_data = KBox::into_raw(this).cast() };
        Ok(())
    }

    /// # Safety
    ///
    /// The device must be locked, and be being unbound from the driver of `T`.
    pub(super) unsafe extern "C" fn remove(raw: *mut bindings::pci_dev) {
        // SAFETY: The field is the driver's, and the device is locked.
        let data = unsafe { ptr::replace(&raw mut (*raw).dev.driver_data, ptr::null_mut()) };
        // SAFETY: It is the box of `probe`, and nothing else points to it now.
        drop(unsafe { KBox::from_raw(data.cast::<Self>()) });
    }

    /// # Safety
    ///
    /// The device must be locked, and bound to the driver of `T`.
    pub(super) unsafe extern "C" fn shutdown(raw: *mut bindings::pci_dev) {
        // SAFETY: By this function's contract.
        unsafe { Self::of(raw) }.stop();
    }
}

impl<T: Recover> Binding<T> {
    pub(super) const POWER_OPS: bindings::dev_pm_ops = bindings::dev_pm_ops {
        suspend: Some(Self::suspend),
        resume: Some(Self::resume),
        freeze: Some(Self::suspend),
        thaw: Some(Self::resume),
        poweroff: Some(Self::suspend),
        restore: Some(Self::resume),
        // SAFETY: The C struct is valid when zeroed.
        ..unsafe { mem::zeroed() }
    };

    pub(super) const ERROR_HANDLERS: bindings::pci_error_handlers = bindings::pci_error_handlers {
        error_detected: Some(Self::error_detected),
        slot_reset: Some(Self::slot_reset),
        resume: Some(Self::error_ended),
        // SAFETY: The C struct is valid when zeroed.
        ..unsafe { mem::zeroed() }
    };

    /// # Safety
    ///
    /// The device must be locked, and bound to the driver of `T`.
    unsafe extern "C" fn suspend(device: *mut bindings::device) -> c_int {
        // SAFETY: By this function's contract, which also makes it a PCI device.
        unsafe { Self::of(container_of!(device, bindings::pci_dev, dev)) }.stop();
        0
    }

    /// # Safety
    ///
    /// The device must be locked, and bound to the driver of `T`.
    unsafe extern "C" fn resume(device: *mut bindings::device) -> c_int {
        // SAFETY: By this function's contract, which also makes it a PCI device.
        let this = unsafe { Self::of(container_of!(device, bindings::pci_dev, dev)) };
        from_result(|| this.start().map(|()| 0))
    }

    /// # Safety
    ///
    /// The device must be locked, and bound to the driver of `T`.
    unsafe extern "C" fn error_detected(
        raw: *mut bindings::pci_dev,
        state: bindings::pci_channel_state_t,
    ) -> bindings::pci_ers_result_t {
        // SAFETY: By this function's contract.
        let this = unsafe { Self::of(raw) };
        if let Some(running) = &this.running {
            running.driver.on_pci_error();
        }
        this.stop();
        match state {
            bindings::pci_channel_io_perm_failure => {
                bindings::pci_ers_result_PCI_ERS_RESULT_DISCONNECT
            }
            _ => bindings::pci_ers_result_PCI_ERS_RESULT_NEED_RESET,
        }
    }

    /// # Safety
    ///
    /// The device must be valid.
    unsafe extern "C" fn slot_reset(raw: *mut bindings::pci_dev) -> bindings::pci_ers_result_t {
        // SAFETY: The device is valid, and the PCI core saved its state when it was added.
        unsafe { bindings::pci_restore_state(raw) };
        bindings::pci_ers_result_PCI_ERS_RESULT_RECOVERED
    }

    /// # Safety
    ///
    /// The device must be locked, and bound to the driver of `T`.
    unsafe extern "C" fn error_ended(raw: *mut bindings::pci_dev) {
        // SAFETY: By this function's contract.
        unsafe { Self::of(raw) }.revive();
    }
}
