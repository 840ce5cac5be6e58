// SPDX-License-Identifier: MIT OR Apache-2.0

//! The semaphores in BAR 0 and the doorbell and BlueFlame pages in BAR 2.

use std::time::Instant;

use super::{
    blueflame::Copies,
    profile::{EQ_UAR_PAGES, UAR_PAGES},
};
use crate::{
    engine::device::{Device, RESET, UAR_PAGE, no_register},
    fields::{Fields, bit},
    rules::{Checked, require},
};

const OWNERSHIP: u64 = 0x8069c;
const RESET_LOCK: u64 = 0xf03fc;
/// Linux's, and iPXE's, which is the same in either byte order.
const RESET_VALUES: [u32; 2] = [1, 0x0100_0001];

pub const BLUEFLAME_PAGES: u64 = UAR_PAGES as u64 * UAR_PAGE;
const SEND_DOORBELL: u64 = 0x14;
const CQ_DOORBELL: u64 = 0x20;
const EQ_DOORBELLS: std::ops::Range<u64> = 0x800..0x820;

/// Reading one takes it.
#[derive(Default)]
pub struct Semaphores {
    owned: bool,
    /// When the reset lock was taken.
    locked_at: Option<Instant>,
}

impl Semaphores {
    pub fn read(&mut self, device: &Device, bar: u32, offset: u64, data: &mut [u8]) -> Checked {
        let value = match (bar, offset, data.len()) {
            (0, OWNERSHIP, 4) => {
                let taken = std::mem::replace(&mut self.owned, true);
                require!(
                    !taken,
                    OwnershipRelease,
                    "the previous driver did not give up the card"
                );
                0
            }
            (0, RESET_LOCK, 4) => {
                let taken = self.locked_at.is_some();
                self.locked_at.get_or_insert(device.host.now);
                taken.into()
            }
            _ => return device.read(bar, offset, data),
        };
        data.put32(0, value);
        Ok(())
    }

    pub fn write(&mut self, device: &mut Device, bar: u32, offset: u64, data: &[u8]) -> Checked {
        match (bar, offset, data.len()) {
            (0, OWNERSHIP, 4) if data.be32(0) == 0 => self.owned = false,
            // The semaphores keep drivers and flash tools apart. The chip resets without them too.
            (0, RESET, 4) if RESET_VALUES.contains(&data.be32(0)) => {
                let locked_at = self.locked_at.take();
                device.reset(locked_at.unwrap_or(device.host.config_read_at));
                require!(
                    self.owned && locked_at.is_some(),
                    ResetSemaphores,
                    "a reset without both semaphores"
                );
            }
            _ => device.write(bar, offset, data)?,
        }
        Ok(())
    }
}

pub fn ring_doorbell(device: &mut Device, offset: u64, data: &[u8]) -> Checked {
    let (page, register) = ((offset / UAR_PAGE) as u32, offset % UAR_PAGE);
    let host = &mut device.host;
    host.stats.doorbells += 1;
    // A driver that resets a failed card has queues that do not know it yet.
    let Some(hca) = &mut device.hca else {
        return Ok(());
    };
    match (register, data.len()) {
        (SEND_DOORBELL, 4) => hca.ring_send(host, page, data.be32(0) >> 8, data.be32(0).into()),
        (CQ_DOORBELL, 8) => hca.cqs.arm(host, page, data.be32(0), data.low24(4)),
        (_, 4) if page < EQ_UAR_PAGES && EQ_DOORBELLS.contains(&register) && register % 8 == 0 => {
            let eqn = page * 4 + (register - EQ_DOORBELLS.start) as u32 / 8;
            hca.eqs.publish(host, eqn, data.be32(0))?;
            if bit(data[0], 7) {
                hca.eqs.arm(host, eqn)?;
            }
            Ok(())
        }
        (_, length) => Err(no_register("write", 2, offset, length)),
    }
}

/// A whole copy does what the send doorbell of its page would.
pub fn copy_wqe(device: &mut Device, copies: &mut Copies, offset: u64, data: &[u8]) -> Checked {
    let Some((page, qpn)) = copies.write(offset, data)? else {
        return Ok(());
    };
    device.host.stats.blueflame_sends += 1;
    let doorbell = u64::from(page) * UAR_PAGE + SEND_DOORBELL;
    ring_doorbell(device, doorbell, &(qpn << 8).to_be_bytes())
}
