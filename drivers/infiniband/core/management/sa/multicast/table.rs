// SPDX-License-Identifier: GPL-2.0

//! A port's groups, with those that have no name yet, and each party's share of them.

use super::group::{Group, JoinReport};
use crate::mad::{Outcome, Party};
use crate::sa::{
    client::{read_answer, Administrator},
    JoinRequest, JoinStatus, McMemberRecord,
};
use core::mem;
use ib_wire::Gid;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    time::Delta,
};
use kernel_ext::workqueue::Trigger;

/// The most groups that a party of programs brings to a port: as many as there are multicast LIDs.
const MAX_GROUPS: usize = 16_384;

/// The unit in which joins back off.
const TICK: Delta = Delta::from_secs(1);

/// Where the table has a user.
#[derive(Clone, Copy)]
pub(super) enum Key {
    Group(Gid),
    /// By the number of the question that asks for a new group.
    Naming(u64),
}

/// The making of a group that the administrator names. It stays while it is out or has a user.
enum Naming {
    Asked {
        party: Party,
        request: JoinRequest,
        /// Without one, the group is left as soon as its name is known.
        user: Option<JoinReport>,
    },
    Named(Gid),
}

/// How many groups each party has brought, if any.
#[derive(Default)]
struct Shares(RBTree<Party, usize>);

impl Shares {
    /// The kernel is never refused.
    fn take(&mut self, party: Party) -> Result {
        match self.0.get_mut(&party) {
            Some(MAX_GROUPS..) if party != Party::default() => return Err(ENOMEM),
            Some(share) => *share += 1,
            None => drop(self.0.try_create_and_insert(party, 1, GFP_KERNEL)?),
        }
        Ok(())
    }

    fn give_back(&mut self, party: Party) {
        match self.0.get_mut(&party) {
            Some(share @ 2..) => *share -= 1,
            _ => drop(self.0.remove(&party)),
        }
    }
}

pub(super) struct Table {
    /// There only while the service runs.
    pub(super) administrator: Option<Administrator>,
    groups: RBTree<Gid, Group>,
    namings: RBTree<u64, Naming>,
    shares: Shares,
    worker: Trigger,
}

impl Table {
    /// `worker` must lead to [`Self::tick`].
    pub(super) fn new(worker: Trigger) -> Self {
        Self {
            administrator: None,
            groups: RBTree::new(),
            namings: RBTree::new(),
            shares: Shares::default(),
            worker,
        }
    }

    pub(super) fn record(&self, mgid: Gid) -> Option<McMemberRecord> {
        self.groups.get(&mgid)?.record()
    }

    pub(super) fn join(
        &mut self,
        party: Party,
        request: &JoinRequest,
        user: &JoinReport,
    ) -> Result<Key> {
        if request.mgid == Gid::default() {
            return self.ask_for_name(party, request, user).map(Key::Naming);
        }
        self.make_room_for(party, request.mgid)?;
        let added = self.update(request.mgid, |group| group.add_user(party, request, user));
        added
            .unwrap_or(Err(ENODEV))
            .map(|()| Key::Group(request.mgid))
    }

    pub(super) fn leave(&mut self, key: Key, report: &JoinReport) {
        let mgid = match key {
            Key::Group(mgid) => mgid,
            Key::Naming(number) => match self.namings.get_mut(&number) {
                None => return,
                Some(Naming::Asked { user, .. }) => return *user = None,
                Some(&mut Naming::Named(mgid)) => {
                    self.namings.remove(&number);
                    mgid
                }
            },
        };
        self.update(mgid, |group| group.remove_user(report));
    }

    fn make_room_for(&mut self, party: Party, mgid: Gid) -> Result {
        self.administrator.as_ref().ok_or(ENODEV)?;
        if self.groups.get(&mgid).is_none() {
            let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
            self.shares.take(party)?;
            self.groups
                .insert(node.into_node(mgid, Group::new(mgid, party)));
        }
        Ok(())
    }

