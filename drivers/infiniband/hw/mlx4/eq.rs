// SPDX-License-Identifier: GPL-2.0

//! The card's EQs. The first takes commands and other rare events, and each of the others is a
//! completion vector.
//!
//! An EQ needs an entry for each of its CQs, which for all of a card's is megabytes. Only vector 0
//! has that many, and takes the CQs for which another vector has no room.

use crate::{
    caps::{Caps, Feature, EQS_PER_UAR},
    context::{pages_word, Context},
    firmware::Firmware,
    params, profile,
};
use core::ops::Range;
use ib_mellanox::{
    adapter::Adapter,
    eq::{entries_for, Dispatcher, Eq, ASYNC_EVENTS, COMMAND_EVENTS, SRQ_EVENTS},
    firmware::Info,
    flag,
    icm::CARD_PAGE,
    interrupts::{EqSetup, Intx},
    layout,
    ring::QueueMemory,
    UAR_BAR,
};
use kernel::{prelude::*, str::CString};
use kernel_ext::{cpu, pci::Mmio};

mod events;
pub(crate) mod ring;

pub(crate) use events::ConnectXEvents;
use ring::{EntrySize, EventRing};

const GENERAL_ENTRIES: u32 = 512;
const SMALL_VECTOR_ENTRIES: u32 = 8192;
const MAX_VECTORS: u32 = 128;

const ARMED: u32 = 9 << 8;
const DOORBELLS: u64 = 0x800;

layout! {
    struct EqContext[0x40] {
        0x00 => flags: u32,
        0x0c => log_entries: u8,
        0x17 => vector: u8,
        0x18 => pages: u64,
    }
}

/// What the EQs are made from.
pub(crate) struct Eqs<'a> {
    pub(crate) dispatcher: Dispatcher,
    pub(crate) firmware: &'a Firmware,
    pub(crate) adapter: &'a Adapter,
    pub(crate) caps: &'a Caps,
    pub(crate) context: &'a Context,
    /// Those that the driver may use.
    pub(crate) numbers: Range<u32>,
}

impl EqSetup for Eqs<'_> {
    type Ring = EventRing;

    const MIN_EQS: u32 = 2;

    fn firmware(&self) -> &Info {
        &self.firmware.info
    }

    fn max_vectors(&self) -> u32 {
        let allowed = match params::msi_x.value().unsigned_abs() {
            1 => MAX_VECTORS,
            limit => limit.min(MAX_VECTORS),
        };
        (1 + cpu::online())
            .min(self.numbers.len() as u32)
            .min(allowed)
    }

    fn create_eq(&self, index: u32, uses_msix: bool) -> Result<Eq<EventRing>> {
        let function = self.dispatcher.commands.function();
        let number = self.numbers.clone().nth(index as usize).ok_or(ENOSPC)?;
        let page = u64::from(number / EQS_PER_UAR) * CARD_PAGE as u64;
        let doorbell = page + DOORBELLS + 8 * u64::from(number % EQS_PER_UAR);
        let doorbell = Mmio::map(function, UAR_BAR, doorbell)?;

        let entries = match index {
            0 => GENERAL_ENTRIES,
            1 => entries_for(profile::CQS - self.caps.reserved_cqs()),
            _ => SMALL_VECTOR_ENTRIES,
        };
        let width = EntrySize::of(self.caps.has(Feature::Eqe64));
        let memory = QueueMemory::new(function, width.shape(entries).end())?;
        let ring = EventRing::new(&memory, entries, width, doorbell)?;
        let translation = self.context.icm.mtt.translate(&memory)?;
        let context = EqContext {
            flags: ARMED,
            log_entries: entries.trailing_zeros() as u8,
            vector: flag(uses_msix, index as u8),
            pages: pages_word(&translation),
        };
        Eq::new(&self.dispatcher, number, ring, translation, &context)
    }

    fn event_mask(&self, index: u32) -> u64 {
        let common = COMMAND_EVENTS | ASYNC_EVENTS | SRQ_EVENTS;
        flag(index == 0, common | ConnectXEvents::event_mask(self.caps))
    }

    fn name(&self, vector: Option<u32>) -> Result<CString> {
        let bus_name = self.dispatcher.commands.device().name();
        match vector {
            None => CString::try_from_fmt(fmt!("mlx4_core@pci:{bus_name}")),
            Some(0) => CString::try_from_fmt(fmt!("mlx4-async@pci:{bus_name}")),
            Some(vector) => CString::try_from_fmt(fmt!("mlx4-{vector}@{bus_name}")),
        }
    }

    fn intx(&self) -> Result<Intx> {
        let (bar, offset) = self.firmware.clear_interrupt_register();
        let function = self.dispatcher.commands.function();
        Intx::map(function, bar, offset, self.adapter.interrupt_pin)
    }
}
