// SPDX-License-Identifier: GPL-2.0

//! Creating and moderating CQs.

use crate::{
    caps::Feature,
    context::pages_word,
    eq::ring::{EventRing, Width},
    hca::{Hca, KERNEL_UAR},
};
use ib_core::{
    device::CqModeration,
    driver::{CqOps, NewCq},
    verbs::CompletionHandler,
};
use ib_mellanox::{
    command::{Commands, Request},
    commands,
    cq::{entries_for, CqEvents},
    eq::Listening,
    icm::Entries,
    ids::Id,
    layout,
    layout::Layout,
    mtt::Translation,
    objects::LiveCq,
    ring::QueueMemory,
};
use kernel::{prelude::*, sync::Arc};

pub(crate) mod ring;

use ring::CompletionRing;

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

struct Cq {
    _live: LiveCq,
    _listening: Listening<EventRing>,
    _translation: Translation,
    _memory: Arc<QueueMemory>,
    _entries: Entries,
    number: Id,
    commands: Arc<Commands>,
}

pub(crate) fn create(
    hca: &Hca,
    capacity: u32,
    vector: u32,
    handler: Arc<dyn CompletionHandler>,
) -> Result<NewCq> {
    let eq = hca.completion_eqs().get(vector as usize);
    let eq = eq.ok_or(EINVAL)?;
    let id = hca.cq_numbers.take()?;
    let number = id.get();
    let entries = hca.context.icm.cqs.back(number)?;

    let size = entries_for(capacity);
    let width = Width::of(hca.caps.has(Feature::WideCqEntries));
    let memory = CompletionRing::memory_len(size, width);
    let memory = QueueMemory::new(hca.commands.function(), memory)?;
    let events = CqEvents::new(handler)?;
    let ring = CompletionRing::new(&memory, size, width, number, &events, &hca.uar)?;
    let ring = KBox::new(ring, GFP_KERNEL)?;
    let translation = hca.context.icm.mtt.translate(&memory)?;
    let listening = eq.listen(number, events)?;

    let context = CqContext {
        log_entries_and_uar: (size.trailing_zeros() << 24) | KERNEL_UAR,
        eq: eq.number().try_into()?,
        pages: pages_word(&translation),
        record: ring.record_address(),
        ..CqContext::ZERO
    };
    let cq = Cq {
        _live: LiveCq::new(&hca.commands, number, &context)?,
        _listening: listening,
        _translation: translation,
        _memory: memory,
        _entries: entries,
        number: id,
        commands: hca.commands.clone(),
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
        self.commands.execute(&Moderate { number, context })
    }
}
