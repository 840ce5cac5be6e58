// SPDX-License-Identifier: GPL-2.0

//! A port's multicast groups, and the handles of their users.

use super::{client::Administrator, JoinRequest, McMemberRecord, Report};
use crate::{
    device::{Attached, Device, Event, EventListener, Port, PortEvent, Subscription},
    mad::{Handler, Loss, Outcome, Outgoing, Party, Received},
    verbs::{AhAttr, GlobalRoute},
};
use ib_wire::{mad::padded, Gid, PortNum};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use kernel_ext::{
    new_worker,
    workqueue::{OrderedQueue, Trigger, Worker},
};

mod group;
mod table;

use group::JoinReport;
use table::{Key, Table};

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
    key: Key,
    report: JoinReport,
}

impl Membership {
    /// Joins a group, whatever the port's state, and schedules `notify` when the status changes.
    ///
    /// A group that the administrator is to name is asked for only once, and gives `EAGAIN` unless
    /// the port is active. Any other GID that is no group's gives `EINVAL`.
    pub fn join(
        device: &Device,
        port: PortNum,
        request: &JoinRequest,
        notify: Trigger,
    ) -> Result<Self> {
        Self::join_for(Party::default(), device, port, request, notify)
    }

    /// The same for a program, whose joins take turns with those of other parties. Fails with
    /// `ENOMEM` past the share of `party`.
    pub fn join_for(
        party: Party,
        device: &Device,
        port: PortNum,
        request: &JoinRequest,
        notify: Trigger,
    ) -> Result<Self> {
        if !request.mgid.is_multicast() && request.mgid != Gid::default() {
            return Err(EINVAL);
        }
        let groups = device.port(port)?.groups.get()?;
        let report = Report::new(JoinStatus::Pending, notify)?;
        let key = groups.table.lock().join(party, request, &report)?;
        Ok(Self {
            groups,
            key,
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
        self.groups.table.lock().leave(self.key, &self.report);
    }
}

/// The record of a group that `port` is a member of for anyone, or `EADDRNOTAVAIL`. Sleeps.
pub fn joined_group(port: &Port, mgid: Gid) -> Result<McMemberRecord> {
    let groups = port.groups.get()?;
    let record = groups.table.lock().record(mgid);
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
        self.table.lock().on_outcome(mgid, send.context, outcome);
    }
}

impl EventListener for Groups {
    /// After any event of the port, the administrator may know less or otherwise than it did.
    fn on_event(&self, event: Event) {
        match event {
            Event::Port(port, event) if port == self.port => {
                self.table.lock().doubt(event == PortEvent::Down)
            }
            _ => {}
        }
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
        let table = Table::new(worker.trigger().clone());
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
        let administrator = self.groups.table.lock().close();
        // Dropping it waits for the handler, which takes the lock.
        drop(administrator);
    }
}
