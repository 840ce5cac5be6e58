// SPDX-License-Identifier: GPL-2.0

//! Doorbell records, which lie in a part of ICM that belongs to a page of doorbells.
//!
//! Each is a counter, and a word that says whose it is. Those that go with a doorbell, from which
//! the card recovers one that it has dropped, grow from the bottom, and the others from the top.
//! A CQ or a QP has one of each, and no page holds both kinds.

use crate::cq::ring::CqDoorbell;
use ib_mellanox::{
    command::Commands,
    icm::{Extent, SharedPage},
    ids::{Id, Ids},
    ring::{Be64, Cells, QueueMemory, Record},
};
use kernel::{
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex},
};

const RECORD_SIZE: usize = size_of::<Be64>();

const CQ_POSITION: u32 = 1 << 5;
pub(super) const CQ_ARM: u32 = 2 << 5;
const SEND_QUEUE: u32 = 3 << 5;
const RECV_QUEUE: u32 = 4 << 5;
const SHARED_QUEUE: u32 = 5 << 5;

pub(super) enum Owner {
    Cq,
    Qp,
}

/// A record that is in use until this is dropped.
pub(crate) struct DbRecord {
    /// How a context names it.
    pub(super) index: u32,
    page: Arc<QueueMemory>,
    whole: Record<Be64>,
    /// Its place among the [`Records`], which is free once the record has been cleared.
    id: Option<Id>,
}

impl DbRecord {
    /// Gives the record `index`, which lies in `page`, to the queue that `tag` describes.
    pub(crate) fn new(page: &Arc<QueueMemory>, index: u32, tag: u32) -> Result<Self> {
        let whole = Record::<Be64>::new(page, index as usize * RECORD_SIZE % PAGE_SIZE)?;
        whole.set(tag.into());
        let page = page.clone();
        Ok(Self {
            index,
            page,
            whole,
            id: None,
        })
    }

    /// The record, or its start.
    pub(super) fn cells<T: Cells>(&self) -> Result<Record<T>> {
        Record::new(&self.page, self.index as usize * RECORD_SIZE % PAGE_SIZE)
    }
}

impl Drop for DbRecord {
    fn drop(&mut self) {
        self.whole.set(0);
    }
}

pub(super) struct Pair {
    pub(super) low: DbRecord,
    pub(super) high: DbRecord,
}

impl Pair {
    pub(super) fn cq_doorbell(&self) -> Result<impl CqDoorbell> {
        super::queues::cq_doorbell(&self.low, &self.high)
    }
}

/// The end of the table from which records of one kind grow.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Low,
    High,
}

/// A page of records, and which kind it holds.
type Page = (SharedPage, End);

/// The kernel's records. A page is mapped when it is first needed, and stays. Process context.
pub(super) struct Records {
    pages: Pin<KBox<Mutex<KVec<Option<Page>>>>>,
    /// The distances from each end.
    low: Ids,
    high: Ids,
    count: u32,
    base: u64,
    commands: Arc<Commands>,
}

impl Records {
    /// Manages the entry of `table` that belongs to page `uar`.
    pub(super) fn new(commands: &Arc<Commands>, table: Extent, uar: u32) -> Result<Self> {
        let mut pages = KVec::new();
        for _ in 0..table.entry_size as usize / PAGE_SIZE {
            pages.push(None, GFP_KERNEL)?;
        }
        let count = table.entry_size / RECORD_SIZE as u32;
        Ok(Self {
            pages: KBox::pin_init(new_mutex!(pages, "ib_mthca::records"), GFP_KERNEL)?,
            low: Ids::new(0..count)?,
            high: Ids::new(0..count)?,
            count,
            base: table.base + table.offset_of(uar),
            commands: commands.clone(),
        })
    }

    /// Fails with `ENOMEM` if the two ends have met.
    pub(super) fn take(&self, owner: Owner, number: u32) -> Result<Pair> {
        let (low, high) = match owner {
            Owner::Cq => (CQ_ARM, CQ_POSITION),
            Owner::Qp => (SEND_QUEUE, RECV_QUEUE),
        };
        Ok(Pair {
            low: self.claim(End::Low, (number << 8) | low)?,
            high: self.claim(End::High, (number << 8) | high)?,
        })
    }

    /// The one record of an SRQ.
    pub(super) fn take_for_srq(&self, number: u32) -> Result<DbRecord> {
        self.claim(End::High, (number << 8) | SHARED_QUEUE)
    }

    fn claim(&self, end: End, tag: u32) -> Result<DbRecord> {
        let (index, id) = match end {
            End::Low => self.low.take_lowest().map(|id| (id.get(), id)),
            End::High => self
                .high
                .take_lowest()
                .map(|id| (self.count - 1 - id.get(), id)),
        }?;
        let mut pages = self.pages.lock();
        let number = index as usize * RECORD_SIZE / PAGE_SIZE;
        let address = self.base + (number * PAGE_SIZE) as u64;
        let (page, owner) = match pages.get_mut(number).ok_or(EINVAL)? {
            Some(page) => page,
            vacant => vacant.insert((SharedPage::map(&self.commands, address)?, end)),
        };
        if *owner != end {
            return Err(ENOMEM);
        }
        let mut claim = DbRecord::new(page.memory(), index, tag)?;
        claim.id = Some(id);
        Ok(claim)
    }
}
