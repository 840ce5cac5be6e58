// SPDX-License-Identifier: GPL-2.0

//! An identifier's multicast groups. Its owner attaches the QP.

use super::{Datagrams, Event, Id, Stage};
use crate::{Address, Space};
use ib_core::{
    sa::{joined_group, GroupParams, JoinKind, JoinRequest, JoinStatus, Membership},
    verbs::AhAttr,
};
use ib_wire::{Lid, Qpn};
use kernel::prelude::*;

/// The most groups of one identifier.
const MAX_GROUPS: usize = 4096;

pub(super) struct Group {
    tag: (u32, u64),
    /// Gone once the owner has been told of a failure.
    membership: Option<Membership>,
    /// The LID that the owner has been told.
    lid: Option<Lid>,
}

impl Group {
    /// The core joins again by itself after a change in the subnet, so only another LID is news.
    fn follow(&mut self) -> Option<Result<ib_core::sa::McMemberRecord>> {
        let outcome = match (self.membership.as_ref()?.status(), self.lid) {
            (JoinStatus::Joined(record), None) => Ok(record),
            (JoinStatus::Failed(error), None) => Err(error),
            (JoinStatus::Joined(record), Some(lid)) if record.mlid != lid => Err(ENETRESET),
            _ => return None,
        };
        match outcome {
            Ok(record) => self.lid = Some(record.mlid),
            Err(_) => self.membership = None,
        }
        Some(outcome)
    }
}

impl Id {
    /// Joins the group that `address` stands for, and creates it like IPoIB's if it must.
    ///
    /// Fails with `EADDRNOTAVAIL` unless IPoIB is up in the identifier's partition.
    pub fn join(&mut self, address: Address, kind: JoinKind, tag: (u32, u64)) -> Result {
        let can_join =
            self.is_for_datagrams() && matches!(self.stage, Stage::Bound | Stage::Resolved);
        let place = self
            .place
            .clone()
            .filter(|_| can_join && !address.is_wildcard())
            .ok_or(EINVAL)?;
        if self.groups.len() >= MAX_GROUPS {
            return Err(ENOMEM);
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
            takes_any_reach: self.space != Space::Ipoib,
        };
        let membership =
            Membership::join(place.device(), place.port, &request, self.notify.clone())?;
        Ok(self.groups.push(
            Group {
                tag,
                membership: Some(membership),
                lid: None,
            },
            GFP_KERNEL,
        )?)
    }

    /// Leaves the group whose tag starts with `number`.
    pub fn leave(&mut self, number: u32) {
        self.groups.retain(|group| group.tag.0 != number);
    }

    pub(super) fn follow_groups(&mut self) -> Option<Event> {
        let port = self.place.as_ref()?.port;
        let (tag, record) = self
            .groups
            .iter_mut()
            .find_map(|it| Some((it.tag, it.follow()?)))?;
        let outcome = record.map(|record| Datagrams {
            address: AhAttr::multicast(port, &record),
            qpn: Qpn::MULTICAST,
            qkey: record.params.qkey,
        });
        Some(Event::Group { tag, outcome })
    }
}
