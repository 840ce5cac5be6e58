// SPDX-License-Identifier: GPL-2.0

//! An identifier's multicast groups. Its owner attaches the QP.

use super::{resolve::as_programs_know_it, Datagrams, Event, Id, Stage};
use crate::{place::is_active, Address, Space};
use ib_core::{
    sa::{
        joined_group, GroupParams, JoinKind, JoinRequest, JoinStatus, McMemberRecord, Membership,
    },
    verbs::AhAttr,
};
use ib_wire::{Lid, Qpn};
use kernel::{alloc::flags::GFP_KERNEL_ACCOUNT, prelude::*};

/// The most groups of one identifier: four for each multicast LID that there is.
const MAX_GROUPS: usize = 65_536;

struct Group {
    tag: (u32, u64),
    /// Gone once it can be of no more use.
    membership: Option<Membership>,
    /// The LID that the owner has been told.
    lid: Option<Lid>,
    /// Whether the owner has been told of its loss.
    is_lost: bool,
}

impl Group {
    /// The core joins again by itself after a change in the subnet. If that leads straight to the
    /// same LID, it is no news. Otherwise the group is lost, which is told once.
    fn follow(&mut self) -> Option<Result<McMemberRecord>> {
        match (self.membership.as_ref()?.status(), self.lid) {
            (JoinStatus::Pending, None) => return None,
            (JoinStatus::Joined(record), None) => {
                self.lid = Some(record.mlid);
                return Some(Ok(record));
            }
            (JoinStatus::Failed(error), None) => {
                self.membership = None;
                return Some(Err(as_programs_know_it(error)));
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
pub(super) struct Groups {
    all: KVVec<Group>,
    /// Where the last news was, so that a burst of it takes one pass.
    cursor: usize,
}

impl Id {
    /// Joins the group that `address` stands for, and creates it like IPoIB's if it must. For a
    /// wildcard, the subnet manager makes a new group and names it.
    ///
    /// Fails with `EADDRNOTAVAIL` unless IPoIB is up in the identifier's partition.
    pub fn join(&mut self, address: Address, kind: JoinKind, tag: (u32, u64)) -> Result {
        let can_join =
            self.is_for_datagrams() && matches!(self.stage, Stage::Bound | Stage::Resolved);
        let place = self.place.clone().filter(|_| can_join).ok_or(EINVAL)?;
        if self.groups.all.len() >= MAX_GROUPS {
            return Err(ENOMEM);
        }
        if !is_active(place.port()?) {
            return Err(EADDRNOTAVAIL);
        }
        let like = joined_group(place.port()?, place.broadcast)?.params;
        let request = JoinRequest {
            mgid: address.group(self.space, place.broadcast),
            pkey: place.pkey,
            kind,
            params: Some(GroupParams {
                qkey: self.qkey()?,
                ..like
            }),
            any_mtu_rate_hops: self.space != Space::Ipoib,
        };
        let membership = Membership::join_for(
            self.owner.tenant,
            place.device(),
            place.port,
            &request,
            self.notify.clone(),
        )?;
        let group = Group {
            tag,
            membership: Some(membership),
            lid: None,
            is_lost: false,
        };
        Ok(self.groups.all.push(group, GFP_KERNEL_ACCOUNT)?)
    }

    /// Leaves the group whose tag starts with `number`.
    pub fn leave(&mut self, number: u32) {
        self.groups.all.retain(|group| group.tag.0 != number);
    }

    pub(super) fn follow_groups(&mut self) -> Option<Event> {
        let port = self.place.as_ref()?.port;
        let Groups { all, cursor } = &mut self.groups;
        let (tag, record) = (0..all.len()).find_map(|_| {
            *cursor = (*cursor + 1) % all.len();
            let group = &mut all[*cursor];
            Some((group.tag, group.follow()?))
        })?;
        let outcome = record.map(|record| Datagrams {
            address: AhAttr::multicast(port, &record),
            qpn: Qpn::MULTICAST,
            qkey: record.params.qkey,
        });
        Some(Event::Group { tag, outcome })
    }
}
