// SPDX-License-Identifier: GPL-2.0

//! The state machine's decisions, apart from their effects.

use crate::{address::in_partition, shared::AdminState};
use ib_core::{
    device::Port,
    sa::{JoinStatus, McMemberRecord},
};
use ib_wire::{Gid, Pkey};
use kernel::{prelude::*, time::Delta};

/// Who the interface is on the subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) gid: Gid,
    /// The partition, as a full member names it.
    pub(crate) pkey: Pkey,
    /// Where the port has that partition, if it has both that and the GID.
    pub(crate) pkey_index: Option<u16>,
    /// The group that makes the partition one IP link.
    pub(crate) broadcast: Gid,
}

impl Identity {
    /// The interface has the port's first GUID and first partition, unless it is given others.
    pub(crate) fn of(
        port: &Port,
        admin_state: &AdminState,
        partition: Option<Pkey>,
    ) -> Result<Self> {
        let first = port.gid(0)?;
        let gid = Gid::new(first.prefix(), admin_state.guid.unwrap_or(first.guid()));
        let pkey = partition.unwrap_or(port.pkey(0)?).to_full_member();
        let pkey_index = port.find_gid(gid).and(port.find_pkey(pkey)).ok();
        Ok(Self {
            gid,
            pkey,
            pkey_index,
            broadcast: in_partition(admin_state.broadcast, pkey),
        })
    }
}

/// How far up an interface is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    /// The QP is reset, and has no buffers.
    Stopped,
    /// The QP is ready.
    Started(Identity),
    /// The interface is also a member of its groups, or asking to be.
    Member(Identity),
}

/// A move from one [`Level`] to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Start(Identity),
    Join(Identity),
    Leave,
    Stop,
}

/// What the administrator, the card and the subnet manager have made of things.
#[derive(Clone, Copy)]
pub(crate) struct Conditions {
    pub(crate) is_up: bool,
    pub(crate) card_works: bool,
    pub(crate) port_is_active: bool,
    pub(crate) identity: Identity,
}

impl Conditions {
    pub(crate) fn goal(&self) -> Level {
        if !self.is_up || !self.card_works || self.identity.pkey_index.is_none() {
            Level::Stopped
        } else if self.port_is_active {
            Level::Member(self.identity)
        } else {
            Level::Started(self.identity)
        }
    }
}

impl Level {
    /// The next step towards `goal`. The way to another identity leads through `Stopped`.
    pub(crate) fn step_towards(self, goal: Self) -> Option<Step> {
        use Level::*;

        match (self, goal) {
            _ if self == goal => None,
            (Stopped, Started(identity) | Member(identity)) => Some(Step::Start(identity)),
            (Started(present), Member(wanted)) if present == wanted => Some(Step::Join(wanted)),
            (Member(_), _) => Some(Step::Leave),
            (Started(_) | Stopped, _) => Some(Step::Stop),
        }
    }
}

/// The record to use a group by, given the one in use and how its join stands.
///
/// Switches forward without a subnet manager, so only its refusal ends a group's use.
pub(crate) fn record_to_use(
    in_use: Option<McMemberRecord>,
    join: JoinStatus,
) -> Option<McMemberRecord> {
    match join {
        JoinStatus::Joined(record) => Some(record),
        JoinStatus::Pending => in_use,
        JoinStatus::Failed(error) if is_transient(error) => in_use,
        JoinStatus::Failed(_) => None,
    }
}

/// Why a connection has not come about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ConnectFailure {
    /// One of the ends is there, and cannot have it.
    Refused,
    /// The peer may be gone, or be starting again.
    Unreachable,
}

impl ConnectFailure {
    /// How long a failure must go on to count as lasting. Within a minute the stack finds out that
    /// a neighbour has gone or moved, and sends nothing more to its old address.
    pub(crate) fn grace_period(self) -> Delta {
        Delta::from_secs(match self {
            Self::Refused => 1,
            Self::Unreachable => 60,
        })
    }
}

/// The attempts to connect to a peer since the last one that succeeded.
#[derive(Default)]
pub(crate) struct Attempts {
    latest_began: Option<Delta>,
    first_failed: Option<Delta>,
}

impl Attempts {
    pub(crate) fn begin(&mut self, now: Delta) {
        self.latest_began = Some(now);
    }

    /// Ends the latest attempt, and says whether the failure is a lasting one.
    pub(crate) fn fail(&mut self, failure: ConnectFailure, now: Delta) -> bool {
        let first = *self.first_failed.get_or_insert(now);
        self.latest_began >= Some(first + failure.grace_period())
    }
}

/// Whether a request failed without the subnet manager's having refused it.
pub(crate) fn is_transient(error: Error) -> bool {
    [ETIMEDOUT, EAGAIN, EBUSY, ENOMEM].contains(&error)
}
