// SPDX-License-Identifier: GPL-2.0

//! A program's share of the card: a page of doorbells, and queues in regions of the program's.

use crate::{hca::Hca, profile};
use core::any::Any;
use ib_core::{
    device::UserAttr,
    driver::{NewUcontext, QueueSpec, UcontextOps, UmemRanges, UserRequest},
    verbs::Udata,
};
use ib_mellanox::{flag, ids::Id, management::Node, user, UAR_BAR};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use kernel_ext::mm::{Caching, IoPage};
use rdma_uapi::mthca as abi;

pub(crate) mod layout;
mod records;
mod regions;

use records::{Record, Records};
use regions::Regions;

pub(crate) fn attr(hca: &Hca, node: &Node) -> UserAttr {
    let mode = &hca.mode;
    let basics = mode.basics();
    let limits = &basics.limits;
    let tables = &basics.profile;
    let common = user::attr(limits, tables.multicast, &basics.firmware, node);
    UserAttr {
        driver_id: abi::DRIVER_ID,
        abi_version: abi::ABI_VERSION,
        max_pd: profile::PDS - limits.reserved_pds(),
        max_mr: tables.mpt.entries - limits.reserved_mpts(),
        max_cq: basics.cqs(),
        max_qp: tables.qp.entries - limits.reserved_qps(),
        max_srq: tables.srq.entries.saturating_sub(limits.reserved_srqs()),
        max_qp_wr: mode.usable_depth(limits.max_wqes()),
        max_srq_wr: flag(
            limits.has_srqs(),
            mode.usable_depth(limits.max_srq_wr() + 1),
        ),
        max_srq_sge: mode.max_srq_sge(),
        max_msg_sz: 1 << 31,
        ..common
    }
}

/// Fields drop in order.
pub(crate) struct Ucontext {
    pub(crate) regions: Regions,
    pub(crate) records: Records,
    pub(crate) uar: Id,
}

/// The context in which a program makes a request.
pub(crate) fn of<'a>(user: &UserRequest<'a>) -> Result<&'a Ucontext> {
    user.context()
}

pub(crate) fn alloc_ucontext(hca: &Hca, udata: &mut Udata) -> Result<NewUcontext> {
    let profile = &hca.mode.basics().profile;
    let uar = hca.user_uars.take()?;
    let offset = u64::from(uar.get()) * PAGE_SIZE as u64;
    let page = IoPage::new(hca.commands.function(), UAR_BAR, offset, Caching::Uncached)?;
    let mut mmap_entries = KVec::new();
    mmap_entries.push((0, page), GFP_KERNEL)?;
    udata.reply(abi::Context {
        qp_tab_size: profile.qp.entries,
        uarc_size: profile.records.entry_size,
    })?;
    let context = Ucontext {
        regions: Regions::new()?,
        records: Records::new(profile.records, uar.get())?,
        uar,
    };
    let ops = Arc::new(context, GFP_KERNEL)?;
    Ok(NewUcontext { ops, mmap_entries })
}

impl UcontextOps for Ucontext {
    fn number(&self) -> u32 {
        self.uar.get()
    }

    /// A queue's buffer is a region, which the provider has registered before.
    fn umem_ranges(&self, queue: QueueSpec<'_>, udata: &Udata) -> Result<UmemRanges> {
        let [first, second] =
            Record::of(queue, udata)?.map(|record| self.records.missing_page(record));
        Ok(UmemRanges {
            buffer: None,
            db_records: [first?, second?],
        })
    }

    fn as_any(&self) -> &dyn Any {
        self
    }
}
