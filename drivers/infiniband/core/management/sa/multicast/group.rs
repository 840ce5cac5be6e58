// SPDX-License-Identifier: GPL-2.0

//! One multicast group: what its users on a port want, and what the administrator has granted.
//!
//! The administrator keeps no count, so the port is a member in a way until the last user of that
//! way has gone. Only one question is out at a time, so a join and a leave never cross.

use crate::mad::{Outcome, Party};
use crate::sa::{
    client::{read_answer, Administrator, Question},
    JoinKind, JoinRequest, JoinState, JoinStatus, McMemberRecord, Report,
};
use ib_wire::Gid;
use kernel::{prelude::*, sync::Arc};

/// The most users of one group that a party of programs has. No card attaches nearly as many QPs.
const MAX_USERS: usize = 4_096;

/// The most ticks between two tries of a join.
const MAX_BACKOFF: u8 = 16;

pub(super) type JoinReport = Arc<Report<JoinStatus>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// Its join is asked for after this many ticks.
    Wanted(u8),
    Granted,
}

struct User {
    party: Party,
    request: JoinRequest,
    report: JoinReport,
    standing: Standing,
    /// The ticks to wait after the next failure.
    backoff: u8,
}

impl User {
    fn grant(&mut self, record: &McMemberRecord) {
        (self.standing, self.backoff) = (Standing::Granted, 1);
        self.report.set(JoinStatus::Joined(McMemberRecord {
            join_state: self.request.kind.into(),
            ..*record
        }));
    }

    fn refuse(&mut self, error: Error) {
        self.standing = Standing::Wanted(self.backoff);
        self.backoff = MAX_BACKOFF.min(2 * self.backoff);
        self.report.set(JoinStatus::Failed(error));
    }
}

enum Errand {
    /// Asks on behalf of the user with this report. `was_held` is from before it.
    Join {
        kind: JoinKind,
        user: JoinReport,
        was_held: bool,
    },
    Leave(JoinKind),
}

pub(super) struct Group {
    mgid: Gid,
    /// Whose share it counts against, until it has been left.
    pub(super) founder: Party,
    users: KVVec<User>,
    /// The ways in which the administrator may count the port a member, and which must be left.
    held: JoinState,
    /// The ways in which it is known to.
    granted: JoinState,
    record: Option<McMemberRecord>,
    errand: Option<(Question, Errand)>,
}

impl Group {
    pub(super) fn new(mgid: Gid, founder: Party) -> Self {
        Self {
            mgid,
            founder,
            users: KVVec::new(),
            held: JoinState::default(),
            granted: JoinState::default(),
            record: None,
            errand: None,
        }
    }

    pub(super) fn add_user(
        &mut self,
        party: Party,
        request: &JoinRequest,
        report: &JoinReport,
    ) -> Result {
        let share = self.users.iter().filter(|user| user.party == party);
        if party != Party::default() && share.count() >= MAX_USERS {
            return Err(ENOMEM);
        }
        let user = User {
            party,
            request: *request,
            report: report.clone(),
            standing: Standing::Wanted(0),
            backoff: 1,
        };
        self.users.reserve(1, GFP_KERNEL)?;
        // Joins are asked for in this order, and the kernel's must not wait for a program's.
        let index = if party == Party::default() {
            self.users.partition_point(|other| other.party == party)
        } else {
            self.users.len()
        };
        self.users
            .insert_within_capacity(index, user)
            .map_err(|_| ENOMEM)
    }

    /// Takes in that the port has been made a member in the way of `kind`.
    pub(super) fn adopt(&mut self, kind: JoinKind, record: McMemberRecord) {
        self.record = Some(record);
        self.held.insert(kind);
        self.granted.insert(kind);
    }

    pub(super) fn remove_user(&mut self, report: &JoinReport) {
        self.users.retain(|user| !Arc::ptr_eq(&user.report, report));
    }

    /// What the administrator has last said of it, while anyone uses it.
    pub(super) fn record(&self) -> Option<McMemberRecord> {
        self.record.filter(|_| !self.users.is_empty())
    }

    /// Whether nothing would be lost with it.
    pub(super) fn is_idle(&self) -> bool {
        self.users.is_empty() && self.held.is_empty() && self.errand.is_none()
    }

    /// Whether a user waits for [`Self::tick`].
    pub(super) fn is_backing_off(&self) -> bool {
        let waits = |user: &User| matches!(user.standing, Standing::Wanted(1..));
        self.users.iter().any(waits)
    }

