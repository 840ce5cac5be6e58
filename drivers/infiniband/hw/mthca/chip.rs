// SPDX-License-Identifier: GPL-2.0

//! The chips, by their PCI device ids.

use crate::mode::{
    memfree::{MemFree, Variant},
    tavor::Tavor,
    Mode,
};
use ib_mellanox::{command::Commands, firmware::Info};
use kernel::{
    pci::{DeviceId, IdTable, Vendor},
    prelude::*,
    sync::Arc,
};
use kernel_ext::pci::{ProbeError, Step};

pub(crate) struct Chip {
    /// What sysfs calls it.
    pub(crate) name: &'static str,
    /// Its last firmware: the major, minor and subminor numbers.
    last_firmware: [u16; 3],
    /// `None` in Tavor mode.
    memfree: Option<Variant>,
}

macro_rules! chips {
    ($($($id:literal)|+ => ($name:literal, $firmware:expr, $memfree:expr),)*) => {
        kernel::pci_device_table!(PCI_IDS, (), [$($(
            (DeviceId::from_id(Vendor::MELLANOX, $id), ()),
            (DeviceId::from_id(Vendor::TOPSPIN, $id), ()),
        )+)*]);

        impl Chip {
            pub(crate) fn of(device_id: u16) -> Option<Self> {
                let (name, last_firmware, memfree) = match device_id {
                    $($($id)|+ => ($name, $firmware, $memfree),)*
                    _ => return None,
                };
                Some(Self { name, last_firmware, memfree })
            }
        }
    };
}

chips! {
    0x5a44 => ("MT23108", [3, 5, 0], None),
    0x6278 => ("MT25208 (MT23108 compat mode)", [4, 8, 200], None),
    0x6282 => ("MT25208", [5, 3, 0], Some(Variant::Arbel)),
    0x6274 | 0x5e8c => ("MT25204", [1, 2, 0], Some(Variant::Sinai)),
}

pub(crate) const ID_TABLE: IdTable<()> = &PCI_IDS;

impl Chip {
    /// Makes a card that has just been reset ready for objects.
    pub(crate) fn start(&self, commands: &Arc<Commands>) -> Result<Arc<dyn Mode>, ProbeError> {
        const KEEP: &str = "keep the card's state";
        let mode: Arc<dyn Mode> = match self.memfree {
            None => Arc::new(Tavor::start(commands)?, GFP_KERNEL).step(KEEP)?,
            Some(variant) => Arc::new(MemFree::start(commands, variant)?, GFP_KERNEL).step(KEEP)?,
        };
        self.check_firmware(commands, &mode.basics().firmware);
        Ok(mode)
    }

    fn check_firmware(&self, commands: &Commands, firmware: &Info) {
        let last @ [major, minor, subminor] = self.last_firmware;
        if [firmware.major, firmware.minor, firmware.subminor] < last {
            dev_warn!(
                commands.device(),
                "the firmware is older than {major}.{minor}.{subminor}\n"
            );
        }
    }
}
