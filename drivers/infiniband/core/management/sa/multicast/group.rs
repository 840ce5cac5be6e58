// SPDX-License-Identifier: GPL-2.0

//! One multicast group: what its members on a port want, and what the SA has granted.
//!
//! The SA keeps no count, so the port holds a join state until its last member with that state has
//! gone. Only one request is out at a time, so a join and a leave never cross.

use crate::mad::{Outcome, Tenant};
use crate::sa::{
    client::{parse_response, SaClient, SaRequest},
    JoinKind, JoinRequest, JoinState, JoinStatus, McMemberRecord, StatusCell,
};
use ib_wire::Gid;
use kernel::{prelude::*, sync::Arc};

/// The most members that one tenant has in a group, the kernel aside. No card attaches as many QPs.
const MAX_MEMBERS: usize = 4_096;

/// The most ticks between two tries of a join.
const MAX_BACKOFF: u8 = 16;

pub(super) type JoinStatusCell = Arc<StatusCell<JoinStatus>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum MemberState {
    /// The join is sent after this many ticks.
    Waiting(u8),
    Joined,
}

struct Member {
    tenant: Tenant,
    request: JoinRequest,
    cell: JoinStatusCell,
    state: MemberState,
    /// The ticks to wait after the next failure.
    backoff: u8,
}

impl Member {
    fn grant(&mut self, record: &McMemberRecord) {
        self.state = MemberState::Joined;
        self.backoff = 1;
        self.cell.set(JoinStatus::Joined(McMemberRecord {
            join_state: self.request.kind.into(),
            ..*record
        }));
    }

    fn refuse(&mut self, error: Error) {
        self.state = MemberState::Waiting(self.backoff);
        self.backoff = MAX_BACKOFF.min(2 * self.backoff);
        self.cell.set(JoinStatus::Failed(error));
    }
}

enum Operation {
    /// Joins for `member`. `was_held` says whether the port held this join state before.
    Join {
        kind: JoinKind,
        member: JoinStatusCell,
        was_held: bool,
    },
    Leave(JoinKind),
}

#[doc(alias = "mcast_group")]
pub(super) struct Group {
    mgid: Gid,
    /// Whose share it counts against, until it has been left.
    pub(super) creator: Tenant,
    members: KVVec<Member>,
    /// The join states that the SA may have on record for the port, and which must be left.
    held: JoinState,
    /// The join states that the SA is known to have on record.
    granted: JoinState,
    record: Option<McMemberRecord>,
    operation: Option<(SaRequest, Operation)>,
}

impl Group {
    pub(super) fn new(mgid: Gid, creator: Tenant) -> Self {
        Self {
            mgid,
            creator,
            members: KVVec::new(),
            held: JoinState::default(),
            granted: JoinState::default(),
            record: None,
            operation: None,
        }
    }

    pub(super) fn add_member(
        &mut self,
        tenant: Tenant,
        request: &JoinRequest,
        cell: &JoinStatusCell,
    ) -> Result {
        let share = self.members.iter().filter(|member| member.tenant == tenant);
        if tenant != Tenant::default() && share.count() >= MAX_MEMBERS {
            return Err(ENOMEM);
        }
        let member = Member {
            tenant,
            request: *request,
            cell: cell.clone(),
            state: MemberState::Waiting(0),
            backoff: 1,
        };
        self.members.reserve(1, GFP_KERNEL)?;
        // Joins are asked for in this order, and the kernel's must not wait for a program's.
        let index = if tenant == Tenant::default() {
            self.members.partition_point(|other| other.tenant == tenant)
        } else {
            self.members.len()
        };
        self.members
            .insert_within_capacity(index, member)
            .map_err(|_| ENOMEM)
    }

    /// Takes in that the port has been granted the join state `kind`.
    pub(super) fn adopt(&mut self, kind: JoinKind, record: McMemberRecord) {
        self.record = Some(record);
        self.held.insert(kind);
        self.granted.insert(kind);
    }

    pub(super) fn remove_member(&mut self, cell: &JoinStatusCell) {
        self.members
            .retain(|member| !Arc::ptr_eq(&member.cell, cell));
    }

    /// What the SA has last said of it, while anyone uses it.
    pub(super) fn record(&self) -> Option<McMemberRecord> {
        self.record.filter(|_| !self.members.is_empty())
    }

    /// Whether nothing would be lost with it.
    pub(super) fn is_idle(&self) -> bool {
        self.members.is_empty() && self.held.is_empty() && self.operation.is_none()
    }

