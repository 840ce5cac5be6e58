// SPDX-License-Identifier: GPL-2.0

//! A port's multicast groups, and the handles of their users.

use super::{
    administrator::Administrator,
    group::{Group, JoinReport},
    JoinRequest, McMemberRecord, Report,
};
use crate::{
    device::{Attached, Device, Event, EventListener, Port, PortEvent, Subscription},
    mad::{Handler, Loss, Outcome, Outgoing, Received},
    verbs::{AhAttr, GlobalRoute},
};
use ib_wire::{mad::padded, Gid, PortNum};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
    time::Delta,
};
use kernel_ext::{
    new_worker,
    workqueue::{OrderedQueue, Trigger, Worker},
};

/// The most groups of one port: as many as there are multicast LIDs.
const MAX_GROUPS: usize = 16_384;

/// The unit in which joins back off.
const TICK: Delta = Delta::from_secs(1);

/// How a [`Membership`] stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinStatus {
    /// The join has not been answered, or waits for the port to become active.
    Pending,
    /// The port is a member. This holds while the join is redone for a new subnet manager.
    Joined(McMemberRecord),
    /// The last try failed. Unless it is `ENODEV`, more follow, from 1 to 16 seconds apart.
    Failed(Error),
}

/// One user's share in a port's membership of a group.
///
/// The port joins again whenever the administrator may have forgotten it, and leaves when the last
/// share of a kind is dropped.
pub struct Membership {
    groups: Arc<Groups>,
    mgid: Gid,
    report: JoinReport,
}

impl Membership {
    /// Joins a group, whatever the port's state, and schedules `notify` when the status changes.
    ///
    /// Fails with `EINVAL` for a GID that is no group's, and with `ENOMEM` past a limit.
    pub fn join(
        device: &Device,
        port: PortNum,
        request: &JoinRequest,
        notify: Trigger,
    ) -> Result<Self> {
        if !request.mgid.is_multicast() {
            return Err(EINVAL);
        }
        let groups = device.port(port)?.groups.get()?;
        let report = Report::new(JoinStatus::Pending, notify)?;
        let mut table = groups.table.lock();
        table.make_room_for(request.mgid)?;
        let added = table.update(request.mgid, |group| group.add_user(request, &report));
        drop(table);
        added.unwrap_or(Err(ENODEV)).map(|()| Self {
            groups,
            mgid: request.mgid,
            report,
        })
    }

    /// How it stands. Any context.
    pub fn status(&self) -> JoinStatus {
        self.report.get()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut table = self.groups.table.lock();
        table.update(self.mgid, |group| group.remove_user(&self.report));
    }
}

/// The record of a group that `port` is a member of for anyone, or `EADDRNOTAVAIL`. Sleeps.
pub fn joined_group(port: &Port, mgid: Gid) -> Result<McMemberRecord> {
    let groups = port.groups.get()?;
    let record = groups
        .table
        .lock()
        .groups
        .get(&mgid)
        .and_then(Group::record);
    record.ok_or(EADDRNOTAVAIL)
}

impl AhAttr {
    /// The address of a group that `port` has joined.
    pub fn multicast(port: PortNum, group: &McMemberRecord) -> Self {
        let params = &group.params;
        Self {
            static_rate: params.rate,
            grh: Some(GlobalRoute {
                dgid: group.mgid,
                flow_label: params.flow_label,
                sgid_index: 0,
                hop_limit: params.hop_limit,
                traffic_class: params.traffic_class,
            }),
            ..Self::local(port, group.mlid, params.sl)
        }
    }
}

struct Table {
    /// There only while the service runs.
    administrator: Option<Administrator>,
    groups: RBTree<Gid, Group>,
    len: usize,
    worker: Trigger,
}

impl Table {
    fn make_room_for(&mut self, mgid: Gid) -> Result {
        self.administrator.as_ref().ok_or(ENODEV)?;
        if self.groups.get(&mgid).is_some() {
            return Ok(());
        }
        if self.len >= MAX_GROUPS {
            return Err(ENOMEM);
        }
        self.groups
            .try_create_and_insert(mgid, Group::new(mgid), GFP_KERNEL)?;
        self.len += 1;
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
            self.groups.remove(&mgid);
            self.len -= 1;
        }
        Some(result)
    }

    fn tick(&mut self) {
        let mut next = self.groups.keys().next().copied();
        while let Some(mgid) = next {
            let cursor = self.groups.cursor_lower_bound(&mgid);
            next = cursor.and_then(|here| here.peek_next().map(|(&after, _)| after));
            self.update(mgid, Group::tick);
        }
    }
}

/// A port's groups.
#[pin_data]
pub(crate) struct Groups {
    port: PortNum,
    #[pin]
    table: Mutex<Table>,
}

impl Handler for Groups {
    fn on_receive(&self, _mad: Received) -> Result<(), Loss> {
        Err(Loss::Unclaimed)
    }

    fn on_finish(&self, send: Outgoing, outcome: Outcome) {
        let mgid = McMemberRecord::mgid_in(&padded(&send.bytes));
        let mut table = self.table.lock();
        table.update(mgid, |group| group.on_outcome(send.context, outcome));
    }
}

impl EventListener for Groups {
    /// After any event of the port, the administrator may know less or otherwise than it did.
    fn on_event(&self, event: Event) {
        let table = &mut *self.table.lock();
        let (Event::Port(port, event), Some(administrator)) = (event, &table.administrator) else {
            return;
        };
        if port != self.port {
            return;
        }
        let is_cut_off = event == PortEvent::Down || !administrator.is_reachable();
        for group in table.groups.values_mut() {
            group.doubt(administrator);
            if is_cut_off {
                group.tell_all(JoinStatus::Pending);
            }
        }
        table.worker.schedule();
    }
}

pub(super) struct Running {
    groups: Arc<Groups>,
    worker: Worker,
    _subscription: Subscription,
    _attached: Attached<Groups>,
}

impl Running {
    pub(super) fn start(device: &Arc<Device>, port: &Port) -> Result<Self> {
        let worker = new_worker!(
            &OrderedQueue::for_reclaim(c"ib_mcast")?,
            "ib_core::sa_rejoin"
        )?;
        let table = Table {
            administrator: None,
            groups: RBTree::new(),
            len: 0,
            worker: worker.trigger().clone(),
        };
        let groups = pin_init!(Groups {
            port: port.number(),
            table <- new_mutex!(table, "ib_core::sa_groups"),
        });
        let groups = Arc::pin_init(groups, GFP_KERNEL)?;
        let mut this = Self {
            groups: groups.clone(),
            worker,
            _subscription: device.subscribe(groups.clone())?,
            _attached: port.groups.attach(&groups)?,
        };
        let administrator = Administrator::new(device, port.number(), groups.clone())?;
        groups.table.lock().administrator = Some(administrator);
        this.worker.start(move || groups.table.lock().tick())?;
        Ok(this)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut table = self.groups.table.lock();
        for group in core::mem::take(&mut table.groups).values() {
            group.tell_all(JoinStatus::Failed(ENODEV));
        }
        let administrator = table.administrator.take();
        // Dropping it waits for the handler, which takes the lock.
        drop(table);
        drop(administrator);
    }
}
