// SPDX-License-Identifier: MIT OR Apache-2.0

//! PCI configuration space, and what a chip reset does to it.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use crate::{
    fields::{Fields, bit},
    rules::{Checked, require},
};

pub const CONFIG_SIZE: usize = 4096;

const VENDOR_MELLANOX: u16 = 0x15b3;
const COMMAND: usize = 0x04;
const STATUS: usize = 0x06;
const BARS: Range<usize> = 0x10..0x28;
const POWER: usize = 0x40;
/// The window of flash tools onto the chip's registers: an address, and the data there. Saving and
/// restoring must skip it.
const GATEWAY: Range<usize> = 0x58..0x60;
/// The only register that the gateway reaches here, and what it reads as elsewhere.
const CHIP_ID: u32 = 0xf0014;
const BAD_ACCESS: u32 = 0xbada_cce5;
/// The capability of PCI Express or PCI-X.
const BUS: usize = 0x60;

/// A driver waits a second. The rest is allowance for a guest whose clock runs fast.
const RESET_TIME: Duration = Duration::from_millis(750);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bus {
    PciX,
    Express1,
    Express2,
}

/// What tells one card's configuration space from another's.
#[derive(Clone, Copy)]
pub struct PciLayout {
    pub device: u16,
    /// The chip's own ID, which the firmware cannot change.
    pub chip_id: u16,
    pub revision: u8,
    pub class: u16,
    pub bus: Bus,
    /// The sizes of the 64-bit BARs 0, 2 and 4; zero for one that is absent.
    pub bars: [u64; 3],
    pub vectors: u16,
    /// Where the MSI-X table and its pending bits are in BAR 0.
    pub msix_table: u32,
    pub msix_pending: u32,
}

impl PciLayout {
    /// Where the MSI-X capability is: behind that of the bus.
    fn msix(&self) -> usize {
        if self.bus == Bus::Express2 {
            0x9c
        } else {
            0x84
        }
    }

    pub fn bar_size(&self, bar: u32) -> u64 {
        self.bars
            .get(bar as usize / 2)
            .filter(|_| bar % 2 == 0)
            .copied()
            .unwrap_or(0)
    }
}

pub struct ConfigSpace {
    layout: PciLayout,
    bytes: [u8; 256],
    writable: [u8; 256],
    awake_at: Option<Instant>,
    /// The BARs as they were before a reset, until the driver has put them back. QEMU decodes
    /// addresses from a copy of its own, so only this shows a driver that does not.
    lost_bars: Option<[u8; 24]>,
}

impl ConfigSpace {
    pub fn new(layout: PciLayout) -> Self {
        let (mut bytes, mut writable) = ([0; 256], [0; 256]);
        let mut field = |offset: usize, size: usize, value: u64, mask: u64| {
            bytes.put(offset, &value.to_le_bytes()[..size]);
            writable.put(offset, &mask.to_le_bytes()[..size]);
        };
        let id = (u64::from(layout.device) << 16) | u64::from(VENDOR_MELLANOX);
        field(0x00, 4, id, 0);
        field(COMMAND, 2, 0, 0x0546);
        field(STATUS, 2, 0x0010, 0); // has capabilities
        field(
            0x08,
            4,
            (u64::from(layout.class) << 16) | u64::from(layout.revision),
            0,
        );
        field(0x0c, 1, 0, 0xff); // cache line size
        for (index, &size) in layout
            .bars
            .iter()
            .enumerate()
            .filter(|(_, size)| **size != 0)
        {
            let kind = if index == 0 { 0x4 } else { 0xc }; // 64 bits; prefetchable but for BAR 0
            field(BARS.start + index * 8, 8, kind, !(size - 1));
        }
        field(0x2c, 4, id, 0); // subsystem
        field(0x34, 1, POWER as u64, 0);
        field(0x3c, 2, 0x0100, 0x00ff); // INTA, and its line

        field(POWER, 4, 0x0003_0001 | ((BUS as u64) << 8), 0);
        field(POWER + 4, 2, 0x0008, 0x0003);
        field(GATEWAY.start, 4, 0, u32::MAX.into());
        let msix = layout.msix();
        let next = (msix as u64) << 8;
        if layout.bus == Bus::PciX {
            field(BUS, 4, 0x07 | next, 0x007f << 16);
            field(BUS + 0x04, 4, 0x0063_0000, 0); // 64 bits at 133 MHz; reads of 4 KiB
        } else {
            // Each version doubles the speed of the 8 lanes.
            let version = if layout.bus == Bus::Express2 { 2 } else { 1 };
            field(BUS, 4, (version << 16) | 0x10 | next, 0); // an endpoint
            field(BUS + 0x04, 4, 0x8001, 0);
            field(BUS + 0x08, 2, 0x2000, 0x7fff);
            field(BUS + 0x0c, 4, 0x80 | version, 0);
            field(BUS + 0x10, 4, (0x80 | version) << 16, 0x00cb);
        }
        if layout.bus == Bus::Express2 {
            field(BUS + 0x2c, 4, 0x6, 0);
        }
        field(
            msix,
            4,
            (u64::from(layout.vectors - 1) << 16) | 0x11,
            0xc000 << 16,
        );
        field(msix + 4, 4, layout.msix_table.into(), 0);
        field(msix + 8, 4, layout.msix_pending.into(), 0);
        Self {
            layout,
            bytes,
            writable,
            awake_at: None,
            lost_bars: None,
        }
    }

