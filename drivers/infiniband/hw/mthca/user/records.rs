// SPDX-License-Identifier: GPL-2.0

//! A program's doorbell records, whose pages it lends to the ICM of its page of doorbells.
//!
//! A page is mapped when a queue first names it, and stays for as long as the context. In Tavor
//! mode there are none, and whatever the program says of them is ignored.

use ib_core::{
    driver::{QueueSpec, UserRequest},
    verbs::Udata,
};
use ib_mellanox::{
    command::Commands,
    icm::{Extent, UserPage, CARD_PAGE},
    user::UserDbPages,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma_uapi::mthca as abi;

const RECORDS_PER_PAGE: u32 = (CARD_PAGE / size_of::<u64>()) as u32;

/// A record, as a program names it.
#[derive(Clone, Copy)]
pub(super) struct Record {
    index: u32,
    /// The address of its card page.
    page: u64,
}

impl Record {
    /// Those of a request: first the one that goes with a doorbell.
    pub(super) fn of(queue: QueueSpec<'_>, udata: &Udata) -> Result<[Option<Self>; 2]> {
        let at = |index, page| Some(Self { index, page });
        Ok(match queue {
            QueueSpec::Cq(_) => {
                let cq: abi::CreateCq = udata.read()?;
                [
                    at(cq.arm_db_index, cq.arm_db_page),
                    at(cq.set_db_index, cq.set_db_page),
                ]
            }
            QueueSpec::Qp(_) => {
                let qp: abi::CreateQp = udata.read()?;
                [
                    at(qp.sq_db_index, qp.sq_db_page),
                    at(qp.rq_db_index, qp.rq_db_page),
                ]
            }
            QueueSpec::Srq(_) => {
                let srq: abi::CreateSrq = udata.read()?;
                [at(srq.db_index, srq.db_page), None]
            }
            QueueSpec::ResizedCq(_) => [None; 2],
        })
    }

    fn page_number(self) -> usize {
        (self.index / RECORDS_PER_PAGE) as usize
    }
}

/// A page that has been mapped, with its address in the program.
type Mapped = Option<(UserPage, u64)>;

#[pin_data]
struct Page {
    /// Held while the card maps the page, so only queues that need this page wait.
    #[pin]
    mapped: Mutex<Mapped>,
}

pub(crate) struct Records {
    pages: Pin<KBox<[Page]>>,
    base: u64,
    db_pages: UserDbPages,
}

/// Whether the page of `record` has yet to be mapped. Fails with `EINVAL` if it is elsewhere.
fn is_missing(page: &Mapped, record: Record) -> Result<bool> {
    match page {
        None if record.page % CARD_PAGE as u64 == 0 => Ok(true),
        Some((_, address)) if *address == record.page => Ok(false),
        _ => Err(EINVAL),
    }
}

impl Records {
    /// Manages the entry of `table` that belongs to page `uar`.
    pub(super) fn new(table: Extent, uar: u32) -> Result<Self> {
        let count = table.entry_size as usize / CARD_PAGE;
        let unmapped = |_| try_pin_init!(Page { mapped <- new_mutex!(None, "ib_mthca::db_page") });
        Ok(Self {
            pages: KBox::pin_slice(unmapped, count, GFP_KERNEL)?,
            base: table.base + table.offset_of(uar),
            db_pages: UserDbPages::new()?,
        })
    }

    /// The page of `record`, unless it is mapped.
    ///
    /// Fails with `EINVAL` if there is no such record, or if it is known to be elsewhere.
    pub(super) fn missing_page(&self, record: Option<Record>) -> Result<Option<u64>> {
        let Some(record) = record.filter(|_| !self.pages.is_empty()) else {
            return Ok(None);
        };
        let page = self.pages.get(record.page_number()).ok_or(EINVAL)?;
        Ok(is_missing(&page.mapped.lock(), record)?.then_some(record.page))
    }

    /// Makes sure that the card can reach the records of a request, and returns their indices.
    #[doc(alias = "mthca_map_user_db")]
    pub(crate) fn map(
        &self,
        commands: &Arc<Commands>,
        queue: QueueSpec<'_>,
        user: &mut UserRequest<'_>,
    ) -> Result<[u32; 2]> {
        if self.pages.is_empty() {
            return Ok([0; 2]);
        }
        let records = Record::of(queue, user.udata)?;
        for (record, pinned) in records.into_iter().zip(&mut user.db_pages) {
            let Some(record) = record else { continue };
            let page = self.pages.get(record.page_number()).ok_or(EINVAL)?;
            let mut page = page.mapped.lock();
            if is_missing(&page, record)? {
                let db = self
                    .db_pages
                    .map(commands.function(), pinned.take(), record.page)?;
                let address = self.base + (record.page_number() * CARD_PAGE) as u64;
                *page = Some((UserPage::map(commands, address, db)?, record.page));
            }
        }
        Ok(records.map(|record| record.map_or(0, |record| record.index)))
    }
}
