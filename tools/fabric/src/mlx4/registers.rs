// SPDX-License-Identifier: MIT OR Apache-2.0

//! The registers in BAR 0 and the doorbell pages in BAR 2.

use std::time::Instant;

use super::{
    Mlx4,
    boot::Stage,
    profile::{EQ_UAR_PAGES, ERROR_BUFFER_WORDS, MSIX_PENDING, UAR_PAGE, VECTORS},
};
use crate::{
    engine::hcr,
    fields::Fields,
    rules::{Checked, Fault, fault, require},
};

const OWNERSHIP: u64 = 0x8069c;
const RESET: u64 = 0xf0010;
const RESET_LOCK: u64 = 0xf03fc;

const SEND_DOORBELL: u64 = 0x14;
const CQ_DOORBELL: u64 = 0x20;
const EQ_DOORBELLS: std::ops::Range<u64> = 0x800..0x820;

/// Reading one takes it.
#[derive(Default)]
pub struct Semaphores {
    owned: bool,
    /// When the reset lock was taken. The write that resets the chip is posted, and may be seen
    /// late on a busy host; it cannot have been made before this read was answered.
    locked_at: Option<Instant>,
}

fn no_register(access: &str, bar: u32, offset: u64, length: usize) -> Fault {
    fault!(
        RegisterMap,
        "a {access} of {length} bytes at {offset:#x} in BAR {bar}"
    )
}

impl Mlx4 {
    pub(super) fn read_register(&mut self, bar: u32, offset: u64, data: &mut [u8]) -> Checked {
        self.host.config.check_decoding(self.host.now)?;
        let within = |start: u64, size: u64| (start..start + size).contains(&offset);
        let always_zero = within(self.profile.error_buffer, 4 * u64::from(ERROR_BUFFER_WORDS))
            || within(MSIX_PENDING.into(), u64::from(VECTORS) / 8);
        let value = match (bar, offset, data.len()) {
            (0, ..) if always_zero => {
                data.fill(0);
                return Ok(());
            }
            (0, OWNERSHIP, 4) => {
                let taken = std::mem::replace(&mut self.semaphores.owned, true);
                require!(
                    !taken,
                    OwnershipRelease,
                    "the previous driver did not give up the card"
                );
                0
            }
            (0, RESET_LOCK, 4) => {
                let taken = self.semaphores.locked_at.is_some();
                self.semaphores.locked_at.get_or_insert(self.host.now);
                taken.into()
            }
            (0, _, 4) if hcr::REGISTER.contains(&offset) && offset % 4 == 0 => {
                self.hcr.read(offset)
            }
            (.., length) => return Err(no_register("read", bar, offset, length)),
        };
        data.put32(0, value);
        Ok(())
    }

    pub(super) fn write_register(&mut self, bar: u32, offset: u64, data: &[u8]) -> Checked {
        self.host.config.check_decoding(self.host.now)?;
        match (bar, offset, data.len()) {
            (2, ..) => self.ring_doorbell(offset, data),
            (0, _, length) if hcr::REGISTER.contains(&offset) => {
                require!(
                    length == 4 && offset % 4 == 0,
                    HcrAccess,
                    "a write of {length} bytes at {offset:#x}"
                );
                self.hcr.write(&mut self.host, offset, data.be32(0))
            }
            (0, OWNERSHIP, 4) if data.be32(0) == 0 => {
                self.semaphores.owned = false;
                Ok(())
            }
            (0, RESET, 4) if data.be32(0) == 1 => self.reset(),
            (0, _, 4) if offset & !4 == self.profile.clear_register => {
                let bits = u64::from(data.be32(0)) << if offset & 4 == 0 { 32 } else { 0 };
                let pin = self.profile.interrupt_pin;
                require!(
                    bits == 1 << pin,
                    InterruptClear,
                    "{bits:#x} was written to clear pin {pin}"
                );
                self.host.interrupts.set_pin(false);
                Ok(())
            }
            (.., length) => Err(no_register("write", bar, offset, length)),
        }
    }

    fn reset(&mut self) -> Checked {
        let locked_at = self
            .semaphores
            .locked_at
            .take()
            .filter(|_| self.semaphores.owned);
        let locked_at =
            locked_at.ok_or_else(|| fault!(ResetSemaphores, "a reset without both semaphores"))?;
        self.forget();
        self.firmware.stage = Stage::Reset;
        self.host.config.reset_chip(locked_at);
        Ok(())
    }

    fn ring_doorbell(&mut self, offset: u64, data: &[u8]) -> Checked {
        let (page, register) = ((offset / UAR_PAGE) as u32, offset % UAR_PAGE);
        let host = &mut self.host;
        host.stats.doorbells += 1;
        // A driver that resets a failed card has queues that do not know it yet.
        let Some(hca) = &mut self.hca else {
            return Ok(());
        };
        match (register, data.len()) {
            (SEND_DOORBELL, 4) => {
                host.stats.send_doorbells += 1;
                hca.ring_send(page, data.be32(0) >> 8)
            }
            (CQ_DOORBELL, 8) => hca.cqs.arm(host, page, data.be32(0), data.low24(4)),
            (_, 4)
                if page < EQ_UAR_PAGES && EQ_DOORBELLS.contains(&register) && register % 8 == 0 =>
            {
                hca.eqs.ring(
                    host,
                    page * 4 + (register - EQ_DOORBELLS.start) as u32 / 8,
                    data.be32(0),
                )
            }
            (_, length) => Err(no_register("write", 2, offset, length)),
        }
    }
}
