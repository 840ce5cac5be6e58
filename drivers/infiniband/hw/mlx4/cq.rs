// SPDX-License-Identifier: GPL-2.0

//! Creating, moderating and resizing CQs.

use crate::{
    caps::Feature,
    context::pages_word,
    eq::ring::{EntrySize, EventRing},
    hca::{Hca, KERNEL_UAR},
};
use ib_core::{
    device::CqModeration,
    driver::{CqOps, NewCq, Successor},
    verbs::CompletionHandler,
};
use ib_mellanox::{
    command::{Commands, Request},
    commands,
    cq::{entries_for, resize, CqEvents},
    eq::{Eq, Listening},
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
        |this| Request::mailbox(&this.context).in_modifier(this.number).op_modifier(1);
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
}

/// A CQ in the card's hands, without its memory.
pub(crate) struct Live {
    _live: LiveCq,
    _listening: Listening<EventRing>,
    _entries: Entries,
    number: Id,
    commands: Arc<Commands>,
}

/// Where the card finds a CQ's entries, and how many there are.
pub(crate) type Entrance<'a> = (&'a Translation, u32);

fn context_of((translation, entries): Entrance<'_>) -> CqContext {
    CqContext {
        log_entries_and_uar: entries.trailing_zeros() << 24,
        pages: pages_word(translation),
        ..CqContext::ZERO
    }
}

/// How a CQ and its user tell each other of news.
pub(crate) struct Signalling {
    pub(crate) uar: u32,
    pub(crate) record: u64,
    pub(crate) vector: u32,
    pub(crate) events: Arc<CqEvents>,
}

impl Live {
    pub(crate) fn new(
        hca: &Hca,
        number: Id,
        ring: Entrance<'_>,
        signalling: Signalling,
    ) -> Result<Self> {
        let eqs = hca.completion_eqs();
        let wanted = eqs.get(signalling.vector as usize).ok_or(EINVAL)?;
        let entries = hca.context.icm.cqs.back(number.get())?;
        let join = |eq: &Eq<EventRing>| {
            let listening = eq.listen(number.get(), signalling.events.clone());
            listening.map(|listening| (eq.number(), listening))
        };
        let (eq, listening) = join(wanted).or_else(|_| join(&eqs[0]))?;
        let mut context = CqContext {
            eq: eq.try_into()?,
            record: signalling.record,
            ..context_of(ring)
        };
        context.log_entries_and_uar |= signalling.uar;
        Ok(Self {
            _live: LiveCq::new(&hca.commands, number.get(), &context)?,
            _listening: listening,
            _entries: entries,
            number,
            commands: hca.commands.clone(),
        })
    }

    pub(crate) fn number(&self) -> u32 {
        self.number.get()
    }

    pub(crate) fn moderate(&self, moderation: CqModeration) -> Result {
        let context = CqContext {
            period_us: moderation.period_us.try_into()?,
            count: moderation.count.try_into()?,
            ..CqContext::ZERO
        };
        let number = self.number();
        self.commands.execute(&Moderate { number, context })
    }

    pub(crate) fn resize(&self, ring: Entrance<'_>) -> Result {
        resize(&self.commands, self.number(), &context_of(ring))
    }
}

struct Cq {
    live: Live,
    room: Room,
    home: Home,
    hca: Arc<Hca>,
}

pub(crate) fn create(
    hca: &Arc<Hca>,
    capacity: u32,
    vector: u32,
    handler: Arc<dyn CompletionHandler>,
) -> Result<NewCq> {
    let number = hca.cq_numbers.take()?;
    let home = Home {
        number: number.get(),
        width: EntrySize::of(hca.caps.has(Feature::Cqe64)),
        record: QueueMemory::new(hca.commands.function(), Home::RECORD_LEN)?,
        events: CqEvents::new(handler)?,
        uar: hca.uar.clone(),
    };
    let (room, ring) = Room::new(hca, &home, capacity)?;
    let ring = KBox::new(ring, GFP_KERNEL)?;
    let signalling = Signalling {
        uar: KERNEL_UAR,
        record: Record::<Be32>::new(&home.record, 0)?.address(),
        vector,
        events: home.events.clone(),
    };
    let live = Live::new(hca, number, (&room.translation, room.entries), signalling)?;
    let ops = KBox::new(
        Cq {
            live,
            room,
            home,
            hca: hca.clone(),
        },
        GFP_KERNEL,
    )?;
    Ok(NewCq { ops, ring })
}

impl CqOps for Cq {
    fn number(&self) -> u32 {
        self.live.number()
    }

    fn moderate(&mut self, moderation: CqModeration) -> Result {
        self.live.moderate(moderation)
    }

    fn resize(&mut self, capacity: u32) -> Result<Option<KBox<dyn Successor>>> {
        if entries_for(capacity) == self.room.entries {
            return Ok(None);
        }
        let (room, ring) = Room::new(&self.hca, &self.home, capacity)?;
        let successor = ring.succeeding(&self.home, &self.room.memory, self.room.entries)?;
        self.live.resize((&room.translation, room.entries))?;
        self.room = room;
        Ok(Some(successor))
    }
}