    pub fn layout(&self) -> PciLayout {
        self.layout
    }

    pub fn power_on(&mut self) {
        *self = Self::new(self.layout);
    }

    /// Loses the header to a chip reset that began no earlier than `start`.
    pub fn reset_chip(&mut self, start: Instant) {
        self.lost_bars = Some(self.bytes.array(BARS.start));
        self.awake_at = Some(start + RESET_TIME);
        for offset in 0..BARS.end {
            self.bytes[offset] &= !self.writable[offset];
        }
    }

    pub fn check_awake(&self, now: Instant) -> Checked {
        require!(
            self.awake_at.is_none_or(|awake| now >= awake),
            ResetWait,
            "an access less than a second after reset"
        );
        Ok(())
    }

    /// Checks that the card would see an access to a BAR.
    pub fn check_decoding(&self, now: Instant) -> Checked {
        self.check_awake(now)?;
        require!(
            self.lost_bars.is_none(),
            ConfigRestore,
            "a register access before the BARs and COMMAND were restored"
        );
        Ok(())
    }

    /// Where the machine has put a BAR.
    pub fn bar_address(&self, bar: usize) -> u64 {
        u64::from_le_bytes(self.bytes.array(BARS.start + 4 * bar)) & !0xf
    }

    pub fn bus_master(&self) -> bool {
        bit(self.bytes[COMMAND], 2)
    }

    pub fn msix_enabled(&self) -> bool {
        bit(self.bytes[self.layout.msix() + 3], 7)
    }

    pub fn read(&self, offset: usize, data: &mut [u8], interrupt_pending: bool) {
        for (offset, byte) in (offset..).zip(data) {
            *byte = self.bytes.get(offset).copied().unwrap_or(0)
                | (u8::from(offset == STATUS && interrupt_pending) << 3);
        }
    }

    fn follow_gateway(&mut self) {
        let data = match u32::from_le_bytes(self.bytes.array(GATEWAY.start)) {
            CHIP_ID => (u32::from(self.layout.revision) << 16) | u32::from(self.layout.chip_id),
            _ => BAD_ACCESS,
        };
        self.bytes.put(GATEWAY.start + 4, &data.to_le_bytes());
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) -> Checked {
        for (offset, byte) in (offset..self.bytes.len()).zip(data) {
            require!(
                self.lost_bars.is_none() || !GATEWAY.contains(&offset),
                ConfigReserved,
                "configuration dword {} was restored",
                offset / 4
            );
            self.bytes[offset] =
                self.bytes[offset] & !self.writable[offset] | byte & self.writable[offset];
        }
        self.follow_gateway();
        let decoding = bit(self.bytes[COMMAND], 1);
        if let Some(bars) = self.lost_bars.take_if(|_| decoding) {
            require!(
                self.bytes[BARS] == bars,
                ConfigRestore,
                "COMMAND was restored before the BARs"
            );
        }
        Ok(())
    }
}
