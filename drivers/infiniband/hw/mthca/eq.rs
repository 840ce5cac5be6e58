// SPDX-License-Identifier: GPL-2.0

//! The card's three EQs: for completions, for asynchronous events, and for commands.

use crate::{mode::Mode, mr::Regions, params, profile};
use ib_mellanox::{
    eq::{
        entries_for, Dispatcher, Eq, Eqe, FamilyEvents, ASYNC_EVENTS, COMMAND_EVENTS, SRQ_EVENTS,
    },
    firmware::Info,
    flag,
    interrupts::{EqSetup, Intx},
    layout,
    layout::Layout,
    objects::region::{READABLE, WRITABLE},
    ring::{QueueMemory, Shape},
};
use kernel::{prelude::*, str::CString};

pub(crate) mod ring;

use ring::EventRing;

/// The indices of two of them.
pub(crate) const FOR_COMPLETIONS: usize = 0;
pub(crate) const ASYNC_EQ: usize = 1;

const LOCAL_CATAS_ERROR: u8 = 0x08;
const ECC_DETECT: u8 = 0x0e;
const OWN_EVENTS: u64 = (1 << LOCAL_CATAS_ERROR) | (1 << ECC_DETECT);

/// Each one's name, and kinds of event.
const PLAN: [(&str, u64); 3] = [
    ("comp", 0),
    ("async", ASYNC_EVENTS | OWN_EVENTS),
    ("cmd", COMMAND_EVENTS),
];

/// The size of those that take no completions.
const GENERAL_ENTRIES: u32 = 256;

const ARMED: u32 = 1 << 8;
/// In the context of an EQ or a CQ: its address is one within a region.
pub(crate) const IN_REGION: u32 = 1 << 18;
const OWNED_BY_CARD: u32 = 1 << 24;

/// In place of the interrupt pin: the first MSI-X vector.
const FIRST_VECTOR: u8 = 0x80;

layout! {
    pub(crate) struct EqContext[0x40] {
        0x00 => flags: u32,
        0x0c => log_entries_and_uar: u32,
        0x10 => tavor_pd: u32,
        0x17 => interrupt: u8,
        0x18 => memfree_pd: u32,
        0x1c => key: u32,
    }
}

/// The events that only InfiniHost has.
pub(crate) struct InfiniHostEvents;

impl FamilyEvents for InfiniHostEvents {
    fn dispatch(&self, dispatcher: &Dispatcher, eqe: &Eqe) -> bool {
        match eqe.kind.get() {
            LOCAL_CATAS_ERROR => {
                dispatcher.warn(fmt!("the card has failed"));
                dispatcher.commands.on_failure();
            }
            ECC_DETECT => dispatcher.warn(fmt!("the card has found an error in its memory")),
            _ => return false,
        }
        true
    }
}

/// What the EQs are made from.
pub(crate) struct Eqs<'a> {
    pub(crate) dispatcher: Dispatcher,
    pub(crate) mode: &'a dyn Mode,
    pub(crate) regions: &'a Regions,
    pub(crate) pd: u32,
    pub(crate) pin: u8,
}

impl EqSetup for Eqs<'_> {
    type Ring = EventRing;

    const MIN_EQS: u32 = PLAN.len() as u32;

    fn firmware(&self) -> &Info {
        &self.mode.basics().firmware
    }

    fn max_vectors(&self) -> u32 {
        flag(params::msi_x.value() != 0, Self::MIN_EQS)
    }

    fn create_eq(&self, index: u32, uses_msix: bool) -> Result<Eq<EventRing>> {
        let number = self.mode.basics().limits.reserved_eqs() + index;
        if number >= profile::EQS {
            return Err(ENOSPC);
        }
        let entries = match index as usize {
            FOR_COMPLETIONS => entries_for(self.mode.basics().cqs()),
            _ => GENERAL_ENTRIES,
        };
        let shape = Shape::new(entries, size_of::<Eqe>());
        let memory = QueueMemory::new(self.dispatcher.commands.function(), shape.end())?;
        let region = self
            .regions
            .of_queue(self.pd, &memory, READABLE | WRITABLE)?;
        let mut context = EqContext {
            flags: OWNED_BY_CARD | IN_REGION | ARMED,
            log_entries_and_uar: shape.entries.trailing_zeros() << 24,
            interrupt: if uses_msix {
                FIRST_VECTOR + index as u8
            } else {
                self.pin
            },
            key: region.key,
            ..EqContext::ZERO
        };
        let doorbell = self.mode.prepare_eq(number, self.pd, &mut context)?;
        let ring = EventRing::new(&memory, shape, doorbell)?;
        Eq::new(&self.dispatcher, number, ring, region, &context)
    }

    fn event_mask(&self, index: u32) -> u64 {
        let takes_srq_events = index as usize == ASYNC_EQ && self.mode.basics().limits.has_srqs();
        PLAN[index as usize].1 | flag(takes_srq_events, SRQ_EVENTS)
    }

    fn name(&self, vector: Option<u32>) -> Result<CString> {
        let bus_name = self.dispatcher.commands.device().name();
        match vector.map(|index| PLAN[index as usize].0) {
            None => CString::try_from_fmt(fmt!("ib_mthca@pci:{bus_name}")),
            Some(name) => CString::try_from_fmt(fmt!("ib_mthca-{name}@pci:{bus_name}")),
        }
    }

    fn intx(&self) -> Result<Intx> {
        self.mode.intx(self.pin)
    }
}
