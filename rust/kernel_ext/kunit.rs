// SPDX-License-Identifier: GPL-2.0

//! What KUnit suites need: a device that software plays, and waiting for a condition.

use crate::{
    bindings,
    device::as_raw,
    dma::{Lease, Segment},
};
use kernel::{
    device::{Bound, Device},
    error::to_result,
    faux,
    io::poll::read_poll_timeout,
    prelude::*,
    str::CString,
    sync::atomic::{Atomic, Relaxed},
    time::Delta,
};

/// A device for which memory can be mapped, at addresses that software can follow.
pub struct FakeDevice(faux::Registration);

impl FakeDevice {
    /// Creates a device.
    pub fn new() -> Result<Self> {
        static CREATED: Atomic<u32> = Atomic::new(0);

        let number = CREATED.fetch_add(1, Relaxed);
        let name = CString::try_from_fmt(fmt!("ironband-test.{number}"))?;
        let this = Self(faux::Registration::new(&name, None)?);
        // SAFETY: The device is valid, and nothing has been mapped for it yet.
        to_result(unsafe { bindings::kext_dma_enable(as_raw(this.device())) })?;
        Lease::first(this.device())?;
        Ok(this)
    }

    /// The device.
    pub fn device(&self) -> &Device<Bound> {
        self.0.as_ref().as_ref()
    }

    /// The memory behind a segment that is mapped for this device.
    pub fn memory(&self, segment: Segment) -> *mut [u8] {
        // SAFETY: The device is valid, and the helper only computes an address.
        let start = unsafe { bindings::kext_dma_to_virt(as_raw(self.device()), segment.address) };
        core::ptr::slice_from_raw_parts_mut(start.cast(), segment.len as usize)
    }
}

/// Waits until `condition` holds, and returns `false` if it has not within 30 seconds.
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let pause = Delta::from_millis(2);
    let deadline = Delta::from_secs(30);
    read_poll_timeout(|| Ok(condition()), |&holds| holds, pause, deadline).is_ok()
}
