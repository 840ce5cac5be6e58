// SPDX-License-Identifier: GPL-2.0

//! A program's share of the card: a page of doorbells, and queues in the program's memory.

use crate::{
    caps::Feature,
    hca::{self, Hca, UARS_PER_PAGE},
    profile, qp,
};
use core::any::Any;
use ib_core::{
    device::UserAttr,
    driver::{NewUcontext, QueueSpec, UcontextOps, UmemRanges, UserRequest},
    verbs::{MwType, Udata},
};
use ib_mellanox::{
    flag,
    ids::Id,
    management::Node,
    mtt::Translation,
    user::{self, UserDb, UserDbPages},
    UAR_BAR,
};
use kernel::{
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::Arc,
};
use kernel_ext::mm::{Caching, IoPage, PinnedMapping};
use rdma_uapi::{mlx4 as abi, user_verbs::device_cap};

pub(crate) mod layout;

/// Where the provider maps its pages.
const UAR_PGOFF: usize = 0;
const BLUEFLAME_PGOFF: usize = 1;

pub(crate) fn attr(hca: &Hca, node: &Node) -> UserAttr {
    let caps = &hca.caps;
    let common = user::attr(caps, hca.context.multicast, &hca.firmware.info, node);
    UserAttr {
        driver_id: abi::DRIVER_ID,
        abi_version: if caps.has(Feature::Cqe64) {
            abi::ABI_VERSION
        } else {
            abi::PLAIN_ABI_VERSION
        },
        part_id: hca.commands.function().pci().device_id().into(),
        device_cap_flags: common.device_cap_flags
            | flag(caps.has(Feature::Xrc), device_cap::XRC)
            | flag(caps.has_fast_reg(), device_cap::MEM_MGT_EXTENSIONS)
            | flag(caps.has_windows(MwType::Type1), device_cap::MEM_WINDOW)
            | flag(
                caps.has_windows(MwType::Type2),
                device_cap::MEM_WINDOW_TYPE_2B,
            ),
        max_pd: profile::PDS - caps.reserved_pds(),
        max_mr: profile::MPTS - caps.reserved_mpts(),
        max_ah: i32::MAX as u32,
        max_cq: profile::CQS - caps.reserved_cqs(),
        max_qp: profile::QPS - hca::first_qp(caps),
        max_srq: profile::SRQS - caps.reserved_srqs(),
        max_qp_wr: qp::layout::max_qp_wr(caps),
        max_srq_wr: caps.max_srq_wr(),
        max_srq_sge: caps.max_rq_sg.saturating_sub(1).into(),
        max_msg_sz: 1 << caps.log_message(),
        ..common
    }
}

struct Ucontext {
    uar: Id,
    db_pages: UserDbPages,
    hca: Arc<Hca>,
}

pub(crate) fn alloc_ucontext(hca: &Arc<Hca>, udata: &mut Udata) -> Result<NewUcontext> {
    let caps = &hca.caps;
    let uar = hca.user_uars.take()?;
    let page = |start: u64, caching| {
        let offset = start + u64::from(uar.get()) * PAGE_SIZE as u64;
        IoPage::new(hca.commands.function(), UAR_BAR, offset, caching)
    };
    let mut mmap_entries = KVec::new();
    mmap_entries.push((UAR_PGOFF, page(0, Caching::Uncached)?), GFP_KERNEL)?;
    let mut plain = abi::PlainContext {
        qp_tab_size: profile::QPS,
        bf_reg_size: 0,
        bf_regs_per_page: 0,
    };
    // The BlueFlame pages lie behind the doorbells, as far as the BAR goes.
    if let Some(registers) = caps.blueflame() {
        if let Ok(blueflame) = page(caps.uar_bytes(), Caching::WriteCombining) {
            mmap_entries.push((BLUEFLAME_PGOFF, blueflame), GFP_KERNEL)?;
            (plain.bf_reg_size, plain.bf_regs_per_page) = registers;
        }
    }
    if caps.has(Feature::Cqe64) {
        udata.reply(abi::Context {
            dev_caps: abi::LARGE_CQE,
            plain,
            cqe_size: layout::cq(caps, 1).stride as u32,
        })?;
    } else {
        udata.reply(plain)?;
    }
    let hca = hca.clone();
    let db_pages = UserDbPages::new()?;
    let ops = Arc::new(Ucontext { uar, db_pages, hca }, GFP_KERNEL)?;
    Ok(NewUcontext { ops, mmap_entries })
}

impl UcontextOps for Ucontext {
    fn number(&self) -> u32 {
        self.uar.get()
    }

    fn umem_ranges(&self, queue: QueueSpec<'_>, udata: &Udata) -> Result<UmemRanges> {
        layout::umem_ranges(&self.hca.caps, queue, udata)
    }

    fn as_any(&self) -> &dyn Any {
        self
    }
}

/// The card's number for the page on which the program rings.
pub(crate) fn uar_index(user: &UserRequest<'_>) -> Result<u32> {
    Ok(user.context::<Ucontext>()?.uar.get() * UARS_PER_PAGE)
}

/// Lets the card reach the WQEs or CQEs of a program's queue.
pub(crate) fn map_buffer(hca: &Hca, user: &UserRequest<'_>) -> Result<Translation> {
    let mapping = PinnedMapping::new(hca.commands.function(), user.umem.as_ref().ok_or(EINVAL)?)?;
    let mtt = &hca.context.icm.mtt;
    Ok(mtt.translate_pinned(mapping, |_| PAGE_SHIFT as u32)?.0)
}

/// Lets the card reach the doorbell record of a program's queue.
#[doc(alias = "mlx4_ib_db_map_user")]
pub(crate) fn map_db(
    hca: &Hca,
    user: &mut UserRequest<'_>,
    request: abi::CreateQueue,
) -> Result<UserDb> {
    user.context::<Ucontext>()?.db_pages.map(
        hca.commands.function(),
        user.db_pages[0].take(),
        request.db_addr,
    )
}
