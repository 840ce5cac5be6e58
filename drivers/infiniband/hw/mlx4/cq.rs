// SPDX-License-Identifier: GPL-2.0

//! Creating, moderating and resizing CQs.

use crate::{
    caps::Feature,
    context::pages_word,
    eq::ring::{EntrySize, EventRing},
    hca::{Hca, KERNEL_UAR},
    user,
};
use ib_core::{
    device::CqModeration,
    driver::{CqOps, CqRing, CqSpec, NewCq, ResizedCqRing, UserRequest},
};
use ib_mellanox::{
    command::Request,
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
    user::{reply_number, UserDb},
};
use kernel::{prelude::*, sync::Arc};

mod cqe;
pub(crate) mod ring;

use ring::{CompletionRing, CqShared};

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

impl CqContext {
    /// The fields for a buffer of `entries` CQEs.
    fn of_buffer(mtt: &Translation, entries: u32) -> Self {
        Self {
            log_entries_and_uar: entries.trailing_zeros() << 24,
            pages: pages_word(mtt),
            ..Self::ZERO
        }
    }
}

/// Who polls a CQ.
enum Consumer {
    Kernel {
        shared: CqShared,
        memory: Arc<QueueMemory>,
    },
    Program {
        db: UserDb,
        uar: u32,
    },
}

/// Fields drop in order.
struct Cq {
    _live: LiveCq,
    _listening: Listening<EventRing>,
    _icm: Entries,
    number: Id,
    mtt: Translation,
    entries: u32,
    consumer: Consumer,
    hca: Arc<Hca>,
}

fn allocate(
    hca: &Hca,
    shared: &CqShared,
    entries: u32,
) -> Result<(Arc<QueueMemory>, CompletionRing)> {
    let memory = QueueMemory::new(
        hca.commands.function(),
        shared.cqe_size.shape(entries).end(),
    )?;
    let ring = CompletionRing::new(shared, &memory, entries)?;
    Ok((memory, ring))
}

/// Finds the CQ an EQ. Vector 0 has room for every CQ, and takes those that another has none for.
fn listen(
    hca: &Hca,
    vector: u32,
    cq: u32,
    events: &Arc<CqEvents>,
) -> Result<(u32, Listening<EventRing>)> {
    let eqs = hca.completion_eqs();
    let join = |eq: &Eq<EventRing>| Ok((eq.number(), eq.listen(cq, events.clone())?));
    join(eqs.get(vector as usize).ok_or(EINVAL)?).or_else(|_: Error| join(&eqs[0]))
}

pub(crate) fn create(
    hca: &Arc<Hca>,
    spec: &CqSpec,
    mut user: Option<UserRequest<'_>>,
) -> Result<NewCq> {
    let number = hca.cq_numbers.take()?;
    reply_number(user.as_mut(), number.get())?;
    let entries = entries_for(spec.cqe);
    let events = CqEvents::new(spec.handler.clone(), user.is_some())?;
    let mut ring: Option<KBox<dyn CqRing>> = None;
    let (mtt, consumer) = match user {
        None => {
            let shared = CqShared {
                number: number.get(),
                cqe_size: EntrySize::of(hca.caps.has(Feature::Cqe64)),
                record: QueueMemory::new(hca.commands.function(), CqShared::RECORD_LEN)?,
                events: events.clone(),
                uar: hca.uar.clone(),
            };
            let (memory, first) = allocate(hca, &shared, entries)?;
            ring = Some(KBox::new(first, GFP_KERNEL)?);
            (
                hca.context.icm.mtt.translate(&memory)?,
                Consumer::Kernel { shared, memory },
            )
        }
        Some(mut user) => {
            let request = user.udata.read()?;
            let db = user::map_db(hca, &mut user, request)?;
            let uar = user::uar_index(&user)?;
            (user::map_buffer(hca, &user)?, Consumer::Program { db, uar })
        }
    };

    let (uar, record) = match &consumer {
        Consumer::Kernel { shared, .. } => (
            KERNEL_UAR,
            Record::<Be32>::new(&shared.record, 0)?.address(),
        ),
        Consumer::Program { db, uar } => (*uar, db.address()),
    };
    let icm = hca.context.icm.cqs.back(number.get())?;
    let (eq, listening) = listen(hca, spec.comp_vector, number.get(), &events)?;
    let mut context = CqContext {
        eq: eq.try_into()?,
        record,
        ..CqContext::of_buffer(&mtt, entries)
    };
    context.log_entries_and_uar |= uar;
    let cq = Cq {
        _live: LiveCq::new(&hca.commands, number.get(), &context)?,
        _listening: listening,
        _icm: icm,
        number,
        mtt,
        entries,
        consumer,
        hca: hca.clone(),
    };
    let ops = KBox::new(cq, GFP_KERNEL)?;
    Ok(NewCq { ops, ring })
}

impl Cq {
    fn move_to(&mut self, mtt: Translation, entries: u32) -> Result {
        resize(
            &self.hca.commands,
            self.number(),
            &CqContext::of_buffer(&mtt, entries),
        )?;
        self.mtt = mtt;
        self.entries = entries;
        Ok(())
    }
}

impl CqOps for Cq {
    fn number(&self) -> u32 {
        self.number.get()
    }

    fn cqe(&self) -> u32 {
        self.entries - 1
    }

    fn moderate(&mut self, moderation: CqModeration) -> Result {
        let context = CqContext {
            period_us: moderation.period_us.try_into()?,
            count: moderation.count.try_into()?,
            ..CqContext::ZERO
        };
        let number = self.number();
        self.hca.commands.execute(&Moderate { number, context })
    }

    fn resize(
        &mut self,
        cqe: u32,
        user: Option<UserRequest<'_>>,
    ) -> Result<Option<KBox<dyn ResizedCqRing>>> {
        let entries = entries_for(cqe);
        if entries == self.entries {
            return Ok(None);
        }
        let Consumer::Kernel {
            shared,
            memory: old,
        } = &self.consumer
        else {
            let mtt = user::map_buffer(&self.hca, &user.ok_or(EINVAL)?)?;
            return self.move_to(mtt, entries).map(|()| None);
        };
        let (new, ring) = allocate(&self.hca, shared, entries)?;
        let resized = ring.succeeding(shared, old, self.entries)?;
        self.move_to(self.hca.context.icm.mtt.translate(&new)?, entries)?;
        if let Consumer::Kernel { memory, .. } = &mut self.consumer {
            *memory = new;
        }
        Ok(Some(resized))
    }
}