    /// Whether a member waits for [`Self::tick`].
    pub(super) fn is_backing_off(&self) -> bool {
        let waits = |member: &Member| matches!(member.state, MemberState::Waiting(1..));
        self.members.iter().any(waits)
    }

    pub(super) fn tick(&mut self) {
        for member in &mut self.members {
            if let MemberState::Waiting(ticks) = &mut member.state {
                *ticks = ticks.saturating_sub(1);
            }
        }
    }

    pub(super) fn notify_all(&self, status: JoinStatus) {
        self.members
            .iter()
            .for_each(|member| member.cell.set(status));
    }

    /// Stops relying on what the SA has said. Members are not told.
    pub(super) fn invalidate(&mut self, client: &SaClient) {
        if let Some((sent, _)) = self.operation.take() {
            client.cancel(sent);
        }
        self.granted = JoinState::default();
        for member in &mut self.members {
            member.state = MemberState::Waiting(0);
            member.backoff = 1;
        }
    }

    /// Shares what has been granted, and asks for the next thing that is lacking or left over.
    pub(super) fn process(&mut self, client: &mut SaClient) {
        for member in &mut self.members {
            let Some(record) = &self.record else { break };
            if self.granted.contains(member.request.kind) && member.request.accepts(record) {
                member.grant(record);
            }
        }
        if self.operation.is_none() && client.is_reachable() {
            // Joins come first: a group ends with its last full member.
            self.operation = self.send_join(client).or_else(|| self.send_leave(client));
        }
    }

    fn send_join(&mut self, client: &mut SaClient) -> Option<(SaRequest, Operation)> {
        let is_due = |member: &&mut Member| member.state == MemberState::Waiting(0);
        for member in self.members.iter_mut().filter(is_due) {
            let request = client.port_gid().map(|gid| member.request.to_mad(gid));
            match request.and_then(|request| client.send(member.tenant, request)) {
                Ok(sent) => {
                    let kind = member.request.kind;
                    let was_held = self.held.contains(kind);
                    self.held.insert(kind);
                    let operation = Operation::Join {
                        kind,
                        member: member.cell.clone(),
                        was_held,
                    };
                    return Some((sent, operation));
                }
                Err(error) => member.refuse(error),
            }
        }
        None
    }

    /// Leaves one join state at a time, since a leave fails as a whole if any is not held.
    fn send_leave(&mut self, client: &mut SaClient) -> Option<(SaRequest, Operation)> {
        for kind in JoinKind::ALL {
            let is_wanted = self
                .members
                .iter()
                .any(|member| member.request.kind == kind);
            if is_wanted || !self.held.contains(kind) {
                continue;
            }
            self.granted.remove(kind);
            let request = client.port_gid().map(|gid| kind.leave(self.mgid, gid));
            match request.and_then(|request| client.send(self.creator, request)) {
                Ok(sent) => return Some((sent, Operation::Leave(kind))),
                // As after a leave that goes unanswered: the switches send what nobody takes.
                Err(_) => self.held.remove(kind),
            }
        }
        None
    }

    /// Takes in the outcome of request `tid`, unless that has been cancelled.
    pub(super) fn on_outcome(&mut self, tid: u64, outcome: Outcome) {
        let Some((_, operation)) = self.operation.take_if(|(sent, _)| sent.tid == tid) else {
            return;
        };
        match operation {
            Operation::Leave(kind) => self.held.remove(kind),
            Operation::Join {
                kind,
                member,
                was_held,
            } => {
                let was_answered = matches!(outcome, Outcome::Answered(_));
                let answer =
                    parse_response(outcome, |mad| McMemberRecord::from_response(mad, self.mgid));
                if answer.is_err() && was_answered && !was_held {
                    self.held.remove(kind);
                }
                self.on_join(kind, &member, answer);
            }
        }
    }

    fn on_join(
        &mut self,
        kind: JoinKind,
        requester: &JoinStatusCell,
        answer: Result<McMemberRecord>,
    ) {
        if let Ok(record) = answer {
            self.adopt(kind, record);
        }
        for member in &mut self.members {
            let is_requester = Arc::ptr_eq(&member.cell, requester);
            match &answer {
                Ok(record) if is_requester || member.state == MemberState::Joined => {
                    member.grant(record)
                }
                Err(error) if is_requester => member.refuse(*error),
                // The others would only wait as long for the same silence, one after the other.
                Err(error) if *error == ETIMEDOUT && member.state == MemberState::Waiting(0) => {
                    member.refuse(*error)
                }
                _ => {}
            }
        }
    }
}
