// SPDX-License-Identifier: GPL-2.0

//! A program's doorbell records, whose pages it lends to the ICM of its page of doorbells.
//!
//! A page is mapped when a queue first names it, and stays for as long as the context. In Tavor
//! mode there are none, and whatever the program says of them is ignored.

use ib_core::driver::user::{Given, Private, Wish};
use ib_mellanox::{
    command::Commands,
    icm::{Extent, UserPage, CARD_PAGE},
    user::Place,
};
use kernel::{prelude::*, sync::Arc};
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
    pub(super) fn of(wish: Wish<'_>, request: &Private) -> Result<[Option<Self>; 2]> {
        let at = |index, page| Some(Self { index, page });
        Ok(match wish {
            Wish::Cq(_) => {
                let cq: abi::CreateCq = request.read()?;
                [
                    at(cq.arm_db_index, cq.arm_db_page),
                    at(cq.set_db_index, cq.set_db_page),
                ]
            }
            Wish::Qp(_) => {
                let qp: abi::CreateQp = request.read()?;
                [
                    at(qp.sq_db_index, qp.sq_db_page),
                    at(qp.rq_db_index, qp.rq_db_page),
                ]
            }
            Wish::Srq(_) => {
                let srq: abi::CreateSrq = request.read()?;
                [at(srq.db_index, srq.db_page), None]
            }
            Wish::Resize(_) => [None; 2],
        })
    }

    fn page_number(self) -> usize {
        (self.index / RECORDS_PER_PAGE) as usize
    }
}

pub(super) struct Records {
    /// Each with its address in the program.
    pages: KVec<Option<(UserPage, u64)>>,
    base: u64,
}

impl Records {
    /// Manages the entry of `table` that belongs to page `uar`.
    pub(super) fn new(table: Extent, uar: u32) -> Result<Self> {
        let count = table.entry_size as usize / CARD_PAGE;
        let mut pages = KVec::with_capacity(count, GFP_KERNEL)?;
        while pages.len() < count {
            pages.push(None, GFP_KERNEL)?;
        }
        Ok(Self {
            pages,
            base: table.base + table.offset_of(uar),
        })
    }

    /// The page of `record`, unless it is mapped.
    ///
    /// Fails with `EINVAL` if there is no such record, or if it is known to be elsewhere.
    pub(super) fn missing_page(&self, record: Option<Record>) -> Result<Option<u64>> {
        let Some(record) = record.filter(|_| !self.pages.is_empty()) else {
            return Ok(None);
        };
        match self.pages.get(record.page_number()) {
            Some(None) if record.page % CARD_PAGE as u64 == 0 => Ok(Some(record.page)),
            Some(Some((_, address))) if *address == record.page => Ok(None),
            _ => Err(EINVAL),
        }
    }

    /// Makes sure that the card can reach the records of a request, and returns their indices.
    pub(super) fn map(
        &mut self,
        commands: &Arc<Commands>,
        wish: Wish<'_>,
        given: &Given<'_>,
    ) -> Result<[u32; 2]> {
        if self.pages.is_empty() {
            return Ok([0; 2]);
        }
        let records = Record::of(wish, given.request)?;
        for (record, pinned) in records.into_iter().zip(&given.records) {
            if let Some((record, page)) = record.zip(self.missing_page(record)?) {
                let place = Place::new(commands.function(), pinned.as_ref(), page)?;
                let address = self.base + (record.page_number() * CARD_PAGE) as u64;
                self.pages[record.page_number()] =
                    Some((UserPage::map(commands, address, place)?, page));
            }
        }
        Ok(records.map(|record| record.map_or(0, |record| record.index)))
    }
}
