// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `include/trace/events/ironband.h`.

use crate::{bindings, device};
use kernel::device::Device;

/// Records the end of a command, with the firmware's status if it has given one. Any context.
pub fn firmware_command(
    device: &Device,
    name: &str,
    opcode: u16,
    modifier: u32,
    status: Option<u8>,
) {
    let status = status.map_or(bindings::IRONBAND_NO_STATUS as u16, u16::from);
    let device = device::as_raw(device);
    // SAFETY: The device is valid, and no more of `name` is read than its length.
    unsafe {
        bindings::kext_trace_firmware_command(
            device,
            name.as_ptr(),
            name.len(),
            opcode,
            modifier,
            status,
        )
    }
}
