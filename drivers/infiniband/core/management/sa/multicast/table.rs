// SPDX-License-Identifier: GPL-2.0

//! A port's groups, with those whose MGID the SA has yet to choose, and each tenant's quota.

use super::group::{Group, JoinStatusCell};
use crate::mad::{Outcome, Tenant};
use crate::sa::{
    client::{parse_response, SaClient},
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

/// The most groups that a tenant of programs brings to a port: as many as there are multicast LIDs.
const MAX_GROUPS: usize = 16_384;

/// The unit in which joins back off.
const TICK: Delta = Delta::from_secs(1);

/// Where the table has a member.
#[derive(Clone, Copy)]
pub(super) enum Key {
    Group(Gid),
    /// By the transaction id of the request that asks for a new group.
    NewGroup(u64),
}

/// A group whose MGID the SA chooses. It stays while its request is out or it has a member.
enum NewGroup {
    Requested {
        tenant: Tenant,
        request: JoinRequest,
        /// Without one, the group is left as soon as its MGID is known.
        member: Option<JoinStatusCell>,
    },
    Created(Gid),
}

/// How many groups each tenant has brought, if any.
#[derive(Default)]
struct Quota(RBTree<Tenant, usize>);

impl Quota {
    /// The kernel is never refused.
    fn charge(&mut self, tenant: Tenant) -> Result {
        match self.0.get_mut(&tenant) {
            Some(MAX_GROUPS..) if tenant != Tenant::default() => return Err(ENOMEM),
            Some(share) => *share += 1,
            None => drop(self.0.try_create_and_insert(tenant, 1, GFP_KERNEL)?),
        }
        Ok(())
    }

    fn uncharge(&mut self, tenant: Tenant) {
        match self.0.get_mut(&tenant) {
            Some(share @ 2..) => *share -= 1,
            _ => drop(self.0.remove(&tenant)),
        }
    }
}

pub(super) struct Table {
    /// There only while the service runs.
    pub(super) client: Option<SaClient>,
    groups: RBTree<Gid, Group>,
    new_groups: RBTree<u64, NewGroup>,
    quota: Quota,
    worker: Trigger,
}

impl Table {
    /// `worker` must lead to [`Self::tick`].
    pub(super) fn new(worker: Trigger) -> Self {
        Self {
            client: None,
            groups: RBTree::new(),
            new_groups: RBTree::new(),
            quota: Quota::default(),
            worker,
        }
    }

    pub(super) fn record(&self, mgid: Gid) -> Option<McMemberRecord> {
        self.groups.get(&mgid)?.record()
    }

    pub(super) fn join(
        &mut self,
        tenant: Tenant,
        request: &JoinRequest,
        member: &JoinStatusCell,
    ) -> Result<Key> {
        if request.mgid == Gid::default() {
            return self
                .create_group(tenant, request, member)
                .map(Key::NewGroup);
        }
        self.make_room_for(tenant, request.mgid)?;
        let added = self.update(request.mgid, |group| {
            group.add_member(tenant, request, member)
        });
        added
            .unwrap_or(Err(ENODEV))
            .map(|()| Key::Group(request.mgid))
    }

    pub(super) fn leave(&mut self, key: Key, cell: &JoinStatusCell) {
        let mgid = match key {
            Key::Group(mgid) => mgid,
            Key::NewGroup(tid) => match self.new_groups.get_mut(&tid) {
                None => return,
                Some(NewGroup::Requested { member, .. }) => return *member = None,
                Some(&mut NewGroup::Created(mgid)) => {
                    self.new_groups.remove(&tid);
                    mgid
                }
            },
        };
        self.update(mgid, |group| group.remove_member(cell));
    }

    fn make_room_for(&mut self, tenant: Tenant, mgid: Gid) -> Result {
        self.client.as_ref().ok_or(ENODEV)?;
        if self.groups.get(&mgid).is_none() {
            let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
            self.quota.charge(tenant)?;
            self.groups
                .insert(node.into_node(mgid, Group::new(mgid, tenant)));
        }
        Ok(())
    }

    fn create_group(
        &mut self,
        tenant: Tenant,
        request: &JoinRequest,
        member: &JoinStatusCell,
    ) -> Result<u64> {
        let client = self.client.as_mut().ok_or(ENODEV)?;
        let mad = request.to_mad(client.port_gid()?);
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        self.quota.charge(tenant)?;
        let sent = client
            .send(tenant, mad)
            .inspect_err(|_| self.quota.uncharge(tenant))?;
        let new_group = NewGroup::Requested {
            tenant,
            request: *request,
            member: Some(member.clone()),
        };
        self.new_groups.insert(node.into_node(sent.tid, new_group));
        Ok(sent.tid)
    }

    /// Takes in the outcome of request `tid`, which was about `mgid`.
    pub(super) fn on_outcome(&mut self, mgid: Gid, tid: u64, outcome: Outcome) {
        if mgid != Gid::default() {
            self.update(mgid, |group| group.on_outcome(tid, outcome));
            return;
        }
        let Some(NewGroup::Requested {
            tenant,
            request,
            member,
        }) = self.new_groups.remove(&tid)
        else {
            return;
        };
        self.quota.uncharge(tenant);
        let created = parse_response(outcome, |mad| McMemberRecord::from_response(mad, mgid))
            .and_then(|record| self.adopt(tid, tenant, &request, member.as_ref(), record));
        if let (Err(error), Some(member)) = (created, member) {
            member.set(JoinStatus::Failed(error));
        }
    }

    /// Makes the group that request `tid` has created one like any other.
    fn adopt(
        &mut self,
        tid: u64,
        tenant: Tenant,
        request: &JoinRequest,
        member: Option<&JoinStatusCell>,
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
        self.make_room_for(tenant, record.mgid)?;
        let added = self.update(record.mgid, |group| {
            group.adopt(request.kind, record);
            member.map(|member| group.add_member(tenant, &request, member))
        });
        if added.flatten().transpose()?.is_some() {
            self.new_groups
                .insert(node.into_node(tid, NewGroup::Created(record.mgid)));
        }
        Ok(())
    }

    /// Changes a group, and does what follows from that.
    fn update<R>(&mut self, mgid: Gid, change: impl FnOnce(&mut Group) -> R) -> Option<R> {
        let client = self.client.as_mut()?;
        let group = self.groups.get_mut(&mgid)?;
        let result = change(group);
        group.process(client);
        if group.is_backing_off() {
            self.worker.schedule_after(TICK);
        } else if group.is_idle() {
            self.quota.uncharge(group.creator);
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

    /// Has every group joined again. Members are told only if the port is cut off.
    pub(super) fn invalidate(&mut self, has_gone_down: bool) {
        let Some(client) = &self.client else {
            return;
        };
        let is_cut_off = has_gone_down || !client.is_reachable();
        for group in self.groups.values_mut() {
            group.invalidate(client);
            if is_cut_off {
                group.notify_all(JoinStatus::Pending);
            }
        }
        self.worker.schedule();
    }

    /// Gives every member `ENODEV`. Dropping what it returns waits for the handler.
    pub(super) fn close(&mut self) -> Option<SaClient> {
        let gone = JoinStatus::Failed(ENODEV);
        for group in mem::take(&mut self.groups).values() {
            group.notify_all(gone);
        }
        for new_group in mem::take(&mut self.new_groups).values() {
            if let NewGroup::Requested {
                member: Some(member),
                ..
            } = new_group
            {
                member.set(gone);
            }
        }
        self.client.take()
    }
}
