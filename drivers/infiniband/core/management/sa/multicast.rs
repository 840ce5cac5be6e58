// SPDX-License-Identifier: GPL-2.0

//! A port's multicast groups, and the handles of their users.

use super::{client::SaClient, JoinRequest, McMemberRecord, StatusCell};
use crate::{
    device::{Attached, Device, Event, EventListener, Port, PortEvent, Subscription},
    mad::{DropReason, Handler, Outcome, Outgoing, Received, Tenant},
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

use group::JoinStatusCell;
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
/// The port joins again whenever the SA may have forgotten it, and leaves when the last
/// share of a kind is dropped.
#[doc(alias = "ib_sa_multicast")]
pub struct Membership {
    groups: Arc<MulticastPort>,
    key: Key,
    cell: JoinStatusCell,
}

impl Membership {
    /// Joins a group, whatever the port's state, and schedules `notify` when the status changes.
    ///
    /// A group that the SA is to name is asked for only once, and gives `EAGAIN` unless
    /// the port is active. Any other GID that is no group's gives `EINVAL`.
    #[doc(alias = "ib_sa_join_multicast")]
    pub fn join(
        device: &Device,
        port: PortNum,
        request: &JoinRequest,
        notify: Trigger,
    ) -> Result<Self> {
        Self::join_for(Tenant::default(), device, port, request, notify)
    }

    /// Like [`Self::join`], for a program, whose joins take turns with other tenants'. Fails with
    /// `ENOMEM` past the share of `tenant`.
    pub fn join_for(
        tenant: Tenant,
        device: &Device,
        port: PortNum,
        request: &JoinRequest,
        notify: Trigger,
    ) -> Result<Self> {
        if !request.mgid.is_multicast() && request.mgid != Gid::default() {
            return Err(EINVAL);
        }
        let groups = device.port(port)?.attached::<MulticastPort>()?;
        let cell = StatusCell::new(JoinStatus::Pending, notify)?;
        let key = groups.table.lock().join(tenant, request, &cell)?;
        Ok(Self { groups, key, cell })
    }

    /// How the join stands. Any context.
    pub fn status(&self) -> JoinStatus {
        self.cell.get()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.groups.table.lock().leave(self.key, &self.cell);
    }
}

/// The record of a group that `port` is a member of for anyone, or `EADDRNOTAVAIL`. Sleeps.
#[doc(alias = "ib_sa_get_mcmember_rec")]
pub fn joined_group(port: &Port, mgid: Gid) -> Result<McMemberRecord> {
    let groups = port.attached::<MulticastPort>()?;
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
struct MulticastPort {
    port: PortNum,
    #[pin]
    table: Mutex<Table>,
}

impl Handler for MulticastPort {
    fn on_receive(&self, _mad: Received) -> Result<(), DropReason> {
        Err(DropReason::Unclaimed)
    }

    fn on_finish(&self, send: Outgoing, outcome: Outcome) {
        let mgid = McMemberRecord::mgid_in(&padded(&send.bytes));
        self.table.lock().on_outcome(mgid, send.context, outcome);
    }
}

impl EventListener for MulticastPort {
    /// After any event of the port, the SA may know less or otherwise than it did.
    fn on_event(&self, event: Event) {
        match event {
            Event::Port(port, event) if port == self.port => {
                self.table.lock().invalidate(event == PortEvent::Down)
            }
            _ => {}
        }
    }
}

pub(super) struct Running {
    groups: Arc<MulticastPort>,
    worker: Worker,
    _subscription: Subscription,
    _attached: Attached,
}

impl Running {
    pub(super) fn start(device: &Arc<Device>, port: &Port) -> Result<Self> {
        let worker = new_worker!(
            &OrderedQueue::for_reclaim(c"ib_mcast")?,
            "ib_core::sa_rejoin"
        )?;
        let table = Table::new(worker.trigger().clone());
        let groups = pin_init!(MulticastPort {
            port: port.number(),
            table <- new_mutex!(table, "ib_core::sa_groups"),
        });
        let groups = Arc::pin_init(groups, GFP_KERNEL)?;
        let mut this = Self {
            groups: groups.clone(),
            worker,
            _subscription: device.subscribe(groups.clone())?,
            _attached: port.attach(groups.clone())?,
        };
        let client = SaClient::new(device, port.number(), groups.clone())?;
        groups.table.lock().client = Some(client);
        this.worker.start(move || groups.table.lock().tick())?;
        Ok(this)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let client = self.groups.table.lock().close();
        // Dropping it waits for the handler, which takes the lock.
        drop(client);
    }
}
