// SPDX-License-Identifier: GPL-2.0

//! What both families do alike for programs.

use crate::{firmware::Info, flag, icm::Extent, limits::Limits, management::Node, multicast};
use ib_core::{
    device::UserAttr,
    driver::{DbPage, UserRequest},
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use kernel_ext::{
    mm::PinnedMapping,
    pci::Function,
    sync::{Share, SharedMap},
};
use rdma_uapi::user_verbs::device_cap;

/// The capabilities that some cards have, and their bits of [`Limits::features`].
const OPTIONAL_CAPS: [(u32, u64); 5] = [
    (device_cap::UD_IP_CSUM, Limits::IPOIB_CHECKSUM),
    (device_cap::BAD_PKEY_CNTR, 1 << 8),
    (device_cap::BAD_QKEY_CNTR, 1 << 9),
    (device_cap::AUTO_PATH_MIG, 1 << 17),
    (device_cap::UD_AV_PORT_ENFORCE, 1 << 20),
];

/// What programs are told, as far as it is alike. The rest is zero.
pub fn attr(limits: &Limits, groups: Extent, firmware: &Info, node: &Node) -> UserAttr {
    let mandatory = device_cap::CHANGE_PHY_PORT
        | device_cap::PORT_ACTIVE_EVENT
        | device_cap::SYS_IMAGE_GUID
        | device_cap::RC_RNR_NAK_GEN;
    let add = |all, &(cap, feature): &(u32, u64)| all | flag(limits.features & feature != 0, cap);
    UserAttr {
        driver_id: 0,
        abi_version: 0,
        firmware_version: (u64::from(firmware.major) << 32)
            | (u64::from(firmware.minor) << 16)
            | u64::from(firmware.subminor),
        vendor_id: node.vendor_id,
        part_id: node.part_id.into(),
        device_cap_flags: OPTIONAL_CAPS.iter().fold(mandatory, add),
        page_size_cap: (u32::MAX << limits.log_min_page).into(),
        max_pd: 0,
        max_mr: 0,
        max_ah: 0,
        max_cq: 0,
        max_qp: 0,
        max_srq: 0,
        max_qp_wr: 0,
        max_srq_wr: 0,
        max_srq_sge: 0,
        max_mcast_grp: groups.entries,
        max_mcast_qp_attach: multicast::max_members(groups) as u32,
        max_msg_sz: 0,
        ack_delay: limits.ack_delay & 0x1f,
    }
}

/// Tells a provider the number of its new PD, CQ or SRQ.
pub fn reply_number(user: Option<&mut UserRequest<'_>>, number: u32) -> Result {
    user.map_or(Ok(()), |user| user.udata.reply([number, 0]))
}

/// A page of a program's doorbell records, as the card reaches it.
struct MappedPage {
    address: u64,
    _mapping: PinnedMapping,
    _page: DbPage,
}

/// The doorbell pages of one context, by their addresses in its program.
pub struct UserDbPages(SharedMap<u64, MappedPage>);

impl UserDbPages {
    /// Starts with none.
    pub fn new() -> Result<Self> {
        SharedMap::new().map(Self)
    }

    /// Maps the record that the program has at `address`, which lies in `page`.
    pub fn map(
        &self,
        function: &Arc<Function>,
        page: Option<DbPage>,
        address: u64,
    ) -> Result<UserDb> {
        let page = page.filter(|page| page.is_writable()).ok_or(EINVAL)?;
        let mapped = self.0.get_or_insert_with(page.range().start(), || {
            let mapping = PinnedMapping::new(function, &page)?;
            Ok(MappedPage {
                address: mapping.spans()?.first().ok_or(EINVAL)?.start,
                _mapping: mapping,
                _page: page,
            })
        })?;
        Ok(UserDb {
            address: mapped.address + address % PAGE_SIZE as u64,
            _page: mapped,
        })
    }
}

/// A program's doorbell record, which the card can reach while this lives.
pub struct UserDb {
    _page: Share<u64, MappedPage>,
    address: u64,
}

impl UserDb {
    /// Where the card finds the record.
    pub fn address(&self) -> u64 {
        self.address
    }
}
