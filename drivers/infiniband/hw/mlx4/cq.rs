// SPDX-License-Identifier: GPL-2.0

//! Creating, moderating and resizing CQs.

use crate::{
    caps::Feature,
    context::pages_word,
    eq::ring::{EventRing, Width},
    hca::{Hca, KERNEL_UAR},
};
use ib_core::{
    device::CqModeration,
    driver::{CqOps, NewCq, Successor},
    verbs::CompletionHandler,
};
use ib_mellanox::{
    command::Request,
    commands,
    cq::{entries_for, resize, CqEvents},
    eq::Listening,
    icm::Entries,
    ids::Id,
    layout,
    layout::Layout,
    mtt::Translation,
    objects::LiveCq,
    ring::{Be32, QueueMemory, Record},
};
use kernel::{prelude::*, sync::Arc};

pub(crate) mod ring;

use ring::{CompletionRing, Home};

pub(crate) const MAX_MODERATION: CqModeration = CqModeration {
    count: u16::MAX as u32,
    period_us: u16::MAX as u32,
};

layout! {
    struct CqContext[0x40] {
        0x0c => log_entries_and_uar: u32,
        0x10 => period_us: u16,
        0x12 => count: u16,
        0x17 => eq: u8,
        0x18 => pages: u64,
        0x38 => record: u64,
    }
}

commands! {
    struct Moderate { number: u32, context: CqContext } = (0x02c, "MODIFY_CQ") -> (),
        |this| Request::mailbox(&this.context).on(this.number).variant(1);
}

/// The memory of one of a CQ's rings.
struct Room {
    translation: Translation,
    memory: Arc<QueueMemory>,
    entries: u32,
}

impl Room {
    fn new(hca: &Hca, home: &Home, capacity: u32) -> Result<(Self, CompletionRing)> {
        let entries = entries_for(capacity);
        let memory = QueueMemory::new(hca.commands.function(), home.width.shape(entries).end())?;
        let ring = CompletionRing::new(home, &memory, entries)?;
        let translation = hca.context.icm.mtt.translate(&memory)?;
        Ok((
            Self {
                translation,
                memory,
                entries,
            },
            ring,
        ))
    }

    fn context(&self) -> CqContext {
        CqContext {
            log_entries_and_uar: self.entries.trailing_zeros() << 24,
            pages: pages_word(&self.translation),
            ..CqContext::ZERO
        }
    }
}

struct Cq {
    _live: LiveCq,
    _listening: Listening<EventRing>,
    room: Room,
    home: Home,
    _entries: Entries,
    number: Id,
    hca: Arc<Hca>,
}

pub(crate) fn create(
    hca: &Arc<Hca>,
    capacity: u32,
    vector: u32,
    handler: Arc<dyn CompletionHandler>,
) -> Result<NewCq> {
    let eq = hca.completion_eqs().get(vector as usize);
    let eq = eq.ok_or(EINVAL)?;
    let id = hca.cq_numbers.take()?;
    let number = id.get();
    let entries = hca.context.icm.cqs.back(number)?;

    let home = Home {
        number,
        width: Width::of(hca.caps.has(Feature::WideCqEntries)),
        record: QueueMemory::new(hca.commands.function(), Home::RECORD_LEN)?,
        events: CqEvents::new(handler)?,
        uar: hca.uar.clone(),
    };
    let (room, ring) = Room::new(hca, &home, capacity)?;
    let ring = KBox::new(ring, GFP_KERNEL)?;
    let listening = eq.listen(number, home.events.clone())?;

    let mut context = CqContext {
        eq: eq.number().try_into()?,
        record: Record::<Be32>::new(&home.record, 0)?.address(),
        ..room.context()
    };
    context.log_entries_and_uar |= KERNEL_UAR;
    let cq = Cq {
        _live: LiveCq::new(&hca.commands, number, &context)?,
        _listening: listening,
        room,
        home,
        _entries: entries,
        number: id,
        hca: hca.clone(),
    };
    let ops = KBox::new(cq, GFP_KERNEL)?;
    Ok(NewCq { ops, ring })
}

impl CqOps for Cq {
    fn number(&self) -> u32 {
        self.number.get()
    }

    fn moderate(&mut self, moderation: CqModeration) -> Result {
        let context = CqContext {
            period_us: moderation.period_us.try_into()?,
            count: moderation.count.try_into()?,
            ..CqContext::ZERO
        };
        let number = self.number.get();
        self.hca.commands.execute(&Moderate { number, context })
    }

    fn resize(&mut self, capacity: u32) -> Result<Option<KBox<dyn Successor>>> {
        if entries_for(capacity) == self.room.entries {
            return Ok(None);
        }
        let (room, ring) = Room::new(&self.hca, &self.home, capacity)?;
        let successor = ring.succeeding(&self.home, &self.room.memory, self.room.entries)?;
        resize(&self.hca.commands, self.number.get(), &room.context())?;
        self.room = room;
        Ok(Some(successor))
    }
}
