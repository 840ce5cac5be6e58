// SPDX-License-Identifier: GPL-2.0

//! An ID's multicast groups. Its owner attaches the QP.

use super::{resolve::sa_errno, Event, Id, State, UdParam};
use crate::{dev_addr::is_active, Address, PortSpace};
use ib_core::{
    sa::{
        joined_group, GroupParams, JoinKind, JoinRequest, JoinStatus, McMemberRecord, Membership,
    },
    verbs::AhAttr,
};
use ib_wire::{Lid, Qpn};
use kernel::{alloc::flags::GFP_KERNEL_ACCOUNT, prelude::*};

/// The most groups of one ID: four for each multicast LID that there is.
const MAX_GROUPS: usize = 65_536;

#[doc(alias = "cma_multicast")]
struct Multicast {
    tag: (u32, u64),
    /// Gone once it can be of no more use.
    membership: Option<Membership>,
    /// The LID that the owner has been told.
    lid: Option<Lid>,
    /// Whether the owner has been told of its loss.
    is_lost: bool,
}

impl Multicast {
    /// The core joins again by itself after a change in the subnet. If that leads straight to the
    /// same LID, it is no news. Otherwise the group is lost, which is told once.
    fn poll(&mut self) -> Option<Result<McMemberRecord>> {
        match (self.membership.as_ref()?.status(), self.lid) {
            (JoinStatus::Pending, None) => return None,
            (JoinStatus::Joined(record), None) => {
                self.lid = Some(record.mlid);
                return Some(Ok(record));
            }
            (JoinStatus::Failed(error), None) => {
                self.membership = None;
                return Some(Err(sa_errno(error)));
            }
            (JoinStatus::Joined(record), Some(lid)) if record.mlid == lid => return None,
            // The device's removal is told instead.
            (JoinStatus::Failed(ENODEV), Some(_)) => return None,
            // It may yet come back, for an owner that does not act on the news.
            (JoinStatus::Pending | JoinStatus::Failed(ETIMEDOUT | EBUSY | EAGAIN), Some(_)) => {}
            (_, Some(_)) => self.membership = None,
        }
        (!core::mem::replace(&mut self.is_lost, true)).then_some(Err(ENETRESET))
    }
}

#[derive(Default)]
pub(super) struct Multicasts {
    all: KVVec<Multicast>,
    /// Where the last news was, so that a burst of it takes one pass.
    cursor: usize,
}

impl Id {
    /// Joins the group that `address` stands for, and creates it like IPoIB's if it must. For a
    /// wildcard, the subnet manager makes a new group and names it.
    ///
    /// Fails with `EADDRNOTAVAIL` unless IPoIB is up in the ID's partition.
    #[doc(alias = "rdma_join_multicast")]
    pub fn join_multicast(&mut self, address: Address, kind: JoinKind, tag: (u32, u64)) -> Result {
        let can_join = self.is_ud() && matches!(self.state, State::AddrBound | State::AddrResolved);
        let dev_addr = self.dev_addr.clone().filter(|_| can_join).ok_or(EINVAL)?;
        if self.groups.all.len() >= MAX_GROUPS {
            return Err(ENOMEM);
        }
        if !is_active(dev_addr.port()?) {
            return Err(EADDRNOTAVAIL);
        }
        let like = joined_group(dev_addr.port()?, dev_addr.broadcast)?.params;
        let request = JoinRequest {
            mgid: address.mgid(self.ps, dev_addr.broadcast),
            pkey: dev_addr.pkey,
            kind,
            params: Some(GroupParams {
                qkey: self.qkey()?,
                ..like
            }),
            any_mtu_rate_hops: self.ps != PortSpace::Ipoib,
        };
        let membership = Membership::join_for(
            self.owner.tenant,
            dev_addr.device(),
            dev_addr.port,
            &request,
            self.notify.clone(),
        )?;
        let group = Multicast {
            tag,
            membership: Some(membership),
            lid: None,
            is_lost: false,
        };
        Ok(self.groups.all.push(group, GFP_KERNEL_ACCOUNT)?)
    }

    /// Leaves the group whose tag starts with `number`.
    #[doc(alias = "rdma_leave_multicast")]
    pub fn leave_multicast(&mut self, number: u32) {
        self.groups.all.retain(|group| group.tag.0 != number);
    }

    pub(super) fn poll_multicasts(&mut self) -> Option<Event> {
        let port = self.dev_addr.as_ref()?.port;
        let Multicasts { all, cursor } = &mut self.groups;
        let (tag, record) = (0..all.len()).find_map(|_| {
            *cursor = (*cursor + 1) % all.len();
            let group = &mut all[*cursor];
            Some((group.tag, group.poll()?))
        })?;
        let outcome = record.map(|record| UdParam {
            address: AhAttr::multicast(port, &record),
            qpn: Qpn::MULTICAST,
            qkey: record.params.qkey,
        });
        Some(Event::Multicast { tag, outcome })
    }
}
