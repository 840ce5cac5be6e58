// SPDX-License-Identifier: GPL-2.0

//! Resetting the chip, which makes it forget its PCI configuration too.

use crate::{Family, Step};
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta},
};
use kernel_ext::pci::{Function, Mmio};

const BASE: u64 = 0xf_0000;
const RESET: usize = 0x010;
/// Reading zero takes it, and the reset releases it.
const FLASH_SEMAPHORE: usize = 0x3fc;

const POLL_INTERVAL: Delta = Delta::from_millis(1);
const SEMAPHORE_TIMEOUT: Delta = Delta::from_secs(10);
/// How long the chip must be left alone.
const QUIET_TIME: Delta = Delta::from_secs(1);
const RETURN_TIMEOUT: Delta = Delta::from_secs(10);

const PCI_ID: u8 = 0x00;
const PCI_COMMAND: u8 = 0x04;
const EXPRESS_DEVICE_CONTROL: u8 = 0x08;
const EXPRESS_LINK_CONTROL: u8 = 0x10;

struct SavedConfig {
    header: [u32; 16],
    device_control: u16,
    link_control: u16,
}

impl SavedConfig {
    fn read(function: &Function) -> Result<Self> {
        let mut header = [0; 16];
        for (offset, word) in (0..).step_by(4).zip(&mut header) {
            *word = function.read_config(offset)?;
        }
        Ok(Self {
            header,
            device_control: function.read_express(EXPRESS_DEVICE_CONTROL)?,
            link_control: function.read_express(EXPRESS_LINK_CONTROL)?,
        })
    }

    /// The command word goes last, since it turns the BARs on.
    fn restore(&self, function: &Function) -> Result {
        function.write_express(EXPRESS_DEVICE_CONTROL, self.device_control)?;
        function.write_express(EXPRESS_LINK_CONTROL, self.link_control)?;
        for (offset, &word) in (0..).step_by(4).zip(&self.header) {
            if offset != PCI_COMMAND {
                function.write_config(offset, word)?;
            }
        }
        function.write_config(PCI_COMMAND, self.header[usize::from(PCI_COMMAND / 4)])
    }
}

/// Resets the chip, which takes over a second.
pub(crate) fn reset(function: &Arc<Function>, family: Family) -> Result {
    let device = function.device();
    let saved = SavedConfig::read(function).step(device, "save the PCI configuration")?;
    let registers = Mmio::<0x400>::map(function, 0, BASE).step(device, "map the reset register")?;
    if family.locks_reset {
        let read = || Ok(registers.read32::<FLASH_SEMAPHORE>());
        read_poll_timeout(read, |&held| held == 0, POLL_INTERVAL, SEMAPHORE_TIMEOUT)
            .step(device, "take the flash semaphore")?;
    }

    registers.write32::<RESET>(1);
    fsleep(QUIET_TIME);
    let read = || Ok(function.read_config(PCI_ID).unwrap_or(u32::MAX));
    read_poll_timeout(read, |&id| id != u32::MAX, POLL_INTERVAL, RETURN_TIMEOUT)
        .step(device, "find the card after its reset")?;
    saved
        .restore(function)
        .step(device, "restore the PCI configuration")
}