    pub(super) fn tick(&mut self) {
        for user in &mut self.users {
            if let Standing::Wanted(ticks) = &mut user.standing {
                *ticks = ticks.saturating_sub(1);
            }
        }
    }

    pub(super) fn tell_all(&self, status: JoinStatus) {
        self.users.iter().for_each(|user| user.report.set(status));
    }

    /// Stops relying on what the administrator has said. Users are not told.
    pub(super) fn doubt(&mut self, administrator: &Administrator) {
        if let Some((question, _)) = self.errand.take() {
            administrator.withdraw(question);
        }
        self.granted = JoinState::default();
        for user in &mut self.users {
            (user.standing, user.backoff) = (Standing::Wanted(0), 1);
        }
    }

    /// Shares what has been granted, and asks for the next thing that is lacking or left over.
    pub(super) fn settle(&mut self, administrator: &mut Administrator) {
        for user in &mut self.users {
            let Some(record) = &self.record else { break };
            if self.granted.contains(user.request.kind) && user.request.accepts(record) {
                user.grant(record);
            }
        }
        if self.errand.is_none() && administrator.is_reachable() {
            // Joins come first: a group ends with its last full member.
            self.errand = self
                .ask_to_join(administrator)
                .or_else(|| self.leave(administrator));
        }
    }

    fn ask_to_join(&mut self, administrator: &mut Administrator) -> Option<(Question, Errand)> {
        let is_due = |user: &&mut User| user.standing == Standing::Wanted(0);
        for user in self.users.iter_mut().filter(is_due) {
            let request = administrator.own_gid().map(|gid| user.request.to_mad(gid));
            match request.and_then(|request| administrator.ask_for(user.party, request)) {
                Ok(question) => {
                    let (kind, user) = (user.request.kind, user.report.clone());
                    let was_held = self.held.contains(kind);
                    self.held.insert(kind);
                    let errand = Errand::Join {
                        kind,
                        user,
                        was_held,
                    };
                    return Some((question, errand));
                }
                Err(error) => user.refuse(error),
            }
        }
        None
    }

    /// Leaves one way at a time, since a leave fails as a whole if any of its ways is not held.
    fn leave(&mut self, administrator: &mut Administrator) -> Option<(Question, Errand)> {
        for kind in JoinKind::ALL {
            let is_wanted = self.users.iter().any(|user| user.request.kind == kind);
            if is_wanted || !self.held.contains(kind) {
                continue;
            }
            self.granted.remove(kind);
            let request = administrator
                .own_gid()
                .map(|gid| kind.leave(self.mgid, gid));
            match request.and_then(|request| administrator.ask_for(self.founder, request)) {
                Ok(question) => return Some((question, Errand::Leave(kind))),
                // As after a leave that goes unanswered: the switches send what nobody takes.
                Err(_) => self.held.remove(kind),
            }
        }
        None
    }

    /// Takes in the outcome of question `number`, unless that has been withdrawn.
    pub(super) fn on_outcome(&mut self, number: u64, outcome: Outcome) {
        match self.errand.take_if(|(asked, _)| asked.number == number) {
            None => {}
            Some((_, Errand::Leave(kind))) => self.held.remove(kind),
            Some((
                _,
                Errand::Join {
                    kind,
                    user,
                    was_held,
                },
            )) => {
                let was_answered = matches!(outcome, Outcome::Answered(_));
                let answer =
                    read_answer(outcome, |mad| McMemberRecord::from_answer(mad, self.mgid));
                if answer.is_err() && was_answered && !was_held {
                    self.held.remove(kind);
                }
                self.on_join(kind, &user, answer);
            }
        }
    }

    fn on_join(&mut self, kind: JoinKind, asker: &JoinReport, answer: Result<McMemberRecord>) {
        if let Ok(record) = answer {
            self.adopt(kind, record);
        }
        for user in &mut self.users {
            let has_asked = Arc::ptr_eq(&user.report, asker);
            match &answer {
                Ok(record) if has_asked || user.standing == Standing::Granted => user.grant(record),
                Err(error) if has_asked => user.refuse(*error),
                // The others would only wait as long for the same silence, one after the other.
                Err(error) if *error == ETIMEDOUT && user.standing == Standing::Wanted(0) => {
                    user.refuse(*error)
                }
                _ => {}
            }
        }
    }
}
