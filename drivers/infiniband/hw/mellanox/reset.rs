// SPDX-License-Identifier: GPL-2.0

//! Resetting the chip, which makes it forget its PCI configuration too.

use crate::Family;
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta},
};
use kernel_ext::pci::{Config, Function, Mmio, ProbeError, Step};

const BASE: u64 = 0xf_0000;
const RESET: usize = 0x010;
/// Reading zero takes it, and the reset releases it.
const FLASH_SEMAPHORE: usize = 0x3fc;

const POLL_INTERVAL: Delta = Delta::from_millis(1);
const SEMAPHORE_TIMEOUT: Delta = Delta::from_secs(10);
/// How long the chip must be left alone.
const QUIET_TIME: Delta = Delta::from_secs(1);
const RETURN_TIMEOUT: Delta = Delta::from_secs(10);

const PCI_ID: u16 = 0x00;
const PCI_COMMAND: u16 = 0x04;
const HEADER_LEN: u16 = 0x40;

const PCIX: u8 = 0x07;
const PCIX_COMMAND: &[u16] = &[0x00];
const PCIX_SPLIT_CONTROLS: &[u16] = &[0x08, 0x0c];

const EXPRESS: u8 = 0x10;
/// The device's and the link's.
const EXPRESS_CONTROLS: [u8; 2] = [0x08, 0x10];

/// The PCI device id of the bridge that is part of Tavor's chip.
const TAVOR_BRIDGE: u32 = 0x5a46;

struct SavedConfig<'a> {
    config: Config<'a>,
    express: KVec<(u8, u16)>,
    /// In the order of restoring.
    words: KVec<(u16, u32)>,
}

impl<'a> SavedConfig<'a> {
    /// Reads the header, and the words at `pcix` of that capability.
    fn read(config: Config<'a>, pcix: &[u16]) -> Result<Self> {
        let mut express = KVec::new();
        let mut words = KVec::new();
        if config.find_capability(EXPRESS).is_some() {
            for offset in EXPRESS_CONTROLS {
                express.push((offset, config.read_express(offset)?), GFP_KERNEL)?;
            }
        }
        let start = config.find_capability(PCIX);
        let pcix = pcix.iter().filter_map(|offset| Some(start? + offset));
        let header = (0..HEADER_LEN).step_by(4).filter(|&at| at != PCI_COMMAND);
        // The command word goes last, since it turns the BARs on.
        for offset in Iterator::chain(Iterator::chain(pcix, header), [PCI_COMMAND]) {
            words.push((offset, config.read(offset)?), GFP_KERNEL)?;
        }
        Ok(Self {
            config,
            express,
            words,
        })
    }

    /// Waits for the device to answer again, and writes it all back.
    fn restore(&self) -> Result {
        let read = || Ok(self.config.read(PCI_ID).unwrap_or(u32::MAX));
        read_poll_timeout(read, |&id| id != u32::MAX, POLL_INTERVAL, RETURN_TIMEOUT)?;
        for &(offset, value) in &self.express {
            self.config.write_express(offset, value)?;
        }
        self.words
            .iter()
            .try_for_each(|&(offset, value)| self.config.write(offset, value))
    }
}

/// Saves the bridge above the function, if the reset reaches it.
fn save_bridge(config: Config<'_>) -> Result<Option<SavedConfig<'_>>> {
    let Some(bridge) = config.bridge() else {
        return Ok(None);
    };
    let vendor = config.read(PCI_ID)? & 0xffff;
    (bridge.read(PCI_ID)? == (TAVOR_BRIDGE << 16) | vendor)
        .then(|| SavedConfig::read(bridge, PCIX_SPLIT_CONTROLS))
        .transpose()
}

/// Resets the chip, which takes over a second.
pub(crate) fn reset(function: &Arc<Function>, family: Family) -> Result<(), ProbeError> {
    let config = function.is_present().then(|| function.config());
    let config = config.ok_or(ENODEV).step("reach the device")?;
    let own = SavedConfig::read(config, PCIX_COMMAND).step("save the PCI configuration")?;
    let bridge = save_bridge(config).step("save the bridge's configuration")?;
    let registers = Mmio::<0x400>::map(function, 0, BASE).step("map the reset register")?;
    if family.locks_reset() {
        let read = || Ok(registers.read32::<FLASH_SEMAPHORE>());
        read_poll_timeout(read, |&held| held == 0, POLL_INTERVAL, SEMAPHORE_TIMEOUT)
            .step("take the flash semaphore")?;
    }

    registers.write32::<RESET>(1);
    fsleep(QUIET_TIME);
    if let Some(bridge) = bridge {
        bridge
            .restore()
            .step("restore the bridge's configuration")?;
    }
    own.restore().step("restore the PCI configuration")
}
