// SPDX-License-Identifier: GPL-2.0

//! A client of the subnet administrator (SA): paths, services, and multicast membership.
//!
//! Nothing here waits for the SA. A user holds a handle, gives it a [`Trigger`], and
//! looks at the handle when that fires. Creating and dropping a handle sleep briefly, and looking
//! at a path's or a group's works in any context. A port's events are acted on before any client
//! hears of them.
//!
//! Lock order: the port's queries or groups, then the MAD dispatcher or a handle's status.

use crate::device::{Device, Port};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq},
};
use kernel_ext::workqueue::Trigger;

mod client;
mod multicast;
mod path;
mod query;
mod service;
#[cfg(ironband_kunit)]
mod tests;

pub use ib_wire::sa::{
    GroupParams, IbPathRecord, JoinKind, JoinRequest, JoinState, McMemberRecord, PathRequest, Qos,
    ServiceRecord, ServiceRequest,
};
pub use multicast::{joined_group, JoinStatus, Membership};
pub use path::{PathQuery, PathRecord};
pub use query::current_tenant;
pub use service::ServiceQuery;

/// Keeps a port's client running. Dropping it gives the handles that are left `ENODEV`.
pub(crate) struct Running {
    _queries: query::Running,
    _groups: multicast::Running,
}

impl Running {
    pub(crate) fn start(device: &Arc<Device>, port: &Port) -> Result<Self> {
        Ok(Self {
            _queries: query::Running::start(device, port)?,
            _groups: multicast::Running::start(device, port)?,
        })
    }
}

/// What a handle shows its user. The lock is a leaf.
#[pin_data]
struct StatusCell<T> {
    #[pin]
    latest: SpinLockIrq<T>,
    notify: Trigger,
}

impl<T: Copy + PartialEq + Unpin> StatusCell<T> {
    fn new(first: T, notify: Trigger) -> Result<Arc<Self>> {
        let cell = pin_init!(Self {
            latest <- new_spinlock_irq!(first, "ib_core::sa_status"),
            notify,
        });
        Arc::pin_init(cell, GFP_KERNEL)
    }

    fn get(&self) -> T {
        *self.latest.lock()
    }

    /// Tells the user, if the status has changed.
    fn set(&self, status: T) {
        if core::mem::replace(&mut *self.latest.lock(), status) != status {
            self.notify.schedule();
        }
    }
}