    fn ask_for_name(
        &mut self,
        party: Party,
        request: &JoinRequest,
        user: &JoinReport,
    ) -> Result<u64> {
        let administrator = self.administrator.as_mut().ok_or(ENODEV)?;
        let mad = request.to_mad(administrator.own_gid()?);
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        self.shares.take(party)?;
        let question = administrator
            .ask_for(party, mad)
            .inspect_err(|_| self.shares.give_back(party))?;
        let naming = Naming::Asked {
            party,
            request: *request,
            user: Some(user.clone()),
        };
        self.namings.insert(node.into_node(question.number, naming));
        Ok(question.number)
    }

    /// Takes in the outcome of question `number`, which was about `mgid`.
    pub(super) fn on_outcome(&mut self, mgid: Gid, number: u64, outcome: Outcome) {
        if mgid != Gid::default() {
            self.update(mgid, |group| group.on_outcome(number, outcome));
            return;
        }
        let Some(node) = self.namings.remove_node(&number) else {
            return;
        };
        let (
            _,
            Naming::Asked {
                party,
                request,
                user,
            },
        ) = node.to_key_value()
        else {
            return;
        };
        self.shares.give_back(party);
        let named = read_answer(outcome, |mad| McMemberRecord::from_answer(mad, mgid))
            .and_then(|record| self.adopt(number, party, &request, user.as_ref(), record));
        if let (Err(error), Some(user)) = (named, user) {
            user.set(JoinStatus::Failed(error));
        }
    }

    /// Makes the group that naming `number` has led to one like any other.
    fn adopt(
        &mut self,
        number: u64,
        party: Party,
        request: &JoinRequest,
        user: Option<&JoinReport>,
        record: McMemberRecord,
    ) -> Result {
        // From now on it is asked for as what it has turned out to be.
        let request = JoinRequest {
            mgid: record.mgid,
            pkey: record.pkey,
            params: Some(record.params),
            ..*request
        };
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        self.make_room_for(party, record.mgid)?;
        let added = self.update(record.mgid, |group| {
            group.adopt(request.kind, record);
            user.map(|user| group.add_user(party, &request, user))
        });
        if added.flatten().transpose()?.is_some() {
            self.namings
                .insert(node.into_node(number, Naming::Named(record.mgid)));
        }
        Ok(())
    }

    /// Changes a group, and does what follows from that.
    fn update<R>(&mut self, mgid: Gid, change: impl FnOnce(&mut Group) -> R) -> Option<R> {
        let administrator = self.administrator.as_mut()?;
        let group = self.groups.get_mut(&mgid)?;
        let result = change(group);
        group.settle(administrator);
        if group.is_backing_off() {
            self.worker.schedule_after(TICK);
        } else if group.is_idle() {
            self.shares.give_back(group.founder);
            self.groups.remove(&mgid);
        }
        Some(result)
    }

    pub(super) fn tick(&mut self) {
        let mut next = self.groups.keys().next().copied();
        while let Some(mgid) = next {
            let cursor = self.groups.cursor_lower_bound(&mgid);
            next = cursor.and_then(|here| here.peek_next().map(|(&after, _)| after));
            self.update(mgid, Group::tick);
        }
    }

    /// Has every group joined again. Users are told only if the port is cut off.
    pub(super) fn doubt(&mut self, has_gone_down: bool) {
        let Some(administrator) = &self.administrator else {
            return;
        };
        let is_cut_off = has_gone_down || !administrator.is_reachable();
        for group in self.groups.values_mut() {
            group.doubt(administrator);
            if is_cut_off {
                group.tell_all(JoinStatus::Pending);
            }
        }
        self.worker.schedule();
    }

    /// Gives every user `ENODEV`. Dropping what it returns waits for the handler.
    pub(super) fn close(&mut self) -> Option<Administrator> {
        let gone = JoinStatus::Failed(ENODEV);
        for group in mem::take(&mut self.groups).values() {
            group.tell_all(gone);
        }
        for naming in mem::take(&mut self.namings).values() {
            if let Naming::Asked {
                user: Some(user), ..
            } = naming
            {
                user.set(gone);
            }
        }
        self.administrator.take()
    }
}
