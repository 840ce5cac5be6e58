// SPDX-License-Identifier: GPL-2.0

//! How an ID shows in `rdma resource`.

use super::{Id, State};
use ib_core::{
    device::cm::{CmIdInfo, RestrackEntry},
    verbs::QpType,
};
use ib_wire::Qpn;
use kernel::{prelude::*, sync::Arc};

/// The code of an ID's state, and its QP. Once it has a device, nothing else that is shown changes
/// without these, but for the outcome of resolving an address.
pub(super) type Shown = (u8, Option<Qpn>);

impl State {
    /// The number in `enum rdma_cm_state`, which the `rdma` tool knows.
    fn code(&self) -> u8 {
        match self {
            State::Idle => 0,
            State::AddrQuery(_) => 1,
            State::AddrResolved => 2,
            State::RouteQuery(_) => 3,
            State::RouteResolved => 4,
            State::Connect(_) => 5,
            State::Disconnect(_) => 6,
            State::AddrBound => 7,
            State::Listen => 8,
            State::DeviceRemoval => 9,
            State::AddrInfoQuery(_) => 11,
            State::AddrInfoResolved => 12,
        }
    }
}

impl Id {
    fn info(&self) -> CmIdInfo {
        CmIdInfo {
            port: self.dev_addr.as_ref().map(|dev_addr| dev_addr.port),
            qp: self.qpn.zip(self.qp_type.map(QpType::code)),
            space: self.ps as u16,
            state: self.state.code(),
            addresses: self
                .addresses()
                .map(|address| address.map(|it| it.to_bytes())),
        }
    }

    /// Shows the ID as it is now, on each device that it is on.
    pub fn update_restrack(&mut self) {
        let now = Some((self.state.code(), self.qpn));
        match (&self.dev_addr, &self.restrack[..]) {
            (Some(dev_addr), [entry]) if Arc::ptr_eq(entry.device(), dev_addr.device()) => {
                if core::mem::replace(&mut self.shown, now) != now {
                    entry.update(self.info());
                }
            }
            (None, []) if !matches!(self.state, State::Listen) => {}
            _ => self.list_on_devices(),
        }
    }

    fn list_on_devices(&mut self) {
        let info = self.info();
        self.shown = None;
        let devices = self.cma.devices(|device| match &self.dev_addr {
            Some(dev_addr) => Arc::ptr_eq(device, dev_addr.device()),
            None => {
                matches!(self.state, State::Listen) && device.is_visible_in(&self.owner.namespace)
            }
        });
        let is_on = |entry: &RestrackEntry, device| Arc::ptr_eq(entry.device(), device);
        self.restrack
            .retain(|entry| devices.iter().any(|device| is_on(entry, device)));
        for device in &devices {
            if let Some(entry) = self.restrack.iter().find(|entry| is_on(entry, device)) {
                entry.update(info);
            } else if let Ok(new) =
                RestrackEntry::new(device, self.number, self.owner.process.clone(), info)
            {
                let _ = self.restrack.push(new, GFP_KERNEL);
            }
        }
    }
}
