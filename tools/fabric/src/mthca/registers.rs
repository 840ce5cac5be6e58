// SPDX-License-Identifier: MIT OR Apache-2.0

//! The registers in BAR 0, the doorbell pages in BAR 2 and the DDR in BAR 4.

use std::collections::BTreeMap;

use super::{
    Mthca, cq, eq,
    profile::{EQS, Mode},
};
use crate::{
    engine::{
        Host,
        device::{Device, RESET, UAR_PAGE, half_register, no_register},
        hca::Hca,
        tables::overlap,
    },
    fields::{Fields, MASK_24, bit},
    rules::{Checked, fault, require},
};

/// Tavor mode: a bit for each EQ that has asserted the pin, and where to clear them.
const CAUSES: u64 = 0x80700;
const CLEAR_CAUSES: u64 = 0x80708;

const SEND_DOORBELL: u64 = 0x10;
const RECEIVE_DOORBELL: u64 = 0x18;
const CQ_DOORBELL: u64 = 0x20;
const EQ_DOORBELL: u64 = 0x28;

/// A 32-bit host rings a doorbell in two writes. This has the first of them, by UAR.
#[derive(Default)]
pub struct HalfDoorbells(BTreeMap<u64, (u64, u32)>);

impl HalfDoorbells {
    /// Returns a doorbell's value once it is whole.
    fn assemble(&mut self, offset: u64, data: &[u8]) -> Checked<Option<u64>> {
        let page = offset / UAR_PAGE;
        match (self.0.remove(&page), offset % 8, data.len()) {
            (None, 0, 8) => Ok(Some(data.be64(0))),
            (None, 0, 4) => {
                self.0.insert(page, (offset, data.be32(0)));
                Ok(None)
            }
            (Some((first, high)), 4, 4) if offset == first + 4 => {
                Ok(Some((u64::from(high) << 32) | u64::from(data.be32(0))))
            }
            (.., length) => Err(fault!(
                DoorbellFormat,
                "{length} bytes at {offset:#x} do not make a whole doorbell"
            )),
        }
    }
}

impl Mthca {
    pub(super) fn read_register(
        &self,
        device: &Device,
        bar: u32,
        offset: u64,
        data: &mut [u8],
    ) -> Checked {
        match (self.profile.mode, bar, data.len()) {
            (_, 4, length) => device
                .host
                .memory
                .read(self.ddr_address(device, offset, length)?, data),
            (Mode::Tavor { .. }, 0, 4) if offset & !4 == CAUSES => {
                let causes = device.hca.as_ref().map_or(0, |hca| hca.eqs.causes);
                data.put32(0, causes.to_be_bytes().be32(offset as usize & 4));
                Ok(())
            }
            _ => device.read(bar, offset, data),
        }
    }

    pub(super) fn write_register(
        &mut self,
        device: &mut Device,
        bar: u32,
        offset: u64,
        data: &[u8],
    ) -> Checked {
        match (self.profile.mode, bar, data.len()) {
            (_, 4, length) => device
                .host
                .memory
                .write(self.ddr_address(device, offset, length)?, data),
            (_, 2, _) => match self.halves.assemble(offset, data)? {
                Some(value) => ring(device, |host, hca| {
                    self.ring_doorbell(host, hca, offset & !4, value)
                }),
                None => Ok(()),
            },
            (_, 0, 4) if offset == RESET && data.be32(0) == 1 => {
                self.halves = HalfDoorbells::default();
                device.reset(device.host.config_read_at);
                Ok(())
            }
            (Mode::Tavor { .. }, 0, 4) if offset & !4 == CLEAR_CAUSES => {
                if let Some(hca) = &mut device.hca {
                    hca.eqs.causes &= !half_register(offset, data);
                }
                Ok(())
            }
            (Mode::MemFree { eq_arm, .. }, 0, 4) if offset & !4 == eq_arm => {
                ring(device, |host, hca| {
                    (0..EQS)
                        .filter(|&eqn| bit(half_register(offset, data), eqn))
                        .try_for_each(|eqn| hca.eqs.arm(host, eqn))
                })
            }
            (Mode::MemFree { eq_consumers, .. }, 0, 4)
                if offset % 8 == 0 && offset.wrapping_sub(eq_consumers) / 8 < EQS.into() =>
            {
                let eqn = ((offset - eq_consumers) / 8) as u32;
                ring(device, |host, hca| hca.eqs.publish(host, eqn, data.be32(0)))
            }
            _ => device.write(bar, offset, data),
        }
    }

    /// The bus address of a part of BAR 4, if the driver has any business there.
    fn ddr_address(&self, device: &Device, offset: u64, length: usize) -> Checked<u64> {
        let (start, _) = device
            .host
            .memory
            .local
            .as_ref()
            .ok_or_else(|| fault!(DdrAccess, "the DDR is not enabled"))?;
        let part = start + offset..start + offset + length as u64;
        let mut private = device
            .hca
            .iter()
            .flat_map(|hca| hca.tables.private_ranges());
        require!(
            part.end - start <= self.profile.free_ddr()
                && !private.any(|range| overlap(&range, &part)),
            DdrAccess,
            "offset {offset:#x} is the firmware's, or in a context table"
        );
        Ok(part.start)
    }

    fn ring_doorbell(&self, host: &mut Host, hca: &mut Hca, offset: u64, value: u64) -> Checked {
        let page = (offset / UAR_PAGE) as u32;
        let (high, low) = ((value >> 32) as u32, value as u32);
        match (offset % UAR_PAGE, self.profile.is_mem_free()) {
            (SEND_DOORBELL, _) => hca.ring_send(host, page, low >> 8, value),
            (CQ_DOORBELL, true) => hca.cqs.arm(host, page, high, low & MASK_24),
            (CQ_DOORBELL, false) => cq::ring_tavor(host, hca, page, high, low),
            (EQ_DOORBELL, false) => eq::ring_tavor(host, hca, page, high, low),
            // Only the size tells the number of an SRQ from that of a QP.
            (RECEIVE_DOORBELL, false) if high & 0x3f == 0 => {
                hca.ring_srq(host, page, low >> 8, value)
            }
            (RECEIVE_DOORBELL, false) => hca.ring_receive(host, page, low >> 8, value),
            _ => Err(no_register("write", 2, offset, 8)),
        }
    }
}

fn ring(device: &mut Device, doorbell: impl FnOnce(&mut Host, &mut Hca) -> Checked) -> Checked {
    device.host.stats.doorbells += 1;
    // A driver that resets a failed card has queues that do not know it yet.
    device
        .hca
        .as_mut()
        .map_or(Ok(()), |hca| doorbell(&mut device.host, hca))
}
